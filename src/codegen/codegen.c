#include "codegen/codegen.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/TargetMachine.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/adapter.h"
#include "codegen/emitter.h"
#include "codegen/gpu/gpu.h"
#include "codegen/launch.h"

struct codegen {
  // Those last used, by kind of job. Making one anew costs more than a small kernel does.
  struct machine {
    const struct target *target;
    LLVMTargetMachineRef llvm;
  } machines[JOB_KIND_COUNT];
};

struct codegen *codegen_create(void) { return calloc(1, sizeof(struct codegen)); }

void codegen_release(struct codegen *codegen) {
  for (size_t i = 0; codegen && i < COUNT_OF(codegen->machines); i++) {
    if (codegen->machines[i].llvm) LLVMDisposeTargetMachine(codegen->machines[i].llvm);
  }
  free(codegen);
}

static kiln_status llvm_failure(kiln_error *err, const char *action, char *message) {
  error_set(err, KILN_INTERNAL, "LLVM cannot %s: %s", action, message);
  LLVMDisposeMessage(message);
  return KILN_INTERNAL;
}

#define INITIALIZE_BACK_END(name)     \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##Target();     \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##AsmPrinter()

static kiln_status prepare_machine(struct machine *machine, const struct job *job, kiln_error *err) {
  if (machine->target == job->target) return KILN_OK;
  if (job->target->architecture == ARCH_X86_64) {
    INITIALIZE_BACK_END(X86);
  } else if (target_is_gpu(job->target)) {
    INITIALIZE_BACK_END(NVPTX);
  } else {
    INITIALIZE_BACK_END(AArch64);
  }
  LLVMTargetRef back_end;
  char *message;
  if (LLVMGetTargetFromTriple(job->target->triple, &back_end, &message))
    return llvm_failure(err, "find the target", message);
  if (machine->llvm) LLVMDisposeTargetMachine(machine->llvm);
  // A GPU's adapter holds its kernels. With no hot loops, the quickest instruction selection does.
  bool has_kernels = job->kind == JOB_KERNEL || target_is_gpu(job->target);
  LLVMCodeGenOptLevel level = has_kernels ? LLVMCodeGenLevelLess : LLVMCodeGenLevelNone;
  const char *features = target_is_gpu(job->target) ? "+ptx63" : ""; // Or what the model needs, if that is later.
  machine->target = job->target;
  machine->llvm = LLVMCreateTargetMachine(back_end, job->target->triple, job->target->llvm_cpu, features, level,
                                          LLVMRelocPIC, LLVMCodeModelSmall);
  return KILN_OK;
}

static kiln_status build_module(struct ir *ir, struct job *job, struct span bytes, kiln_error *err) {
  if (target_is_gpu(job->target)) {
    TRY(gpu_emit_job(ir, job, bytes, err));
  } else if (job->kind == JOB_LAUNCH_PLAN) {
    TRY(emit_launch_plan(ir, &job->plan, err));
  } else if (job->kind == JOB_ADAPTER) {
    TRY(emit_adapter(ir, &job->adapter, &job->manifest, err));
  } else {
    const char *name = job_symbol(bytes, &job->dims.arena);
    TRY(name ? emit_kernel(ir, &job->kernel, name, err) : kiln_no_memory(err));
  }
  char *message;
  if (LLVMVerifyModule(ir->module, LLVMReturnStatusAction, &message))
    return llvm_failure(err, "accept Kiln's code", message);
  LLVMDisposeMessage(message);
  return KILN_OK;
}

static kiln_status write_module(LLVMTargetMachineRef machine, LLVMModuleRef module, enum job_output output,
                                struct writer *out, kiln_error *err) {
  char *text;
  if (output == JOB_TO_LLVM) {
    text = LLVMPrintModuleToString(module);
    write_bytes(out, text, strlen(text));
    LLVMDisposeMessage(text);
    return writer_status(out, err);
  }
  LLVMMemoryBufferRef code;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, output == JOB_TO_OBJECT ? LLVMObjectFile : LLVMAssemblyFile,
                                          &text, &code)) {
    return llvm_failure(err, "generate code", text);
  }
  write_bytes(out, LLVMGetBufferStart(code), LLVMGetBufferSize(code));
  LLVMDisposeMemoryBuffer(code);
  return writer_status(out, err);
}

// Strength reduction would take a third of the time, to save an instruction or two in each loop, and the other passes
// find nothing in vector code. A register tile is emitted in its best order, and scheduling it anew can make it spill.
// LLVM has these only as global options.
static void choose_passes(const struct job *job) {
  enum schedule_kind kind = job->kernel.schedule.kind;
  bool is_product = job->kind == JOB_KERNEL && (kind == SCHEDULE_PRODUCT || kind == SCHEDULE_THIN);
  const char *options[] = {"kiln",
                           "-disable-lsr",
                           "-disable-constant-hoisting",
                           "-disable-partial-libcall-inlining",
                           "-disable-mergeicmps",
                           "-disable-early-taildup",
                           "-disable-machine-sink",
                           "-disable-cgp-branch-opts",
                           "-x86-cmov-converter=false",
                           "-disable-x86-lea-opt",
                           "-disable-x86-domain-reassignment",
                           "-x86-machine-combiner=false",
                           "-x86-disable-avoid-SFB",
                           is_product ? "-enable-misched=false" : "-enable-misched=true"};
  LLVMParseCommandLineOptions(COUNT_OF(options), options, "");
}

static kiln_status compile(LLVMTargetMachineRef machine, struct job *job, struct span bytes, enum job_output output,
                           struct writer *out, bool *needs_libm, kiln_error *err) {
  struct ir ir = {.context = LLVMContextCreate(), .target = job->target};
  ir.module = LLVMModuleCreateWithNameInContext("kiln", ir.context);
  ir.builder = LLVMCreateBuilderInContext(ir.context);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  LLVMSetModuleDataLayout(ir.module, layout);
  LLVMDisposeTargetData(layout);
  LLVMSetTarget(ir.module, job->target->triple);
  kiln_status status = build_module(&ir, job, bytes, err);
  choose_passes(job);
  if (status == KILN_OK && target_is_gpu(job->target)) {
    status = gpu_tidy(&ir, machine, err);
    if (output == JOB_TO_OBJECT) output = JOB_TO_ASSEMBLY; // The driver assembles it.
  }
  if (status == KILN_OK) status = write_module(machine, ir.module, output, out, err);
  *needs_libm = ir.needs_libm && !target_is_gpu(job->target);
  LLVMDisposeBuilder(ir.builder);
  LLVMDisposeModule(ir.module);
  LLVMContextDispose(ir.context);
  return status;
}

kiln_status codegen_compile(struct codegen *codegen, struct span job, enum job_output output, struct writer *out,
                            bool *needs_libm, kiln_error *err) {
  struct job read;
  kiln_status status = job_read(job, &read, err);
  struct machine *machine = &codegen->machines[read.kind];
  if (status == KILN_OK && target_is_gpu(read.target) && read.kind == JOB_LAUNCH_PLAN) {
    if (output == JOB_TO_OBJECT) status = gpu_write_plan(&read.plan, out, err);
  } else if (status == KILN_OK) {
    status = prepare_machine(machine, &read, err);
    if (status == KILN_OK) status = compile(machine->llvm, &read, job, output, out, needs_libm, err);
  }
  dim_pool_free(&read.dims);
  return status;
}
