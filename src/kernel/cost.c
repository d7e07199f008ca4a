// Estimates of time, and the choice of the axis that vectors run along.
#include <math.h>

#include "kernel/schedule.h"

enum {
  INSTRUCTION_LATENCY = 3,

  LOOP_COST = 4,      // Of starting a vector loop.
  ROW_COST = 6,       // Of taking up a row of a register tile.
  TRANSPOSE_COST = 9, // For each vector.
  PHASED_ROW_VECTORS = 4,
  MAX_PACKED_COST = 512, // Of all the parts in one step: bounds the size of the code.
};

double estimated_volume(const struct kernel *k, axis_set axes) {
  double volume = 1;
  EACH_AXIS(axis, axes) volume *= fmax(1, dim_estimate(k->dims, k->extents[axis]));
  return volume;
}

double cycles_to_repay(const struct kernel *k, double cycles) {
  return dim_is_constant(kernel_volume(k, kernel_axes(k))) ? cycles : fmax(cycles, 3 * UNIT_CYCLES);
}

double instr_cost(const struct kernel *k, const struct instr *in) {
  switch (in->kind) {
    case INSTR_CONSTANT: return 0;
    case INSTR_CAST: return 2;
    case INSTR_CHECK: return 3;
    case INSTR_MAP: break;
    default: return 1;
  }
  double rounding = dtype_for_arithmetic(in->dtype) == in->dtype ? 0 : 2;
  if (in->op == KILN_POW && k->instrs[in->operands[1]].kind == INSTR_CONSTANT) return rounding + 4;
  return rounding + op_info(in->op)->cost;
}

double tile_volume(const struct kernel *k, axis_set axes) {
  double volume = 1;
  EACH_AXIS(axis, axes)
    volume *= fmin(dim_estimate(k->dims, k->schedule.tiles[axis]), estimated_volume(k, axis_bit(axis)));
  return volume;
}

double memory_bytes(const struct kernel *k) {
  double bytes = 0;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->buffer != NONE) bytes += estimated_volume(k, in->axes) * (double)kiln_dtype_size(in->dtype);
  }
  return bytes;
}

static axis_set axes_of_operand(const struct kernel *k, const struct instr *in, int operand) {
  return in->operands[operand] == NONE ? 0 : k->instrs[in->operands[operand]].axes;
}

bool is_transposed_load(const struct kernel *k, const struct instr *in, int axis, int cross_axis) {
  if (in->kind != INSTR_LOAD || cross_axis == NONE || !dim_is(in->steps[cross_axis], 1)) return false;
  if (has_axis(axes_of_operand(k, in, OPERAND_DISPLACEMENT), cross_axis)) return false;
  return fabs(dim_estimate(k->dims, in->steps[axis])) > 1;
}

// The widest element that varies along the axes decides the lanes. Indices are rare enough not to count in full.
int lanes_for(const struct kernel *k, axis_set axes) {
  size_t widest = 1;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    size_t size = in->kind == INSTR_INDEX ? 4 : kiln_dtype_size(dtype_for_arithmetic(in->dtype));
    bool once_a_row = k->reduced && !(in->axes & k->reduced);
    if ((in->axes & axes) && !once_a_row && size > widest) widest = size;
  }
  return k->target->vector_bytes / (int)widest;
}

double cost_along(const struct kernel *k, axis_set axes) {
  double cost = 0;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->kind == INSTR_REDUCE || (in->axes & axes)) cost += instr_cost(k, in);
  }
  return cost;
}

double chain_latency(const struct kernel *k, axis_set axes) {
  double ready[KERNEL_MAX_FUSED_INSTRS], longest = 0;
  for (int i = 0; i < k->instr_count && i < KERNEL_MAX_FUSED_INSTRS; i++) {
    const struct instr *in = &k->instrs[i];
    ready[i] = 0;
    for (int o = 0; o < INSTR_OPERANDS; o++)
      ready[i] = fmax(ready[i], in->operands[o] == NONE ? 0 : ready[in->operands[o]]);
    bool rounds = in->kind == INSTR_MAP && dtype_for_arithmetic(in->dtype) != in->dtype;
    if (in->axes & axes) ready[i] += INSTRUCTION_LATENCY * (instr_cost(k, in) + 2 * rounds);
    longest = fmax(longest, ready[i]);
  }
  return longest;
}

double epilogue_cycles(const struct kernel *k, int axis, int lanes) {
  double length = estimated_volume(k, axis_bit(axis)), instructions = ROW_COST;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if ((in->axes & k->reduced) || !has_axis(in->axes, axis)) continue;
    bool strided = in->buffer != NONE && fabs(dim_estimate(k->dims, in->steps[axis])) > 1;
    instructions += strided ? 4 * length : instr_cost(k, in) * ceil(length / lanes);
  }
  return instructions * estimated_volume(k, without_axis(kernel_kept_axes(k), axis)) / INSTRUCTIONS_PER_CYCLE;
}

static axis_set vector_axes(const struct vector_choice *choice) { return axis_bit(choice->axis) | choice->packed_axes; }

// How many vectors' worth of memory the lanes of one vector span: 0 if they are contiguous.
static double spread_of(const struct kernel *k, const struct instr *in, const struct vector_choice *choice) {
  axis_set axes = in->axes & choice->packed_axes;
  double covered = 1, span = 1;
  bool contiguous = true;
  for (int axis = last_axis(axes ? choice->packed_axes : 0); covered < choice->lanes;) {
    if (axis == NONE && axes && choice->group % choice->lanes == 0) break;
    dim step = in->steps[axis == NONE ? choice->axis : axis];
    if (!dim_is_constant(step)) return INFINITY;
    double count =
        fmin(ceil(choice->lanes / covered), estimated_volume(k, axis_bit(axis == NONE ? choice->axis : axis)));
    contiguous &= (double)step.constant == covered;
    span += fabs((double)step.constant) * (count - 1);
    covered *= count;
    if (axis == NONE) break;
    axis = last_axis(choice->packed_axes & (axis_bit(axis) - 1));
  }
  return contiguous || span == 1 ? 0 : ceil(span / choice->lanes);
}

// Instructions to move one vector between memory and a register.
static double access_cost(const struct kernel *k, const struct instr *in, const struct vector_choice *choice) {
  if (choice->lanes == 1) return 1;
  double one_by_one = (instr_writes(in) ? 6.0 : 4.0) * choice->lanes;
  if (axes_of_operand(k, in, OPERAND_DISPLACEMENT) & vector_axes(choice)) return one_by_one;
  if (is_transposed_load(k, in, choice->axis, choice->cross_axis)) {
    double filled = fmin(1, estimated_volume(k, axis_bit(choice->cross_axis)) / choice->lanes);
    return TRANSPOSE_COST / filled;
  }
  double spread = spread_of(k, in, choice);
  if (spread == 0) return 1;
  if (in->operands[OPERAND_GUARD] != NONE || in->kind == INSTR_SCATTER) return one_by_one;
  if (!choice->packed_axes && isinf(spread) && dim_is_flag(k->dims, in->steps[choice->axis])) return 2;
  if (spread > KERNEL_MAX_SHUFFLED_VECTORS || (instr_writes(in) && k->target->vector_bytes < 64)) return one_by_one;
  return (instr_writes(in) ? 6 : choice->packed_axes ? 2 : 3) * spread;
}

static double vector_cost(const struct kernel *k, const struct instr *in, const struct vector_choice *choice) {
  if (in->buffer != NONE) return access_cost(k, in, choice);
  if (in->kind == INSTR_SCAN && has_axis(k->reduced, choice->axis)) return 4 * log2(choice->lanes) + 4;
  return instr_cost(k, in);
}

// Instructions to finish one row's reduction, beyond one for each vector.
static double finishing_cost(const struct kernel *k, const struct vector_choice *choice) {
  if (!choice->packed_axes) return has_axis(k->reduced, choice->axis) ? 6 * log2(choice->lanes) + 8 : 0;
  double rows = (double)choice->packed_parts * choice->lanes / choice->group;
  int odd = choice->group % choice->lanes ? choice->group >> __builtin_ctz(choice->group) : 1;
  return (3 * (fmin(rows, choice->packed_parts) + log2(choice->lanes / rows)) + odd * odd) / rows;
}

static double choice_cycles(const struct kernel *k, const struct vector_choice *choice) {
  axis_set axes = vector_axes(choice);
  double length = estimated_volume(k, axis_bit(choice->axis));
  // Vectors in one run of the vector loop: for values that vary along packed axes, and for the others.
  double full = ceil(length * choice->group / choice->lanes);
  double narrow = choice->packed_axes ? ceil(full / choice->packed_parts) : full;
  double runs = estimated_volume(k, kernel_axes(k) & ~axes), rows = estimated_volume(k, kernel_kept_axes(k));
  double instructions = runs * LOOP_COST;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->kind == INSTR_REDUCE) {
      instructions += runs * full + rows * finishing_cost(k, choice);
      continue;
    }
    double times = in->axes & k->reduced ? runs : estimated_volume(k, kernel_kept_axes(k) & ~axes);
    double vectors = in->axes & choice->packed_axes ? full : narrow;
    instructions += times * (in->axes & axes ? vectors * vector_cost(k, in, choice) : instr_cost(k, in));
  }
  return instructions / INSTRUCTIONS_PER_CYCLE;
}

static void consider(const struct kernel *k, struct vector_choice choice, struct vector_choice *best) {
  choice.cycles = choice_cycles(k, &choice);
  if (choice.cycles < best->cycles) *best = choice;
}

// More code is only repaid by work of some size.
static double allowed_code(const struct kernel *k, const struct vector_choice *best) {
  return fmin(MAX_PACKED_COST, cycles_to_repay(k, best->cycles) / 8);
}

// Rows of short axes lie end to end in the vectors, so that no lane is idle.
static void consider_dense_rows(const struct kernel *k, struct vector_choice choice, struct vector_choice *best) {
  int rows = choice.lanes, length = choice.group;
  // An odd length is reduced column by column, which wants a full vector of rows.
  bool may_shrink = !k->reduced || (length & (length - 1)) == 0;
  double most = fmin(KERNEL_MAX_PARTS, allowed_code(k, best) / cost_along(k, choice.packed_axes));
  double wanted = fmin(most, k->reduced ? k->target->vector_registers / 4
                             : chain_latency(k, choice.packed_axes) > SHORT_CHAIN_CYCLES ? 4
                                                                                         : 1);
  while (may_shrink && rows > 2 && rows / 2 * length % choice.lanes == 0 && rows * length > wanted * choice.lanes)
    rows /= 2;
  choice.packed_parts = rows * length / choice.lanes;
  if (length % choice.lanes && choice.packed_parts <= most) consider(k, choice, best);
}

// Each row has vectors of its own, where it stays through all phases. A few rows share a step, to hide each other's
// waits.
static void consider_padded_rows(const struct kernel *k, struct vector_choice choice, struct vector_choice *best) {
  choice.lanes = lanes_within(choice.lanes, kiln_size(choice.group));
  int per_row = (choice.group + choice.lanes - 1) / choice.lanes, most = k->target->vector_registers / 4, rows = 1;
  double cost = cost_along(k, choice.packed_axes) * per_row, allowed = allowed_code(k, best);
  if (k->phase_count > 1 && per_row > PHASED_ROW_VECTORS) return; // Blocks of rows hide the waits better.
  if (per_row > most || (per_row > 1 && cost > MAX_PACKED_COST)) return;
  while (2 * rows * per_row <= 2 * most && 2 * rows * cost <= allowed &&
         2 * rows <= fmin(choice.lanes, estimated_volume(k, axis_bit(choice.axis))))
    rows *= 2;
  choice.group = per_row * choice.lanes;
  choice.packed_parts = rows * per_row;
  consider(k, choice, best);
}

static void consider_packing(const struct kernel *k, axis_set packed, struct vector_choice *best) {
  dim length = kernel_volume(k, packed);
  int axis = last_axis(kernel_axes(k) & ~packed);
  if (axis == NONE || !dim_is_constant(length) || length.constant > (int64_t)KERNEL_MAX_PARTS * KERNEL_MAX_LANES)
    return;
  struct vector_choice choice = {.axis = axis,
                                 .cross_axis = NONE,
                                 .lanes = lanes_for(k, axis_bit(axis) | packed),
                                 .packed_axes = packed,
                                 .group = (int)length.constant};
  if (k->reduced && ((packed & (packed - 1)) == 0 || choice.group % choice.lanes == 0))
    consider_padded_rows(k, choice, best);
  consider_dense_rows(k, choice, best);
}

struct vector_choice choose_vectors(const struct kernel *k) {
  struct vector_choice best = {
      .axis = last_axis(k->reduced), .cross_axis = NONE, .lanes = 1, .group = 1, .cycles = INFINITY};
  bool scatters = kernel_has(k, INSTR_SCATTER), scans = kernel_has(k, INSTR_SCAN);
  if (k->axis_count == 0) best.cycles = k->instr_count;
  if (scatters && k->reduced) consider(k, best, &best); // Two lanes of a reduced axis might hit one element.
  for (int axis = k->axis_count; axis-- > 0;) {
    if (has_axis(k->reduced, axis) && (scatters || (scans && axis != last_axis(k->reduced)))) continue;
    struct vector_choice choice = {.axis = axis,
                                   .cross_axis = NONE,
                                   .lanes = lanes_within(lanes_for(k, axis_bit(axis)), k->extents[axis]),
                                   .group = 1};
    consider(k, choice, &best);
    if (k->reduced) continue;
    EACH_AXIS(cross, without_axis(kernel_axes(k), axis)) {
      choice.cross_axis = cross;
      consider(k, choice, &best);
    }
  }
  if (scatters || scans) return best;
  if (k->reduced) consider_packing(k, k->reduced, &best);
  for (int axis = 0; !k->reduced && axis < k->axis_count - 1; axis++)
    consider_packing(k, kernel_axes(k) & axes_after(axis), &best);
  return best;
}
