// Turns the values that clients send into tensors of the type and shape that a graph wants. Thread-safe.
#ifndef KILN_SERVE_HETR_FEEDING_H
#define KILN_SERVE_HETR_FEEDING_H

#include "base/dtype.h"
#include "serve/net/budget.h"

// A tensor's bytes, somewhere in a block. A zeroed one holds nothing.
struct held {
  struct block *block;
  void *data;
};

struct feeder {
  struct budget *budget;
  kiln_module *_Atomic casts[DTYPE_COUNT][DTYPE_COUNT]; // From and to. Each is compiled when it is first needed.
};

void feeder_release(struct feeder *feeder);

// Converts `value`, and broadcasts it by NumPy's rules. `source` is NULL, or the block that the value lies in and that
// may be kept in place of a copy. The caller ends *out with held_release().
kiln_status feed(struct feeder *feeder, const kiln_tensor *value, struct block *source, const kiln_tensor *type,
                 struct held *out, kiln_error *err);
// Whether that may have to wait for the compiler.
bool feed_may_compile(const kiln_tensor *value, const kiln_tensor *type);

// With unset contents.
kiln_status held_create(struct budget *budget, const kiln_tensor *type, struct held *out, kiln_error *err);
void held_release(struct held *held);

// For a type that a graph or hetr_read_tensor() has accepted.
size_t tensor_bytes(const kiln_tensor *type);
bool tensor_types_equal(const kiln_tensor *a, const kiln_tensor *b);

// Such as "float32[2, 3]".
struct type_text {
  char text[16 + 13 * KILN_MAX_RANK];
};
struct type_text type_text(const kiln_tensor *type);

#endif
