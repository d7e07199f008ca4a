// A binary Futhark value is this header and then the elements. All is little-endian and nothing is aligned.
#ifndef KILN_VALUES_FUTHARK_BINARY_H
#define KILN_VALUES_FUTHARK_BINARY_H

#include "kiln/base.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "sizes and elements are copied as they are");

enum {
  FUTHARK_BINARY_MARK = 'b',
  FUTHARK_VERSION = 2,
  FUTHARK_UNFINISHED = 0, // Stands for the version until a file is whole. Every reader refuses it.
};

struct __attribute__((packed)) futhark_header {
  uint8_t mark, version, rank;
  char type[4];                 // Padded on the left with spaces.
  int64_t shape[KILN_MAX_RANK]; // Only `rank` of them.
};

static inline size_t futhark_header_bytes(int rank) {
  return offsetof(struct futhark_header, shape) + (size_t)rank * sizeof(int64_t);
}

#endif
