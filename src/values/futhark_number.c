#include "values/futhark_number.h"

#include <ctype.h>
#include <errno.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"

enum { MAX_EXACT_DIGITS = 19, POWER_STEP = 28, LONGEST_PLAIN_WORD = 60 };

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any uint64_t");

static bool is_digit(char c) { return (unsigned)(c - '0') < 10; }
static bool is_float(kiln_dtype dtype) { return dtype >= KILN_FLOAT16; }

static bool integer_fits(uint64_t magnitude, bool negative, kiln_dtype dtype, uint64_t *bits) {
  static const uint64_t largest[DTYPE_COUNT] = {
      [KILN_INT8] = INT8_MAX,   [KILN_INT16] = INT16_MAX,   [KILN_INT32] = INT32_MAX,   [KILN_INT64] = INT64_MAX,
      [KILN_UINT8] = UINT8_MAX, [KILN_UINT16] = UINT16_MAX, [KILN_UINT32] = UINT32_MAX, [KILN_UINT64] = UINT64_MAX};
  *bits = negative ? -magnitude : magnitude;
  return magnitude <= (!negative ? largest[dtype] : dtype <= KILN_INT64 ? largest[dtype] + 1 : 0);
}

union float_bits {
  double f64;
  float f32;
  _Float16 f16;
  uint64_t bits;
};

// False if the result is not finite.
static inline bool round_to(kiln_dtype dtype, long double value, uint64_t *bits) {
  union float_bits result = {.bits = 0};
  if (dtype == KILN_FLOAT64) result.f64 = (double)value;
  if (dtype == KILN_FLOAT32) result.f32 = (float)value;
  if (dtype == KILN_FLOAT16) result.f16 = (_Float16)value;
  *bits = result.bits;
  return dtype == KILN_FLOAT64   ? isfinite(result.f64)
         : dtype == KILN_FLOAT32 ? isfinite(result.f32)
                                 : (*bits & 0x7c00) != 0x7c00;
}

// ---- Plain decimals ----

// Rounds a float64 that is itself rounded, and not negative. That is right unless it lies exactly on a tie, which this
// refuses, along with results at either end of the range.
static inline bool narrow_unless_tied(uint64_t wide, int width, int fraction_bits, uint64_t *out) {
  int dropped = DBL_MANT_DIG - 1 - fraction_bits;
  uint64_t half = UINT64_C(1) << (dropped - 1), bias = (UINT64_C(1) << (width - 2 - fraction_bits)) - 1;
  *out = wide ? ((wide + half) >> dropped) - ((DBL_MAX_EXP - 1 - bias) << fraction_bits) : 0;
  uint64_t exponent_field = *out >> fraction_bits;
  return !wide || (wide % (2 * half) != half && exponent_field >= 2 && exponent_field <= 2 * bias);
}

// Both operands are exact, so the float64 is rounded once.
static inline bool scale_exactly(uint64_t digits, int exponent, bool negative, kiln_dtype dtype, uint64_t *bits) {
  static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                  1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
  size_t distance = (size_t)abs(exponent);
  if (digits >> DBL_MANT_DIG || distance >= COUNT_OF(powers)) return false;
  union float_bits wide = {.f64 = exponent < 0 ? (double)digits / powers[distance] : (double)digits * powers[distance]};
  int width = dtype == KILN_FLOAT64 ? 64 : dtype == KILN_FLOAT32 ? 32 : 16;
  *bits = wide.bits;
  if (width == 32 && !narrow_unless_tied(wide.bits, 32, 23, bits)) return false;
  if (width == 16 && !narrow_unless_tied(wide.bits, 16, 10, bits)) return false;
  *bits |= (uint64_t)negative << (width - 1);
  return true;
}

// The estimate takes three roundings of 2^-64 each. If both ends of a wider interval round alike, so does the truth.
static bool scale_by_ten(uint64_t digits, int exponent, bool negative, kiln_dtype dtype, uint64_t *bits) {
  static const long double small[POWER_STEP] = {1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,  1e7L,  1e8L,  1e9L,
                                                1e10L, 1e11L, 1e12L, 1e13L, 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L,
                                                1e20L, 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};
  static const long double large[] = {1e0L,   1e28L,  1e56L,  1e84L,  1e112L, 1e140L, 1e168L,
                                      1e196L, 1e224L, 1e252L, 1e280L, 1e308L, 1e336L};
  static const double signs[] = {1, -1};
  size_t distance = (size_t)abs(exponent);
  if (distance >= POWER_STEP * COUNT_OF(large)) return false;
  long double power = small[distance % POWER_STEP] * large[distance / POWER_STEP];
  long double estimate = (exponent < 0 ? digits / power : digits * power) * signs[negative];
  uint64_t other;
  return round_to(dtype, estimate * (1 - 0x1p-61L), bits) && round_to(dtype, estimate * (1 + 0x1p-61L), &other) &&
         *bits == other;
}

static inline const char *take_digits(const char *at, const char *end, uint64_t *digits) {
  uint64_t sum = *digits;
  for (; at < end && is_digit(*at); at++) sum = 10 * sum + (uint64_t)(*at - '0');
  *digits = sum;
  return at;
}

static const char *take_exponent(const char *at, const char *end, int *exponent) {
  bool negative = at < end && *at == '-';
  at += at < end && (*at == '-' || *at == '+');
  uint64_t digits = 0;
  const char *after = take_digits(at, end, &digits);
  if (after == at || after - at > 4) return NULL;
  *exponent += negative ? -(int)digits : (int)digits;
  return after;
}

static inline const char *take_suffix(const char *at, const char *end, kiln_dtype dtype) {
  if (at == end || *at == ',') return at;
  const char *name = futhark_primitive_name(dtype);
  if (end - at < 3 || at[0] != name[0] || at[1] != name[1]) return at;
  return !name[2] ? at + 2 : at[2] == name[2] ? at + 3 : at;
}

// Returns where the number ends, or NULL.
__attribute__((always_inline)) static inline const char *parse_decimal(const char *text, const char *end,
                                                                       kiln_dtype dtype, uint64_t *bits) {
  if (dtype == KILN_BOOL) {
    *bits = end - text >= 4 && memcmp(text, "true", 4) == 0;
    return *bits ? text + 4 : end - text >= 5 && memcmp(text, "false", 5) == 0 ? text + 5 : NULL;
  }
  bool negative = text < end && *text == '-';
  const char *first = text + (negative || (text < end && *text == '+'));
  uint64_t digits = 0;
  const char *at = take_digits(first, end, &digits);
  ptrdiff_t count = at - first;
  if (!count) return NULL;
  if (!is_float(dtype)) {
    bool is_exact = count <= MAX_EXACT_DIGITS || (count == 20 && memcmp(first, "18446744073709551615", 20) <= 0);
    return is_exact && integer_fits(digits, negative, dtype, bits) ? take_suffix(at, end, dtype) : NULL;
  }
  ptrdiff_t decimals = 0;
  if (at < end && *at == '.') {
    const char *point = at++;
    bool is_below_one = count == 1 && !digits;
    while (is_below_one && at < end && *at == '0') at++;
    first = at;
    at = take_digits(first, end, &digits);
    count += at - first - is_below_one;
    decimals = at - point - 1;
  }
  if (count > MAX_EXACT_DIGITS || decimals > FUTHARK_MAX_WORD) return NULL;
  int exponent = -(int)decimals;
  if (at < end && (*at | 0x20) == 'e') at = take_exponent(at + 1, end, &exponent);
  bool is_rounded = at && (scale_exactly(digits, exponent, negative, dtype, bits) ||
                           scale_by_ten(digits, exponent, negative, dtype, bits));
  return is_rounded ? take_suffix(at, end, dtype) : NULL;
}

size_t futhark_row_parse(const char **text, const char *end, kiln_dtype dtype, void *elements, size_t most) {
  const char *at = *text;
  size_t count = 0, width = kiln_dtype_size(dtype);
  while (count < most && end - at > LONGEST_PLAIN_WORD + 1) {
    uint64_t bits;
    const char *after = parse_decimal(at, at + LONGEST_PLAIN_WORD, dtype, &bits);
    if (!after || (*after != ',' && *after != ']')) break;
    memcpy((char *)elements + width * count++, &bits, sizeof bits);
    at = after;
    if (*at == ']') break;
    at++;
    while (at < end && *at == ' ') at++;
  }
  *text = at;
  return count;
}

// ---- Every other spelling ----

enum verdict { FITS, MALFORMED, OUT_OF_RANGE };

static int base_of(const char *digits) {
  int mark = digits[0] == '0' ? tolower((unsigned char)digits[1]) : 0;
  return mark == 'x' ? 16 : mark == 'b' ? 2 : 10;
}

// Cuts the type from "f32.inf" or "1f32". As in Futhark, the end of 0x1f32 is digits.
static bool cut_type(char *number, kiln_dtype *out) {
  size_t size = strlen(number);
  bool is_special = size == 7 && (strcmp(number + 3, ".nan") == 0 || strcmp(number + 3, ".inf") == 0);
  if (is_special && futhark_primitive_parse((struct span){number, 3}, out)) {
    memmove(number, number + 4, sizeof "nan");
    return true;
  }
  for (size_t length = 2; length <= 3 && length < size; length++) {
    if (!futhark_primitive_parse((struct span){number + size - length, length}, out)) continue;
    if (is_float(*out) && base_of(number) == 16 && !strpbrk(number, "pP")) return false;
    number[size - length] = '\0';
    return true;
  }
  return false;
}

static enum verdict parse_magnitude(const char *number, uint64_t *out) {
  int base = base_of(number);
  const char *digits = base == 10 ? number : number + 2;
  const char *allowed = base == 2 ? "01" : base == 10 ? "0123456789" : "0123456789abcdefABCDEF";
  if (!*digits || digits[strspn(digits, allowed)]) return MALFORMED;
  errno = 0;
  *out = strtoull(digits, NULL, base);
  return errno ? OUT_OF_RANGE : FITS;
}

// Rounds to odd, after which rounding to a much narrower type gives what rounding once would.
static double strtod_to_odd(const char *number, char **end) {
  int mode = fegetround();
  fesetround(FE_DOWNWARD);
  union float_bits below = {.f64 = strtod(number, end)};
  fesetround(FE_UPWARD);
  double above = strtod(number, end);
  fesetround(mode);
  return below.bits & 1 ? below.f64 : above;
}

// Futhark wraps or saturates any number, and its own test data relies on that for 32768i16, for 16 binary digits as an
// i16, and for 3.402823e38f16. Kiln admits just those, and only with the suffix.
static bool is_integer_exception(uint64_t magnitude, int base, kiln_dtype dtype) {
  return dtype == KILN_INT16 && (base == 2 ? magnitude <= UINT16_MAX : base == 10 && magnitude == 32768);
}

static bool is_float_exception(long double magnitude, kiln_dtype dtype) {
  return dtype == KILN_FLOAT16 && (float)magnitude == 3.402823e38F;
}

static enum verdict parse_float(const char *number, bool negative, bool is_typed, kiln_dtype dtype, uint64_t *bits) {
  long double value;
  if (base_of(number) == 2) {
    uint64_t magnitude;
    enum verdict verdict = parse_magnitude(number, &magnitude);
    if (verdict != FITS) return verdict;
    value = magnitude;
  } else {
    char *end;
    value = dtype == KILN_FLOAT64   ? strtod(number, &end)
            : dtype == KILN_FLOAT32 ? strtof(number, &end)
                                    : strtod_to_odd(number, &end);
    if (end == number || *end || *number == '-' || *number == '+') return MALFORMED;
  }
  bool is_finite = round_to(dtype, negative ? -value : value, bits);
  bool is_special = isalpha((unsigned char)*number);
  return is_finite || is_special || (is_typed && !negative && is_float_exception(value, dtype)) ? FITS : OUT_OF_RANGE;
}

static enum verdict parse_integer(const char *number, bool negative, bool is_typed, kiln_dtype dtype, uint64_t *bits) {
  uint64_t magnitude;
  enum verdict verdict = parse_magnitude(number, &magnitude);
  if (verdict != FITS || integer_fits(magnitude, negative, dtype, bits)) return verdict;
  return is_typed && !negative && is_integer_exception(magnitude, base_of(number), dtype) ? FITS : OUT_OF_RANGE;
}

kiln_status futhark_scalar_parse(struct span word, kiln_dtype dtype, uint64_t *bits, kiln_error *err) {
  const char *letters = word.data;
  char text[FUTHARK_MAX_WORD + 1];
  memcpy(text, letters, word.size);
  size_t size = 0;
  for (size_t i = 0; i < word.size; i++) {
    if (text[i] != '_') text[size++] = text[i];
  }
  text[size] = '\0';
  if (size && parse_decimal(text, text + size, dtype, bits) == text + size) return KILN_OK;

  bool negative = *text == '-';
  char *number = text + (negative || *text == '+');
  kiln_dtype stated;
  bool is_typed = cut_type(number, &stated);
  enum verdict verdict = MALFORMED;
  if (dtype != KILN_BOOL && (!is_typed || stated == dtype)) {
    verdict = (is_float(dtype) ? parse_float : parse_integer)(number, negative, is_typed, dtype, bits);
  }
  if (verdict == FITS) return KILN_OK;
  int shown = word.size < 64 ? (int)word.size : 64;
  const char *name = futhark_primitive_name(dtype);
  if (verdict != MALFORMED) return kiln_fail(err, KILN_INVALID_ARGUMENT, "%.*s does not fit %s", shown, letters, name);
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %s, got '%.*s'", name, shown, letters);
}
