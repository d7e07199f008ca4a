// Operations on float32 and float64.
#include <math.h>

#include "codegen/math/arithmetic.h"
#include "codegen/math/operations.h"

static vec sign(const struct ir *ir, kiln_dtype dtype, vec x) {
  vec magnitude = vec_fabs(ir, x);
  vec has_sign = vec_compare_floats(ir, LLVMRealOGT, magnitude, vec_number(ir, dtype, 0));
  return vec_select(ir, has_sign, vec_copysign(ir, vec_number(ir, dtype, 1), x), magnitude);
}

// For SSE2. Adding the first float that has no fraction bits rounds a smaller number to an integer.
static vec round_by_adding(const struct ir *ir, kiln_op op, kiln_dtype dtype, vec x) {
  vec all_whole = vec_number(ir, dtype, dtype == KILN_FLOAT32 ? 0x1p23 : 0x1p52);
  vec magnitude = vec_fabs(ir, x);
  vec whole = vec_fsub(ir, vec_fadd(ir, magnitude, all_whole), all_whole);
  if (op != KILN_ROUND) {
    if (op != KILN_TRUNC) whole = vec_copysign(ir, whole, x);
    vec overshot =
        vec_compare_floats(ir, op == KILN_CEIL ? LLVMRealOLT : LLVMRealOGT, whole, op == KILN_TRUNC ? magnitude : x);
    vec step = vec_number(ir, dtype, op == KILN_CEIL ? 1 : -1);
    whole = vec_fadd(ir, whole, vec_select(ir, overshot, step, vec_number(ir, dtype, 0)));
  }
  return vec_select(ir, vec_compare_floats(ir, LLVMRealOLT, magnitude, all_whole), vec_copysign(ir, whole, x), x);
}

vec emit_rounding(const struct ir *ir, kiln_op op, kiln_dtype dtype, vec x) {
  static const char *const intrinsics[] = {[KILN_FLOOR] = "llvm.floor",
                                           [KILN_CEIL] = "llvm.ceil",
                                           [KILN_ROUND] = "llvm.roundeven",
                                           [KILN_TRUNC] = "llvm.trunc"};
  return ir->target->has_rounding ? vec_intrinsic(ir, intrinsics[op], &x, 1) : round_by_adding(ir, op, dtype, x);
}

static bool is_constant_number(const vec *v) {
  double value;
  return vec_float_constant(v, &value) && !isnan(value);
}

static vec extreme(const struct ir *ir, kiln_op op, kiln_dtype dtype, vec a, vec b) {
  vec (*bounded)(const struct ir *, vec, vec) = op == KILN_MAX ? vec_at_least : vec_at_most;
  if (ir->target->architecture == ARCH_AARCH64 || is_constant_number(&b)) return bounded(ir, a, b);
  if (is_constant_number(&a)) return bounded(ir, b, a);
  vec result = bounded(ir, a, b);
  // AVX-512 does this selection with a write mask.
  if (is_avx512(ir)) return vec_select(ir, vec_compare_floats(ir, LLVMRealORD, b, b), result, b);
  return vec_nan_where(ir, vec_is_nan(ir, b), result, dtype);
}

static vec square(const struct ir *ir, vec x) { return vec_fmul(ir, x, x); }

// pow(x, 0.5), which unlike sqrt takes -0 to 0 and -inf to inf.
static vec half_power(const struct ir *ir, kiln_dtype dtype, vec x) {
  vec is_lowest = vec_compare_floats(ir, LLVMRealOEQ, x, vec_number(ir, dtype, -INFINITY));
  return vec_fabs(ir, vec_select(ir, is_lowest, x, vec_intrinsic(ir, "llvm.sqrt", &x, 1)));
}

// Each short form is within 3 ulp, and overflows or underflows on the way only where its result does.
static vec power(struct ir *ir, kiln_dtype dtype, const vec *operands) {
  vec x = operands[0];
  vec one = vec_number(ir, dtype, 1);
  double exponent = NAN;
  vec_float_constant(&operands[1], &exponent);
  if (exponent == 0) return one;
  if (exponent == 1) return x;
  if (exponent == 2) return square(ir, x);
  if (exponent == 3) return vec_fmul(ir, square(ir, x), x);
  if (exponent == 4) return square(ir, square(ir, x));
  if (exponent == -1) return vec_fdiv(ir, one, x);
  if (exponent == -2) return square(ir, vec_fdiv(ir, one, x));
  if (exponent == 0.5) return half_power(ir, dtype, x);
  if (exponent == -0.5) return vec_fdiv(ir, one, half_power(ir, dtype, x));
  if (exponent == 1.5) return vec_fmul(ir, half_power(ir, dtype, x), vec_fabs(ir, x));
  return dtype == KILN_FLOAT32 ? emit_power(ir, x, operands[1]) : emit_library_call(ir, KILN_POW, dtype, operands);
}

vec emit_float_op(struct ir *ir, kiln_op op, kiln_dtype dtype, const vec *operands) {
  vec a = operands[0];
  switch (op) {
    case KILN_NEG: return vec_fneg(ir, a);
    case KILN_ABS: return vec_fabs(ir, a);
    case KILN_SIGN: return sign(ir, dtype, a);
    case KILN_FLOOR:
    case KILN_CEIL:
    case KILN_ROUND:
    case KILN_TRUNC: return emit_rounding(ir, op, dtype, a);
    case KILN_SQRT: return vec_intrinsic(ir, "llvm.sqrt", &a, 1);
    case KILN_EXP:
    case KILN_LOG:
    case KILN_TANH:
    case KILN_ERF: return dtype == KILN_FLOAT32 ? emit_elementary(ir, op, a) : emit_library_call(ir, op, dtype, &a);
    case KILN_ADD: return vec_fadd(ir, a, operands[1]);
    case KILN_SUB: return vec_fsub(ir, a, operands[1]);
    case KILN_MUL: return vec_fmul(ir, a, operands[1]);
    case KILN_MULTIPLY_ADD: return vec_multiply_add(ir, a, operands[1], operands[2]);
    case KILN_DIV: return vec_fdiv(ir, a, operands[1]);
    case KILN_FLOOR_DIV:
    case KILN_REM:
    case KILN_MOD: return emit_float_remainder(ir, op, dtype, a, operands[1]);
    case KILN_POW: return power(ir, dtype, operands);
    case KILN_MAX:
    case KILN_MIN: return extreme(ir, op, dtype, a, operands[1]);
    case KILN_EQUAL: return vec_compare_floats(ir, LLVMRealOEQ, a, operands[1]);
    case KILN_NOT_EQUAL: return vec_compare_floats(ir, LLVMRealUNE, a, operands[1]);
    case KILN_LESS: return vec_compare_floats(ir, LLVMRealOLT, a, operands[1]);
    case KILN_LESS_EQUAL: return vec_compare_floats(ir, LLVMRealOLE, a, operands[1]);
    case KILN_GREATER: return vec_compare_floats(ir, LLVMRealOGT, a, operands[1]);
    case KILN_GREATER_EQUAL: return vec_compare_floats(ir, LLVMRealOGE, a, operands[1]);
    default: return emit_library_call(ir, op, dtype, operands);
  }
}
