// Kernels with nothing reduced.
#include <math.h>

#include "kernel/gpu/gpu.h"
#include "kernel/schedule.h"

enum {
  BYTES_IN_FLIGHT = 32, // From each thread and each tensor.
  SHORTEST_TRANSPOSED = 16,
  SECTOR_BYTES = 32,
  SHARED_BYTES = 40 << 10,
  TILE_PARTS = GPU_TRANSPOSE_SIDE * GPU_TRANSPOSE_SIDE / GPU_THREADS,
};

static bool runs_across(const struct kernel *k, const struct instr *in, int axis, int cross_axis) {
  if (in->kind != INSTR_LOAD || !is_plain_access(in) || !dim_is(in->steps[cross_axis], 1)) return false;
  return fabs(dim_estimate(k->dims, in->steps[axis])) * (double)kiln_dtype_size(in->dtype) > SECTOR_BYTES;
}

static int choose_cross_axis(const struct kernel *k, int axis) {
  if (axis == NONE || estimated_volume(k, axis_bit(axis)) < SHORTEST_TRANSPOSED) return NONE;
  int best = NONE;
  double most = memory_bytes(k) / 16; // Any less is read over and over, from the caches.
  EACH_AXIS(other, without_axis(kernel_axes(k), axis)) {
    double bytes = 0;
    for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
      if (runs_across(k, in, axis, other)) bytes += estimated_volume(k, in->axes) * (double)kiln_dtype_size(in->dtype);
    }
    if (bytes <= most || estimated_volume(k, axis_bit(other)) < SHORTEST_TRANSPOSED) continue;
    best = other;
    most = bytes;
  }
  return best;
}

static void schedule_tiles(struct kernel *k) {
  struct schedule *s = &k->schedule;
  s->parts = 2 * TILE_PARTS;
  double length = estimated_volume(k, axis_bit(s->cross_axis)), side = gpu_cross_side(s);
  if (gpu_most_points(k) < s->parts || gpu_estimated_blocks(k) < GPU_ENOUGH_BLOCKS ||
      ceil(length / side) * side > 1.2 * length)
    s->parts = TILE_PARTS;
  size_t bytes = 0;
  for (struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (!runs_across(k, in, s->vector_axis, s->cross_axis)) continue;
    bytes += kiln_dtype_size(in->dtype) * GPU_TRANSPOSE_SIDE * (size_t)(gpu_cross_side(s) + 1);
    if (bytes <= SHARED_BYTES) in->route = ROUTE_TRANSPOSED;
  }
}

static void schedule_runs(struct kernel *k) {
  struct schedule *s = &k->schedule;
  int most = gpu_most_points(k), widest = 1;
  gpu_choose_lanes(k, s->vector_axis, most);
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    int size = in->buffer != NONE && in->axes == kernel_axes(k) ? (int)kiln_dtype_size(in->dtype) : 1;
    widest = size > widest ? size : widest;
  }
  s->parts = most / s->lanes;
  while (s->parts > 1 &&
         (s->parts * s->lanes * widest > BYTES_IN_FLIGHT || gpu_estimated_blocks(k) < GPU_ENOUGH_BLOCKS))
    s->parts /= 2;
}

double gpu_schedule_sweep(struct kernel *k) {
  struct schedule *s = &k->schedule;
  s->vector_axis = last_axis(kernel_axes(k)); // The axes are in the order of what is stored.
  s->cross_axis = choose_cross_axis(k, s->vector_axis);
  (s->cross_axis == NONE ? schedule_runs : schedule_tiles)(k);
  return gpu_streaming_time(k, gpu_estimated_blocks(k));
}
