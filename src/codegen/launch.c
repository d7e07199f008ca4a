#include "codegen/launch.h"

#include "base/module_abi.h"
#include "codegen/sizes.h"

enum { MAX_STACK_MEMORY = 16 << 10 };

// A band's frame.
enum { HOST_WORD, BUFFERS_WORD, SYMBOLS_WORD, ARENA_WORD, SCRATCH_BYTES_WORD, RADIX_WORDS };

// The function that runs a sequence: the entry, or a band's task.
struct runner {
  const struct ir *ir;
  const struct sequence *sequence;
  LLVMValueRef buffers, host, arena, band_scratch, frame;
  struct sizes sizes;
  struct exit exit;
};

static void mark_step(const struct runner *r, size_t step) {
  const struct ir *ir = r->ir;
  size_t member = offsetof(struct module_host, mark);
  LLVMValueRef mark = load_word(ir, pointer_type(ir), r->host, member / sizeof(int64_t));
  struct branch branch = branch_open(ir, LLVMBuildIsNotNull(ir->builder, mark, ""));
  call_host(ir, member, LLVMVoidTypeInContext(ir->context), (LLVMValueRef[]){r->host, size_constant(ir, (int64_t)step)},
            2);
  end_if(ir, &branch);
}

static void put_word(const struct runner *r, size_t number, LLVMValueRef word) {
  LLVMBuildStore(r->ir->builder, word, element_at(r->ir, KILN_INT64, r->frame, size_constant(r->ir, (int64_t)number)));
}

static size_t words_before_arguments(const struct launch *launch) {
  return launch->symbol ? 1 + launch->buffer_count : RADIX_WORDS;
}

static size_t frame_words(const struct launch *launches, size_t count) {
  size_t words = 1;
  for (const struct launch *launch = launches; launch != launches + count; launch++) {
    size_t own = words_before_arguments(launch) + launch->argument_count;
    size_t of_variants = frame_words(launch->variants, launch->variant_count);
    words = own > words ? own : words;
    words = of_variants > words ? of_variants : words;
  }
  return words;
}

static void make_frame(struct runner *r) {
  r->frame = stack_bytes(r->ir, (int64_t)(frame_words(r->sequence->launches, r->sequence->count) * sizeof(int64_t)));
  put_word(r, HOST_WORD, r->host);
}

static void fill_frame(struct runner *r, const struct launch *launch) {
  const struct ir *ir = r->ir;
  for (size_t i = 0; i < launch->buffer_count; i++) {
    struct location at = launch->buffers[i];
    LLVMValueRef base = at.entry_buffer == IN_ARENA ? r->arena : r->band_scratch;
    if (at.entry_buffer >= 0) base = load_word(ir, pointer_type(ir), r->buffers, at.entry_buffer);
    put_word(r, 1 + i, element_at(ir, KILN_UINT8, base, sizes_value(&r->sizes, at.offset)));
  }
  if (!launch->symbol) {
    put_word(r, BUFFERS_WORD, r->buffers);
    put_word(r, SYMBOLS_WORD, r->sizes.symbols);
    put_word(r, ARENA_WORD, r->arena);
    put_word(r, SCRATCH_BYTES_WORD, sizes_value(&r->sizes, launch->band.memory_bytes));
  }
  for (size_t i = 0; i < launch->argument_count; i++) {
    put_word(r, words_before_arguments(launch) + i, sizes_value(&r->sizes, launch->arguments[i]));
  }
}

static vec run_units(const struct runner *r, LLVMValueRef task, LLVMValueRef units, bool shared) {
  const struct ir *ir = r->ir;
  if (shared) {
    return vec_of(call_host(ir, offsetof(struct module_host, launch), ir_type(ir, KILN_INT32),
                            (LLVMValueRef[]){r->host, task, r->frame, units}, 4));
  }
  return vec_of(
      LLVMBuildCall2(ir->builder, task_type(ir), task, (LLVMValueRef[]){r->frame, size_constant(ir, 0), units}, 3, ""));
}

static void emit_launch(struct runner *r, const struct launch *launch, LLVMValueRef task) {
  const struct ir *ir = r->ir;
  LLVMValueRef units = sizes_value(&r->sizes, launch->units);
  fill_frame(r, launch);
  vec status;
  if (r->band_scratch || dim_is_constant(launch->units)) {
    status = run_units(r, task, units, !r->band_scratch && launch->units.constant > 1);
  } else {
    struct branch branch = branch_open(ir, LLVMBuildICmp(ir->builder, LLVMIntSGT, units, size_constant(ir, 1), ""));
    vec shared = run_units(r, task, units, true);
    branch_else(ir, &branch);
    status = run_units(r, task, units, false);
    branch_close(ir, &branch, &shared, &status);
  }
  LLVMValueRef code = status.parts[0], failed = LLVMBuildIsNotNull(ir->builder, code, "");
  if (launch->faults_before) {
    LLVMValueRef is_fault = LLVMBuildICmp(ir->builder, LLVMIntSGT, code, ir_int(ir, KILN_INT32, 0), "");
    code =
        LLVMBuildSelect(ir->builder, is_fault,
                        LLVMBuildAdd(ir->builder, code, ir_int(ir, KILN_INT32, launch->faults_before), ""), code, "");
  }
  exit_if(ir, &r->exit, failed, code);
}

static LLVMValueRef kernel_function(const struct ir *ir, const char *symbol) {
  LLVMValueRef task = LLVMGetNamedFunction(ir->module, symbol);
  if (!task) task = LLVMAddFunction(ir->module, symbol, task_type(ir));
  LLVMSetVisibility(task, LLVMHiddenVisibility);
  return task;
}

// Runs the first suitable variant from number `first` on, or else the kernel itself.
static void emit_kernel_launch(struct runner *r, const struct launch *launch, size_t first) {
  const struct ir *ir = r->ir;
  if (first == launch->variant_count) {
    emit_launch(r, launch, kernel_function(ir, launch->symbol));
    return;
  }
  const struct launch *variant = &launch->variants[first];
  struct branch suits = branch_open(
      ir, LLVMBuildICmp(ir->builder, LLVMIntSGE, sizes_value(&r->sizes, variant->margin), size_constant(ir, 0), ""));
  emit_kernel_launch(r, variant, 0);
  branch_else(ir, &suits);
  emit_kernel_launch(r, launch, first + 1);
  branch_close(ir, &suits, NULL, NULL);
}

// NULL when memory runs out.
static LLVMValueRef emit_band(const struct ir *ir, struct dim_pool *dims, const struct launch *band) {
  LLVMValueRef task = start_function(ir, "band", task_type(ir)), frame = LLVMGetParam(task, 0);
  LLVMSetLinkage(task, LLVMInternalLinkage);
  LLVMTypeRef pointer = pointer_type(ir), size = ir_type(ir, KILN_INT64);
  struct runner r = {ir,
                     &band->band,
                     load_word(ir, pointer, frame, BUFFERS_WORD),
                     load_word(ir, pointer, frame, HOST_WORD),
                     load_word(ir, pointer, frame, ARENA_WORD),
                     .sizes = {.ir = ir, .dims = dims, .symbols = load_word(ir, pointer, frame, SYMBOLS_WORD)},
                     .exit = exit_create(ir)};
  make_frame(&r);
  r.band_scratch = allocate_or_return(ir, r.host, load_word(ir, size, frame, SCRATCH_BYTES_WORD));
  struct loop units = loop_open(ir, LLVMGetParam(task, 1), LLVMGetParam(task, 2), 1, (struct carry){0});
  LLVMValueRef rest = units.index;
  for (size_t digit = 0; digit < band->argument_count; digit++) {
    LLVMValueRef radix = load_word(ir, size, frame, RADIX_WORDS + digit);
    r.sizes.digits[digit] = LLVMBuildURem(ir->builder, rest, radix, "");
    rest = LLVMBuildUDiv(ir->builder, rest, radix, "");
  }
  sizes_compute(&r.sizes, r.sequence);
  if (r.sizes.failed) return NULL;
  for (size_t i = 0; i < r.sequence->count; i++) emit_kernel_launch(&r, &r.sequence->launches[i], 0);
  loop_close(ir, &units);
  exit_enter(ir, &r.exit);
  release_memory(ir, r.host, r.band_scratch);
  LLVMBuildRet(ir->builder, r.exit.status);
  return task;
}

kiln_status emit_launch_plan(const struct ir *ir, const struct launch_plan *plan, kiln_error *err) {
  LLVMTypeRef parameters[] = {pointer_type(ir), pointer_type(ir), pointer_type(ir)};
  LLVMValueRef entry =
      start_function(ir, MODULE_ENTRY_SYMBOL, LLVMFunctionType(ir_type(ir, KILN_INT32), parameters, 3, false));
  const struct sequence *sequence = &plan->sequence;
  struct runner r = {ir,
                     sequence,
                     LLVMGetParam(entry, 0),
                     LLVMGetParam(entry, 2),
                     .sizes = {.ir = ir, .dims = plan->dims, .symbols = LLVMGetParam(entry, 1)},
                     .exit = exit_create(ir)};
  make_frame(&r);
  // All sizes come first, so that one that overflows stops the call before anything is written.
  sizes_compute(&r.sizes, sequence);
  if (r.sizes.failed) return kiln_no_memory(err);
  return_if(ir, r.sizes.overflowed, MODULE_SIZE_OVERFLOW);
  bool on_stack = dim_is_constant(sequence->memory_bytes) && sequence->memory_bytes.constant <= MAX_STACK_MEMORY;
  r.arena = on_stack ? stack_bytes(ir, sequence->memory_bytes.constant)
                     : allocate_or_return(ir, r.host, sizes_value(&r.sizes, sequence->memory_bytes));

  for (size_t i = 0; i < sequence->count; i++) {
    const struct launch *launch = &sequence->launches[i];
    mark_step(&r, i);
    if (launch->symbol) {
      emit_kernel_launch(&r, launch, 0);
      continue;
    }
    LLVMBasicBlockRef here = LLVMGetInsertBlock(ir->builder);
    LLVMValueRef task = emit_band(ir, plan->dims, launch);
    if (!task) return kiln_no_memory(err);
    LLVMPositionBuilderAtEnd(ir->builder, here);
    emit_launch(&r, launch, task);
  }
  mark_step(&r, sequence->count);
  exit_enter(ir, &r.exit);
  if (!on_stack) release_memory(ir, r.host, r.arena);
  LLVMBuildRet(ir->builder, r.exit.status);
  return KILN_OK;
}
