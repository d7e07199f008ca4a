#include "kernel/kernel.h"

#include <string.h>

struct instr instr_blank(enum instr_kind kind, kiln_dtype dtype) {
  return (struct instr){.kind = kind, .dtype = dtype, .operands = {NONE, NONE, NONE}, .buffer = NONE};
}

bool kernel_drop_unused(struct kernel *k, struct arena *arena) {
  int *numbers = ARENA_NEW(arena, int, k->instr_count); // First whether each is used, then its new number.
  if (!numbers) return false;
  for (int i = k->instr_count; i-- > 0;) {
    numbers[i] |= instr_writes(&k->instrs[i]);
    for (int o = 0; numbers[i] && o < INSTR_OPERANDS; o++) {
      if (k->instrs[i].operands[o] != NONE) numbers[k->instrs[i].operands[o]] = true;
    }
  }
  int count = 0;
  for (int i = 0; i < k->instr_count; i++) {
    if (!numbers[i]) continue;
    struct instr in = k->instrs[i];
    for (int o = 0; o < INSTR_OPERANDS; o++) {
      if (in.operands[o] != NONE) in.operands[o] = numbers[in.operands[o]];
    }
    numbers[i] = count;
    k->instrs[count++] = in;
  }
  k->instr_count = count;
  kernel_analyse(k);
  return true;
}

static bool continues_into_next(const struct kernel *k, int axis) {
  if (has_axis(k->reduced, axis) != has_axis(k->reduced, axis + 1)) return false;
  for (int i = 0; i < k->instr_count; i++) {
    const dim *steps = k->instrs[i].steps;
    if (steps && !dim_equal(steps[axis], dim_mul(k->dims, steps[axis + 1], k->extents[axis + 1]))) return false;
  }
  return true;
}

void kernel_remove_axis(struct kernel *k, int axis) {
  size_t moved = (size_t)(--k->axis_count - axis) * sizeof(dim);
  memmove(&k->extents[axis], &k->extents[axis + 1], moved);
  for (int i = 0; i < k->instr_count; i++) {
    dim *steps = k->instrs[i].steps;
    if (steps) memmove(&steps[axis], &steps[axis + 1], moved);
  }
  axis_set outer = axis_bit(axis) - 1;
  k->reduced = (k->reduced & outer) | (k->reduced >> 1 & ~outer);
}

bool kernel_tidy(struct kernel *k, struct arena *arena) {
  if (!kernel_drop_unused(k, arena)) return false;
  for (int axis = k->axis_count - 2; axis >= 0; axis--) {
    if (!continues_into_next(k, axis)) continue;
    k->extents[axis + 1] = dim_mul(k->dims, k->extents[axis], k->extents[axis + 1]);
    kernel_remove_axis(k, axis);
  }
  kernel_analyse(k);
  return true;
}

void kernel_number_buffers(struct kernel *k, int *old_numbers) {
  k->buffer_count = 0;
  for (struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->buffer == NONE) continue;
    int number = 0;
    while (number < k->buffer_count && old_numbers[number] != in->buffer) number++;
    if (number == k->buffer_count) old_numbers[k->buffer_count++] = in->buffer;
    in->buffer = number;
  }
}

void kernel_analyse(struct kernel *k) {
  k->phase_count = 1;
  for (struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    in->axes = 0;
    in->phase = in->uses = 0;
    for (int axis = 0; in->steps && axis < k->axis_count; axis++) {
      if (!dim_is(in->steps[axis], 0)) in->axes |= axis_bit(axis);
    }
    for (int o = 0; o < INSTR_OPERANDS; o++) {
      if (in->operands[o] == NONE) continue;
      struct instr *operand = &k->instrs[in->operands[o]];
      operand->uses++;
      in->axes |= operand->axes;
      if (operand->phase > in->phase) in->phase = operand->phase;
    }
    bool runs_along_rows = in->kind == INSTR_REDUCE || (instr_writes(in) && (in->axes & k->reduced));
    if (runs_along_rows && in->phase >= k->phase_count) k->phase_count = in->phase + 1;
    if (in->kind == INSTR_SCAN || in->kind == INSTR_SCATTER) in->axes = kernel_axes(k);
    if (in->kind == INSTR_REDUCE) {
      in->axes = kernel_kept_axes(k);
      in->phase++;
    }
  }
  for (struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->in_place && (in->axes & k->reduced)) in->phase = k->phase_count - 1;
  }
}

bool kernel_has(const struct kernel *k, enum instr_kind kind) {
  for (int i = 0; i < k->instr_count; i++) {
    if (k->instrs[i].kind == kind) return true;
  }
  return false;
}

const struct instr *kernel_only_reduction(const struct kernel *k) {
  const struct instr *found = NULL;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if ((instr_writes(in) && (in->axes & k->reduced)) || (in->kind == INSTR_REDUCE && found)) return NULL;
    if (in->kind == INSTR_REDUCE) found = in;
  }
  return found;
}

dim kernel_volume(const struct kernel *k, axis_set axes) {
  dim volume = kiln_size(1);
  EACH_AXIS(axis, axes) volume = dim_mul(k->dims, volume, k->extents[axis]);
  return volume;
}

axis_set kernel_cut_axes(const struct kernel *k) {
  axis_set cut = 0;
  EACH_AXIS(axis, kernel_axes(k)) {
    if (!dim_equal(k->schedule.tiles[axis], k->extents[axis])) cut |= axis_bit(axis);
  }
  return cut;
}

dim kernel_tile_count(const struct kernel *k, axis_set axes) {
  dim count = kiln_size(1);
  EACH_AXIS(axis, axes) count = dim_mul(k->dims, count, dim_div_up(k->dims, k->extents[axis], k->schedule.tiles[axis]));
  return count;
}

axis_set column_tile_axes(const struct kernel *k) {
  return (kernel_kept_axes(k) & axes_after(innermost(k->reduced))) | axis_bit(k->schedule.vector_axis);
}

int lanes_within(int lanes, dim extent) {
  while (dim_is_constant(extent) && lanes > 2 && lanes / 2 >= extent.constant) lanes /= 2;
  return lanes;
}

int thin_result_lanes(const struct kernel *k) {
  int lanes = lanes_within(k->schedule.lanes, k->extents[innermost(k->schedule.column_axes)]);
  return lanes > k->schedule.tile_columns ? lanes : k->schedule.tile_columns;
}

axis_set kernel_unit_axes(const struct kernel *k) {
  return kernel_cut_axes(k) & (k->schedule.kind == SCHEDULE_PRODUCT ? kernel_kept_axes(k) : kernel_axes(k));
}

dim kernel_unit_count(const struct kernel *k) {
  axis_set unit_axes = kernel_unit_axes(k), always_written = kernel_axes(k);
  for (int i = 0; i < k->instr_count; i++) {
    if (instr_writes(&k->instrs[i])) always_written &= k->instrs[i].axes;
  }
  dim count = kernel_tile_count(k, unit_axes);
  EACH_AXIS(axis, unit_axes ? always_written & ~unit_axes : 0)
    count = dim_mul(k->dims, count, dim_min(k->dims, k->extents[axis], kiln_size(1)));
  return count;
}
