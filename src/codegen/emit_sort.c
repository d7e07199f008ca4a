// SCHEDULE_SORT: the keys, and the loops around the rows.
#include "codegen/sort.h"

vec sort_key(const struct sorter *s) {
  struct emitter *e = s->e;
  const struct instr *sort = s->sort;
  struct ir *ir = &e->ir;
  kiln_dtype dtype = e->kernel->instrs[sort->operands[OPERAND_VALUE]].dtype;
  vec key = e->values[sort->operands[OPERAND_VALUE]], highest = vec_bits(ir, KILN_INT64, INT64_MAX);
  if (dtype_is(dtype, TYPES_FLOAT)) {
    vec wide = vec_binary(ir, LLVMFAdd, emit_cast(ir, key, dtype, KILN_FLOAT64), vec_number(ir, KILN_FLOAT64, 0));
    vec bits = vec_convert(ir, LLVMBitCast, wide, KILN_INT64);
    vec negative = vec_binary(ir, LLVMAShr, bits, vec_bits(ir, KILN_INT64, 63));
    key = vec_binary(ir, LLVMXor, bits, vec_binary(ir, LLVMAnd, negative, highest));
    key = vec_select(ir, vec_compare_floats(ir, LLVMRealUNO, wide, wide), highest, key);
  } else {
    key = emit_cast(ir, key, dtype, KILN_INT64);
    if (dtype == KILN_UINT64) key = vec_binary(ir, LLVMXor, key, vec_bits(ir, KILN_INT64, (uint64_t)INT64_MIN));
  }
  return sort->op == KILN_GREATER ? key : vec_binary(ir, LLVMXor, key, vec_bits(ir, KILN_INT64, UINT64_MAX));
}

void store_sorted_index(const struct sorter *s, LLVMValueRef rank, LLVMValueRef index) {
  const struct emitter *e = s->e;
  const struct ir *ir = &e->ir;
  LLVMValueRef step = size_of(e, s->sort->steps[innermost(e->kernel->reduced)]);
  LLVMValueRef offset = size_add(ir, affine_offset(e, s->sort), size_mul(ir, rank, step));
  store_vector(ir, KILN_INT64, element_at(ir, KILN_INT64, e->buffers[s->sort->buffer], offset), index);
}

void emit_sort(struct emitter *e) {
  const struct ir *ir = &e->ir;
  struct sorter s = {.e = e, .sort = &e->kernel->instrs[e->kernel->instr_count - 1]};
  bool uses_heap = e->schedule->vector_axis == NONE;
  s.count = value_now(e, s.sort->operands[OPERAND_COUNT]).parts[0];
  stash_reserve(e, &s.entries, KILN_INT64, (uses_heap ? heap_size : network_size)(&s));
  return_if(ir, LLVMBuildIsNull(ir->builder, s.count, ""), 0);
  units_open(e);
  want_value(e, s.sort->operands[OPERAND_VALUE]);
  struct nest rows;
  nest_open(e, &rows, kernel_kept_axes(e->kernel), (struct carry){0});
  (uses_heap ? sort_by_heap : sort_by_network)(&s);
  nest_close(e, &rows);
}
