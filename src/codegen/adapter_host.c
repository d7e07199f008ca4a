// What a module sees inside MindSpore: its threads, its malloc, and IEEE's default mode.
#include "codegen/adapter_parts.h"

// MindSpore runs each kernel between ops that have a thread pool of their own, so its OpenMP threads have to be woken,
// and to find a core. That pays from about 100 us of work: this many units, or fewer and longer ones of such a step.
enum { LEAST_SHARED_UNITS = 64, LEAST_SHARED_BYTES = 4 << 20, LEAST_SHARED_FLOPS = 16 << 20 };

enum { X86_DEFAULT_MODE = 0x1f80, X86_STATUS_BITS = 0x3f };

// What follows the members of struct module_host.
enum { TABLE_WORD = sizeof(struct module_host) / sizeof(int64_t), TASK_COUNT_WORD, HOST_WORDS };
// What the threads of one launch share.
enum { TASK_WORD, FRAME_WORD, UNITS_WORD, STATUS_WORD, WORK_WORDS };
enum callback { CALLBACK_LAUNCH, CALLBACK_MALLOC, CALLBACK_FREE };

#define WORD_OF(member) (offsetof(struct module_host, member) / sizeof(int64_t))

static LLVMValueRef default_mode(const struct ir *ir) {
  return ir->target->architecture == ARCH_X86_64 ? ir_int(ir, KILN_INT32, X86_DEFAULT_MODE) : size_constant(ir, 0);
}

// Setting the mode costs more than a small kernel does, so it is left alone unless the caller's is unusual.
static void set_mode_unless_default(const struct ir *ir, LLVMValueRef callers, LLVMValueRef mode) {
  bool is_x86 = ir->target->architecture == ARCH_X86_64;
  LLVMValueRef controls =
      is_x86 ? LLVMBuildAnd(ir->builder, callers, ir_int(ir, KILN_INT32, ~X86_STATUS_BITS), "") : callers;
  struct branch unusual = branch_open(ir, LLVMBuildICmp(ir->builder, LLVMIntNE, controls, default_mode(ir), ""));
  if (is_x86) {
    LLVMValueRef slot = stack_bytes(ir, sizeof(int32_t));
    LLVMBuildStore(ir->builder, mode, slot);
    ir_intrinsic(ir, "llvm.x86.sse.ldmxcsr", NULL, 0, &slot, 1);
  } else {
    ir_intrinsic(ir, "llvm.aarch64.set.fpcr", NULL, 0, &mode, 1);
  }
  end_if(ir, &unusual);
}

// Calls a module's entry or one of its tasks, as runtime/float_mode.h would have it.
static LLVMValueRef call_in_default_mode(const struct ir *ir, LLVMValueRef function, LLVMValueRef args[3]) {
  LLVMValueRef callers;
  if (ir->target->architecture == ARCH_X86_64) {
    LLVMValueRef slot = stack_bytes(ir, sizeof(int32_t));
    ir_intrinsic(ir, "llvm.x86.sse.stmxcsr", NULL, 0, &slot, 1);
    callers = load_word(ir, ir_type(ir, KILN_INT32), slot, 0);
  } else {
    callers = ir_intrinsic(ir, "llvm.aarch64.get.fpcr", NULL, 0, NULL, 0);
  }
  set_mode_unless_default(ir, callers, default_mode(ir));
  LLVMValueRef status = call_pointer(ir, function, ir_type(ir, KILN_INT32), args, 3);
  set_mode_unless_default(ir, callers, callers);
  return status;
}

LLVMValueRef run_module(const struct call *c, LLVMValueRef buffers, LLVMValueRef symbols) {
  const struct ir *ir = c->ir;
  LLVMTypeRef parameters[] = {pointer_type(ir), pointer_type(ir), pointer_type(ir)};
  LLVMTypeRef type = LLVMFunctionType(ir_type(ir, KILN_INT32), parameters, COUNT_OF(parameters), false);
  LLVMValueRef entry = LLVMGetNamedFunction(ir->module, MODULE_ENTRY_SYMBOL);
  if (!entry) entry = LLVMAddFunction(ir->module, MODULE_ENTRY_SYMBOL, type);
  LLVMSetVisibility(entry, LLVMHiddenVisibility);
  store_word(ir, buffers, c->port_count, c->weights);
  return call_in_default_mode(ir, entry, (LLVMValueRef[]){buffers, symbols, c->host});
}

// For a function whose first parameter is the host. Only the standard table has more than the launcher.
static LLVMValueRef callback(const struct call *c, LLVMValueRef function, enum callback which) {
  const struct ir *ir = c->ir;
  if (which != CALLBACK_LAUNCH && c->adapter->abi != ADAPTER_AKG)
    return c_function(ir, which == CALLBACK_MALLOC ? "malloc" : "free");
  return load_word(ir, pointer_type(ir), load_word(ir, pointer_type(ir), LLVMGetParam(function, 0), TABLE_WORD), which);
}

// The word before an aligned block holds what malloc() gave.
static LLVMValueRef origin_slot(const struct ir *ir, LLVMValueRef block) {
  return element_at(ir, KILN_INT64, block, size_constant(ir, -1));
}

static LLVMValueRef emit_allocate(const struct call *c) {
  const struct ir *ir = c->ir;
  LLVMTypeRef pointer = pointer_type(ir), word = ir_type(ir, KILN_INT64);
  LLVMValueRef function = start_helper(ir, "kiln_allocate", pointer, (LLVMTypeRef[]){pointer, word}, 2);
  LLVMValueRef size = size_plus(ir, LLVMGetParam(function, 1), MODULE_ALIGNMENT);
  LLVMValueRef origin = call_pointer(ir, callback(c, function, CALLBACK_MALLOC), pointer, &size, 1);
  struct branch got = branch_open(ir, LLVMBuildIsNotNull(ir->builder, origin, ""));
  LLVMValueRef past = LLVMBuildAnd(ir->builder, LLVMBuildPtrToInt(ir->builder, origin, word, ""),
                                   size_constant(ir, MODULE_ALIGNMENT - 1), "");
  vec block = vec_of(element_at(ir, KILN_UINT8, origin, size_sub(ir, size_constant(ir, MODULE_ALIGNMENT), past)));
  LLVMBuildStore(ir->builder, origin, origin_slot(ir, block.parts[0]));
  branch_else(ir, &got);
  vec result = vec_of(origin);
  branch_close(ir, &got, &block, &result);
  LLVMBuildRet(ir->builder, result.parts[0]);
  return function;
}

static LLVMValueRef emit_release(const struct call *c) {
  const struct ir *ir = c->ir;
  LLVMTypeRef pointer = pointer_type(ir), nothing = LLVMVoidTypeInContext(ir->context);
  LLVMValueRef function = start_helper(ir, "kiln_release", nothing, (LLVMTypeRef[]){pointer, pointer}, 2);
  LLVMValueRef origin = load_word(ir, pointer, origin_slot(ir, LLVMGetParam(function, 1)), 0);
  call_pointer(ir, callback(c, function, CALLBACK_FREE), nothing, &origin, 1);
  LLVMBuildRetVoid(ir->builder);
  return function;
}

// int share(int task_id, int task_count, void *work). MindSpore drops the result, so a failure goes into the work.
static LLVMValueRef emit_share(const struct ir *ir) {
  LLVMTypeRef pointer = pointer_type(ir), word = ir_type(ir, KILN_INT64), integer = ir_type(ir, KILN_INT32);
  LLVMValueRef function = start_helper(ir, "kiln_share", integer, (LLVMTypeRef[]){integer, integer, pointer}, 3);
  LLVMValueRef id = LLVMBuildSExt(ir->builder, LLVMGetParam(function, 0), word, "");
  LLVMValueRef count = LLVMBuildSExt(ir->builder, LLVMGetParam(function, 1), word, "");
  LLVMValueRef work = LLVMGetParam(function, 2), units = load_word(ir, word, work, UNITS_WORD);
  LLVMValueRef begin = LLVMBuildUDiv(ir->builder, size_mul(ir, units, id), count, "");
  LLVMValueRef end = LLVMBuildUDiv(ir->builder, size_mul(ir, units, size_plus(ir, id, 1)), count, "");
  return_if(ir, LLVMBuildICmp(ir->builder, LLVMIntEQ, begin, end, ""), MODULE_OK);
  LLVMValueRef status = call_in_default_mode(ir, load_word(ir, pointer, work, TASK_WORD),
                                             (LLVMValueRef[]){load_word(ir, pointer, work, FRAME_WORD), begin, end});
  return_if(ir, LLVMBuildIsNull(ir->builder, status, ""), MODULE_OK);
  LLVMValueRef slot = element_at(ir, KILN_INT64, work, size_constant(ir, STATUS_WORD));
  LLVMSetOrdering(LLVMBuildStore(ir->builder, status, slot), LLVMAtomicOrderingMonotonic);
  LLVMBuildRet(ir->builder, status);
  return function;
}

static LLVMValueRef share_units(const struct call *c, LLVMValueRef launch, LLVMValueRef share) {
  const struct ir *ir = c->ir;
  LLVMTypeRef integer = ir_type(ir, KILN_INT32);
  LLVMValueRef work = stack_bytes(ir, WORK_WORDS * sizeof(int64_t)), launcher = callback(c, launch, CALLBACK_LAUNCH);
  for (unsigned word = TASK_WORD; word <= UNITS_WORD; word++)
    store_word(ir, work, word, LLVMGetParam(launch, 1 + word));
  store_word(ir, work, STATUS_WORD, ir_int(ir, KILN_INT32, MODULE_OK));
  if (c->adapter->abi == ADAPTER_AKG) {
    call_pointer(ir, launcher, integer, (LLVMValueRef[]){share, work, ir_int(ir, KILN_INT32, 0)}, 3);
  } else {
    LLVMValueRef count = load_word(ir, pointer_type(ir), LLVMGetParam(launch, 0), TASK_COUNT_WORD);
    call_pointer(ir, launcher, integer, (LLVMValueRef[]){share, work, work, load_word(ir, integer, count, 0)}, 4);
  }
  return load_word(ir, integer, work, STATUS_WORD);
}

// For static shapes.
static int64_t least_shared_units(const struct manifest *m) {
  for (const struct step_summary *step = m->steps; step != m->steps + m->step_count; step++) {
    if (step->bytes.constant >= LEAST_SHARED_BYTES || step->flops.constant >= LEAST_SHARED_FLOPS) return 2;
  }
  return LEAST_SHARED_UNITS;
}

static LLVMValueRef emit_launch(const struct call *c) {
  const struct ir *ir = c->ir;
  LLVMValueRef share = c->adapter->abi == ADAPTER_V2_DYNAMIC ? NULL : emit_share(ir);
  LLVMTypeRef pointer = pointer_type(ir), integer = ir_type(ir, KILN_INT32);
  LLVMValueRef function =
      start_helper(ir, "kiln_launch", integer, (LLVMTypeRef[]){pointer, pointer, pointer, ir_type(ir, KILN_INT64)}, 4);
  LLVMValueRef units = LLVMGetParam(function, 3);
  if (share) {
    LLVMValueRef least = size_constant(ir, least_shared_units(c->manifest));
    struct branch large = branch_open(ir, LLVMBuildICmp(ir->builder, LLVMIntSGE, units, least, ""));
    LLVMBuildRet(ir->builder, share_units(c, function, share));
    LLVMDeleteBasicBlock(large.join);
    LLVMPositionBuilderAtEnd(ir->builder, large.otherwise);
  }
  LLVMValueRef args[] = {LLVMGetParam(function, 2), size_constant(ir, 0), units};
  LLVMBuildRet(ir->builder, call_pointer(ir, LLVMGetParam(function, 1), integer, args, COUNT_OF(args)));
  return function;
}

LLVMValueRef adapter_host(const struct call *c, LLVMValueRef table, LLVMValueRef task_count) {
  const struct ir *ir = c->ir;
  LLVMBasicBlockRef here = LLVMGetInsertBlock(ir->builder);
  LLVMValueRef launch = emit_launch(c), allocate = emit_allocate(c), release = emit_release(c);
  LLVMPositionBuilderAtEnd(ir->builder, here);
  LLVMValueRef host = stack_bytes(ir, HOST_WORDS * sizeof(int64_t));
  store_word(ir, host, WORD_OF(version), size_constant(ir, MODULE_HOST_VERSION));
  store_word(ir, host, WORD_OF(launch), launch);
  store_word(ir, host, WORD_OF(allocate), allocate);
  store_word(ir, host, WORD_OF(release), release);
  store_word(ir, host, WORD_OF(mark), LLVMConstNull(pointer_type(ir)));
  if (table) store_word(ir, host, TABLE_WORD, table);
  if (task_count) store_word(ir, host, TASK_COUNT_WORD, task_count);
  return host;
}
