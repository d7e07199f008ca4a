// What the protocol calls Kiln's element types.
#ifndef KILN_SERVE_INFERENCE_DATATYPES_H
#define KILN_SERVE_INFERENCE_DATATYPES_H

#include "base/dtype.h"
#include "inference.pb-c.h"

struct datatype {
  const char *name;
  Oip__DataType in_config;
  unsigned list_number; // The field of a tensor's `contents` that holds this type, or 0 if none does.
  const char *list_name;
};

extern const struct datatype datatypes[DTYPE_COUNT];

#endif
