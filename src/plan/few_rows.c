// A product with a symbolic number of rows is scheduled for many. A call may bring just one, as in decoding, and
// packing the right operand would then take most of the time. So such a product also gets variants for few rows.
#include "plan/planner.h"

static const int64_t row_limits[] = {1, 4};

// The only row axis whose size is symbolic, or NONE.
static int symbolic_row_axis(const struct kernel *k) {
  axis_set axes = 0;
  EACH_AXIS(axis, k->schedule.row_axes) axes |= dim_is_constant(k->extents[axis]) ? 0 : axis_bit(axis);
  return axes & (axes - 1) ? NONE : last_axis(axes);
}

bool add_few_row_variants(struct planner *p, struct step *step) {
  const struct kernel *general = &step->kernel;
  struct dim_pool *pool = general->dims;
  bool packs = general->schedule.kind == SCHEDULE_PRODUCT && !general->schedule.right_is_packed;
  int axis = packs ? symbolic_row_axis(general) : NONE;
  if (axis == NONE) return true;
  // All the blocks of a band take the same variant, so that equal rows give equal results.
  dim rows = step->band ? dim_max(pool, step->band->rows, general->extents[axis]) : general->extents[axis];
  for (size_t i = 0; i < COUNT_OF(row_limits); i++) {
    dim limit = kiln_size(row_limits[i]);
    struct variant variant = {*general, .margin = dim_sub(pool, limit, rows)};
    struct kernel *k = &variant.kernel;
    k->instrs = arena_copy(&p->arena, general->instrs, general->instr_count, sizeof *k->instrs);
    if (!k->instrs) return graph_no_memory(p->graph);
    k->extents[axis] = dim_min(pool, k->extents[axis], limit);
    k->stays_whole = true;
    schedule_kernel(k);
    if (k->schedule.kind == SCHEDULE_PRODUCT) break;
    if (!LIST_PUSH(&p->arena, &step->variants, variant)) return graph_no_memory(p->graph);
  }
  return true;
}
