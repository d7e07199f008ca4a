// Which index each lane of a step stands for.
#include "codegen/emitter.h"

struct layout layout_of(const struct emitter *e, axis_set axes) {
  const struct step *step = &e->step;
  if (axes & step->packed_axes) return (struct layout){step->parts, step->lanes, step->group};
  int lanes = step->packed_axes ? step->length : step->lanes;
  if (step->axis == NONE || !has_axis(axes, step->axis) || lanes == 1) return (struct layout){0, 1, 1};
  return (struct layout){step->packed_axes ? 1 : step->parts, lanes, 1};
}

int active_lanes(const struct emitter *e, struct layout layout, int part) {
  int first = part * layout.lanes, left = e->step.active * layout.group - first;
  int row_length = layout.group == 1 ? 1 : (int)kernel_volume(e->kernel, e->step.packed_axes).constant;
  if (row_length < layout.group) left = row_length - first % layout.group;
  return left < layout.lanes ? left : layout.lanes;
}

int lane_index(const struct emitter *e, struct layout layout, int part, int lane, int axis) {
  int flat = part * layout.lanes + lane;
  if (axis == e->step.axis) return flat / layout.group;
  if (layout.group == 1) return 0;
  axis_set inner = e->step.packed_axes & axes_after(axis);
  return flat % layout.group / (int)kernel_volume(e->kernel, inner).constant % (int)e->kernel->extents[axis].constant;
}

static LLVMValueRef lane_indices(const struct emitter *e, struct layout layout, int part, int axis, kiln_dtype dtype) {
  LLVMValueRef indices[KERNEL_MAX_LANES];
  for (int lane = 0; lane < layout.lanes; lane++)
    indices[lane] = ir_int(&e->ir, dtype, lane_index(e, layout, part, lane, axis));
  return LLVMConstVector(indices, layout.lanes);
}

LLVMValueRef lane_mask(const struct emitter *e, struct layout layout, int part) {
  const struct ir *ir = &e->ir;
  if (e->step.remaining) {
    kiln_dtype dtype = layout.lanes * 4 <= ir->target->vector_bytes ? KILN_INT32 : KILN_INT16;
    LLVMValueRef count =
        ir_splat(ir, LLVMBuildTrunc(ir->builder, e->step.remaining, ir_type(ir, dtype), ""), layout.lanes);
    return LLVMBuildICmp(ir->builder, LLVMIntSLT, lane_indices(e, layout, part, e->step.axis, dtype), count, "");
  }
  int count = active_lanes(e, layout, part);
  if (count == layout.lanes) return NULL;
  LLVMValueRef mask[KERNEL_MAX_LANES];
  for (int lane = 0; lane < layout.lanes; lane++) mask[lane] = ir_int(ir, KILN_BOOL, lane < count);
  return LLVMConstVector(mask, layout.lanes);
}

LLVMValueRef lane_offsets(const struct emitter *e, struct layout layout, int part, const dim *steps) {
  const struct ir *ir = &e->ir;
  LLVMValueRef sum = NULL;
  EACH_AXIS(axis, step_axes(&e->step)) {
    LLVMValueRef step = ir_splat(ir, size_of(e, steps[axis]), layout.lanes);
    LLVMValueRef offsets = LLVMBuildMul(ir->builder, lane_indices(e, layout, part, axis, KILN_INT64), step, "");
    sum = sum ? LLVMBuildAdd(ir->builder, sum, offsets, "") : offsets;
  }
  return sum;
}

vec value_for(const struct emitter *e, int instr, axis_set axes, bool spread) {
  vec value = e->values[instr];
  struct layout wanted = layout_of(e, axes);
  if (vec_lanes(&value) == 1)
    return spread && wanted.parts ? vec_spread(&e->ir, value, wanted.parts, wanted.lanes) : value;
  if (layout_of(e, e->kernel->instrs[instr].axes).group == wanted.group) return value;
  vec repeated = {.count = wanted.parts};
  for (int part = 0; part < wanted.parts; part++) {
    int picks[KERNEL_MAX_LANES];
    for (int lane = 0; lane < wanted.lanes; lane++) picks[lane] = (part * wanted.lanes + lane) / wanted.group;
    repeated.parts[part] = ir_shuffle(&e->ir, value.parts[0], NULL, picks, wanted.lanes);
  }
  return repeated;
}

vec lanes_from(const struct ir *ir, LLVMValueRef a, LLVMValueRef b, int first, int stride, int count) {
  int picks[KERNEL_MAX_LANES];
  for (int lane = 0; lane < count; lane++) picks[lane] = first + lane * stride;
  return vec_of(ir_shuffle(ir, a, b, picks, count));
}

LLVMValueRef pick_lanes(const struct ir *ir, const LLVMValueRef *sources, const int *picks, int lanes) {
  int width = ir_lane_count(sources[0]), last = 0;
  for (int lane = 0; lane < lanes; lane++) last = picks[lane] / width > last ? picks[lane] / width : last;
  LLVMValueRef result = NULL;
  for (int pair = 0; pair <= last; pair += 2) {
    int local[KERNEL_MAX_LANES], blend[KERNEL_MAX_LANES];
    bool used = false;
    for (int lane = 0; lane < lanes; lane++) {
      bool here = picks[lane] / (2 * width) == pair / 2;
      local[lane] = here ? picks[lane] - pair * width : NONE;
      blend[lane] = here ? lanes + lane : lane;
      used |= here;
    }
    if (!used) continue;
    LLVMValueRef picked = ir_shuffle(ir, sources[pair], pair < last ? sources[pair + 1] : NULL, local, lanes);
    result = result ? ir_shuffle(ir, result, picked, blend, lanes) : picked;
  }
  return result;
}
