#include "serve/net/budget.h"

#include <string.h>

#include "api/context.h"
#include "base/pages.h"
#include "runtime/module.h"

enum { ALIGNMENT = 64, SMALL_BYTES = 64 << 10 };
_Static_assert(sizeof(struct block) <= ALIGNMENT, "a block's header sits before its data");

kiln_status budget_charge(struct budget *budget, size_t size, kiln_error *err) {
  size_t limit = size > SMALL_BYTES ? budget->limit - budget->limit / 16 : budget->limit;
  size_t used = budget->used;
  do {
    if (used > limit || size > limit - used) {
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "no memory for %zu more bytes: the server has %zu of %zu in use",
                       size, used, budget->limit);
    }
  } while (!atomic_compare_exchange_weak(&budget->used, &used, used + size));
  return KILN_OK;
}

void budget_refund(struct budget *budget, size_t size) { budget->used -= size; }

static kiln_status create(struct budget *budget, size_t padding, size_t size, struct block **out, kiln_error *err) {
  *out = NULL;
  size_t whole = size > PTRDIFF_MAX ? size : ALIGNMENT + padding + size;
  TRY(budget_charge(budget, whole, err));
  struct block *block = kiln_buffer_allocate(budget->context, whole);
  if (!block) {
    budget_refund(budget, whole);
    return kiln_no_memory(err);
  }
  *block = (struct block){(char *)block + ALIGNMENT + padding, size, budget, whole, 1};
  *out = block;
  return KILN_OK;
}

kiln_status block_create(struct budget *budget, size_t size, struct block **out, kiln_error *err) {
  return create(budget, 0, size, out, err);
}

kiln_status block_create_for_message(struct budget *budget, size_t size, struct block **out, kiln_error *err) {
  return create(budget, round_up_to(size, ALIGNMENT) - size, size, out, err);
}

kiln_status block_grow(struct block **block, size_t kept, size_t size, kiln_error *err) {
  struct block *larger;
  TRY(block_create((*block)->budget, size, &larger, err));
  memcpy(larger->data, (*block)->data, kept);
  block_release(*block);
  *block = larger;
  return KILN_OK;
}

struct block *block_retain(struct block *block) {
  block->references++;
  return block;
}

void block_release(struct block *block) {
  if (!block || --block->references) return;
  budget_refund(block->budget, block->charged);
  kiln_buffer_release(block);
}

kiln_status block_align(struct block *whole, struct span *part, size_t alignment, struct block **owner,
                        kiln_error *err) {
  if ((uintptr_t)part->data % alignment == 0) {
    *owner = block_retain(whole);
    return KILN_OK;
  }
  TRY(block_create(whole->budget, part->size, owner, err));
  part->data = memcpy((*owner)->data, part->data, part->size);
  return KILN_OK;
}

struct budgeted_host {
  struct host host;
  struct budget *budget;
};

static void *allocate_intermediate(const struct module_host *table, size_t size) {
  struct block *block;
  return block_create(((const struct budgeted_host *)table)->budget, size, &block, NULL) == KILN_OK ? block->data
                                                                                                    : NULL;
}

static void release_intermediate(const struct module_host *table, void *memory) {
  (void)table;
  if (memory) block_release((struct block *)((char *)memory - ALIGNMENT));
}

kiln_status budget_call(struct budget *budget, const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                        kiln_tensor *outputs, size_t output_count, kiln_error *err) {
  struct budgeted_host budgeted = {budget->context->builder.runtime->host, budget};
  budgeted.host.table.allocate = allocate_intermediate;
  budgeted.host.table.release = release_intermediate;
  return module_call_on(module, &budgeted.host, inputs, input_count, outputs, output_count, err);
}
