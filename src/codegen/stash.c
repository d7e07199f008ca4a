// Values that wait in scratch memory.
#include "base/module_abi.h"
#include "codegen/emitter.h"

LLVMValueRef stash_lay_out(const struct emitter *e, struct stash *stash, axis_set axes, LLVMValueRef length) {
  for (; axes; axes = without_axis(axes, innermost(axes))) {
    stash->steps[innermost(axes)] = length;
    length = size_mul(&e->ir, length, e->longest[innermost(axes)]);
  }
  return length;
}

void stash_reserve(struct emitter *e, struct stash *stash, kiln_dtype dtype, LLVMValueRef elements) {
  const struct ir *ir = &e->ir;
  stash->scratch_offset = e->scratch_bytes;
  stash->dtype = dtype;
  stash->shift = size_constant(ir, 0);
  LLVMValueRef bytes = size_times(ir, elements, (int64_t)kiln_dtype_size(dtype));
  e->scratch_bytes = size_add(ir, e->scratch_bytes, size_round_up(ir, bytes, MODULE_ALIGNMENT));
}

void stash_reserve_tile(struct emitter *e, struct stash *stash, kiln_dtype dtype, axis_set outer) {
  int axis = e->schedule->vector_axis;
  stash->steps[axis] = size_constant(&e->ir, 1);
  LLVMValueRef length = size_round_up(&e->ir, e->longest[axis], e->schedule->lanes);
  stash_reserve(e, stash, dtype, stash_lay_out(e, stash, without_axis(outer, axis), length));
}

void reserve_kept_values(struct emitter *e, axis_set across) {
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    if (in->route == ROUTE_KEPT)
      stash_reserve_tile(e, &e->stashes[i], in->dtype, in->axes & (e->kernel->reduced | across));
  }
}

void release_kept_values(struct emitter *e) {
  EACH_INSTR(i, e) e->stashes[i].readable |= e->stashes[i].written;
}

LLVMValueRef stash_start(const struct emitter *e, const struct stash *stash) {
  return element_at(&e->ir, KILN_UINT8, e->scratch, stash->scratch_offset);
}

LLVMValueRef stash_address(const struct emitter *e, const struct stash *stash) {
  const struct ir *ir = &e->ir;
  LLVMValueRef offset = stash->shift;
  EACH_AXIS(axis, e->bound) {
    if (!stash->steps[axis]) continue;
    offset =
        size_add(ir, offset, size_mul(ir, size_sub(ir, e->indices[axis], e->ranges[axis].begin), stash->steps[axis]));
  }
  return element_at(ir, stash->dtype, stash_start(e, stash), offset);
}

void stash_fill(const struct emitter *e, const struct stash *stash, LLVMValueRef begin, LLVMValueRef end, vec value) {
  const struct ir *ir = &e->ir;
  struct loop loop = loop_open(ir, begin, end, vec_lanes(&value), (struct carry){0});
  store_vector(ir, stash->dtype, element_at(ir, stash->dtype, stash_start(e, stash), loop.index),
               to_memory_form(e, stash->dtype, value).parts[0]);
  loop_close(ir, &loop);
}

static LLVMValueRef part_address(const struct emitter *e, const struct stash *stash, LLVMValueRef address, int part) {
  if (part == 0) return address;
  return element_at(&e->ir, stash->dtype, address,
                    size_times(&e->ir, stash->steps[e->step.axis], (int64_t)part * e->step.lanes));
}

vec stash_load(const struct emitter *e, const struct stash *stash) {
  LLVMValueRef address = stash_address(e, stash);
  vec loaded = {.count = e->step.parts};
  for (int part = 0; part < loaded.count; part++) {
    loaded.parts[part] = load_vector(&e->ir, stash->dtype, part_address(e, stash, address, part), e->step.lanes);
  }
  return from_memory_form(e, stash->dtype, loaded);
}

void stash_store(const struct emitter *e, const struct stash *stash, vec value) {
  LLVMValueRef address = stash_address(e, stash);
  value = to_memory_form(e, stash->dtype, vec_spread(&e->ir, value, e->step.parts, e->step.lanes));
  for (int part = 0; part < e->step.parts; part++) {
    store_vector(&e->ir, stash->dtype, part_address(e, stash, address, part), value.parts[part]);
  }
}
