// Operations on integers and bool. None traps, and none gives poison.
#include "codegen/math/arithmetic.h"
#include "codegen/math/lanes.h"
#include "codegen/math/operations.h"

static bool is_signed(kiln_dtype dtype) { return dtype_is(dtype, TYPES_SIGNED); }

static vec integer(const struct ir *ir, kiln_dtype dtype, int64_t value) { return vec_of(ir_int(ir, dtype, value)); }

static vec is_negative(const struct ir *ir, kiln_dtype dtype, vec x) {
  return vec_compare_ints(ir, LLVMIntSLT, x, integer(ir, dtype, 0));
}

static vec negate(const struct ir *ir, kiln_dtype dtype, vec x) { return vec_sub(ir, integer(ir, dtype, 0), x); }

static vec larger(const struct ir *ir, kiln_dtype dtype, vec a, vec b) {
  if (dtype == KILN_BOOL) return vec_or(ir, a, b);
  return vec_intrinsic(ir, is_signed(dtype) ? "llvm.smax" : "llvm.umax", (vec[]){a, b}, 2);
}

static vec smaller(const struct ir *ir, kiln_dtype dtype, vec a, vec b) {
  if (dtype == KILN_BOOL) return vec_and(ir, a, b);
  return vec_intrinsic(ir, is_signed(dtype) ? "llvm.smin" : "llvm.umin", (vec[]){a, b}, 2);
}

static vec sign(const struct ir *ir, kiln_dtype dtype, vec x) {
  if (is_signed(dtype)) x = larger(ir, dtype, x, integer(ir, dtype, -1));
  return smaller(ir, dtype, x, integer(ir, dtype, 1));
}

// AVX-512 has no high half of a 64-bit product, but converts such integers quickly. The reciprocal is too small by more
// than all the roundings can add. So the first estimate leaves a quotient below 2^16, and the second one of 0 or 1.
static vec estimated_quotient(const struct ir *ir, vec a, vec b) {
  vec reciprocal =
      vec_fdiv(ir, vec_number(ir, KILN_FLOAT64, 1 - 0x1p-50), vec_convert(ir, LLVMUIToFP, b, KILN_FLOAT64));
  vec whole = integer(ir, KILN_UINT64, 0);
  for (int round = 0; round < 2; round++) {
    vec part = vec_convert(ir, LLVMFPToUI, vec_fmul(ir, vec_convert(ir, LLVMUIToFP, a, KILN_FLOAT64), reciprocal),
                           KILN_UINT64);
    whole = vec_add(ir, whole, part);
    a = vec_sub(ir, a, vec_mul(ir, part, b));
  }
  return vec_add(ir, whole, vec_convert(ir, LLVMZExt, vec_compare_ints(ir, LLVMIntUGE, a, b), KILN_UINT64));
}

static vec with_sign_of(const struct ir *ir, vec x, vec sign_source) {
  return vec_select(ir, is_negative(ir, KILN_INT64, sign_source), negate(ir, KILN_INT64, x), x);
}

static bool is_power_of_two(const vec *v) {
  LLVMValueRef constant = vec_constant(v);
  return constant && __builtin_popcountll(LLVMConstIntGetZExtValue(constant)) == 1;
}

// Rounds toward zero. `b` is neither 0 nor, if signed, -1.
static vec quotient(const struct ir *ir, kiln_dtype dtype, vec a, vec b) {
  bool has_sign = is_signed(dtype);
  bool scalars = vec_lanes(&a) == 1 && vec_lanes(&b) == 1;
  if (kiln_dtype_size(dtype) == 8 && is_avx512(ir) && !scalars && !is_power_of_two(&b)) {
    if (!has_sign) return estimated_quotient(ir, a, b);
    return with_sign_of(ir, estimated_quotient(ir, with_sign_of(ir, a, a), with_sign_of(ir, b, b)), vec_xor(ir, a, b));
  }
  // LLVM turns division by a constant into multiplication. No float is wide enough for 64 bits.
  if (vec_constant(&b) || scalars || kiln_dtype_size(dtype) == 8) {
    return vec_binary(ir, has_sign ? LLVMSDiv : LLVMUDiv, a, b);
  }
  // A quotient that is not whole lies at least 1 / b from an integer, which is more than the float's rounding error.
  kiln_dtype real = kiln_dtype_size(dtype) == 4 ? KILN_FLOAT64 : KILN_FLOAT32;
  LLVMOpcode to_real = has_sign ? LLVMSIToFP : LLVMUIToFP;
  vec ratio = vec_fdiv(ir, vec_convert(ir, to_real, a, real), vec_convert(ir, to_real, b, real));
  vec whole = vec_convert(ir, dtype == KILN_UINT32 ? LLVMFPToUI : LLVMFPToSI, ratio, KILN_INT32);
  return real == KILN_FLOAT64 ? whole : vec_convert(ir, LLVMTrunc, whole, dtype);
}

// An undefined lane could read as harmless in the test for zero, and as zero in the division.
static vec frozen(const struct ir *ir, vec v) {
  if (vec_constant(&v)) return v;
  for (int i = 0; i < v.count; i++) v.parts[i] = LLVMBuildFreeze(ir->builder, v.parts[i], "");
  return v;
}

static vec divide(const struct ir *ir, kiln_op op, kiln_dtype dtype, vec a, vec b) {
  vec zero = integer(ir, dtype, 0);
  vec one = integer(ir, dtype, 1);
  b = frozen(ir, b);
  vec could_trap = is_signed(dtype) ? vec_compare_ints(ir, LLVMIntULE, vec_add(ir, b, one), one)
                                    : vec_compare_ints(ir, LLVMIntEQ, b, zero);
  vec divisor = vec_select(ir, could_trap, one, b);
  vec whole = quotient(ir, dtype, a, divisor);
  vec rest = vec_sub(ir, a, vec_mul(ir, whole, divisor));
  if (is_signed(dtype) && (op == KILN_FLOOR_DIV || op == KILN_MOD)) {
    vec signs_differ = is_negative(ir, dtype, vec_xor(ir, rest, divisor));
    vec rounded_up = vec_and(ir, signs_differ, vec_compare_ints(ir, LLVMIntNE, rest, zero));
    whole = vec_add(ir, whole, vec_convert(ir, LLVMSExt, rounded_up, dtype));
    rest = vec_add(ir, rest, vec_select(ir, rounded_up, divisor, zero));
  }
  if (op == KILN_REM || op == KILN_MOD) return rest;
  // As a mask, b keeps -a where it is -1 and gives 0 where it is 0.
  return vec_select(ir, could_trap, is_signed(dtype) ? vec_and(ir, negate(ir, dtype, a), b) : zero, whole);
}

static vec square_and_multiply(struct ir *ir, kiln_dtype dtype, vec *state) {
  vec *product = &state[0];
  vec *base = &state[1];
  vec *exponent = &state[2];
  vec zero = integer(ir, dtype, 0);
  vec one = integer(ir, dtype, 1);
  vec is_odd = vec_compare_ints(ir, LLVMIntNE, vec_and(ir, *exponent, one), zero);
  *product = vec_select(ir, is_odd, vec_mul(ir, *product, *base), *product);
  *base = vec_mul(ir, *base, *base);
  *exponent = vec_binary(ir, LLVMLShr, *exponent, one);
  return vec_compare_ints(ir, LLVMIntNE, *exponent, zero);
}

static vec natural_power(struct ir *ir, kiln_dtype dtype, vec base, vec exponent) {
  static const struct lane_loop loop = {"power", 3, square_and_multiply};
  vec product = integer(ir, dtype, 1);
  LLVMValueRef constant = vec_constant(&exponent);
  if (!constant) return emit_lane_loop(ir, &loop, dtype, (vec[]){product, base, exponent});
  for (uint64_t bits = LLVMConstIntGetZExtValue(constant); bits; bits >>= 1) {
    if (bits & 1) product = vec_mul(ir, product, base);
    if (bits > 1) base = vec_mul(ir, base, base);
  }
  return product;
}

static vec power(struct ir *ir, kiln_dtype dtype, vec base, vec exponent) {
  if (!is_signed(dtype)) return natural_power(ir, dtype, base, exponent);
  // Only 1 and -1 have negative powers that do not round to 0, and for them the exponent's parity is enough.
  vec one = integer(ir, dtype, 1);
  vec inverts = is_negative(ir, dtype, exponent);
  vec result = natural_power(ir, dtype, base, vec_select(ir, inverts, vec_and(ir, exponent, one), exponent));
  vec not_unit = vec_compare_ints(ir, LLVMIntNE, larger(ir, dtype, base, negate(ir, dtype, base)), one);
  return vec_select(ir, vec_and(ir, inverts, not_unit), integer(ir, dtype, 0), result);
}

static vec shift(const struct ir *ir, kiln_op op, kiln_dtype dtype, vec x, vec count) {
  vec last = integer(ir, dtype, 8 * (int64_t)kiln_dtype_size(dtype) - 1);
  vec fits = vec_compare_ints(ir, LLVMIntULE, count, last);
  if (op == KILN_SHIFT_RIGHT && is_signed(dtype)) return vec_binary(ir, LLVMAShr, x, vec_select(ir, fits, count, last));
  vec shifted = vec_binary(ir, op == KILN_SHIFT_LEFT ? LLVMShl : LLVMLShr, x, count);
  return vec_select(ir, fits, shifted, integer(ir, dtype, 0));
}

static LLVMIntPredicate predicate(kiln_op op, bool has_sign) {
  switch (op) {
    case KILN_EQUAL: return LLVMIntEQ;
    case KILN_NOT_EQUAL: return LLVMIntNE;
    case KILN_LESS: return has_sign ? LLVMIntSLT : LLVMIntULT;
    case KILN_LESS_EQUAL: return has_sign ? LLVMIntSLE : LLVMIntULE;
    case KILN_GREATER: return has_sign ? LLVMIntSGT : LLVMIntUGT;
    default: return has_sign ? LLVMIntSGE : LLVMIntUGE;
  }
}

vec emit_integer_op(struct ir *ir, kiln_op op, kiln_dtype dtype, const vec *operands) {
  vec a = operands[0];
  switch (op) {
    case KILN_NEG: return negate(ir, dtype, a);
    case KILN_ABS: return is_signed(dtype) ? larger(ir, dtype, a, negate(ir, dtype, a)) : a;
    case KILN_SIGN: return sign(ir, dtype, a);
    case KILN_NOT: return vec_xor(ir, a, integer(ir, dtype, -1));
    case KILN_ADD: return vec_add(ir, a, operands[1]);
    case KILN_SUB: return vec_sub(ir, a, operands[1]);
    case KILN_MUL: return vec_mul(ir, a, operands[1]);
    case KILN_MULTIPLY_ADD: return vec_add(ir, vec_mul(ir, a, operands[1]), operands[2]);
    case KILN_DIV:
    case KILN_FLOOR_DIV:
    case KILN_REM:
    case KILN_MOD: return divide(ir, op, dtype, a, operands[1]);
    case KILN_POW: return power(ir, dtype, a, operands[1]);
    case KILN_MAX: return larger(ir, dtype, a, operands[1]);
    case KILN_MIN: return smaller(ir, dtype, a, operands[1]);
    case KILN_AND: return vec_and(ir, a, operands[1]);
    case KILN_OR: return vec_or(ir, a, operands[1]);
    case KILN_XOR: return vec_xor(ir, a, operands[1]);
    case KILN_SHIFT_LEFT:
    case KILN_SHIFT_RIGHT: return shift(ir, op, dtype, a, operands[1]);
    default: return vec_compare_ints(ir, predicate(op, is_signed(dtype)), a, operands[1]);
  }
}
