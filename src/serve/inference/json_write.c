// printf() takes ten times as long for a float32, and cannot stop at the digits that matter.
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "serve/inference/json_tensors.h"

enum { LOWEST_POWER = -46, HIGHEST_POWER = 54, SPARE_BYTES = 32 };

static double powers_of_ten[HIGHEST_POWER - LOWEST_POWER + 1];

static void fill_powers(void) {
  for (int i = LOWEST_POWER; i <= HIGHEST_POWER; i++) powers_of_ten[i - LOWEST_POWER] = pow(10, i);
}

static double ten_to(int exponent) { return powers_of_ten[exponent - LOWEST_POWER]; }

// Each printer returns where its text ends.

static char *print_text(char *out, const char *text) { return mempcpy(out, text, strlen(text)); }

static char *print_unsigned(char *out, uint64_t value) {
  char digits[20], *first = digits + sizeof digits;
  do *--first = (char)('0' + value % 10);
  while (value /= 10);
  return mempcpy(out, first, (size_t)(digits + sizeof digits - first));
}

static char *print_signed(char *out, int64_t value) {
  if (value < 0) *out++ = '-';
  return print_unsigned(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

// The number whose first digit stands for that power of ten. It always looks like a float.
static char *print_digits(char *out, const char *digits, int count, int exponent) {
  bool is_plain = exponent >= -4 && exponent < FLT_DECIMAL_DIG;
  int point = is_plain ? exponent + 1 : 1; // After this many digits.
  if (point <= 0) out = mempcpy(out, "0.000", (size_t)(2 - point));
  for (int i = 0; i < count || (is_plain && i <= point); i++) {
    if (i == point && i) *out++ = '.';
    *out++ = (char)(i < count ? digits[i] : '0');
  }
  return is_plain ? out : print_signed(print_text(out, "e"), exponent);
}

// Takes the fewest digits, from 6 up, that lie well within half a step of the value. Nine always do.
static char *print_positive_float(char *out, float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits--;
  float below;
  memcpy(&below, &bits, sizeof below);
  int exponent = (int)floor(ilogbf(value) * M_LN2 / M_LN10);
  exponent += value >= ten_to(exponent + 1);
  uint64_t whole = 0;
  int count = FLT_DIG;
  for (;; count++) {
    double scale = ten_to(count - 1 - exponent), scaled = value * scale;
    whole = (uint64_t)(scaled + 0.5); // NOLINT(bugprone-incorrect-roundings): a miss is only a longer text.
    if (count == FLT_DECIMAL_DIG || fabs((double)whole - scaled) < 0.4999 * (value - below) * scale) break;
  }
  char digits[20];
  int printed = (int)(print_unsigned(digits, whole) - digits);
  exponent += printed - count;
  while (digits[printed - 1] == '0') printed--;
  return print_digits(out, digits, printed, exponent);
}

static char *print_positive_double(char *out, double value) {
  int size = 0;
  for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG && (!size || strtod(out, NULL) != value); digits++) {
    size = snprintf(out, SPARE_BYTES, "%.*g", digits, value);
  }
  return strpbrk(out, ".e") ? out + size : print_text(out + size, ".0");
}

static char *print_float(char *out, double value, bool is_double) {
  if (isnan(value)) return print_text(out, "NaN");
  if (signbit(value)) *out++ = '-';
  if (value == 0 || isinf(value)) return print_text(out, value == 0 ? "0.0" : "Infinity");
  return is_double ? print_positive_double(out, fabs(value)) : print_positive_float(out, fabsf((float)value));
}

static char *print_element(char *out, kiln_dtype dtype, const void *elements, size_t i) {
  switch (dtype) {
    case KILN_BOOL: return print_text(out, ((const uint8_t *)elements)[i] ? "true" : "false");
    case KILN_INT8: return print_signed(out, ((const int8_t *)elements)[i]);
    case KILN_INT16: return print_signed(out, ((const int16_t *)elements)[i]);
    case KILN_INT32: return print_signed(out, ((const int32_t *)elements)[i]);
    case KILN_INT64: return print_signed(out, ((const int64_t *)elements)[i]);
    case KILN_UINT8: return print_unsigned(out, ((const uint8_t *)elements)[i]);
    case KILN_UINT16: return print_unsigned(out, ((const uint16_t *)elements)[i]);
    case KILN_UINT32: return print_unsigned(out, ((const uint32_t *)elements)[i]);
    case KILN_UINT64: return print_unsigned(out, ((const uint64_t *)elements)[i]);
    case KILN_FLOAT32: return print_float(out, ((const float *)elements)[i], false);
    case KILN_FLOAT64: return print_float(out, ((const double *)elements)[i], true);
    default: return print_float(out, element_to_double(dtype, ((const uint16_t *)elements)[i]), false);
  }
}

// With its comma. The longest are "-0.000123456789", "-1.2345678901234567e-308" and the like.
static size_t most_bytes(kiln_dtype dtype) {
  if (dtype_is(dtype, TYPES_FLOAT)) return dtype == KILN_FLOAT64 ? 25 : 16;
  return 3 * kiln_dtype_size(dtype) + 3;
}

kiln_status json_write_elements(struct reply *reply, kiln_dtype dtype, const struct block *elements, kiln_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_powers);
  size_t count = elements->size / kiln_dtype_size(dtype);
  struct block *text;
  TRY(block_create(elements->budget, count * most_bytes(dtype) + SPARE_BYTES, &text, err));
  char *end = print_text(text->data, "[");
  for (size_t i = 0; i < count; i++) {
    if (i) *end++ = ',';
    end = print_element(end, dtype, elements->data, i);
  }
  *end++ = ']';
  reply_lend(reply, text, (struct span){text->data, (size_t)(end - (char *)text->data)});
  block_release(text);
  return KILN_OK;
}
