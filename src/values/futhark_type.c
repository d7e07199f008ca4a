#include "values/futhark_type.h"

#include <string.h>

#include "base/dtype.h"

static const char any_rank_prefix[] = "any_";

const kiln_dtype futhark_primitives[FUTHARK_PRIMITIVE_COUNT] = {KILN_INT8,    KILN_INT16,   KILN_INT32,   KILN_INT64,
                                                                KILN_UINT8,   KILN_UINT16,  KILN_UINT32,  KILN_UINT64,
                                                                KILN_FLOAT16, KILN_FLOAT32, KILN_FLOAT64, KILN_BOOL};

static const char names[DTYPE_COUNT][5] = {
    [KILN_INT8] = "i8",     [KILN_INT16] = "i16",   [KILN_INT32] = "i32",   [KILN_INT64] = "i64",
    [KILN_UINT8] = "u8",    [KILN_UINT16] = "u16",  [KILN_UINT32] = "u32",  [KILN_UINT64] = "u64",
    [KILN_FLOAT16] = "f16", [KILN_FLOAT32] = "f32", [KILN_FLOAT64] = "f64", [KILN_BOOL] = "bool"};

const char *futhark_primitive_name(kiln_dtype dtype) { return names[dtype]; }

bool futhark_primitive_parse(struct span name, kiln_dtype *out) {
  for (size_t i = 0; i < FUTHARK_PRIMITIVE_COUNT; i++) {
    const char *known = names[futhark_primitives[i]];
    if (strlen(known) != name.size || memcmp(known, name.data, name.size) != 0) continue;
    *out = futhark_primitives[i];
    return true;
  }
  return false;
}

struct futhark_type_name futhark_type_name(struct futhark_type type) {
  struct futhark_type_name name;
  char *end = stpcpy(name.text, type.rank == FUTHARK_ANY_RANK ? any_rank_prefix : "");
  for (int axis = 0; axis < type.rank; axis++) end = stpcpy(end, "[]");
  stpcpy(end, names[type.dtype]);
  return name;
}

static bool take_prefix(struct span *text, const char *prefix) {
  size_t size = strlen(prefix);
  if (text->size < size || memcmp(text->data, prefix, size) != 0) return false;
  *text = span_piece(*text, size, SIZE_MAX);
  return true;
}

bool futhark_type_parse(struct span name, struct futhark_type *out) {
  out->rank = take_prefix(&name, any_rank_prefix) ? FUTHARK_ANY_RANK : 0;
  while (out->rank != FUTHARK_ANY_RANK && out->rank < KILN_MAX_RANK && take_prefix(&name, "[]")) out->rank++;
  return futhark_primitive_parse(name, &out->dtype);
}

void bfloat16_widen(const uint16_t *from, uint32_t *to, size_t count) {
  for (size_t i = 0; i < count; i++) to[i] = (uint32_t)from[i] << 16;
}

void bfloat16_narrow(const uint32_t *from, uint16_t *to, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = from[i];
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    to[i] = (uint16_t)(is_nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
}
