// Cutting axes into tiles, and what the schedules share in doing so.
#include <math.h>

#include "kernel/schedule.h"

dim tile_axis(struct kernel *k, int axis, dim budget, int64_t granule) {
  struct dim_pool *pool = k->dims;
  dim extent = k->extents[axis], one = kiln_size(1), *tile = &k->schedule.tiles[axis];
  dim granules = dim_max(pool, dim_div(pool, budget, kiln_size(granule)), one);
  if (dim_is_constant(extent) && dim_is_constant(granules)) {
    int64_t needed = (extent.constant + granule - 1) / granule;
    int64_t count = (needed + granules.constant - 1) / granules.constant;
    *tile = count == 1 ? extent : kiln_size((needed + count - 1) / count * granule);
    return count == 1 ? dim_max(pool, dim_div(pool, budget, extent), one) : one;
  }
  *tile = dim_mul(pool, granules, kiln_size(granule));
  if (dim_is(budget, 1)) return one;
  return dim_max(pool, dim_div(pool, budget, dim_max(pool, extent, one)), one);
}

dim tile_axes(struct kernel *k, axis_set axes, dim budget) {
  for (; axes; axes = without_axis(axes, last_axis(axes))) budget = tile_axis(k, last_axis(axes), budget, 1);
  return budget;
}

dim points(double count) {
  int exponent;
  double fraction = frexp(fmax(1, fmin(count, 0x1p40)), &exponent);
  return kiln_size((int64_t)ldexp(round(8 * fraction), exponent - 3));
}

// Waking a thread costs about as much as a unit.
double points_in_unit(const struct kernel *k, double cycles) {
  if (k->on_one_thread || cycles_to_repay(k, cycles) < 3 * UNIT_CYCLES) return INFINITY;
  return UNIT_CYCLES * estimated_volume(k, kernel_axes(k)) / cycles;
}

int64_t step_length(const struct kernel *k) { return k->schedule.lanes * k->schedule.parts / k->schedule.group; }

void prefetch_along(struct kernel *k, int axis, dim distance) {
  if (!k->schedule.is_large) return;
  k->schedule.prefetch_axis = axis;
  k->schedule.prefetch_distance = distance;
}

axis_set interleaved_axes(const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  axis_set axes = 0;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->buffer == NONE) continue;
    double step = fabs(dim_estimate(k->dims, in->steps[s->vector_axis]));
    EACH_AXIS(axis, in->axes & kernel_kept_axes(k)) {
      bool is_short = dim_is_constant(k->extents[axis]) && k->extents[axis].constant <= MAX_INTERLEAVED;
      if (is_short && fabs(dim_estimate(k->dims, in->steps[axis])) < step) axes |= axis_bit(axis);
    }
  }
  return axes;
}
