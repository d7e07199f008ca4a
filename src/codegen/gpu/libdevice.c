// NVIDIA's libdevice has the functions that glibc gives on a CPU. Few kernels need it, so it is looked for only then.
#include <limits.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "codegen/gpu/thread.h"

#define LIBDEVICE_IN_TOOLKIT "nvvm/libdevice/libdevice.10.bc"

static bool find_libdevice(char path[PATH_MAX]) {
  const char *chosen = setting("CUDA_HOME"), *toolkits[] = {chosen, "/usr/local/cuda", "/usr/lib/cuda"};
  for (size_t i = !chosen; i < (chosen ? 1 : COUNT_OF(toolkits)); i++) {
    snprintf(path, PATH_MAX, "%s/" LIBDEVICE_IN_TOOLKIT, toolkits[i]);
    if (access(path, R_OK) == 0) return true;
  }
  return false;
}

// Without a handler, LLVM ends the process on a file that it cannot read.
static void keep_quiet(LLVMDiagnosticInfoRef info, void *unused) { (void)info, (void)unused; }

kiln_status link_libdevice(const struct ir *ir, kiln_error *err) {
  char path[PATH_MAX], *message = NULL;
  if (!find_libdevice(path)) {
    return kiln_fail(err, KILN_FAILED_PRECONDITION,
                     "this model needs NVIDIA's libdevice: set CUDA_HOME to a folder that holds " LIBDEVICE_IN_TOOLKIT
                     ", as the CUDA toolkit and nvidia/cu13 in the Python package nvidia-nvvm do");
  }
  LLVMMemoryBufferRef bytes;
  LLVMModuleRef library;
  LLVMContextSetDiagnosticHandler(ir->context, keep_quiet, NULL);
  bool failed = LLVMCreateMemoryBufferWithContentsOfFile(path, &bytes, &message) ||
                LLVMGetBitcodeModuleInContext2(ir->context, bytes, &library);
  LLVMDisposeMessage(message);
  // Only what is called gets read and linked, under this linkage.
  for (LLVMValueRef f = failed ? NULL : LLVMGetFirstFunction(library); f; f = LLVMGetNextFunction(f)) {
    if (!LLVMIsDeclaration(f) && LLVMGetLinkage(f) == LLVMExternalLinkage) LLVMSetLinkage(f, LLVMLinkOnceODRLinkage);
  }
  failed = failed || LLVMLinkModules2(ir->module, library);
  LLVMContextSetDiagnosticHandler(ir->context, NULL, NULL);
  return failed ? kiln_fail(err, KILN_FAILED_PRECONDITION, "LLVM cannot read '%.900s'", path) : KILN_OK;
}
