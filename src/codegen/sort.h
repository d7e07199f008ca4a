// The two ways of SCHEDULE_SORT. Both order a row's elements by their keys, largest first, and then by their indices.
#ifndef KILN_CODEGEN_SORT_H
#define KILN_CODEGEN_SORT_H

#include "codegen/emitter.h"

struct sorter {
  struct emitter *e;
  const struct instr *sort;
  struct stash entries;
  LLVMValueRef count; // Of indices that each row gives.
};

// ---- emit_sort.c ----

// An int64 that orders as the current value should come.
vec sort_key(const struct sorter *s);
void store_sorted_index(const struct sorter *s, LLVMValueRef rank, LLVMValueRef index);

// ---- sort_heap.c and sort_network.c: the int64 elements that the entries take, and the code for one row ----

LLVMValueRef heap_size(const struct sorter *s);
void sort_by_heap(struct sorter *s);
LLVMValueRef network_size(const struct sorter *s);
void sort_by_network(struct sorter *s);

#endif
