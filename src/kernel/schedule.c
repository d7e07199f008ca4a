#include "kernel/schedule.h"

#include <math.h>

#include "kernel/gpu/gpu.h"

enum {
  LAUNCH_CYCLES = 100,
  LARGE_BYTES = 2 << 20, // Less than this is in L2 or near.

  HEAP_TEST_CYCLES = 4,
  HEAP_STEP_CYCLES = 16,
  LONG_CHAIN_CYCLES = 70,
  STREAMING_PRESSURE = 36 << 20,
};

// More parts hide the latency of long chains and of running results, and cost compile time and registers.
static int choose_parts(const struct kernel *k, double cycles) {
  const struct schedule *s = &k->schedule;
  if (s->lanes == 1 || cycles < UNIT_CYCLES / 16.0) return 1;
  int running = 0, registers = k->target->vector_registers, parts = 1;
  size_t narrowest = sizeof(double);
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    running += in->kind == INSTR_REDUCE;
    // Lane by lane, one part is already much code, with little to wait for.
    if (in->kind == INSTR_LOAD && in->operands[OPERAND_DISPLACEMENT] != NONE &&
        has_axis(k->instrs[in->operands[OPERAND_DISPLACEMENT]].axes, s->vector_axis))
      return 1;
    if (instr_writes(in) && kiln_dtype_size(in->dtype) < narrowest) narrowest = kiln_dtype_size(in->dtype);
  }
  double cost = cost_along(k, axis_bit(s->vector_axis)), latency = chain_latency(k, axis_bit(s->vector_axis));
  if (cost <= 8) parts = 2;
  if (running || (latency > SHORT_CHAIN_CYCLES && latency > cost)) parts = 4;
  if (latency > LONG_CHAIN_CYCLES && latency > 2.4 * cost && registers > 16 && cycles > 4 * UNIT_CYCLES) parts = 8;
  // A plain sum across rows reads best in long runs.
  if (running == 1 && cost <= 4 && !has_axis(k->reduced, s->vector_axis)) parts = 8;
  while (!dim_is(s->streaming, 0) && parts < 4 && narrowest * parts * s->lanes < CACHE_LINE) parts *= 2;
  while (parts > 1 && (parts * cost > 16 * registers || 2 * parts * running > registers * k->phase_count ||
                       parts * s->lanes >= 2 * estimated_volume(k, axis_bit(s->vector_axis)))) {
    parts /= 2;
  }
  return parts;
}

static bool is_first_use_of_buffer(const struct kernel *k, const struct instr *in) {
  const struct instr *first = k->instrs;
  while (first->buffer != in->buffer) first++;
  return first == in;
}

// Streaming stores run at the speed of memory, so they pay only if the results would not stay in the caches anyway.
// Reads count double: the more of them there are, the better they hide the stores.
static void choose_streaming(struct kernel *k) {
  if (k->on_one_thread) return;
  dim pressure = kiln_size(0);
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->buffer == NONE || !is_first_use_of_buffer(k, in)) continue;
    if (k->schedule.kind == SCHEDULE_PRODUCT && (in->axes & k->reduced)) continue;
    int64_t weight = (int64_t)kiln_dtype_size(in->dtype) * (instr_writes(in) ? 1 : 2);
    pressure = dim_add(k->dims, pressure, dim_mul(k->dims, kernel_volume(k, in->axes), kiln_size(weight)));
  }
  k->schedule.streaming = dim_min(k->dims, dim_div(k->dims, pressure, kiln_size(STREAMING_PRESSURE)), kiln_size(1));
}

// Marks the last values that are computed from transposed loads and from no load that runs the other way, so that few
// values need transposing.
static void choose_transposed_values(struct kernel *k) {
  enum { TRANSPOSED = 1, STRAIGHT = 2 };
  const struct schedule *s = &k->schedule;
  unsigned char sides[KERNEL_MAX_FUSED_INSTRS];
  for (int i = 0; i < k->instr_count && k->instr_count <= KERNEL_MAX_FUSED_INSTRS; i++) {
    const struct instr *in = &k->instrs[i];
    sides[i] = instr_writes(in) ? STRAIGHT : 0;
    if (is_transposed_load(k, in, s->vector_axis, s->cross_axis)) {
      sides[i] = TRANSPOSED;
    } else if (in->kind == INSTR_LOAD && has_axis(in->axes, s->cross_axis) && !dim_is(in->steps[s->cross_axis], 1)) {
      sides[i] = STRAIGHT;
    }
    for (int o = 0; o < INSTR_OPERANDS; o++) sides[i] |= in->operands[o] == NONE ? 0 : sides[in->operands[o]];
    for (int o = 0; o < INSTR_OPERANDS && (sides[i] & STRAIGHT); o++) {
      if (in->operands[o] != NONE && sides[in->operands[o]] == TRANSPOSED)
        k->instrs[in->operands[o]].route = ROUTE_TRANSPOSED;
    }
  }
}

static void choose_routes(struct kernel *k) {
  for (struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    dim step = in->kind == INSTR_LOAD ? in->steps[k->schedule.vector_axis] : kiln_size(0);
    if (!dim_is_constant(step) && dim_is_flag(k->dims, step)) in->route = ROUTE_FLAG_STEP;
  }
  if (k->schedule.cross_axis != NONE) choose_transposed_values(k);
}

static double schedule_loops(struct kernel *k) {
  struct schedule *s = &k->schedule;
  struct vector_choice choice = choose_vectors(k);
  double cycles = choice.cycles + memory_bytes(k) / MEMORY_BYTES_PER_CYCLE;
  if (choice.axis == NONE) return cycles;
  s->vector_axis = choice.axis;
  s->packed_axes = choice.packed_axes;
  s->group = choice.group;
  s->cross_axis = choice.cross_axis;
  s->lanes = choice.lanes;
  choose_streaming(k);
  s->parts = choice.packed_axes ? choice.packed_parts : choose_parts(k, cycles_to_repay(k, choice.cycles));
  choose_routes(k);
  double unit_points = points_in_unit(k, cycles);
  if (!k->reduced || s->packed_axes) {
    schedule_sweep(k, unit_points);
  } else if (!(has_axis(k->reduced, s->vector_axis) ? schedule_rows : schedule_columns)(k, unit_points)) {
    return INFINITY;
  }
  return cycles;
}

// A heap is quick while few elements enter it. Otherwise the whole row is sorted, in vectors.
static double schedule_sort(struct kernel *k) {
  struct schedule *s = &k->schedule;
  const struct instr *count = &k->instrs[k->instrs[k->instr_count - 1].operands[OPERAND_COUNT]];
  double length = estimated_volume(k, k->reduced);
  double taken = count->kind == INSTR_CONSTANT ? (double)count->bits : dim_estimate(k->dims, count->offset);
  double depth = log2(length + 1), lanes = k->target->vector_bytes / (double)sizeof(int64_t);
  double each =
      HEAP_TEST_CYCLES + HEAP_STEP_CYCLES * log2(taken + 1) * taken / length * (1 + log(length / fmax(taken, 1)));
  double in_network = HEAP_TEST_CYCLES + depth * depth / lanes;
  if (in_network < each && __builtin_popcount(k->reduced) == 1) {
    each = in_network;
    s->vector_axis = innermost(k->reduced);
    s->lanes = lanes_within((int)lanes, k->extents[s->vector_axis]);
  }
  s->kind = SCHEDULE_SORT;
  tile_axes(k, kernel_kept_axes(k), points(UNIT_CYCLES / (each * length)));
  return each * estimated_volume(k, kernel_axes(k));
}

static void clear_schedule(struct kernel *k) {
  for (int i = 0; i < k->instr_count; i++) k->instrs[i].route = ROUTE_DIRECT;
  k->schedule = (struct schedule){.vector_axis = NONE,
                                  .prefetch_axis = NONE,
                                  .group = 1,
                                  .cross_axis = NONE,
                                  .lanes = 1,
                                  .parts = 1,
                                  .tile_rows = 1,
                                  .tile_columns = 1};
  for (int axis = 0; axis < k->axis_count; axis++) k->schedule.tiles[axis] = k->extents[axis];
  k->schedule.is_large = !k->on_one_thread && memory_bytes(k) >= LARGE_BYTES;
}

// Register tiles set no routes, so their schedules can be put aside while others are tried.
static double schedule_quickest(struct kernel *k) {
  struct kernel thin = *k, product = *k;
  double thin_cycles = schedule_thin(&thin), product_cycles = schedule_product(&product);
  double tiled_cycles = fmin(thin_cycles, product_cycles), cycles = schedule_loops(k);
  if (cycles <= tiled_cycles) return cycles;
  clear_schedule(k);
  k->schedule = thin_cycles < product_cycles ? thin.schedule : product.schedule;
  choose_streaming(k);
  return tiled_cycles;
}

double schedule_kernel(struct kernel *k) {
  clear_schedule(k);
  if (target_is_gpu(k->target)) return gpu_schedule(k);
  if (kernel_has(k, INSTR_SORT)) return schedule_sort(k);
  if (kernel_has(k, INSTR_SCAN) && kernel_has(k, INSTR_REDUCE)) return INFINITY;
  return schedule_quickest(k) + LAUNCH_CYCLES;
}

bool kernel_needs_split(const struct kernel *k) { return kernel_unit_axes(k) & k->reduced; }
