// The function of a launch, and the way from a job to the code of its blocks.
#include <llvm-c/Transforms/PassBuilder.h>
#include <math.h>
#include <string.h>

#include "codegen/gpu/gpu.h"
#include "codegen/gpu/thread.h"

enum {
  MAX_SHARED_BYTES = 48 << 10,
  NARROW_LIMIT = 1 << 30, // Leaves room for the points past the end.
};

static void annotate(const struct gpu_entry *entry, const char *key, int value) {
  const struct ir *ir = entry->ir;
  LLVMMetadataRef fields[] = {LLVMValueAsMetadata(entry->function),
                              LLVMMDStringInContext2(ir->context, key, strlen(key)),
                              LLVMValueAsMetadata(ir_int(ir, KILN_INT32, value))};
  LLVMAddNamedMetadataOperand(ir->module, "nvvm.annotations",
                              LLVMMetadataAsValue(ir->context, LLVMMDNodeInContext2(ir->context, fields, 3)));
}

static LLVMValueRef add_shared(const struct ir *ir, int64_t bytes) {
  return add_variable(ir, "shared_memory", LLVMGetUndef(LLVMArrayType2(ir_type(ir, KILN_UINT8), (uint64_t)bytes)),
                      SPACE_SHARED);
}

kiln_status entry_open(struct gpu_entry *entry, const char *name, size_t pointer_count, size_t count, kiln_error *err) {
  const struct ir *ir = entry->ir;
  if (count > GPU_MAX_PARAMETERS) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "a kernel takes %zu parameters, and CUDA allows %d", count,
                     GPU_MAX_PARAMETERS);
  }
  LLVMTypeRef types[GPU_MAX_PARAMETERS];
  for (size_t i = 0; i < count; i++)
    types[i] = i < pointer_count ? LLVMPointerTypeInContext(ir->context, SPACE_GLOBAL) : ir_type(ir, KILN_INT64);
  entry->function =
      LLVMAddFunction(ir->module, name, LLVMFunctionType(LLVMVoidTypeInContext(ir->context), types, count, false));
  LLVMSetFunctionCallConv(entry->function, LLVMPTXKernelCallConv);
  annotate(entry, "kernel", 1);
  annotate(entry, "maxntidx", GPU_THREADS); // So that the assembler leaves registers for a whole block.
  entry->shared = add_shared(ir, 0);
  LLVMPositionBuilderAtEnd(ir->builder, LLVMAppendBasicBlockInContext(ir->context, entry->function, ""));
  return KILN_OK;
}

kiln_status entry_close(struct gpu_entry *entry, kiln_error *err) {
  LLVMBuildRetVoid(entry->ir->builder);
  if (entry->shared_bytes > MAX_SHARED_BYTES)
    return kiln_fail(err, KILN_INTERNAL, "a kernel takes too much shared memory");
  LLVMSetValueName2(entry->shared, "", 0);
  if (entry->shared_bytes) LLVMReplaceAllUsesWith(entry->shared, add_shared(entry->ir, entry->shared_bytes));
  LLVMDeleteGlobal(entry->shared);
  return KILN_OK;
}

// Counts an empty axis as one point, so that each extent is bounded too.
static double known_volume(const struct kernel *k, axis_set axes) {
  double volume = 1;
  EACH_AXIS(axis, axes)
    volume *= dim_is_constant(k->extents[axis]) ? fmax(1, (double)k->extents[axis].constant) : INFINITY;
  return volume;
}

static kiln_dtype index_type_for(const struct kernel *k) {
  double most = k->schedule.kind == SCHEDULE_SORT
                    ? known_volume(k, kernel_axes(k))
                    : fmax(known_volume(k, k->reduced), known_volume(k, kernel_kept_axes(k)));
  for (const struct instr *in = k->instrs; most < NARROW_LIMIT && in != k->instrs + k->instr_count; in++) {
    double reach = 0;
    EACH_AXIS(axis, in->steps ? kernel_axes(k) : 0) {
      reach += dim_is_constant(in->steps[axis])
                   ? fabs((double)in->steps[axis].constant) * known_volume(k, axis_bit(axis))
                   : INFINITY;
    }
    most = fmax(most, reach / 2);
  }
  return most < NARROW_LIMIT ? KILN_INT32 : KILN_INT64;
}

// A failed check gives index 0, which is in range unless the axis is empty.
static void find_reachable(struct thread *t) {
  const struct emitter *e = &t->e;
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    LLVMValueRef *own = &t->is_reachable[i];
    if (in->kind == INSTR_CHECK) {
      const struct instr *bound = &e->kernel->instrs[in->operands[OPERAND_BOUND]];
      if (bound->kind == INSTR_INDEX) *own = LLVMBuildIsNotNull(e->ir.builder, size_of(e, bound->offset), "");
      if (bound->kind == INSTR_CONSTANT && !bound->bits) *own = ir_int(&e->ir, KILN_BOOL, false);
    }
    for (int o = 0; o < INSTR_OPERANDS && (in->kind == INSTR_MAP || in->kind == INSTR_CAST); o++) {
      LLVMValueRef other = in->operands[o] == NONE ? NULL : t->is_reachable[in->operands[o]];
      if (other) *own = *own && *own != other ? LLVMBuildAnd(e->ir.builder, *own, other, "") : other;
    }
  }
}

kiln_status emit_block(struct gpu_entry *entry, const struct kernel *k, const LLVMValueRef *parameters,
                       LLVMValueRef block, kiln_error *err) {
  static void (*const emitters[])(struct thread *) = {[SCHEDULE_SWEEP] = gpu_emit_sweep,
                                                      [SCHEDULE_ROWS] = gpu_emit_teams,
                                                      [SCHEDULE_COLUMNS] = gpu_emit_teams,
                                                      [SCHEDULE_PRODUCT] = gpu_emit_product,
                                                      [SCHEDULE_SORT] = gpu_emit_sort};
  const struct schedule *s = &k->schedule;
  struct arena *arena = &k->dims->arena;
  struct thread t = {
      .e = {*entry->ir, k, s, entry->function, .step = plain_step(NONE, 1, 1), .compute_on_device = compute_on_gpu},
      .entry = entry,
      .index_type = index_type_for(k),
      .at = {.count = s->lanes * s->parts, .lanes = s->lanes},
      .is_reachable = ARENA_NEW(arena, LLVMValueRef, k->instr_count)};
  if (!emitter_allocate(&t.e, arena) || !t.is_reachable) return kiln_no_memory(err);
  for (int step = 0; step < s->gpu.held_steps; step++) {
    if (!(t.held_values[step] = ARENA_NEW(arena, vec, k->instr_count))) return kiln_no_memory(err);
  }
  for (int i = 0; i < k->buffer_count; i++) t.e.buffers[i] = *parameters++;
  for (int i = 0; i < k->dims->symbol_count; i++) t.e.arguments[i] = *parameters++;
  t.e.partial_offset = size_constant(entry->ir, 0);
  t.id = index_from(&t, thread_id(entry->ir));
  t.block = index_from(&t, block);
  find_reachable(&t);
  emitters[s->kind](&t);
  *entry->ir = t.e.ir;
  return KILN_OK;
}

// Only earlier launches write such a number, so all the threads agree.
static LLVMValueRef no_earlier_fault(const struct gpu_entry *entry) {
  const struct ir *ir = entry->ir;
  struct branch may_have = branch_open(ir, LLVMBuildIsNotNull(ir->builder, entry->faults_before, ""));
  LLVMValueRef fault = LLVMBuildLoad2(ir->builder, ir_type(ir, KILN_INT64), entry->fault_word, "");
  LLVMSetVolatile(fault, true);
  vec found = vec_of(LLVMBuildICmp(ir->builder, LLVMIntUGE, size_plus(ir, fault, -1), entry->faults_before, ""));
  vec is_clear = vec_bits(ir, KILN_BOOL, true);
  branch_else(ir, &may_have);
  branch_close(ir, &may_have, &found, &is_clear);
  return is_clear.parts[0];
}

static kiln_status emit_lone_kernel(struct ir *ir, const struct kernel *k, const char *name, kiln_error *err) {
  struct gpu_entry entry = {.ir = ir, .is_alone = true};
  size_t count = (size_t)k->buffer_count + (size_t)k->dims->symbol_count;
  TRY(entry_open(&entry, name, k->buffer_count, count + GPU_FAULT_PARAMETERS, err));
  LLVMValueRef parameters[GPU_MAX_PARAMETERS];
  LLVMGetParams(entry.function, parameters);
  entry.fault_word =
      LLVMBuildIntToPtr(ir->builder, parameters[count], LLVMPointerTypeInContext(ir->context, SPACE_GLOBAL), "");
  entry.faults_before = parameters[count + 1];
  struct branch runs = branch_open(ir, no_earlier_fault(&entry));
  TRY(emit_block(&entry, k, parameters, block_id(ir), err));
  end_if(ir, &runs);
  return entry_close(&entry, err);
}

static unsigned attribute_kind(const char *name) { return LLVMGetEnumAttributeKindForName(name, strlen(name)); }

// Points repeat much of each other's arithmetic, and libdevice is written to be inlined and pruned.
kiln_status gpu_tidy(const struct ir *ir, LLVMTargetMachineRef machine, kiln_error *err) {
  if (ir->needs_libm) TRY(link_libdevice(ir, err));
  for (LLVMValueRef f = LLVMGetFirstFunction(ir->module); f; f = LLVMGetNextFunction(f)) {
    if (LLVMIsDeclaration(f) || LLVMGetFunctionCallConv(f) == LLVMPTXKernelCallConv) continue;
    LLVMSetLinkage(f, LLVMInternalLinkage);
    LLVMRemoveEnumAttributeAtIndex(f, LLVMAttributeFunctionIndex, attribute_kind("noinline"));
    LLVMAddAttributeAtIndex(f, LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(ir->context, attribute_kind("alwaysinline"), 0));
  }
  const char *passes = ir->needs_libm
                           ? "function(nvvm-reflect,simplifycfg),always-inline,function(sroa,early-cse,adce),globaldce"
                           : "always-inline,function(early-cse,adce)";
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef failure = LLVMRunPasses(ir->module, passes, machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (!failure) return KILN_OK;
  char *message = LLVMGetErrorMessage(failure);
  error_set(err, KILN_INTERNAL, "LLVM cannot run its passes: %s", message);
  LLVMDisposeErrorMessage(message);
  return KILN_INTERNAL;
}

kiln_status gpu_emit_job(struct ir *ir, struct job *job, struct span bytes, kiln_error *err) {
  if (job->kind == JOB_ADAPTER) return emit_one_launch(ir, &job->adapter, &job->manifest, err);
  const char *symbol = job_symbol(bytes, &job->dims.arena);
  return symbol ? emit_lone_kernel(ir, &job->kernel, symbol, err) : kiln_no_memory(err);
}
