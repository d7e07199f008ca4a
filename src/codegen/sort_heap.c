// Each row passes through a heap of the elements that come first so far, with the last of them on top.
// Most elements of a long row cost one comparison with that top.
#include "codegen/sort.h"

struct entry {
  vec key, index;
};

LLVMValueRef heap_size(const struct sorter *s) { return size_times(&s->e->ir, s->count, 2); }

static LLVMValueRef field_at(const struct sorter *s, LLVMValueRef slot, int field) {
  const struct ir *ir = &s->e->ir;
  return element_at(ir, KILN_INT64, stash_address(s->e, &s->entries), size_plus(ir, size_times(ir, slot, 2), field));
}

static struct entry get(const struct sorter *s, LLVMValueRef slot) {
  const struct ir *ir = &s->e->ir;
  return (struct entry){vec_of(load_vector(ir, KILN_INT64, field_at(s, slot, 0), 1)),
                        vec_of(load_vector(ir, KILN_INT64, field_at(s, slot, 1), 1))};
}

static void put(const struct sorter *s, LLVMValueRef slot, const struct entry *entry) {
  store_vector(&s->e->ir, KILN_INT64, field_at(s, slot, 0), entry->key.parts[0]);
  store_vector(&s->e->ir, KILN_INT64, field_at(s, slot, 1), entry->index.parts[0]);
}

static LLVMValueRef precedes(const struct ir *ir, const struct entry *a, const struct entry *b) {
  return vec_select(ir, vec_compare_ints(ir, LLVMIntEQ, a->key, b->key),
                    vec_compare_ints(ir, LLVMIntSLT, a->index, b->index),
                    vec_compare_ints(ir, LLVMIntSGT, a->key, b->key))
      .parts[0];
}

// Replaces the top of a heap of `size` entries, and lets the new entry sink to its place.
static void replace_top(const struct sorter *s, LLVMValueRef size, const struct entry *entry) {
  const struct ir *ir = &s->e->ir;
  LLVMBuilderRef builder = ir->builder;
  LLVMBasicBlockRef before = LLVMGetInsertBlock(builder), head = new_block(ir), compare = new_block(ir);
  LLVMBasicBlockRef sink = new_block(ir), done = new_block(ir);
  LLVMBuildBr(builder, head);
  LLVMPositionBuilderAtEnd(builder, head);
  LLVMValueRef slot = LLVMBuildPhi(builder, LLVMTypeOf(size), ""), first = size_plus(ir, size_times(ir, slot, 2), 1);
  LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntSLT, first, size, ""), compare, done);

  LLVMPositionBuilderAtEnd(builder, compare);
  LLVMValueRef second = size_min(ir, size_plus(ir, first, 1), size_plus(ir, size, -1));
  struct entry a = get(s, first), b = get(s, second);
  LLVMValueRef child = LLVMBuildSelect(builder, precedes(ir, &a, &b), second, first, "");
  struct entry later = get(s, child);
  LLVMBuildCondBr(builder, precedes(ir, entry, &later), sink, done);

  LLVMPositionBuilderAtEnd(builder, sink);
  put(s, slot, &later);
  LLVMBuildBr(builder, head);
  LLVMAddIncoming(slot, (LLVMValueRef[]){size_constant(ir, 0), child}, (LLVMBasicBlockRef[]){before, sink}, 2);
  LLVMPositionBuilderAtEnd(builder, done);
  put(s, slot, entry);
}

// The heap starts full of entries that every element precedes.
static void select_from_row(struct sorter *s) {
  struct emitter *e = s->e;
  const struct ir *ir = &e->ir;
  LLVMValueRef zero = size_constant(ir, 0), index = zero;
  struct loop fill = loop_open(ir, zero, s->count, 1, (struct carry){0});
  put(s, fill.index,
      &(struct entry){vec_bits(ir, KILN_INT64, (uint64_t)INT64_MIN), vec_bits(ir, KILN_INT64, INT64_MAX)});
  loop_close(ir, &fill);
  struct nest row;
  nest_open(e, &row, e->kernel->reduced, (struct carry){0});
  evaluate(e);
  EACH_AXIS(axis, e->kernel->reduced)
    index = size_add(ir, size_mul(ir, index, size_of(e, e->kernel->extents[axis])), e->indices[axis]);
  struct entry entry = {sort_key(s), vec_of(index)}, top = get(s, zero);
  struct branch enters = branch_open(ir, precedes(ir, &entry, &top));
  replace_top(s, s->count, &entry);
  end_if(ir, &enters);
  nest_close(e, &row);
}

static void empty_heap(const struct sorter *s) {
  const struct ir *ir = &s->e->ir;
  struct loop taken = loop_open(ir, size_constant(ir, 0), s->count, 1, (struct carry){0});
  LLVMValueRef rank = size_sub(ir, size_plus(ir, s->count, -1), taken.index);
  store_sorted_index(s, rank, get(s, size_constant(ir, 0)).index.parts[0]);
  struct entry last = get(s, rank);
  replace_top(s, rank, &last);
  loop_close(ir, &taken);
}

void sort_by_heap(struct sorter *s) {
  select_from_row(s);
  empty_heap(s);
}
