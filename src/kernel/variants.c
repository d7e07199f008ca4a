#include "kernel/variants.h"

#include <string.h>

#include "kernel/schedule.h"

enum {
  MAX_PARTS = 8,
  MAX_PRODUCT_PARTS = 6,
  SHORT_AXIS = 2 * KERNEL_MAX_SHUFFLED_VECTORS,
  PREFETCHED_POINTS = 512,
  LEAST_STREAMED_BYTES = 4 << 20, // Below this, whatever reads the results next would find them in a cache.
};

// Each change takes an amount, which is a power of two to scale by unless it says otherwise. False if it does not
// apply.
typedef bool change_function(struct kernel *k, int amount);

static dim scaled(const struct kernel *k, dim size, int power) {
  dim factor = kiln_size(INT64_C(1) << (power < 0 ? -power : power));
  return dim_max(k->dims, (power < 0 ? dim_div : dim_mul)(k->dims, size, factor), kiln_size(1));
}

// ---- Tiles ----

// What a tile of the axis must be a multiple of, unless it is the whole axis.
static int64_t granule_of(const struct kernel *k, int axis) {
  const struct schedule *s = &k->schedule;
  int64_t granule = axis == s->vector_axis ? s->lanes * s->parts / s->group : 1;
  if (axis == last_axis(s->row_axes)) return s->tile_rows;
  if (s->kind == SCHEDULE_PRODUCT) return granule;
  if (s->kind == SCHEDULE_THIN && has_axis(s->column_axes, axis) && axis != s->vector_axis) return thin_result_lanes(k);
  if (s->kind == SCHEDULE_ROWS && axis == last_axis(kernel_kept_axes(k))) return s->tile_rows;
  if (s->cross_axis == NONE || (axis != s->vector_axis && axis != s->cross_axis)) return granule;
  int64_t side = s->lanes > KERNEL_MAX_TRANSPOSE ? s->lanes : KERNEL_MAX_TRANSPOSE;
  return granule > side ? granule : side;
}

static dim points_in_tile(const struct kernel *k, axis_set axes) {
  const dim *tiles = k->schedule.tiles;
  bool known = true;
  EACH_AXIS(axis, axes) known &= dim_is_constant(tiles[axis]);
  dim points = kiln_size(1);
  EACH_AXIS(axis, axes) {
    points = dim_mul(k->dims, points, known ? tiles[axis] : dim_min(k->dims, tiles[axis], k->extents[axis]));
  }
  return points;
}

// Tiles a group of kept axes anew, from the inside out, so that those outside a cut axis have tiles of one.
static bool scale_tiles(struct kernel *k, axis_set axes, int power) {
  if (!axes || (power >= 0 && !(axes & kernel_cut_axes(k)))) return false;
  int vector_axis = k->schedule.vector_axis;
  int first = vector_axis != NONE && has_axis(axes, vector_axis) ? vector_axis : innermost(axes);
  dim budget = scaled(k, points_in_tile(k, axes), power);
  for (int axis = first; axis != NONE; axis = last_axis(axes)) {
    budget = tile_axis(k, axis, budget, granule_of(k, axis));
    axes = without_axis(axes, axis);
  }
  return true;
}

// Short axes that the schedule leaves whole stay so, since their elements may lie between those of a vector.
static axis_set short_whole_axes(const struct kernel *k) {
  axis_set axes = k->schedule.packed_axes;
  EACH_AXIS(axis, kernel_axes(k) & ~kernel_cut_axes(k)) {
    if (dim_is_constant(k->extents[axis]) && k->extents[axis].constant <= SHORT_AXIS) axes |= axis_bit(axis);
  }
  return axes;
}

static bool is_transposition(const struct kernel *k) {
  return k->schedule.kind == SCHEDULE_SWEEP && k->schedule.cross_axis != NONE;
}

// The kept axes that a schedule works across at once.
static axis_set column_group(const struct kernel *k) {
  if (k->schedule.kind == SCHEDULE_PRODUCT) return k->schedule.column_axes;
  if (k->schedule.kind == SCHEDULE_COLUMNS) return column_tile_axes(k);
  return is_transposition(k) ? axis_bit(k->schedule.vector_axis) : 0;
}

static axis_set row_group(const struct kernel *k) {
  if (k->schedule.kind == SCHEDULE_PRODUCT) return k->schedule.row_axes;
  return is_transposition(k) ? axis_bit(k->schedule.cross_axis) : 0;
}

static bool scale_columns(struct kernel *k, int power) { return scale_tiles(k, column_group(k), power); }
static bool scale_rows(struct kernel *k, int power) { return scale_tiles(k, row_group(k), power); }

static bool scale_units(struct kernel *k, int power) {
  return scale_tiles(k, kernel_kept_axes(k) & ~column_group(k) & ~row_group(k) & ~short_whole_axes(k), power);
}

// ---- Registers ----

// Even a maximum of floats depends on their order, through the signs of zeros and NaNs.
static bool combines_floats(const struct kernel *k) {
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->kind == INSTR_REDUCE && dtype_is(in->dtype, TYPES_FLOAT)) return true;
  }
  return false;
}

static bool may_change_parts(const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  if (s->kind == SCHEDULE_SWEEP) return s->vector_axis != NONE && !s->packed_axes;
  if (s->kind != SCHEDULE_ROWS) return s->kind == SCHEDULE_COLUMNS;
  return !combines_floats(k) && !kernel_has(k, INSTR_SCAN) && !kernel_has(k, INSTR_SCATTER) && !kernel_needs_split(k);
}

static bool scale_parts(struct kernel *k, int power) {
  struct schedule *s = &k->schedule;
  if (!may_change_parts(k)) return false;
  s->parts = (int)scaled(k, kiln_size(s->parts), power).constant;
  int axis = s->vector_axis;
  if (s->parts > MAX_PARTS || (power > 0 && s->parts * s->lanes >= 2 * estimated_volume(k, axis_bit(axis))))
    return false;
  if (has_axis(kernel_cut_axes(k), axis)) {
    dim granule = kiln_size(granule_of(k, axis));
    s->tiles[axis] = dim_mul(k->dims, dim_div_up(k->dims, s->tiles[axis], granule), granule);
    if (dim_is_constant(k->extents[axis]) && dim_is_constant(s->tiles[axis]))
      s->tiles[axis] = dim_min(k->dims, s->tiles[axis], k->extents[axis]);
  }
  return true;
}

// Rows that are packed together must not run over the end of the last row axis.
static bool suits_packed_rows(const struct kernel *k, int tile_rows) {
  const struct schedule *s = &k->schedule;
  int axis = innermost(s->row_axes);
  return s->left_access != LEFT_PACKED_ALONG_ROWS || s->row_axes == axis_bit(axis) ||
         (dim_is_constant(k->extents[axis]) && k->extents[axis].constant % tile_rows == 0);
}

static bool set_register_tile(struct kernel *k, int parts, int tile_rows) {
  struct schedule *s = &k->schedule;
  if (parts < 1 || parts > MAX_PRODUCT_PARTS || tile_rows < 1 || tile_rows > KERNEL_MAX_TILE_ROWS) return false;
  if (!register_tile_fits(k->target, parts, tile_rows) || !suits_packed_rows(k, tile_rows)) return false;
  if (tile_rows > s->tile_rows && s->tile_rows >= estimated_volume(k, s->row_axes)) return false;
  if (parts != s->parts && s->right_is_packed) return false;
  s->packed_rows = s->packed_rows / s->tile_rows * tile_rows;
  bool new_rows = tile_rows != s->tile_rows, new_parts = parts != s->parts;
  s->parts = parts;
  s->tile_rows = tile_rows;
  if (new_rows) scale_rows(k, 0);
  if (new_parts) scale_columns(k, 0);
  return true;
}

// Adds vectors to each row of the tile, which becomes as tall as it then can.
static bool widen_register_tile(struct kernel *k, int vectors) {
  int parts = k->schedule.parts + vectors;
  for (int rows = KERNEL_MAX_TILE_ROWS; k->schedule.kind == SCHEDULE_PRODUCT && rows > 0; rows--) {
    if (set_register_tile(k, parts, rows)) return true;
  }
  return false;
}

static bool heighten_register_tile(struct kernel *k, int rows) {
  return k->schedule.kind == SCHEDULE_PRODUCT && set_register_tile(k, k->schedule.parts, k->schedule.tile_rows + rows);
}

static bool pack_left(struct kernel *k, int unused) {
  (void)unused;
  if (k->schedule.kind != SCHEDULE_PRODUCT || k->schedule.left_access != LEFT_DIRECT) return false;
  k->schedule.left_access = LEFT_PACKED_ALONG_DEPTH;
  return true;
}

// ---- Memory ----

// A symbolic kernel goes on deciding at each call.
static bool set_streaming(struct kernel *k, int on) {
  bool suits = dim_is_constant(k->schedule.streaming) && k->schedule.kind != SCHEDULE_SORT &&
               k->target->architecture == ARCH_X86_64 && memory_bytes(k) >= LEAST_STREAMED_BYTES;
  k->schedule.streaming = kiln_size(on);
  return suits;
}

static bool stop_prefetching(struct kernel *k, int unused) {
  (void)unused;
  k->schedule.prefetch_axis = NONE;
  k->schedule.prefetch_distance = kiln_size(0);
  return true;
}

static bool prefetch_along_vectors(struct kernel *k, int unused) {
  (void)unused;
  struct schedule *s = &k->schedule;
  if (s->vector_axis == NONE || s->kind == SCHEDULE_PRODUCT || s->prefetch_axis == s->vector_axis) return false;
  s->prefetch_axis = s->vector_axis;
  s->prefetch_distance = kiln_size((PREFETCHED_POINTS + s->group - 1) / s->group);
  return true;
}

static bool prefetch_next_row(struct kernel *k, int unused) {
  (void)unused;
  struct schedule *s = &k->schedule;
  if (s->vector_axis == NONE || s->kind == SCHEDULE_PRODUCT) return false;
  int axis = last_axis(without_axis(kernel_axes(k), s->vector_axis) & ~s->packed_axes);
  if (s->kind == SCHEDULE_COLUMNS) axis = innermost(k->reduced);
  if (axis == NONE || axis == s->prefetch_axis) return false;
  s->prefetch_axis = axis;
  s->prefetch_distance = kiln_size(s->kind == SCHEDULE_COLUMNS ? s->block : 1);
  return true;
}

static bool scale_prefetching(struct kernel *k, int power) {
  if (k->schedule.prefetch_axis == NONE) return false;
  k->schedule.prefetch_distance = scaled(k, k->schedule.prefetch_distance, power);
  return true;
}

static const struct change {
  const char *name;
  change_function *make;
  int amount;
} changes[] = {
    {"more parts", scale_parts, 1},
    {"fewer parts", scale_parts, -1},
    {"larger units", scale_units, 2},
    {"smaller units", scale_units, -2},
    {"wider tiles", scale_columns, 1},
    {"much wider tiles", scale_columns, 3},
    {"narrower tiles", scale_columns, -1},
    {"much narrower tiles", scale_columns, -2},
    {"taller tiles", scale_rows, 1},
    {"much taller tiles", scale_rows, 3},
    {"shorter tiles", scale_rows, -1},
    {"a wider register tile", widen_register_tile, 1},
    {"a narrower register tile", widen_register_tile, -1},
    {"a taller register tile", heighten_register_tile, 1},
    {"a shorter register tile", heighten_register_tile, -1},
    {"a much shorter register tile", heighten_register_tile, -2},
    {"a packed left operand", pack_left, 0},
    {"streaming stores", set_streaming, 1},
    {"cached stores", set_streaming, 0},
    {"no prefetching", stop_prefetching, 0},
    {"prefetching along the vectors", prefetch_along_vectors, 0},
    {"prefetching the next row", prefetch_next_row, 0},
    {"prefetching further", scale_prefetching, 1},
    {"prefetching nearer", scale_prefetching, -1},
};
_Static_assert(COUNT_OF(changes) == CHANGE_COUNT, "CHANGE_COUNT counts the changes");

const char *change_name(int change) { return changes[change].name; }

// As far as any change can make them differ.
static bool same_choices(const struct schedule *a, const struct schedule *b) {
  return memcmp(a->tiles, b->tiles, sizeof a->tiles) == 0 && a->parts == b->parts && a->tile_rows == b->tile_rows &&
         a->left_access == b->left_access && a->prefetch_axis == b->prefetch_axis &&
         dim_equal(a->prefetch_distance, b->prefetch_distance) && dim_equal(a->streaming, b->streaming);
}

bool kernel_vary(struct kernel *k, int change) {
  struct kernel varied = *k;
  const struct schedule *old = &k->schedule;
  if (!changes[change].make(&varied, changes[change].amount) || same_choices(old, &varied.schedule)) return false;
  // A transposition that fetches the next tile goes on doing so.
  int axis = old->prefetch_axis;
  if (is_transposition(k) && axis != NONE && dim_equal(old->prefetch_distance, old->tiles[axis]) &&
      !dim_equal(old->tiles[axis], varied.schedule.tiles[axis]))
    varied.schedule.prefetch_distance = varied.schedule.tiles[axis];
  k->schedule = varied.schedule;
  return true;
}
