// The memory that a server gives to requests, replies and tensors. Thread-safe.
#ifndef KILN_SERVE_NET_BUDGET_H
#define KILN_SERVE_NET_BUDGET_H

#include <stdatomic.h>

#include "base/bytes.h"
#include "kiln/module.h"

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

struct budget {
  kiln_context *context; // Whose pool the blocks come from.
  size_t limit;
  atomic_size_t used;
};

// Counts memory that is held some other way than as a block. Past the limit it is KILN_RESOURCE_EXHAUSTED.
// The last sixteenth is kept for small amounts, so that large requests cannot shut out the rest.
kiln_status budget_charge(struct budget *budget, size_t size, kiln_error *err);
void budget_refund(struct budget *budget, size_t size);

// Pooled bytes that count against a budget for as long as anyone holds a reference.
struct block {
  void *data;
  size_t size;
  struct budget *budget;
  size_t charged;
  atomic_size_t references;
};

// The data is aligned to 64 bytes and not cleared. `size` may be 0. The caller ends *out with block_release().
kiln_status block_create(struct budget *budget, size_t size, struct block **out, kiln_error *err);
// The same, with the end aligned. A message usually ends with its tensor, which can then be used where it lies.
kiln_status block_create_for_message(struct budget *budget, size_t size, struct block **out, kiln_error *err);
// Replaces *block, which nobody else holds, by one of `size` bytes that starts with its first `kept`.
kiln_status block_grow(struct block **block, size_t kept, size_t size, kiln_error *err);
struct block *block_retain(struct block *block);
void block_release(struct block *block); // NULL is allowed.

// Makes *part, which lies in `whole`, start at a multiple of `alignment`. *owner is `whole` if it already does, and
// otherwise a copy. The caller ends *owner with block_release().
kiln_status block_align(struct block *whole, struct span *part, size_t alignment, struct block **owner,
                        kiln_error *err);

// kiln_call(), for a module that does not specialise. Its intermediate tensors, which can be far larger than its
// inputs, count against the budget too.
kiln_status budget_call(struct budget *budget, const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                        kiln_tensor *outputs, size_t output_count, kiln_error *err);

static inline struct span block_span(const struct block *block) { return (struct span){block->data, block->size}; }

#endif
