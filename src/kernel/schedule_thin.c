// Schedules a reduction whose neighbouring results share operands, but too little to repay packing them: matrix-vector
// products, products with a few rows or columns, and the like, such as pairwise distances.
#include <math.h>

#include "kernel/schedule.h"

enum {
  DOT_BLOCK_STEPS = 64, // Additions into one float32 lane before it is set aside.
  COLUMN_BLOCK = 16,    // Rows of the wide operand that are read side by side, each a stream for the prefetchers.
  NARROW_COLUMN_BLOCK = 64,
  MOST_ROWS_ACROSS = 12,   // With more, packing the wide operand pays.
  MOST_TOTALS = 6 << 10,   // They stay in L1.
  MOST_NARROW_BLOCKS = 32, // That are summed in the type of their terms.
  FOLDING_COST = 3,        // Instructions for each result.
  MOST_TILE_COST = 96,     // Bounds the size of the code.
};

struct thin_axes {
  int row, column, depth;
};

static struct thin_axes axes_of(const struct kernel *k, const struct schedule *s) {
  return (struct thin_axes){last_axis(s->row_axes), last_axis(s->column_axes), last_axis(k->reduced)};
}

static bool loads_are_contiguous(const struct kernel *k, int axis) {
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    bool runs_along = in->kind == INSTR_LOAD && (in->axes & k->reduced) && has_axis(in->axes, axis);
    if (runs_along && !(is_plain_access(in) && dim_is(in->steps[axis], 1))) return false;
  }
  return true;
}

static double tiles_along(const struct kernel *k, int axis, double length) {
  return ceil(estimated_volume(k, axis_bit(axis)) / length);
}

// For a tile that is `width` results or vectors wide. INFINITY if it does not fit.
static double tile_cycles(const struct kernel *k, const struct instr *sum, const struct schedule *s, int width) {
  struct thin_axes axes = axes_of(k, s);
  const struct instr *term = &k->instrs[sum->operands[OPERAND_VALUE]];
  bool is_dot = s->vector_axis == axes.depth;
  double results = s->tile_rows * width, loads = 0, held = 1;
  double arithmetic = sums_floats(sum) && term->kind == INSTR_MAP && term->op == KILN_MUL ? 0 : results;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (!(in->axes & k->reduced)) continue;
    double times = (has_axis(in->axes, axes.row) ? s->tile_rows : 1) * (has_axis(in->axes, axes.column) ? width : 1);
    if (in->kind != INSTR_LOAD) {
      arithmetic += times * instr_cost(k, in);
      continue;
    }
    // A vector mostly lies in two cache lines.
    loads += times * (has_axis(in->axes, s->vector_axis) ? 2 : 1);
    if (!has_axis(in->axes, axes.row)) held += times;
  }
  if (arithmetic > MOST_TILE_COST || results + held + !k->target->has_fma > k->target->vector_registers)
    return INFINITY;
  double step = fmax(fmax(arithmetic, loads) / INSTRUCTIONS_PER_CYCLE, 4) + (is_dot ? 0.25 : 0.1) * loads;
  double steps = tiles_along(k, axes.depth, is_dot ? s->lanes : 1), blocks = tiles_along(k, axes.depth, s->block);
  double tiles = estimated_volume(k, kernel_kept_axes(k) & ~s->row_axes & ~s->column_axes) *
                 tiles_along(k, axes.row, s->tile_rows) *
                 tiles_along(k, axes.column, is_dot ? width : width * s->lanes);
  double finish = is_dot ? FOLDING_COST * (results + log2(s->lanes / results) + s->tile_rows) : 2 * results;
  return tiles * (steps * step + blocks * (finish / INSTRUCTIONS_PER_CYCLE + 8));
}

struct search {
  const struct kernel *kernel;
  const struct instr *sum;
  struct schedule best;
  double cycles;
};

static void consider(struct search *search, const struct schedule *s, int width) {
  const struct kernel *k = search->kernel;
  double cycles = tile_cycles(k, search->sum, s, width);
  if (cycles < search->cycles) cycles += epilogue_cycles(k, last_axis(s->column_axes), s->lanes);
  if (cycles >= search->cycles) return;
  search->best = *s;
  search->cycles = cycles;
}

// Whether neighbours along `axis` load some element alike, of an operand that varies along all of `others`.
static bool shares_loads(const struct kernel *k, int axis, axis_set others) {
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->kind == INSTR_LOAD && !has_axis(in->axes, axis) && (in->axes & others) == others) return true;
  }
  return false;
}

// A tile's results fold into one vector.
static void consider_dots(struct search *search, struct schedule s) {
  const struct kernel *k = search->kernel;
  s.vector_axis = last_axis(k->reduced);
  s.lanes = lanes_for(k, k->reduced);
  s.block = DOT_BLOCK_STEPS * s.lanes;
  if (!loads_are_contiguous(k, s.vector_axis) || !shares_loads(k, last_axis(s.column_axes), k->reduced)) return;
  for (s.tile_rows = 1; s.tile_rows <= (s.row_axes ? KERNEL_MAX_TILE_ROWS : 1); s.tile_rows *= 2) {
    int most_columns = (int)fmin(fmin(s.lanes, KERNEL_MAX_PARTS) / s.tile_rows, KERNEL_MAX_TILE_ROWS);
    for (s.tile_columns = 2; s.tile_columns <= most_columns; s.tile_columns *= 2) consider(search, &s, s.tile_columns);
  }
}

static void consider_columns(struct search *search, struct schedule s) {
  const struct kernel *k = search->kernel;
  s.vector_axis = last_axis(s.column_axes);
  s.lanes = lanes_within(lanes_for(k, s.column_axes), k->extents[s.vector_axis]);
  s.block = estimated_volume(k, s.column_axes) > 8 * s.lanes ? COLUMN_BLOCK : NARROW_COLUMN_BLOCK;
  if (!s.row_axes || estimated_volume(k, s.row_axes) > MOST_ROWS_ACROSS || !loads_are_contiguous(k, s.vector_axis))
    return;
  for (s.tile_rows = 2; s.tile_rows <= KERNEL_MAX_TILE_ROWS; s.tile_rows++) {
    for (s.parts = 1; s.parts <= 4; s.parts++) consider(search, &s, s.parts);
  }
}

static double choose_tile(struct kernel *k, const struct instr *sum) {
  struct search search = {k, sum, k->schedule, INFINITY};
  struct schedule s = k->schedule;
  axis_set kept = kernel_kept_axes(k);
  EACH_AXIS(column, kept) {
    s.column_axes = axis_bit(column);
    s.row_axes = 0;
    consider_dots(&search, s);
    EACH_AXIS(row, without_axis(kept, column)) {
      if (!shares_loads(k, row, k->reduced | s.column_axes)) continue;
      s.row_axes = axis_bit(row);
      consider_dots(&search, s);
      consider_columns(&search, s);
    }
  }
  k->schedule = search.best;
  return search.cycles;
}

// A unit takes all that it can of the shorter axis, so that the larger operand is read once.
static void choose_units(struct kernel *k, double cycles) {
  struct schedule *s = &k->schedule;
  struct thin_axes axes = axes_of(k, s);
  bool is_dot = s->vector_axis == axes.depth;
  double rows = estimated_volume(k, axis_bit(axes.row)), columns = estimated_volume(k, axis_bit(axes.column));
  double unit_points = points_in_unit(k, cycles), unit_results = unit_points / estimated_volume(k, k->reduced);
  // Across the columns, only long runs of each row are read at full speed.
  double results = is_dot ? fmin(unit_results, MOST_TOTALS) : k->stays_whole ? MOST_TOTALS / 4.0 : MOST_TOTALS;
  s->columns_outside = columns > rows;
  int granule = is_dot ? thin_result_lanes(k) : s->lanes * s->parts;
  double tile_rows = s->columns_outside ? fmin(rows, 4 * KERNEL_MAX_TILE_ROWS) : results / fmin(columns, 4 * granule);
  if (axes.row != NONE)
    tile_axis(k, axes.row, kiln_size((int64_t)fmax(1, ceil(tile_rows / s->tile_rows)) * s->tile_rows), s->tile_rows);
  tile_axis(k, axes.column,
            points(fmax(results / tile_volume(k, axis_bit(axes.row)), s->columns_outside ? 1 : 4 * granule)), granule);
  axis_set plane = axis_bit(axes.row) | axis_bit(axes.column);
  tile_axes(k, kernel_kept_axes(k) & ~plane, points(unit_results / tile_volume(k, plane)));
  // Each piece of the depth has all the rows to write.
  share_reduction(k, unit_points, tile_volume(k, is_dot ? plane : axis_bit(axes.column)) * (is_dot ? 1 : 2));
}

double schedule_thin(struct kernel *k) {
  struct schedule *s = &k->schedule;
  const struct instr *sum = kernel_only_reduction(k);
  if (!sum || __builtin_popcount(k->reduced) != 1) return INFINITY;
  double cycles = choose_tile(k, sum);
  if (isinf(cycles)) return cycles;
  s->kind = SCHEDULE_THIN;
  cycles += memory_bytes(k) / MEMORY_BYTES_PER_CYCLE;
  choose_units(k, cycles);
  int depth = innermost(k->reduced);
  s->wide_sums = sums_floats(sum) && (!dim_is_constant(s->tiles[depth]) ||
                                      s->tiles[depth].constant > (int64_t)MOST_NARROW_BLOCKS * s->block);
  if (s->vector_axis != depth) prefetch_along(k, depth, kiln_size(s->block));
  return cycles;
}
