// Futhark's names for element types and arrays, such as "f32" and "[][]f32".
#ifndef KILN_VALUES_FUTHARK_TYPE_H
#define KILN_VALUES_FUTHARK_TYPE_H

#include "base/bytes.h"
#include "values/value.h"

enum { FUTHARK_ANY_RANK = -1, FUTHARK_PRIMITIVE_COUNT = 12 };

struct futhark_type {
  kiln_dtype dtype; // Never bfloat16.
  int rank;         // Or FUTHARK_ANY_RANK, which Futhark lacks, and which is named as in "any_f32".
};

struct futhark_type_name {
  char text[2 * KILN_MAX_RANK + 16];
};

// In the order in which Futhark lists them.
extern const kiln_dtype futhark_primitives[FUTHARK_PRIMITIVE_COUNT];

const char *futhark_primitive_name(kiln_dtype dtype);
bool futhark_primitive_parse(struct span name, kiln_dtype *out);
struct futhark_type_name futhark_type_name(struct futhark_type type);
bool futhark_type_parse(struct span name, struct futhark_type *out);

static inline struct futhark_type futhark_type_of(const kiln_tensor *tensor) {
  return (struct futhark_type){tensor->dtype, tensor->rank};
}

static inline bool futhark_type_admits(struct futhark_type type, const kiln_tensor *tensor) {
  return type.dtype == tensor->dtype && (type.rank == tensor->rank || type.rank == FUTHARK_ANY_RANK);
}

// Futhark has no bfloat16, so float32 carries it: exactly one way, and rounded to nearest even the other.
static inline kiln_dtype futhark_carrier(kiln_dtype dtype) { return dtype == KILN_BFLOAT16 ? KILN_FLOAT32 : dtype; }
void bfloat16_widen(const uint16_t *from, uint32_t *to, size_t count);
void bfloat16_narrow(const uint32_t *from, uint16_t *to, size_t count);

#endif
