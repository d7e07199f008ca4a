// What a caller must know about a module: its signature, its demands on sizes, and what its steps cost.
#ifndef KILN_BASE_MANIFEST_H
#define KILN_BASE_MANIFEST_H

#include "base/dim.h"

struct port {
  const char *name;
  kiln_dtype dtype;
  int rank;
  const dim *shape;
  // NULL for a dense port. Else, in elements: a symbol of its own for each outer axis, and 1 for the last.
  const dim *strides;
  bool assigned;        // An input that the module writes.
  bool fake;            // An output that keeps its place but is never written.
  bool complex;         // The last axis, of size 2, holds real and imaginary parts.
  size_t written_after; // For an assigned input: how many steps have run once it holds its new contents.
};

// A call is refused, with `message`, unless `margin` is at least 0.
struct requirement {
  dim margin;
  const char *message;
};

// One kernel launch.
struct step_summary {
  const char *name;
  dim bytes; // Read and written, counting each buffer once.
  dim flops;
};

// Every symbol stands alone as a size or a stride of some input.
struct manifest {
  struct dim_pool *dims;
  const struct port *inputs, *outputs;
  size_t input_count, output_count;
  const struct requirement *requirements;
  size_t requirement_count;
  const char *const *faults; // Messages for indices found out of range.
  size_t fault_count;
  const struct step_summary *steps;
  size_t step_count;
};

void manifest_write(struct writer *out, const struct manifest *manifest);
// The result lives in `dims`, an empty pool, and does not point into `bytes`.
kiln_status manifest_read(struct span bytes, struct dim_pool *dims, struct manifest *out, kiln_error *err);

#endif
