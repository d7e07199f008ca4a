// Reductions, scans and scatters: a team of threads takes each row, in steps of `parts` groups for each member.
#include <math.h>

#include "kernel/gpu/gpu.h"
#include "kernel/schedule.h"

enum {
  LINE_TEAM = 8,       // Its vectors fill a cache line.
  MOST_KEPT_LANES = 8, // Each has its own running result.
  SCAN_PARTS = 8,
  LEAST_PIECE_STEPS = 4,
  UNKNOWN_ROW = 1 << 24, // What to plan for if any call may bring a long row, and nothing else fills the GPU.
  STEP_TICKS = 100,      // A step waits for memory.
  FINISH_TICKS = 500,
};

static double blocks_for(double rows, int team) { return ceil(rows * team / GPU_THREADS); }

static double step_count(const struct schedule *s, double length) { return ceil(length / s->gpu.team / s->parts); }

// `rows` and `length` count groups of lanes.
static void team_along_row(struct schedule *s, double rows, double length, int most_parts) {
  int *team = &s->gpu.team;
  while (*team < GPU_THREADS && (*team * most_parts < length || (*team < LINE_TEAM && 2 * *team <= length))) *team *= 2;
  while (*team < GPU_THREADS && *team < length && blocks_for(rows, *team) < GPU_ENOUGH_BLOCKS) *team *= 2;
}

static void team_across_rows(struct schedule *s, double rows, double length, int most_parts) {
  int *team = &s->gpu.team;
  *team = GPU_THREADS;
  while (*team > GPU_THREADS / GPU_WARP && GPU_THREADS < *team * rows) *team /= 2;
  while (*team > 1 && GPU_THREADS < *team * rows &&
         (*team * most_parts >= 2 * length || blocks_for(rows, *team / 2) >= 2 * GPU_ENOUGH_BLOCKS))
    *team /= 2;
}

// A scan's team lies within a warp, and a scatter's updates must land one by one.
static void schedule_in_order(struct kernel *k, int axis) {
  struct schedule *s = &k->schedule;
  s->kind = SCHEDULE_ROWS;
  if (kernel_has(k, INSTR_SCATTER)) return;
  double length = estimated_volume(k, k->reduced);
  bool shares_rows = has_axis(k->reduced, axis) || estimated_volume(k, kernel_kept_axes(k)) < GPU_WARP;
  while (shares_rows && s->gpu.team < GPU_WARP && s->gpu.team < length) s->gpu.team *= 2;
  s->parts = (int)fmin(fmin(SCAN_PARTS, gpu_most_points(k)), ceil(length / s->gpu.team));
  s->vector_axis = shares_rows ? last_axis(k->reduced) : axis;
}

// Cuts the longest reduced axis. Only the number of tiles matters, since the pieces take the row's steps in turn.
static double cut_into_pieces(struct kernel *k, double wanted) {
  struct schedule *s = &k->schedule;
  int longest = first_axis(k->reduced);
  EACH_AXIS(axis, k->reduced) {
    if (estimated_volume(k, axis_bit(axis)) > estimated_volume(k, axis_bit(longest))) longest = axis;
  }
  dim extent = k->extents[longest];
  double step = s->gpu.team * s->parts * (s->kind == SCHEDULE_ROWS ? s->lanes : 1);
  double least = ceil(LEAST_PIECE_STEPS * step / estimated_volume(k, without_axis(k->reduced, longest)));
  dim tile = dim_max(k->dims, dim_div_up(k->dims, extent, kiln_size((int64_t)wanted)), kiln_size((int64_t)least));
  if (!dim_is_constant(extent) || tile.constant < extent.constant) s->tiles[longest] = tile;
  return fmax(1, dim_estimate(k->dims, kernel_tile_count(k, kernel_cut_axes(k))));
}

static double schedule_reductions(struct kernel *k, int axis) {
  struct schedule *s = &k->schedule;
  axis_set kept = kernel_kept_axes(k);
  int most = gpu_most_points(k);
  s->kind = axis != NONE && has_axis(kept, axis) ? SCHEDULE_COLUMNS : SCHEDULE_ROWS;
  s->wide_sums = true;
  gpu_choose_lanes(k, axis, s->kind == SCHEDULE_COLUMNS && most > MOST_KEPT_LANES ? MOST_KEPT_LANES : most);
  bool is_known = dim_is_constant(kernel_volume(k, k->reduced));
  double rows = fmax(1, dim_estimate(k->dims, gpu_group_count(k, kept)));
  double length = fmax(1, dim_estimate(k->dims, gpu_group_count(k, k->reduced))), planned = length;
  if (!is_known && dim_is_constant(kernel_volume(k, kept)) && k->phase_count == 1) planned = fmax(length, UNKNOWN_ROW);
  int most_parts = most / s->lanes;
  (s->kind == SCHEDULE_ROWS ? team_along_row : team_across_rows)(s, rows, planned, most_parts);
  s->parts = most_parts;
  double steps = step_count(s, planned), blocks = blocks_for(rows, s->gpu.team), pieces = 1;
  s->parts = (int)ceil(planned / s->gpu.team / steps);
  if (k->phase_count > 1 && is_known && steps <= GPU_MAX_HELD_STEPS && !dim_is(kernel_volume(k, k->reduced), 0))
    s->gpu.held_steps = (int)steps;
  if (k->phase_count == 1 && !k->stays_whole && 2 * blocks <= GPU_ENOUGH_BLOCKS && steps >= 2 * LEAST_PIECE_STEPS)
    pieces = cut_into_pieces(k, ceil(GPU_ENOUGH_BLOCKS / blocks));
  double passes = s->gpu.held_steps ? 1 : k->phase_count;
  double waiting = passes * step_count(s, length) / pieces * STEP_TICKS;
  return fmax(gpu_streaming_time(k, blocks * pieces), waiting) + (pieces > 1 ? FINISH_TICKS : 0);
}

double gpu_schedule_teams(struct kernel *k) {
  int axis = gpu_fastest_axis(k, kernel_axes(k));
  if (!kernel_has(k, INSTR_SCAN) && !kernel_has(k, INSTR_SCATTER)) return schedule_reductions(k, axis);
  if (kernel_has(k, INSTR_REDUCE)) return INFINITY;
  schedule_in_order(k, axis);
  double waiting = step_count(&k->schedule, estimated_volume(k, k->reduced)) * STEP_TICKS;
  return fmax(gpu_streaming_time(k, gpu_estimated_blocks(k)), waiting);
}
