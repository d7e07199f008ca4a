// SCHEDULE_SORT on a GPU. Each thread counts the elements of its row that come before its own, which takes no memory
// and no waiting, but work that grows with the square of the row's length.
#include "codegen/sort.h"

#include "codegen/gpu/thread.h"

static vec key_at(struct thread *t, const struct instr *sort, LLVMValueRef index) {
  struct emitter *e = &t->e;
  struct scope scope = scope_open(e);
  bind_groups(t, e->kernel->reduced, NONE, vec_of(index), 1);
  evaluate(e);
  vec key = sort_key(&(struct sorter){.e = e, .sort = sort});
  scope_close(e, scope);
  return key;
}

void gpu_emit_sort(struct thread *t) {
  struct emitter *e = &t->e;
  const struct ir *ir = &e->ir;
  const struct kernel *k = e->kernel;
  const struct instr *sort = &k->instrs[k->instr_count - 1];
  LLVMValueRef length = group_count(t, k->reduced), row = index_multiply_add(t, t->block, GPU_THREADS, t->id);
  LLVMValueRef own = take_digit(t, &row, length);
  bind_groups(t, kernel_kept_axes(k), NONE, vec_of(row), 0);
  want_value(e, sort->operands[OPERAND_COUNT]);
  evaluate(e);
  want_value(e, sort->operands[OPERAND_VALUE]);
  vec key = key_at(t, sort, own), rank = vec_bits(ir, KILN_INT64, 0);
  LLVMValueRef end = index_widen(t, length);
  own = index_widen(t, own);
  struct loop loop = loop_open(ir, size_constant(ir, 0), end, 1, (struct carry){&rank, 1});
  vec other = key_at(t, sort, index_from(t, loop.index));
  vec comes_first =
      vec_select(ir, vec_compare_ints(ir, LLVMIntSLT, vec_of(loop.index), vec_of(own)),
                 vec_compare_ints(ir, LLVMIntSGE, other, key), vec_compare_ints(ir, LLVMIntSGT, other, key));
  rank = vec_binary(ir, LLVMAdd, rank, vec_convert(ir, LLVMZExt, comes_first, KILN_INT64));
  loop_close(ir, &loop);

  vec is_kept = vec_compare_ints(ir, LLVMIntSLT, rank, e->values[sort->operands[OPERAND_COUNT]]);
  struct branch kept = branch_open(ir, where_exists(t, is_kept, vec_bits(ir, KILN_BOOL, false)).parts[0]);
  LLVMValueRef place = point_offset(t, sort, 0);
  if (k->reduced)
    place = size_add(ir, place, size_mul(ir, rank.parts[0], size_of(e, sort->steps[innermost(k->reduced)])));
  store_lanes(ir, KILN_INT64, element_at(ir, KILN_INT64, e->buffers[sort->buffer], place), 1, &own);
  end_if(ir, &kept);
}
