// A whole program as one kernel, with MindSpore's parameters: the inputs, the outputs, and a workspace if it needs one.
#include "codegen/gpu/thread.h"
#include "kernel/gpu/one_launch.h"

// Nothing clears a workspace, so the counters of a launch with stages lie in the module, which starts as zeros. Several
// streams may run the kernel at once, so each launch takes a slot of counters, under its workspace's address, and its
// last block gives that back cleared. The workspace's first word says which slot to try, and may start as anything.
enum { OWNER_WORD, STARTED_WORD, FINISHED_WORD, SLOT_WORDS };
enum { SLOTS = 256 }; // No GPU runs more than 128 grids at once.

struct stages {
  struct gpu_entry entry;
  const struct one_launch *launch;
  LLVMValueRef workspace, weights, slots;
  size_t port_count;
};

static LLVMValueRef word_at(const struct ir *ir, LLVMValueRef words, int word) {
  return element_at(ir, KILN_INT64, words, size_constant(ir, word));
}

static LLVMValueRef peek(const struct ir *ir, LLVMValueRef address) {
  LLVMValueRef value = LLVMBuildLoad2(ir->builder, ir_type(ir, KILN_INT64), address, "");
  LLVMSetVolatile(value, true);
  return value;
}

static void poke(const struct ir *ir, LLVMValueRef address, LLVMValueRef value) {
  LLVMSetVolatile(LLVMBuildStore(ir->builder, value, address), true);
}

// These two return what the word held.
static LLVMValueRef count_up(const struct ir *ir, LLVMValueRef address) {
  return LLVMBuildAtomicRMW(ir->builder, LLVMAtomicRMWBinOpAdd, address, size_constant(ir, 1),
                            LLVMAtomicOrderingMonotonic, false);
}

static LLVMValueRef set_if_zero(const struct ir *ir, LLVMValueRef address, LLVMValueRef value) {
  LLVMValueRef swap = LLVMBuildAtomicCmpXchg(ir->builder, address, size_constant(ir, 0), value,
                                             LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingMonotonic, false);
  return LLVMBuildExtractValue(ir->builder, swap, 0, "");
}

static void fence(const struct ir *ir) { ir_intrinsic(ir, "llvm.nvvm.membar.gl", NULL, 0, NULL, 0); }

static LLVMValueRef compare(const struct ir *ir, LLVMIntPredicate predicate, LLVMValueRef a, LLVMValueRef b) {
  return LLVMBuildICmp(ir->builder, predicate, a, b, "");
}

static LLVMBasicBlockRef repeat(const struct ir *ir) {
  LLVMBasicBlockRef head = new_block(ir);
  LLVMBuildBr(ir->builder, head);
  LLVMPositionBuilderAtEnd(ir->builder, head);
  return head;
}

static void until(const struct ir *ir, LLVMBasicBlockRef head, LLVMValueRef condition) {
  LLVMBasicBlockRef onward = new_block(ir);
  LLVMBuildCondBr(ir->builder, condition, onward, head);
  LLVMPositionBuilderAtEnd(ir->builder, onward);
  fence(ir);
}

static LLVMValueRef add_zeros(const struct ir *ir, const char *name, uint64_t words) {
  return add_variable(ir, name, LLVMConstNull(LLVMArrayType2(ir_type(ir, KILN_INT64), words)), SPACE_GLOBAL);
}

static LLVMValueRef slot_for(const struct stages *s, LLVMValueRef guess) {
  const struct ir *ir = s->entry.ir;
  LLVMValueRef number = LLVMBuildAnd(ir->builder, guess, size_constant(ir, SLOTS - 1), "");
  return element_at(ir, KILN_INT64, s->slots, size_times(ir, number, SLOT_WORDS));
}

// Takes the slot that the workspace names, or else names the next. The lock keeps one block from moving on from a slot
// that another is just taking. Its holder is running, and waits for nothing.
static void try_next_slot(const struct stages *s, LLVMValueRef own) {
  const struct ir *ir = s->entry.ir;
  LLVMValueRef lock = add_zeros(ir, "slots_lock", 1), one = size_constant(ir, 1);
  struct branch holds_lock = branch_open(ir, LLVMBuildIsNull(ir->builder, set_if_zero(ir, lock, one), ""));
  fence(ir);
  LLVMValueRef guess = peek(ir, s->workspace);
  LLVMValueRef owner = set_if_zero(ir, word_at(ir, slot_for(s, guess), OWNER_WORD), own);
  struct branch is_anothers = branch_open(ir, LLVMBuildAnd(ir->builder, LLVMBuildIsNotNull(ir->builder, owner, ""),
                                                           compare(ir, LLVMIntNE, owner, own), ""));
  poke(ir, s->workspace, LLVMBuildAdd(ir->builder, guess, one, ""));
  end_if(ir, &is_anothers);
  fence(ir);
  poke(ir, lock, size_constant(ir, 0));
  end_if(ir, &holds_lock);
}

// From then on, the workspace names the same slot until the launch ends.
static LLVMValueRef await_slot(const struct stages *s) {
  const struct ir *ir = s->entry.ir;
  LLVMValueRef own = LLVMBuildPtrToInt(ir->builder, s->workspace, ir_type(ir, KILN_INT64), "");
  LLVMBasicBlockRef head = repeat(ir);
  LLVMValueRef slot = slot_for(s, peek(ir, s->workspace)), owner = peek(ir, word_at(ir, slot, OWNER_WORD));
  struct branch is_not_own = branch_open(ir, compare(ir, LLVMIntNE, owner, own));
  try_next_slot(s, own);
  end_if(ir, &is_not_own);
  until(ir, head, compare(ir, LLVMIntEQ, owner, own));
  return slot;
}

// No block of a stage finishes before the earlier stages have, so one count of finished blocks tells when they have.
static LLVMValueRef await_turn(const struct stages *s) {
  const struct ir *ir = s->entry.ir;
  LLVMValueRef shared = add_variable(ir, "block_number", LLVMGetUndef(ir_type(ir, KILN_INT32)), SPACE_SHARED);
  struct branch leads = branch_open(ir, LLVMBuildIsNull(ir->builder, thread_id(ir), ""));
  LLVMValueRef slot = await_slot(s);
  LLVMValueRef number = count_up(ir, word_at(ir, slot, STARTED_WORD)), awaited = size_constant(ir, 0);
  for (size_t i = 1; i < s->launch->kernel_count; i++) {
    LLVMValueRef start = size_constant(ir, s->launch->kernels[i].stage_start);
    awaited = LLVMBuildSelect(ir->builder, compare(ir, LLVMIntSGE, number, start), start, awaited, "");
  }
  struct branch waits = branch_open(ir, LLVMBuildIsNotNull(ir->builder, awaited, ""));
  LLVMBasicBlockRef head = repeat(ir);
  until(ir, head, compare(ir, LLVMIntSGE, peek(ir, word_at(ir, slot, FINISHED_WORD)), awaited));
  end_if(ir, &waits);
  LLVMBuildStore(ir->builder, LLVMBuildTrunc(ir->builder, number, ir_type(ir, KILN_INT32), ""), shared);
  end_if(ir, &leads);
  barrier(ir);
  return LLVMBuildLoad2(ir->builder, ir_type(ir, KILN_INT32), shared, "");
}

static void report_finish(const struct stages *s) {
  const struct ir *ir = s->entry.ir;
  barrier(ir);
  struct branch leads = branch_open(ir, LLVMBuildIsNull(ir->builder, thread_id(ir), ""));
  LLVMValueRef slot = slot_for(s, peek(ir, s->workspace)), zero = size_constant(ir, 0);
  fence(ir);
  LLVMValueRef earlier = count_up(ir, word_at(ir, slot, FINISHED_WORD));
  struct branch is_last = branch_open(ir, compare(ir, LLVMIntEQ, earlier, size_constant(ir, s->launch->blocks - 1)));
  poke(ir, word_at(ir, slot, STARTED_WORD), zero);
  poke(ir, word_at(ir, slot, FINISHED_WORD), zero);
  fence(ir);
  poke(ir, word_at(ir, slot, OWNER_WORD), zero);
  end_if(ir, &is_last);
  end_if(ir, &leads);
}

static LLVMValueRef address_of(const struct stages *s, struct location at) {
  int64_t offset = at.offset.constant;
  LLVMValueRef base = s->weights;
  if (at.entry_buffer == IN_ARENA) {
    base = s->workspace;
    offset += s->launch->has_stages ? ONE_LAUNCH_HEADER_BYTES : 0;
  } else if ((size_t)at.entry_buffer < s->port_count) {
    base = LLVMGetParam(s->entry.function, at.entry_buffer);
  }
  return element_at(s->entry.ir, KILN_UINT8, base, size_constant(s->entry.ir, offset));
}

static kiln_status emit_kernels(struct stages *s, LLVMValueRef block, kiln_error *err) {
  const struct ir *ir = s->entry.ir;
  for (size_t i = 0; i < s->launch->kernel_count; i++) {
    const struct staged_kernel *staged = &s->launch->kernels[i];
    const struct launch *launch = staged->launch;
    LLVMValueRef *buffers = ARENA_NEW(&staged->kernel->dims->arena, LLVMValueRef, launch->buffer_count);
    if (!buffers) return kiln_no_memory(err);
    LLVMValueRef own = size_sub(ir, block, ir_int(ir, KILN_INT32, staged->first_block));
    struct branch is_own =
        branch_open(ir, s->launch->kernel_count == 1
                            ? ir_int(ir, KILN_BOOL, true)
                            : compare(ir, LLVMIntULT, own, ir_int(ir, KILN_INT32, launch->units.constant)));
    for (size_t k = 0; k < launch->buffer_count; k++) buffers[k] = address_of(s, launch->buffers[k]);
    TRY(emit_block(&s->entry, staged->kernel, buffers, own, err));
    end_if(ir, &is_own);
  }
  return KILN_OK;
}

static kiln_status emit_stages(struct stages *s, const struct adapter *adapter, kiln_error *err) {
  const struct ir *ir = s->entry.ir;
  size_t count = s->port_count + (s->launch->workspace_bytes > 0);
  TRY(entry_open(&s->entry, adapter->symbol, count, count, err));
  if (s->launch->workspace_bytes) s->workspace = LLVMGetLastParam(s->entry.function);
  if (adapter->weights.size) {
    LLVMValueRef bytes = LLVMConstStringInContext2(ir->context, adapter->weights.data, adapter->weights.size, true);
    s->weights = add_variable(ir, "weights", bytes, SPACE_GLOBAL);
  }
  if (s->launch->has_stages) s->slots = add_zeros(ir, "slots", (uint64_t)SLOTS * SLOT_WORDS);
  TRY(emit_kernels(s, s->launch->has_stages ? await_turn(s) : block_id(ir), err));
  if (s->launch->has_stages) report_finish(s);
  return entry_close(&s->entry, err);
}

kiln_status emit_one_launch(struct ir *ir, const struct adapter *adapter, const struct manifest *manifest,
                            kiln_error *err) {
  struct one_launch launch;
  struct stages stages = {{.ir = ir}, &launch, .port_count = manifest->input_count + manifest->output_count};
  kiln_status status = one_launch_arrange(adapter->program, &launch, err);
  if (status == KILN_OK) status = emit_stages(&stages, adapter, err);
  one_launch_free(&launch);
  return status;
}
