// Picks the kind of schedule, and counts its blocks.
#include <math.h>

#include "kernel/gpu/gpu.h"
#include "kernel/schedule.h"

enum { SORT_INSTRUCTIONS = 16 }; // For each pair of elements in a row.

static double schedule_ranks(struct kernel *k) {
  k->schedule.kind = SCHEDULE_SORT;
  double volume = estimated_volume(k, kernel_axes(k));
  return gpu_time(volume / GPU_THREADS, memory_bytes(k), SORT_INSTRUCTIONS * volume * estimated_volume(k, k->reduced));
}

double gpu_schedule(struct kernel *k) {
  k->schedule.gpu = (struct gpu_shape){.team = 1, .row_axis = NONE};
  if (kernel_has(k, INSTR_SORT)) return schedule_ranks(k);
  if (!k->reduced && !kernel_has(k, INSTR_REDUCE)) return gpu_schedule_sweep(k);
  struct kernel product = *k;
  double product_time = gpu_schedule_product(&product), time = gpu_schedule_teams(k);
  if (time <= product_time) return time;
  for (int i = 0; i < k->instr_count; i++) k->instrs[i].route = ROUTE_DIRECT;
  k->schedule = product.schedule;
  gpu_choose_lanes(k, k->schedule.vector_axis, GPU_PRODUCT_LANES);
  return product_time;
}

dim gpu_group_count(const struct kernel *k, axis_set axes) {
  int lanes = k->schedule.lanes > 1 && has_axis(axes, k->schedule.vector_axis) ? k->schedule.lanes : 1;
  return dim_div(k->dims, kernel_volume(k, axes), kiln_size(lanes));
}

static dim runs_of(const struct kernel *k, dim count, int length) {
  return dim_div_up(k->dims, count, kiln_size(length));
}

// Tiles over two sets of axes, for each point of the other kept axes.
static dim tile_count_2d(const struct kernel *k, axis_set a, int a_side, axis_set b, int b_side) {
  dim tiles = dim_mul(k->dims, runs_of(k, kernel_volume(k, a), a_side), runs_of(k, kernel_volume(k, b), b_side));
  return dim_mul(k->dims, tiles, kernel_volume(k, kernel_kept_axes(k) & ~a & ~b));
}

dim gpu_block_count(const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  if (s->kind == SCHEDULE_SORT) return runs_of(k, kernel_volume(k, kernel_axes(k)), GPU_THREADS);
  if (s->kind == SCHEDULE_PRODUCT) {
    return tile_count_2d(k, s->row_axes, s->tile_rows * GPU_PRODUCT_SIDE, s->column_axes,
                         s->tile_columns * GPU_PRODUCT_SIDE);
  }
  if (s->cross_axis != NONE)
    return tile_count_2d(k, axis_bit(s->vector_axis), GPU_TRANSPOSE_SIDE, axis_bit(s->cross_axis), gpu_cross_side(s));
  dim groups = gpu_group_count(k, kernel_kept_axes(k));
  if (s->kind == SCHEDULE_SWEEP) return runs_of(k, groups, GPU_THREADS * s->parts);
  return dim_mul(k->dims, runs_of(k, groups, GPU_THREADS / s->gpu.team), kernel_tile_count(k, kernel_cut_axes(k)));
}

void gpu_print_schedule(struct writer *out, const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  write_text(out, "  schedule: ");
  if (s->kind == SCHEDULE_SORT) {
    write_text(out, "sort by counting");
  } else if (s->kind == SCHEDULE_PRODUCT) {
    write_text(out, "product in tiles of %d by %d", s->tile_rows * GPU_PRODUCT_SIDE,
               s->tile_columns * GPU_PRODUCT_SIDE);
  } else if (s->cross_axis != NONE) {
    write_text(out, "one sweep along i%d, transposing from i%d in tiles of %d by %d", s->vector_axis, s->cross_axis,
               GPU_TRANSPOSE_SIDE, gpu_cross_side(s));
  } else {
    if (s->kind == SCHEDULE_SWEEP) write_text(out, "one sweep");
    if (s->kind != SCHEDULE_SWEEP)
      write_text(out, "%s, teams of %d", s->kind == SCHEDULE_ROWS ? "row by row" : "across rows", s->gpu.team);
    if (k->phase_count > 1) write_text(out, ", %d phases", k->phase_count);
    if (s->gpu.held_steps) write_text(out, ", rows held in registers");
    if (s->vector_axis != NONE) write_text(out, ", %d x %d lanes along i%d", s->parts, s->lanes, s->vector_axis);
    if (kernel_needs_split(k)) write_text(out, ", in pieces");
  }
  write_text(out, "\n  blocks: ");
  dim_print(out, k->dims, gpu_block_count(k));
  write_text(out, " of %d threads\n", GPU_THREADS);
}
