// Rough times on a large GPU, and the choices that all its schedules share.
#include <math.h>

#include "kernel/gpu/gpu.h"
#include "kernel/schedule.h"

// Time is counted in ticks of about 5 ns.
enum {
  LAUNCH_TICKS = 400,
  BYTES_PER_TICK = 7500,
  INSTRUCTIONS_PER_TICK = 45000,
  SATURATING_BLOCKS = 128,
  CACHED_BYTES = 4 << 20, // An access whose lanes lie far apart costs less within this.
  CACHE_SPEEDUP = 4,
  JOIN_INSTRUCTIONS = 4, // For each halving of a team.
  MOST_CODE = 1600,      // For all of a thread's points, in simple instructions.
  LIBRARY_COST = 40,     // An op that costs this much is a function of libdevice.
};

double gpu_time(double blocks, double bytes, double instructions) {
  double busy = fmin(1, fmax(blocks, 1) / SATURATING_BLOCKS);
  return LAUNCH_TICKS + fmax(bytes / BYTES_PER_TICK, instructions / INSTRUCTIONS_PER_TICK) / busy;
}

static double bytes_of(const struct kernel *k, const struct instr *in) {
  return estimated_volume(k, in->axes) * (double)kiln_dtype_size(in->dtype);
}

static double stride_of(const struct kernel *k, const struct instr *in, int axis) {
  return axis == NONE ? 0 : fabs(dim_estimate(k->dims, in->steps[axis]));
}

// What a thread reads again for other rows comes from the caches, which are only so much faster than memory.
static double traffic_of(const struct kernel *k, const struct instr *in) {
  double own = bytes_of(k, in), stride = stride_of(k, in, k->schedule.vector_axis);
  double asked = estimated_volume(k, kernel_axes(k)) * (double)kiln_dtype_size(in->dtype);
  bool is_spread = stride > 1 && in->route != ROUTE_TRANSPOSED;
  double bytes = in->axes & k->reduced ? fmax(own, asked / CACHE_SPEEDUP) : own;
  return bytes * (is_spread ? fmin(stride, own > CACHED_BYTES ? 4 : 2) : 1);
}

double gpu_streaming_time(const struct kernel *k, double blocks) {
  double bytes = 0, instructions = 0, volume = estimated_volume(k, kernel_axes(k));
  double members = fmin(volume, blocks * GPU_THREADS * (k->schedule.kind == SCHEDULE_COLUMNS ? k->schedule.lanes : 1));
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->buffer != NONE) bytes += traffic_of(k, in);
    bool is_per_row = k->reduced && !(in->axes & k->reduced) && in->kind != INSTR_REDUCE;
    instructions += instr_cost(k, in) * (is_per_row ? estimated_volume(k, kernel_kept_axes(k)) : volume);
    if (in->kind == INSTR_REDUCE) instructions += members * JOIN_INSTRUCTIONS * log2(k->schedule.gpu.team);
  }
  return gpu_time(blocks, bytes, instructions);
}

int gpu_fastest_axis(const struct kernel *k, axis_set axes) {
  int best = NONE;
  double most = 0;
  EACH_AXIS(axis, axes) {
    double bytes = 0;
    for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
      if (in->buffer != NONE && stride_of(k, in, axis) > 0) bytes += bytes_of(k, in) / stride_of(k, in, axis);
    }
    if (bytes < most) continue;
    best = axis;
    most = bytes;
  }
  return best;
}

static bool is_multiple(const struct kernel *k, dim d, int factor) {
  dim quotient;
  return dim_is_constant(d) ? d.constant % factor == 0 : dim_divides(k->dims, d, kiln_size(factor), &quotient);
}

static bool runs_along(const struct kernel *k, const struct instr *in, int axis) {
  int guard = in->operands[OPERAND_GUARD];
  return (in->kind == INSTR_LOAD || in->kind == INSTR_STORE) && dim_is(in->steps[axis], 1) &&
         in->operands[OPERAND_DISPLACEMENT] == NONE && (guard == NONE || !has_axis(k->instrs[guard].axes, axis));
}

// Whether every group of lanes starts at a multiple of its own size, whatever the symbols are.
static bool is_aligned(const struct kernel *k, const struct instr *in, int axis, int lanes) {
  EACH_AXIS(other, without_axis(kernel_axes(k), axis)) {
    if (!is_multiple(k, in->steps[other], lanes)) return false;
  }
  return is_multiple(k, in->offset, lanes);
}

// Lanes would spread out the threads of any access that cannot be a vector, so most of the bytes must move as vectors.
static bool suits_lanes(const struct kernel *k, int axis, int lanes) {
  double balance = 0;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->buffer == NONE || !dim_is(in->steps[axis], 1)) continue;
    bool is_vector = runs_along(k, in, axis) && is_aligned(k, in, axis, lanes);
    if (is_vector && (size_t)lanes * kiln_dtype_size(in->dtype) > GPU_ACCESS_BYTES) return false;
    balance += is_vector ? bytes_of(k, in) : -bytes_of(k, in);
  }
  return balance > 0 && is_multiple(k, k->extents[axis], lanes);
}

void gpu_choose_lanes(struct kernel *k, int axis, int most) {
  int lanes = axis == NONE ? 1 : most;
  while (lanes > 1 && !suits_lanes(k, axis, lanes)) lanes /= 2;
  k->schedule.vector_axis = axis;
  k->schedule.lanes = lanes;
  for (struct instr *in = k->instrs; lanes > 1 && in != k->instrs + k->instr_count; in++) {
    if (runs_along(k, in, axis) && is_aligned(k, in, axis, lanes)) in->route = ROUTE_VECTOR;
  }
}

int gpu_most_points(const struct kernel *k) {
  double code = 0;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    double cost = in->axes ? instr_cost(k, in) : 0;
    bool is_long = cost >= LIBRARY_COST || (cost > 8 && in->dtype == KILN_FLOAT64);
    code += is_long ? MOST_CODE / 4.0 : in->buffer != NONE ? 8 : cost;
  }
  int points = KERNEL_MAX_PARTS;
  while (points > 1 && points * code > (points > 4 ? MOST_CODE : 4 * MOST_CODE)) points /= 2;
  return points;
}
