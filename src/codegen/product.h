// The state of emitting SCHEDULE_PRODUCT.
#ifndef KILN_CODEGEN_PRODUCT_H
#define KILN_CODEGEN_PRODUCT_H

#include "codegen/emitter.h"

struct product {
  struct emitter *e;
  int sum; // The reduction.
  kiln_dtype dtype;
  struct stash left, right; // The right one is [slot][depth][lane].
  struct stash *results;    // [row][slot][lane].
  LLVMValueRef slot_step;   // Of `right`.
  LLVMValueRef row_step;    // Of `results`.
  LLVMValueRef left_row_step, prefetch_offset;
  bool deep;                       // There may be more than one block of depth.
  LLVMValueRef block, rows, slots; // The current block's number, and the unit's counts.
};

// Where each row of the tile has its element at the start of the block of depth, and the steps from there.
struct left_rows {
  LLVMValueRef starts[KERNEL_MAX_TILE_ROWS], steps[KERNEL_MAX_AXES];
};

static inline axis_set outer_depth_axes(const struct emitter *e) {
  return without_axis(e->kernel->reduced, e->schedule->depth_axis);
}

static inline axis_set outer_column_axes(const struct emitter *e) {
  return without_axis(e->schedule->column_axes, e->schedule->vector_axis);
}

// ---- product_operands.c ----

void reserve_product_stashes(struct product *p);
// For the current block of depth.
void pack_right(struct product *p);
// Packs them first, unless they are read where they lie.
struct left_rows find_left_rows(struct product *p, LLVMValueRef first_row);
// Binds the row axes to the unit's row with this number.
void bind_row(struct emitter *e, LLVMValueRef row);

#endif
