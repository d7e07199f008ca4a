#include <math.h>
#include <string.h>

#include "serve/inference/datatypes.h"
#include "serve/inference/json_tensors.h"
#include "values/futhark_number.h"

struct cursor {
  const char *at, *end;
  const kiln_tensor *tensor;
  size_t width, filled;
  kiln_error *err;
};

static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

static bool looks_at(struct cursor *c, char wanted) {
  while (c->at < c->end && is_space(*c->at)) c->at++;
  return c->at < c->end && *c->at == wanted;
}

static bool take(struct cursor *c, char wanted) { return looks_at(c, wanted) && ++c->at; }

static bool is_number(struct span word) {
  size_t size = 0;
  const char *text = word.data;
  while (size < word.size && text[size] && strchr("0123456789+-.eE", text[size])) size++;
  return size == word.size || span_spells(word, "NaN") || span_spells(word, "Infinity") ||
         span_spells(word, "-Infinity");
}

// JSON's numbers are among Futhark's.
static bool parse_word(struct span word, kiln_dtype dtype, uint64_t *bits) {
  if (dtype == KILN_BOOL) {
    *bits = span_spells(word, "true") || span_spells(word, "1");
    return *bits || span_spells(word, "false") || span_spells(word, "0");
  }
  if (word.size > FUTHARK_MAX_WORD || !is_number(word)) return false;
  if (dtype != KILN_BFLOAT16) return futhark_scalar_parse(word, dtype, bits, NULL) == KILN_OK;
  if (futhark_scalar_parse(word, KILN_FLOAT64, bits, NULL) != KILN_OK) return false;
  double value = element_to_double(KILN_FLOAT64, *bits);
  *bits = element_from_double(dtype, value);
  return isinf(value) || !isinf(element_to_double(dtype, *bits));
}

static kiln_status read_element(struct cursor *c) {
  const char *start = c->at;
  while (c->at < c->end && *c->at != ',' && *c->at != ']' && !is_space(*c->at)) c->at++;
  struct span word = {start, (size_t)(c->at - start)};
  uint64_t bits;
  if (!parse_word(word, c->tensor->dtype, &bits)) {
    return kiln_fail(c->err, KILN_INVALID_ARGUMENT, "element %zu, '%.*s', does not fit %s", c->filled,
                     (int)smaller(word.size, 40), start, datatypes[c->tensor->dtype].name);
  }
  memcpy((char *)c->tensor->data + c->width * c->filled++, &bits, sizeof bits);
  return KILN_OK;
}

// Reads as many as it can of the next `most` in one go, and stops after an element.
static kiln_status read_elements(struct cursor *c, size_t most) {
  const char *start = c->at;
  void *place = (char *)c->tensor->data + c->width * c->filled;
  size_t count =
      c->tensor->dtype == KILN_BFLOAT16 ? 0 : futhark_row_parse(&c->at, c->end, c->tensor->dtype, place, most);
  if (!count) return read_element(c);
  c->filled += count;
  while (c->at > start && (c->at[-1] == ' ' || c->at[-1] == ',')) c->at--;
  return KILN_OK;
}

// An array of `size` elements, or of that many arrays for the axes after `axis`. A flat one has the last axis.
static kiln_status read_level(struct cursor *c, int axis, size_t size) {
  if (!take(c, '['))
    return kiln_fail(c->err, KILN_INVALID_ARGUMENT, "its data is neither flat nor nested as its shape is");
  size_t count = 0;
  for (bool more = !looks_at(c, ']'); more; more = take(c, ',')) {
    if (count == size)
      return kiln_fail(c->err, KILN_INVALID_ARGUMENT,
                       "an array of its data has more than the %zu items that its shape says", size);
    if (axis < c->tensor->rank - 1) {
      TRY(read_level(c, axis + 1, (size_t)c->tensor->shape[axis + 1]));
      count++;
    } else if (looks_at(c, '[')) {
      return kiln_fail(c->err, KILN_INVALID_ARGUMENT, "its data is neither flat nor nested as its shape is");
    } else {
      size_t before = c->filled;
      TRY(read_elements(c, size - count));
      count += c->filled - before;
    }
  }
  if (!take(c, ']'))
    return kiln_fail(c->err, KILN_INVALID_ARGUMENT, "its data lacks a comma before element %zu", c->filled);
  if (count == size) return KILN_OK;
  return kiln_fail(c->err, KILN_INVALID_ARGUMENT, "an array of its data has %zu items, where its shape says %zu", count,
                   size);
}

kiln_status json_read_elements(struct span array, const kiln_tensor *tensor, size_t count, kiln_error *err) {
  struct cursor cursor = {array.data, (const char *)array.data + array.size, tensor, kiln_dtype_size(tensor->dtype), 0,
                          err};
  struct cursor ahead = cursor;
  bool is_nested = tensor->rank > 1 && take(&ahead, '[') && looks_at(&ahead, '[');
  return is_nested ? read_level(&cursor, 0, (size_t)tensor->shape[0]) : read_level(&cursor, tensor->rank - 1, count);
}
