// The code of a module for a GPU. Its kernels and weights go to each device when it is first called there.
#ifndef KILN_RUNTIME_CUDA_MODULE_H
#define KILN_RUNTIME_CUDA_MODULE_H

#include "runtime/call.h"
#include "runtime/cuda_driver.h"

// Needs no driver. The caller ends *out with cuda_module_release(), before the module, even after a failure.
kiln_status cuda_module_open(const kiln_module *module, struct cuda_module **out, kiln_error *err);
void cuda_module_release(struct cuda_module *code); // NULL is allowed.

// Queues the call's launches. `buffers` has an address for each port, and room for one more.
kiln_status cuda_module_run(const struct cuda_visit *visit, const struct call *call, cuda_address *buffers,
                            kiln_error *err);

// ---- cuda_call.c ----

// For a call that has taken its buffers, which are dense and on the host.
kiln_status cuda_run_on_copies(const struct call *call, kiln_error *err);
// For a call whose tensors are on the device, once they have been inspected.
kiln_status cuda_run_on_device(const struct call *call, kiln_tensor *outputs, kiln_error *err);

#endif
