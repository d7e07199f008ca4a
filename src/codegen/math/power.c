// Inline float32 pow. It is 2^(y log2 |x|) in float64, so whole powers come out exact.
#include <math.h>

#include "codegen/math/arithmetic.h"
#include "codegen/math/operations.h"

// Each series leaves an error below 2^-31 of the result.
enum { LOG_TERMS = 7, EXP_TERMS = 9, FRACTION_BITS = 52, EXPONENT_BIAS = 1023, BEYOND_FLOAT32 = 160 };

static vec f64(const struct ir *ir, double value) { return vec_number(ir, KILN_FLOAT64, value); }
static vec i64(const struct ir *ir, uint64_t bits) { return vec_bits(ir, KILN_INT64, bits); }
static vec as_f64(const struct ir *ir, vec v) { return vec_convert(ir, LLVMBitCast, v, KILN_FLOAT64); }
static vec as_i64(const struct ir *ir, vec v) { return vec_convert(ir, LLVMBitCast, v, KILN_INT64); }

// For a positive x = m 2^e, with m within a factor of sqrt(2) of 1: log(m) = 2 atanh((m - 1) / (m + 1)).
static vec log2_of(const struct ir *ir, vec x) {
  vec shift = i64(ir, FRACTION_BITS), one = f64(ir, 1), counter = f64(ir, 0x1p52);
  vec field = vec_binary(ir, LLVMLShr, as_i64(ir, vec_fmul(ir, x, f64(ir, M_SQRT2))), shift);
  vec m = as_f64(ir, vec_sub(ir, vec_add(ir, as_i64(ir, x), as_i64(ir, one)), vec_binary(ir, LLVMShl, field, shift)));
  vec e = vec_fsub(ir, as_f64(ir, vec_or(ir, field, as_i64(ir, counter))), f64(ir, 0x1p52 + EXPONENT_BIAS));
  vec t = vec_fdiv(ir, vec_fsub(ir, m, one), vec_fadd(ir, m, one)), square = vec_fmul(ir, t, t);
  vec sum = f64(ir, 2 * M_LOG2E / (2 * LOG_TERMS - 1));
  for (int odd = 2 * LOG_TERMS - 3; odd > 0; odd -= 2)
    sum = vec_multiply_add(ir, sum, square, f64(ir, 2 * M_LOG2E / odd));
  return vec_multiply_add(ir, t, sum, e);
}

static vec exp2_of(const struct ir *ir, vec z) {
  z = vec_at_least(ir, vec_at_most(ir, z, f64(ir, BEYOND_FLOAT32)), f64(ir, -BEYOND_FLOAT32));
  // The sum's low bits are those of the nearest integer's exponent field.
  vec offset = f64(ir, 0x1.8p52 + EXPONENT_BIAS), rounded = vec_fadd(ir, z, offset);
  vec r = vec_fsub(ir, z, vec_fsub(ir, rounded, offset));
  double terms[EXP_TERMS] = {1};
  for (int i = 1; i < EXP_TERMS; i++) terms[i] = terms[i - 1] * M_LN2 / i;
  vec sum = f64(ir, terms[EXP_TERMS - 1]);
  for (int i = EXP_TERMS - 1; i-- > 0;) sum = vec_multiply_add(ir, sum, r, f64(ir, terms[i]));
  return vec_fmul(ir, sum, as_f64(ir, vec_binary(ir, LLVMShl, as_i64(ir, rounded), i64(ir, FRACTION_BITS))));
}

static vec equals(const struct ir *ir, vec a, double b) {
  return vec_compare_floats(ir, LLVMRealOEQ, a, vec_f32(ir, b));
}

static vec has_fraction(const struct ir *ir, vec y) {
  return vec_compare_floats(ir, LLVMRealONE, y, emit_rounding(ir, KILN_TRUNC, KILN_FLOAT32, y));
}

vec emit_power(const struct ir *ir, vec x, vec y) {
  vec magnitude = vec_fabs(ir, x), zero = vec_f32(ir, 0);
  // Zero, infinity and NaN make the logarithm their own through a term that is otherwise 0.
  vec is_finite = vec_compare_floats(ir, LLVMRealOLT, magnitude, vec_f32(ir, INFINITY));
  vec special = vec_select(ir, equals(ir, x, 0), vec_f32(ir, -INFINITY), vec_select(ir, is_finite, zero, magnitude));
  vec ordinary = vec_select(ir, equals(ir, special, 0), magnitude, vec_f32(ir, 1));
  vec logarithm = vec_fadd(ir, log2_of(ir, vec_convert(ir, LLVMFPExt, ordinary, KILN_FLOAT64)),
                           vec_convert(ir, LLVMFPExt, special, KILN_FLOAT64));
  vec wide = exp2_of(ir, vec_fmul(ir, logarithm, vec_convert(ir, LLVMFPExt, y, KILN_FLOAT64)));
  vec result = vec_convert(ir, LLVMFPTrunc, wide, KILN_FLOAT32);

  vec is_broken = has_fraction(ir, y), is_negative = vec_compare_floats(ir, LLVMRealOLT, x, zero);
  vec is_odd =
      vec_select(ir, is_broken, vec_bits(ir, KILN_BOOL, 0), has_fraction(ir, vec_fmul(ir, y, vec_f32(ir, 0.5))));
  result = vec_select(ir, is_odd, vec_copysign(ir, result, x), result);
  result = vec_nan_where(ir, vec_and(ir, vec_and(ir, is_negative, is_finite), is_broken), result, KILN_FLOAT32);
  vec is_one = vec_or(ir, vec_or(ir, equals(ir, y, 0), equals(ir, x, 1)),
                      vec_and(ir, equals(ir, x, -1), equals(ir, vec_fabs(ir, y), INFINITY)));
  return vec_select(ir, is_one, vec_f32(ir, 1), result);
}
