// Sums of products in which each operand has axes of its own.
#include <math.h>

#include "kernel/gpu/gpu.h"
#include "kernel/schedule.h"

enum { FEWEST_LARGE_TILES = 128, DEPTH_STEP_TICKS = 120 };

// The bytes that lie side by side along an axis, among the loads of one operand. `own` are its kept axes.
static double side_by_side(const struct kernel *k, axis_set own, int axis) {
  double bytes = 0;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->kind == INSTR_LOAD && (in->axes & k->reduced) && (in->axes & own) && dim_is(in->steps[axis], 1))
      bytes += estimated_volume(k, in->axes) * (double)kiln_dtype_size(in->dtype);
  }
  return bytes;
}

static int operand_axis(const struct kernel *k, axis_set own, axis_set among) {
  int best = last_axis(among);
  EACH_AXIS(axis, among) {
    if (side_by_side(k, own, axis) > side_by_side(k, own, best)) best = axis;
  }
  return best;
}

static bool runs_along_depth(const struct kernel *k, axis_set own, int own_axis) {
  return side_by_side(k, own, k->schedule.depth_axis) > side_by_side(k, own, own_axis);
}

// Doubles one side of the tile if that wastes little and leaves enough blocks.
static void widen_tile(struct kernel *k, int *sides, axis_set axes) {
  double length = estimated_volume(k, axes);
  if (ceil(length / (2 * GPU_PRODUCT_SIDE)) * 2 > 1.15 * ceil(length / GPU_PRODUCT_SIDE)) return;
  *sides = 2;
  if (gpu_estimated_blocks(k) < FEWEST_LARGE_TILES) *sides = 1;
}

static void choose_tile(struct kernel *k, const struct instr *sum) {
  struct schedule *s = &k->schedule;
  dim depth = kernel_volume(k, k->reduced);
  bool is_deep = !dim_is_constant(depth) || depth.constant > 2 * (int64_t)GPU_PRODUCT_BLOCK;
  s->block = sums_floats(sum) && is_deep ? GPU_PRODUCT_BLOCK : 0;
  if (kiln_dtype_size(sum->dtype) > sizeof(float) || gpu_most_points(k) < KERNEL_MAX_PARTS / 2) return;
  widen_tile(k, &s->tile_columns, s->column_axes);
  if (!s->block || s->tile_columns == 1)
    widen_tile(k, &s->tile_rows, s->row_axes); // Blocks take as many registers again.
}

double gpu_schedule_product(struct kernel *k) {
  struct schedule *s = &k->schedule;
  const struct instr *sum = kernel_only_reduction(k), *term = sum ? &k->instrs[sum->operands[OPERAND_VALUE]] : NULL;
  if (!sum || !k->reduced || sum->op != KILN_ADD || term->kind != INSTR_MAP || term->op != KILN_MUL ||
      kiln_dtype_size(sum->dtype) < sizeof(float))
    return INFINITY;
  axis_set kept = kernel_kept_axes(k), first = k->instrs[term->operands[0]].axes & kept;
  axis_set second = k->instrs[term->operands[1]].axes & kept;
  if (!(first & ~second) || !(second & ~first)) return INFINITY;
  bool swaps = (first & ~second) > (second & ~first); // The columns have the later axis, along which results lie.
  s->kind = SCHEDULE_PRODUCT;
  s->left = term->operands[swaps];
  s->right = term->operands[!swaps];
  s->row_axes = swaps ? second & ~first : first & ~second;
  s->column_axes = swaps ? first & ~second : second & ~first;
  s->vector_axis = last_axis(s->column_axes);
  s->gpu.row_axis = operand_axis(k, s->row_axes, s->row_axes);
  s->depth_axis = operand_axis(k, s->row_axes | s->column_axes, k->reduced);
  s->gpu.left_along_depth = runs_along_depth(k, s->row_axes, s->gpu.row_axis);
  s->gpu.right_along_depth = runs_along_depth(k, s->column_axes, s->vector_axis);
  choose_tile(k, sum);

  double blocks = gpu_estimated_blocks(k), steps = ceil(estimated_volume(k, k->reduced) / GPU_PRODUCT_DEPTH);
  double tile = s->tile_rows * s->tile_columns * GPU_PRODUCT_SIDE * GPU_PRODUCT_SIDE;
  double instructions = blocks * tile * (steps * GPU_PRODUCT_DEPTH * 1.3 + cost_along(k, kept));
  return fmax(gpu_time(blocks, memory_bytes(k), instructions), steps * DEPTH_STEP_TICKS);
}
