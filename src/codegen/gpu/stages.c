// A whole program as one kernel, with MindSpore's parameters: the inputs, the outputs, and a workspace if it needs one.
#include "codegen/gpu/thread.h"
#include "kernel/gpu/one_launch.h"

// The workspace's first words. Nothing clears them before a launch, so the first block to come does: it swaps whatever
// the state word holds for a mark, clears the counters, and leaves a second mark. The last block to finish wipes that.
// The marks depend on the address, and 64 bits of leftover data are taken never to match them.
enum { STATE_WORD, STARTED_WORD, FINISHED_WORD };
static const uint64_t ready_mark = 0xfff7c0de9e3779b9;

struct stages {
  struct gpu_entry entry;
  const struct one_launch *launch;
  LLVMValueRef workspace, weights;
  size_t port_count;
};

static LLVMValueRef word_at(const struct stages *s, int word) {
  return element_at(s->entry.ir, KILN_INT64, s->workspace, size_constant(s->entry.ir, word));
}

static LLVMValueRef peek(const struct stages *s, int word) {
  LLVMValueRef value = LLVMBuildLoad2(s->entry.ir->builder, ir_type(s->entry.ir, KILN_INT64), word_at(s, word), "");
  LLVMSetVolatile(value, true);
  return value;
}

static void poke(const struct stages *s, int word, LLVMValueRef value) {
  LLVMSetVolatile(LLVMBuildStore(s->entry.ir->builder, value, word_at(s, word)), true);
}

static LLVMValueRef count_up(const struct stages *s, int word) {
  const struct ir *ir = s->entry.ir;
  return LLVMBuildAtomicRMW(ir->builder, LLVMAtomicRMWBinOpAdd, word_at(s, word), size_constant(ir, 1),
                            LLVMAtomicOrderingMonotonic, false);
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

static void await_counters(const struct stages *s) {
  const struct ir *ir = s->entry.ir;
  LLVMValueRef address = LLVMBuildPtrToInt(ir->builder, s->workspace, ir_type(ir, KILN_INT64), "");
  LLVMValueRef ready = LLVMBuildXor(ir->builder, address, size_constant(ir, (int64_t)ready_mark), "");
  LLVMValueRef clearing = size_plus(ir, ready, 1);
  LLVMBasicBlockRef head = repeat(ir);
  LLVMValueRef state = peek(s, STATE_WORD);
  struct branch unmarked = branch_open(ir, compare(ir, LLVMIntUGT, size_sub(ir, state, ready), size_constant(ir, 1)));
  LLVMValueRef swap = LLVMBuildAtomicCmpXchg(ir->builder, word_at(s, STATE_WORD), state, clearing,
                                             LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingMonotonic, false);
  struct branch is_first = branch_open(ir, LLVMBuildExtractValue(ir->builder, swap, 1, ""));
  poke(s, STARTED_WORD, size_constant(ir, 0));
  poke(s, FINISHED_WORD, size_constant(ir, 0));
  fence(ir);
  poke(s, STATE_WORD, ready);
  end_if(ir, &is_first);
  end_if(ir, &unmarked);
  until(ir, head, compare(ir, LLVMIntEQ, state, ready));
}

// No block of a stage finishes before the earlier stages have, so one count of finished blocks tells when they have.
static LLVMValueRef await_turn(const struct stages *s) {
  const struct ir *ir = s->entry.ir;
  LLVMValueRef shared = add_variable(ir, "block_number", LLVMGetUndef(ir_type(ir, KILN_INT32)), SPACE_SHARED);
  struct branch leads = branch_open(ir, LLVMBuildIsNull(ir->builder, thread_id(ir), ""));
  await_counters(s);
  LLVMValueRef number = count_up(s, STARTED_WORD), awaited = size_constant(ir, 0);
  for (size_t i = 1; i < s->launch->kernel_count; i++) {
    LLVMValueRef start = size_constant(ir, s->launch->kernels[i].stage_start);
    awaited = LLVMBuildSelect(ir->builder, compare(ir, LLVMIntSGE, number, start), start, awaited, "");
  }
  struct branch waits = branch_open(ir, LLVMBuildIsNotNull(ir->builder, awaited, ""));
  LLVMBasicBlockRef head = repeat(ir);
  until(ir, head, compare(ir, LLVMIntSGE, peek(s, FINISHED_WORD), awaited));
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
  fence(ir);
  struct branch is_last =
      branch_open(ir, compare(ir, LLVMIntEQ, count_up(s, FINISHED_WORD), size_constant(ir, s->launch->blocks - 1)));
  poke(s, STATE_WORD, size_constant(ir, 0));
  end_if(ir, &is_last);
  end_if(ir, &leads);
}

static LLVMValueRef address_of(const struct stages *s, struct location at) {
  int64_t offset = at.offset.constant;
  LLVMValueRef base = s->weights;
  if (at.entry_buffer == IN_ARENA) {
    base = s->workspace;
    offset += s->launch->has_stages ? ONE_LAUNCH_COUNTER_BYTES : 0;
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
