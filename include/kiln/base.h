// Errors, element types and tensors: what every other Kiln header uses.
#ifndef KILN_BASE_H
#define KILN_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define KILN_API extern "C" __attribute__((visibility("default")))
#else
#define KILN_API __attribute__((visibility("default")))
#endif

#define KILN_VERSION "0.1.0"
#define KILN_MAX_RANK 16

// The numbers are gRPC's status codes.
typedef enum kiln_status {
  KILN_OK = 0,
  KILN_CANCELLED = 1,           // A server's client gave up.
  KILN_INVALID_ARGUMENT = 3,    // A malformed model, or tensors that do not fit it.
  KILN_DEADLINE_EXCEEDED = 4,   // A compilation ran past its time limit.
  KILN_NOT_FOUND = 5,           // No such file.
  KILN_PERMISSION_DENIED = 7,   // A file may not be read or written.
  KILN_RESOURCE_EXHAUSTED = 8,  // Out of memory or disk, or past a stated limit.
  KILN_FAILED_PRECONDITION = 9, // This machine lacks something: a CPU feature, the worker, a linker.
  KILN_OUT_OF_RANGE = 11,       // An index in a tensor points outside its axis.
  KILN_UNIMPLEMENTED = 12,      // A valid model that Kiln cannot compute.
  KILN_INTERNAL = 13,           // A fault in Kiln.
  KILN_UNAVAILABLE = 14,        // A worker died. Trying again may succeed.
  KILN_DATA_LOSS = 15,          // A damaged file.
  KILN_UNAUTHENTICATED = 16,    // A server's client lacks the token.
} kiln_status;

// Why a call failed. The caller owns it, and it holds nothing to free.
// Every `err` parameter may be NULL, and is written only on failure.
typedef struct kiln_error {
  kiln_status status;
  char message[1020];
} kiln_error;

typedef enum kiln_dtype {
  KILN_BOOL, // One byte. Any non-zero byte reads as true; Kiln writes 0 or 1.
  KILN_INT8,
  KILN_INT16,
  KILN_INT32,
  KILN_INT64,
  KILN_UINT8,
  KILN_UINT16,
  KILN_UINT32,
  KILN_UINT64,
  KILN_FLOAT16,
  KILN_BFLOAT16,
  KILN_FLOAT32,
  KILN_FLOAT64,
} kiln_dtype;

// NumPy's name for the type, such as "float32", or NULL if `dtype` is not one.
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);
// Bytes in one element, or 0 if `dtype` is not a type.
KILN_API size_t kiln_dtype_size(kiln_dtype dtype);

// Describes memory that someone else owns.
typedef struct kiln_tensor {
  void *data; // Aligned to the element size. May be NULL when there are no elements.
  kiln_dtype dtype;
  int rank;
  int64_t shape[KILN_MAX_RANK];
  const int64_t *strides; // `rank` steps, in elements. NULL means dense and row-major.
} kiln_tensor;

// A size: a constant, or an expression over the symbols of one graph.
// It is `constant` exactly when `expression` is NULL.
typedef struct kiln_dim {
  int64_t constant;
  const struct kiln_dim_expression *expression;
} kiln_dim;

static inline kiln_dim kiln_size(int64_t constant) {
  kiln_dim size = {constant, NULL};
  return size;
}

#endif
