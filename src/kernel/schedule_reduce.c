// Schedules kernels that loop over reduced axes.
#include <math.h>

#include "kernel/schedule.h"

enum {
  SUM_BLOCK_STEPS = 64, // Additions into one float32 lane before it is set aside.
  NARROWEST_COLUMN_TILE = 64,
  COLUMN_TILE = 1024,      // Running results that wait in L1.
  WIDE_COLUMN_BLOCK = 8,   // Rows that are read side by side, each a stream for the prefetchers.
  ENOUGH_UNITS = 16,       // With fewer, a long reduction is cut.
  FEWEST_PHASED_UNITS = 4, // With fewer, a long reduction ends its kernel, so that it can be cut.
  MAX_PARTIAL_RESULTS = 256,
  PREFETCHED_POINTS = 512,
  BLOCK_POINTS = 4096,         // Of rows that pass through a phase together: they stay in L1.
  STREAMED_BLOCK_POINTS = 512, // Memory is quickest when reads and writes take short turns.
  POINTS_AHEAD = 2048,
  LONGEST_PREFETCHED_ROW = 16384, // The next row must fit in L2 beside this one.
};

// Marks what `phase` computes along the rows, given what earlier phases keep. Returns the bytes that each point keeps.
static size_t keep_for_phase(struct kernel *k, int phase, int *first_phase, bool *needed) {
  size_t bytes = 0;
  for (int i = 0; i < k->instr_count; i++) needed[i] = false;
  for (int i = k->instr_count; i-- > 0;) {
    struct instr *in = &k->instrs[i];
    bool is_root = in->kind == INSTR_REDUCE ? in->phase == phase + 1 : instr_writes(in) && in->phase == phase;
    if (!is_root && (!needed[i] || !(in->axes & k->reduced))) continue;
    if (!is_root && first_phase[i] != NONE) {
      // One cheap step from values that are at hand is no slower than reading it back.
      bool cheap = instr_cost(k, in) <= 2 && in->kind != INSTR_LOAD;
      int varying = 0;
      for (int o = 0; o < INSTR_OPERANDS; o++) {
        const struct instr *operand = in->operands[o] == NONE ? NULL : &k->instrs[in->operands[o]];
        if (!operand || !(operand->axes & k->reduced)) continue;
        cheap &= ++varying == 1 && (operand->kind == INSTR_LOAD || operand->route == ROUTE_KEPT);
      }
      bool contiguous = in->kind == INSTR_LOAD && dim_is(in->steps[k->schedule.vector_axis], 1);
      if (in->route == ROUTE_DIRECT && !cheap && !contiguous && has_axis(in->axes, k->schedule.vector_axis)) {
        in->route = ROUTE_KEPT;
        bytes += kiln_dtype_size(in->dtype);
      }
      if (in->route == ROUTE_KEPT) continue;
    }
    if (first_phase[i] == NONE) first_phase[i] = phase;
    for (int o = 0; o < INSTR_OPERANDS; o++) {
      if (in->operands[o] != NONE) needed[in->operands[o]] = true;
    }
  }
  return bytes;
}

// Values that a later phase needs again are kept, if `width` rows of them fit in a cache.
static void choose_kept_values(struct kernel *k, double width) {
  if (k->phase_count == 1 || k->instr_count > KERNEL_MAX_FUSED_INSTRS) return;
  int first_phase[KERNEL_MAX_FUSED_INSTRS];
  bool needed[KERNEL_MAX_FUSED_INSTRS];
  for (int i = 0; i < k->instr_count; i++) first_phase[i] = NONE;
  size_t bytes = 0;
  for (int phase = 0; phase < k->phase_count; phase++) bytes += keep_for_phase(k, phase, first_phase, needed);
  if ((double)bytes * width * estimated_volume(k, k->reduced) <= KEPT_BYTES) return;
  for (int i = 0; i < k->instr_count; i++) {
    if (k->instrs[i].route == ROUTE_KEPT) k->instrs[i].route = ROUTE_DIRECT;
  }
}

bool share_reduction(struct kernel *k, double unit_points, double row_width) {
  struct schedule *s = &k->schedule;
  double length = estimated_volume(k, k->reduced);
  double units = dim_estimate(k->dims, kernel_tile_count(k, kernel_cut_axes(k)));
  // Partial results must cost little beside the rows that they stand for.
  double piece = fmax(fmax(2 * unit_points / row_width, 64), length * units / MAX_PARTIAL_RESULTS);
  if (!dim_is_constant(kernel_volume(k, k->reduced)) && dim_is_constant(kernel_volume(k, kernel_kept_axes(k)))) {
    // Any call may bring long rows, of which each makes a unit.
    length = INFINITY;
    if (k->phase_count > 1) units = estimated_volume(k, kernel_kept_axes(k)) / row_width;
  }
  if (k->on_one_thread || k->stays_whole || units >= ENOUGH_UNITS || length < 2 * piece || kernel_has(k, INSTR_SCAN) ||
      kernel_has(k, INSTR_SCATTER))
    return true;
  if (k->phase_count > 1) return units >= FEWEST_PHASED_UNITS;
  dim budget = points(piece);
  if (has_axis(k->reduced, s->vector_axis)) budget = tile_axis(k, s->vector_axis, budget, step_length(k));
  tile_axes(k, without_axis(k->reduced, s->vector_axis), budget);
  return true;
}

// How many additions follow each other in one lane of a unit: of steps along rows, and of blocks across them.
static double terms_per_lane(const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  EACH_AXIS(axis, k->reduced) {
    if (!dim_is_constant(s->tiles[axis])) return INFINITY;
  }
  int axis = s->kind == SCHEDULE_COLUMNS ? innermost(k->reduced) : s->vector_axis;
  double length = s->kind == SCHEDULE_COLUMNS ? fmax(s->block, 1) : (double)step_length(k);
  double others = 1;
  EACH_AXIS(other, without_axis(k->reduced, axis)) others *= (double)s->tiles[other].constant;
  return others * ceil((double)s->tiles[axis].constant / length);
}

static bool needs_wide_sums(const struct kernel *k) {
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->kind == INSTR_REDUCE && sums_floats(in)) return terms_per_lane(k) > SUM_BLOCK_STEPS;
  }
  return false;
}

static int rows_in_block(const struct kernel *k, double unit_points) {
  int axis = last_axis(kernel_kept_axes(k)), rows = 1;
  if (axis == NONE || !kernel_has(k, INSTR_REDUCE)) return 1;
  double budget = dim_is(k->schedule.streaming, 1) ? STREAMED_BLOCK_POINTS : BLOCK_POINTS;
  double most = fmin(budget, unit_points) / estimated_volume(k, k->reduced);
  most = fmin(fmin(most, estimated_volume(k, axis_bit(axis))), fmin(k->schedule.lanes, KERNEL_MAX_PARTS));
  while (2 * rows <= most) rows *= 2;
  return rows;
}

static int rows_to_prefetch(const struct kernel *k) {
  double length = estimated_volume(k, k->reduced);
  if (!k->schedule.is_large || k->phase_count == 1 || length > LONGEST_PREFETCHED_ROW) return 0;
  return (int)fmax(k->schedule.tile_rows, ceil(POINTS_AHEAD / length));
}

bool schedule_rows(struct kernel *k, double unit_points) {
  struct schedule *s = &k->schedule;
  s->kind = SCHEDULE_ROWS;
  s->wide_sums = needs_wide_sums(k);
  s->block = s->wide_sums ? SUM_BLOCK_STEPS : 0;
  s->tile_rows = rows_in_block(k, unit_points);
  choose_kept_values(k, s->tile_rows);
  s->rows_ahead = rows_to_prefetch(k);
  axis_set pieces = without_axis(k->reduced, s->vector_axis);
  // The hardware does not foresee the next piece of a scattered row.
  int next = last_axis(pieces);
  if (next != NONE)
    prefetch_along(k, next, points(ceil(PREFETCHED_POINTS / estimated_volume(k, axis_bit(s->vector_axis)))));
  axis_set whole = interleaved_axes(k);
  dim length = dim_max(k->dims, kernel_volume(k, k->reduced | whole), kiln_size(1));
  dim rows = dim_max(k->dims, dim_div(k->dims, points(unit_points), length), kiln_size(1));
  axis_set tiled = kernel_kept_axes(k) & ~whole;
  int block_axis = last_axis(kernel_kept_axes(k));
  if (has_axis(tiled, block_axis)) rows = tile_axis(k, block_axis, rows, s->tile_rows);
  tile_axes(k, without_axis(tiled, block_axis), rows);
  return share_reduction(k, unit_points, estimated_volume(k, whole));
}

static int input_streams(const struct kernel *k) {
  int count = 0;
  for (int i = 0; i < k->instr_count; i++)
    count += k->instrs[i].kind == INSTR_LOAD && k->instrs[i].axes == kernel_axes(k);
  return count;
}

// A model's weights seldom stay cached from one use to the next.
static bool comes_from_memory(const struct kernel *k) {
  bool reads_weights = false;
  for (int i = 0; i < k->instr_count; i++)
    reads_weights |= k->instrs[i].of_weight && k->instrs[i].axes == kernel_axes(k);
  return reads_weights || dim_is(k->schedule.streaming, 1);
}

bool schedule_columns(struct kernel *k, double unit_points) {
  struct schedule *s = &k->schedule;
  s->kind = SCHEDULE_COLUMNS;
  double length = estimated_volume(k, k->reduced), width = COLUMN_TILE;
  // Without a cut across the rows, only narrower tiles give more units, and they keep the rows in cache between phases.
  if (k->phase_count > 1) width = fmin(width, fmax(KEPT_BYTES / 8.0 / length, NARROWEST_COLUMN_TILE));
  if (!kernel_has(k, INSTR_REDUCE)) width = fmin(width, fmax(KEPT_BYTES / 8.0 / length, 4 * NARROWEST_COLUMN_TILE));
  if (k->stays_whole && !k->on_one_thread) width = 4 * NARROWEST_COLUMN_TILE;
  axis_set inner = column_tile_axes(k);

  tile_axes(k, without_axis(inner, s->vector_axis), tile_axis(k, s->vector_axis, points(width), step_length(k)));
  width = tile_volume(k, inner);
  s->block = width <= (double)step_length(k) ? SUM_BLOCK_STEPS / 2
             : input_streams(k) > 1          ? WIDE_COLUMN_BLOCK / 2
                                             : WIDE_COLUMN_BLOCK;
  if (dim_is_constant(kernel_volume(k, k->reduced)) && length <= MAX_INTERLEAVED) s->block = 0;

  choose_kept_values(k, width);
  // Whole rows follow each other, which is enough for the hardware while they are in some cache.

  if (s->block && (width < estimated_volume(k, inner) || comes_from_memory(k)))
    prefetch_along(k, innermost(k->reduced), kiln_size(s->block));
  tile_axes(k, kernel_kept_axes(k) & ~inner, points(unit_points / (width * length)));
  // Phases that find their tile gone from the cache are better off as kernels of their own, which read whole rows.
  bool stays_cached = k->phase_count == 1 || width * length * sizeof(float) <= 2 * KEPT_BYTES;
  bool is_shared = share_reduction(k, unit_points, width);
  s->wide_sums = needs_wide_sums(k);
  return is_shared && stays_cached;
}
