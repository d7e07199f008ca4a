// SCHEDULE_SWEEP: one pass over the box, with transposed inputs brought in tile by tile.
#include "codegen/emitter.h"

static bool is_transposed(const struct emitter *e, int instr) {
  return e->kernel->instrs[instr].route == ROUTE_TRANSPOSED;
}

static void reserve_transposed(struct emitter *e, int instr) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  struct stash *stash = &e->stashes[instr];
  stash->steps[s->vector_axis] = size_constant(ir, 1);
  stash->steps[s->cross_axis] = size_round_up(ir, e->longest[s->vector_axis], s->lanes);
  LLVMValueRef rows = size_round_up(ir, e->longest[s->cross_axis], KERNEL_MAX_TRANSPOSE);
  stash_reserve(e, stash, e->kernel->instrs[instr].dtype, size_mul(ir, rows, stash->steps[s->cross_axis]));
}

// The first index of the vector axis's range at which the last store begins a cache line, or the range's end.
static LLVMValueRef first_aligned_index(const struct emitter *e) {
  const struct ir *ir = &e->ir;
  const struct instr *store = &e->kernel->instrs[e->kernel->instr_count - 1];
  struct range range = e->ranges[e->schedule->vector_axis];
  LLVMValueRef address =
      element_at(ir, store->dtype, e->buffers[store->buffer], size_add(ir, affine_offset(e, store), range.begin));
  LLVMValueRef gap =
      LLVMBuildNeg(ir->builder, LLVMBuildPtrToInt(ir->builder, address, ir_type(ir, KILN_INT64), ""), "");
  gap = LLVMBuildAnd(ir->builder, gap, size_constant(ir, CACHE_LINE - 1), "");
  return size_min(
      ir, size_add(ir, range.begin, size_div_up(ir, gap, size_constant(ir, (int64_t)kiln_dtype_size(store->dtype)))),
      range.end);
}

void emit_sweep(struct emitter *e) {
  const struct schedule *s = e->schedule;
  EACH_INSTR(i, e) {
    if (is_transposed(e, i)) reserve_transposed(e, i);
  }
  units_open(e);
  want_phase(e, ALL_PHASES);
  if (s->vector_axis == NONE) {
    run_wanted(e, NULL);
    return;
  }
  axis_set outer = without_axis(kernel_axes(e->kernel), s->vector_axis) & ~s->packed_axes;
  struct nest nest;
  nest_open(e, &nest, without_axis(outer, s->cross_axis), (struct carry){0});
  if (s->cross_axis != NONE) {
    EACH_INSTR(i, e) {
      if (is_transposed(e, i)) stash_transposed(e, &e->stashes[i], i);
    }
    EACH_INSTR(i, e) e->stashes[i].readable = is_transposed(e, i);
    want_phase(e, ALL_PHASES);
    nest_deepen(e, &nest, s->cross_axis, e->ranges[s->cross_axis], (struct carry){0});
  }
  if (s->aligns_rows) {
    evaluate(e);
    sweep_from(e, scheduled_step(e), e->ranges[s->vector_axis], first_aligned_index(e), run_wanted);
  } else {
    sweep(e, scheduled_step(e), e->ranges[s->vector_axis], (struct carry){0}, run_wanted, NULL);
  }
  nest_close(e, &nest);
}
