// Jobs for a GPU.
#ifndef KILN_CODEGEN_GPU_GPU_H
#define KILN_CODEGEN_GPU_GPU_H

#include <llvm-c/TargetMachine.h>

#include "codegen/vec.h"
#include "kernel/job.h"

// Fills the module with a kernel or an adapter.
kiln_status gpu_emit_job(struct ir *ir, struct job *job, struct span bytes, kiln_error *err);
// Adds what it needs of libdevice, and leaves one function with nothing computed twice.
kiln_status gpu_tidy(const struct ir *ir, LLVMTargetMachineRef machine, kiln_error *err);
// A launch plan is data for the runtime, in the form of base/gpu_code.h.
kiln_status gpu_write_plan(const struct launch_plan *plan, struct writer *out, kiln_error *err);

#endif
