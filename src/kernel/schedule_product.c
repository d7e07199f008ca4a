// Schedules sums of products: matrix products and convolutions, whatever operations they were written with.
#include <math.h>

#include "kernel/schedule.h"

enum {
  MAX_DEPTH_BLOCK = 768, // Bounds both the rounding error and the left rows that stay in L1.
  THIN_DEPTH_BLOCK = 64, // With few rows, reading the right operand in long runs matters most.
  THIN_ROWS = 64,
  MAX_COLUMN_BLOCK = 1024,
  MAX_ROW_BLOCK = 512,     // Enough rows to repay packing the right operand.
  BLOCK_BYTES = 192 << 10, // Of the right operand, which stays in L2.
  SHALLOW_DEPTH = 384,     // Up to this depth, it is quicker to keep it in L1 and read the left operand more often.
  SHALLOW_BLOCK_BYTES = 32 << 10,
  CACHED_WEIGHT_BYTES = 768 << 10,
  MANY_RESULTS = 4 << 20, // Enough for many units even with twice the rows in each.
  PACKED_ROW_BLOCK = 256, // Each block reads the weights again.
  CACHED_WEIGHT_ROW_BLOCK = 96,
  PACKED_UNIT_AREA = 32 << 10,
  PREFETCHED_LINES = 16,
  FAR_LEFT_BYTES = 8 << 20,
  WIDE_SUM_BLOCKS = 32,
  WANTED_UNITS = 8,
  PACKING_CYCLES = 4, // For each vector.
  TRANSPOSING_CYCLES = 12,
};

// The axis along which the kernel's stores are contiguous.
static int stored_axis(const struct kernel *k) { return last_axis(kernel_kept_axes(k)); }

// Of the loads under an instruction, how many are contiguous along an axis less how many are strided.
static int contiguity(const struct kernel *k, int instr, int axis) {
  bool needed[KERNEL_MAX_FUSED_INSTRS] = {0};
  if (instr >= KERNEL_MAX_FUSED_INSTRS) return 0;
  int score = 0;
  needed[instr] = true;
  for (int i = instr; i >= 0; i--) {
    const struct instr *in = &k->instrs[i];
    if (!needed[i]) continue;
    if (in->kind == INSTR_LOAD && has_axis(in->axes, axis)) score += dim_is(in->steps[axis], 1) ? 1 : -1;
    for (int o = 0; o < INSTR_OPERANDS; o++) {
      if (in->operands[o] != NONE) needed[in->operands[o]] = true;
    }
  }
  return score;
}

static bool assign_roles(const struct kernel *k, const struct instr *sum, struct schedule *s) {
  const struct instr *product = &k->instrs[sum->operands[OPERAND_VALUE]];
  if (sum->op != KILN_ADD || product->kind != INSTR_MAP || product->op != KILN_MUL || stored_axis(k) == NONE)
    return false;
  if (dtype_for_arithmetic(product->dtype) != product->dtype) return false;
  bool swapped = has_axis(k->instrs[product->operands[0]].axes, stored_axis(k));
  s->left = product->operands[swapped];
  s->right = product->operands[!swapped];
  axis_set left = k->instrs[s->left].axes, right = k->instrs[s->right].axes, kept = kernel_kept_axes(k);
  s->row_axes = kept & ~right;
  s->column_axes = kept & right & ~left;
  return has_axis(s->column_axes, stored_axis(k)) && (left & s->row_axes) && (left & right & k->reduced);
}

static double padded(double count, double multiple) { return ceil(count / multiple) * multiple; }

bool register_tile_fits(const struct target *target, int parts, int rows) {
  return parts * rows + parts + 1 + !target->has_fma <= target->vector_registers;
}

// A last tile that would be mostly idle gets a shorter loop, which is less efficient.
static double computed_rows(double rows, double height) { return fmin(padded(rows, height), rows + 2); }

// Picks the register tile that wastes least, and returns its cycles for one step of depth over all rows and columns.
static double best_register_tile(const struct target *target, double rows, double vectors, struct schedule *s) {
  double best = INFINITY;
  for (int parts = 4; parts > 0; parts--) {
    for (int height = KERNEL_MAX_TILE_ROWS; height > 0; height--) {
      if (!register_tile_fits(target, parts, height)) continue;
      // Two multiply-adds and two loads a cycle, and four cycles before a sum can be added to again. The right
      // operand comes from further away than the left.
      double step = fmax(fmax(parts * height, parts + height) / 2, 4) + 0.05 * height + 0.25 * (parts + 1);
      double cycles = step * computed_rows(rows, height) / height * padded(vectors, parts) / parts;
      if (cycles >= best) continue;
      best = cycles;
      s->parts = parts;
      s->tile_rows = height;
    }
  }
  return best;
}

static double choose_register_tile(struct kernel *k) {
  struct schedule *s = &k->schedule;
  double vectors = estimated_volume(k, without_axis(s->column_axes, s->vector_axis)) *
                   ceil(estimated_volume(k, axis_bit(s->vector_axis)) / s->lanes);
  return best_register_tile(k->target, estimated_volume(k, s->row_axes), vectors, s);
}

int64_t product_panel_width(const struct target *target, kiln_dtype dtype, double rows, int64_t columns) {
  struct schedule s = {.lanes = target->vector_bytes / (int)kiln_dtype_size(dtype)};
  best_register_tile(target, rows, ceil((double)columns / s.lanes), &s);
  return (int64_t)s.parts * s.lanes;
}

static bool can_be_packed_beforehand(const struct kernel *k) {
  const struct instr *right = right_operand_source(k);
  bool fixed = is_plain_access(right) && right->dtype != KILN_BOOL && right->of_weight && right->uses == 1 &&
               dim_is_constant(right->offset);
  EACH_AXIS(axis, right->axes)
    fixed = fixed && dim_is_constant(k->extents[axis]) && dim_is_constant(right->steps[axis]);
  return fixed && !k->on_one_thread && k->schedule.column_axes == axis_bit(k->schedule.vector_axis);
}

static void choose_operand_access(struct kernel *k) {
  struct schedule *s = &k->schedule;
  s->right_is_packed = can_be_packed_beforehand(k);
  s->depth_axis = innermost(k->reduced);
  EACH_AXIS(axis, k->reduced) {
    double length = estimated_volume(k, axis_bit(axis)), current = estimated_volume(k, axis_bit(s->depth_axis));
    if (current < s->lanes && length > current) s->depth_axis = axis;
    if (!s->right_is_packed && contiguity(k, s->right, axis) > 0 && contiguity(k, s->right, s->vector_axis) < 0 &&
        2 * length >= s->lanes && s->lanes <= KERNEL_MAX_TRANSPOSE) {
      s->cross_axis = axis;
    }
  }
  if (s->cross_axis != NONE) s->depth_axis = s->cross_axis;

  const struct instr *left = &k->instrs[s->left];
  bool plain = is_plain_access(left);
  int row_axis = innermost(s->row_axes);
  dim row_length = k->extents[row_axis];
  bool rows_adjoin =
      s->row_axes == axis_bit(row_axis) || (dim_is_constant(row_length) && row_length.constant % s->tile_rows == 0);
  if (plain && fabs(dim_estimate(k->dims, left->steps[s->depth_axis])) <= 64) {
    s->left_access = LEFT_DIRECT;
  } else if (rows_adjoin && contiguity(k, s->left, row_axis) > contiguity(k, s->left, s->depth_axis)) {
    s->left_access = LEFT_PACKED_ALONG_ROWS;
    // Several tiles at once read whole cache lines.
    s->packed_rows = s->tile_rows * (s->row_axes == axis_bit(row_axis) ? k->target->vector_bytes / 8 : 1);
  } else {
    s->left_access = plain && contiguity(k, s->left, s->depth_axis) < 0 ? LEFT_DIRECT : LEFT_PACKED_ALONG_DEPTH;
  }
}

static void tile_group(struct kernel *k, axis_set axes, int fastest, double budget, int64_t granule) {
  tile_axes(k, without_axis(axes, fastest), tile_axis(k, fastest, kiln_size((int64_t)fmax(budget, 1)), granule));
}

static void choose_blocks(struct kernel *k, size_t element_size, double cycles) {
  struct schedule *s = &k->schedule;
  double rows = estimated_volume(k, s->row_axes), columns = estimated_volume(k, s->column_axes);
  int64_t width = (int64_t)s->parts * s->lanes;
  double depth = rows <= THIN_ROWS && s->cross_axis == NONE ? THIN_DEPTH_BLOCK : MAX_DEPTH_BLOCK;
  tile_group(k, k->reduced, s->depth_axis, s->right_is_packed ? MAX_DEPTH_BLOCK : depth, s->lanes);
  double blocks = dim_estimate(k->dims, kernel_tile_count(k, k->reduced & kernel_cut_axes(k)));
  s->wide_sums = blocks > WIDE_SUM_BLOCKS || !dim_is_constant(kernel_volume(k, k->reduced));

  axis_set batch_axes = kernel_kept_axes(k) & ~s->row_axes & ~s->column_axes;
  double batches = estimated_volume(k, batch_axes);
  bool is_shallow = s->left_access == LEFT_DIRECT && tile_volume(k, k->reduced) <= SHALLOW_DEPTH;
  double block_columns =
      fmin((is_shallow ? SHALLOW_BLOCK_BYTES : BLOCK_BYTES) / (double)element_size / tile_volume(k, k->reduced),
           MAX_COLUMN_BLOCK);
  double block_rows = rows * columns >= MANY_RESULTS ? 2 * MAX_ROW_BLOCK : MAX_ROW_BLOCK;
  if (s->right_is_packed) {
    // Nothing is packed for a unit, so units can be small, and still be many when a symbolic count of rows is low.
    double weight_bytes =
        estimated_volume(k, k->instrs[s->right].axes) * (double)kiln_dtype_size(right_operand_source(k)->dtype);
    block_rows = weight_bytes <= CACHED_WEIGHT_BYTES ? CACHED_WEIGHT_ROW_BLOCK : PACKED_ROW_BLOCK;
    block_columns = floor(PACKED_UNIT_AREA / estimated_volume(k, k->reduced) / (double)width) * (double)width;
  }
  // Narrower blocks cost less than shorter ones, which pack the right operand again.
  double wanted = k->on_one_thread ? 1 : fmin(WANTED_UNITS, floor(cycles / (2 * UNIT_CYCLES))) / batches;
  double row_blocks = ceil(rows / block_rows);
  block_columns = fmax(fmin(block_columns, columns / ceil(wanted / row_blocks)), (double)width);
  double column_blocks = ceil(columns / block_columns);
  if (row_blocks * column_blocks < wanted) block_rows = fmax(rows / ceil(wanted / column_blocks), 8.0 * s->tile_rows);
  tile_group(k, s->column_axes, s->vector_axis, padded(fmin(block_columns, columns), (double)width), width);
  tile_group(k, s->row_axes, last_axis(s->row_axes), padded(block_rows, s->tile_rows), s->tile_rows);
  tile_axes(k, batch_axes, kiln_size((int64_t)fmax(1, UNIT_CYCLES * batches / cycles)));
}

// A narrow tile has no load to spare for asking ahead.
static bool left_comes_from_afar(const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  const struct instr *left = &k->instrs[s->left];
  bool runs_along_depth =
      s->left_access == LEFT_DIRECT && k->reduced == axis_bit(s->depth_axis) && dim_is(left->steps[s->depth_axis], 1);
  return runs_along_depth && !s->right_is_packed && s->parts > 1 &&
         estimated_volume(k, left->axes & (s->row_axes | k->reduced)) * (double)kiln_dtype_size(left->dtype) >
             FAR_LEFT_BYTES;
}

// Packing, or the epilogue of a narrow block, moves short runs, which the hardware does not foresee.
static void choose_prefetching(struct kernel *k) {
  struct schedule *s = &k->schedule;
  if (k->on_one_thread) return;
  if (left_comes_from_afar(k)) s->rows_ahead = s->tile_rows;
  if (s->right_is_packed) {
    s->prefetch_axis = innermost(s->row_axes);
    s->prefetch_distance = kiln_size(s->tile_rows);
    return;
  }
  s->prefetch_axis = s->cross_axis == NONE ? s->depth_axis : s->vector_axis;
  s->prefetch_distance = kiln_size(s->cross_axis == NONE ? PREFETCHED_LINES : KERNEL_MAX_TRANSPOSE);
}

// Each block of rows packs the right operand again.
static double packing_cycles(const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  if (s->right_is_packed) return 0;
  double vectors = estimated_volume(k, kernel_axes(k) & ~s->row_axes & ~axis_bit(s->vector_axis)) *
                   ceil(estimated_volume(k, axis_bit(s->vector_axis)) / s->lanes);
  double each = s->cross_axis != NONE                         ? TRANSPOSING_CYCLES
                : contiguity(k, s->right, s->vector_axis) < 0 ? s->lanes
                                                              : PACKING_CYCLES;
  return vectors * each * ceil(estimated_volume(k, s->row_axes) / MAX_ROW_BLOCK);
}

double schedule_product(struct kernel *k) {
  struct schedule *s = &k->schedule;
  const struct instr *sum = kernel_only_reduction(k);
  if (!sum || !assign_roles(k, sum, s)) return INFINITY;
  s->kind = SCHEDULE_PRODUCT;
  s->vector_axis = stored_axis(k);
  s->lanes = k->target->vector_bytes / (int)kiln_dtype_size(sum->dtype);
  double cycles = choose_register_tile(k) * estimated_volume(k, kernel_axes(k) & ~s->row_axes & ~s->column_axes);
  cycles += epilogue_cycles(k, s->vector_axis, s->lanes) + memory_bytes(k) / MEMORY_BYTES_PER_CYCLE;
  choose_operand_access(k);
  choose_blocks(k, kiln_dtype_size(sum->dtype), cycles);
  choose_prefetching(k);
  return cycles + packing_cycles(k);
}
