// Gets a call's tensors to where a GPU's kernels can use them, and its results back.
#include <stdlib.h>

#include "runtime/cuda_module.h"

typedef kiln_status call_body(const struct cuda_visit *visit, const struct call *call, cuda_address *buffers,
                              kiln_error *err);

static const struct port_facts *port_of(const struct call *call, size_t index) {
  return &call->binding.module->ports[index];
}

static kiln_status allocate_port(const struct cuda_visit *visit, const struct call *call, size_t index,
                                 cuda_address *out, kiln_error *err) {
  kiln_status status = cuda_allocate(visit, call->arguments[index].bytes, out, err);
  const struct port_facts *port = port_of(call, index);
  return status == KILN_OK ? status : kiln_wrap(err, status, "%s '%s'", port_role(port), port->shown->name);
}

// ---- Tensors on the host ----

static kiln_status copy_and_run(const struct cuda_visit *visit, const struct call *call, cuda_address *buffers,
                                kiln_error *err) {
  const struct cuda_driver *driver = visit->driver;
  for (size_t i = 0; i < call->count; i++) {
    size_t bytes = call->arguments[i].bytes;
    if (!bytes || port_of(call, i)->shown->fake) continue;
    TRY(allocate_port(visit, call, i, &buffers[i], err));
    if (!port_of(call, i)->is_output)
      TRY(cuda_check(driver->upload(buffers[i], call->buffers[i], bytes, visit->queue), "copy an input", err));
  }
  TRY(cuda_module_run(visit, call, buffers, err));
  TRY(cuda_check(driver->queue_wait(visit->queue), "run the module", err));
  for (size_t i = 0; i < call->count; i++) {
    if (!buffers[i] || !call->arguments[i].written) continue;
    TRY(cuda_check(driver->download(call->buffers[i], buffers[i], call->arguments[i].bytes, visit->queue),
                   "copy a result", err));
  }
  return KILN_OK;
}

static kiln_status run_on_copies(const struct cuda_visit *visit, const struct call *call, cuda_address *buffers,
                                 kiln_error *err) {
  kiln_status status = copy_and_run(visit, call, buffers, err);
  for (size_t i = 0; i < call->count; i++) cuda_free(visit, buffers[i]);
  cuda_result result = visit->driver->queue_wait(visit->queue); // Even after a failure, copies may be under way.
  return status == KILN_OK ? cuda_check(result, "copy a result", err) : status;
}

// ---- Tensors on the device ----

static kiln_status copy_staged(const struct cuda_visit *visit, const kiln_tensor *given, cuda_address address,
                               bool to_given, kiln_error *err) {
  kiln_tensor staged = *given;
  staged.data = pointer_to_device(address);
  staged.strides = NULL;
  return to_given ? cuda_copy_tensor(visit, given, &staged, err) : cuda_copy_tensor(visit, &staged, given, err);
}

static kiln_status stage_and_run(const struct cuda_visit *visit, const struct call *call, cuda_address *buffers,
                                 kiln_error *err) {
  for (size_t i = 0; i < call->count; i++) {
    const struct argument *argument = &call->arguments[i];
    if (argument->place == IN_PLACE) {
      buffers[i] = address_on_device(argument->tensor->data);
      continue;
    }
    TRY(allocate_port(visit, call, i, &buffers[i], err));
    if (!port_of(call, i)->is_output) TRY(copy_staged(visit, argument->tensor, buffers[i], false, err));
    if (port_of(call, i)->shown->fake && argument->bytes)
      TRY(cuda_check(visit->driver->fill(buffers[i], 0, argument->bytes, visit->queue), "clear memory", err));
  }
  TRY(cuda_module_run(visit, call, buffers, err));
  for (size_t i = 0; i < call->count; i++) {
    const struct argument *argument = &call->arguments[i];
    if (argument->place == STAGED && argument->written)
      TRY(copy_staged(visit, argument->tensor, buffers[i], true, err));
  }
  return KILN_OK;
}

// Leaves the address of each new output in call->buffers.
static kiln_status run_on_device(const struct cuda_visit *visit, const struct call *call, cuda_address *buffers,
                                 kiln_error *err) {
  kiln_status status = stage_and_run(visit, call, buffers, err);
  for (size_t i = 0; i < call->count; i++) {
    enum place place = call->arguments[i].place;
    if (place == STAGED || (place == POOLED && status != KILN_OK)) cuda_free(visit, buffers[i]);
    call->buffers[i] = pointer_to_device(buffers[i]);
  }
  return status;
}

static kiln_status visit_for(const struct call *call, kiln_cuda_stream stream, call_body *body, kiln_error *err) {
  struct cuda_visit visit;
  TRY(cuda_enter(stream, &visit, err));
  cuda_address *buffers = calloc(call->count + 1, sizeof *buffers);
  kiln_status status = buffers ? body(&visit, call, buffers, err) : kiln_no_memory(err);
  free(buffers);
  return cuda_leave(&visit, status);
}

kiln_status cuda_run_on_copies(const struct call *call, kiln_error *err) {
  return visit_for(call, cuda_own_stream(), run_on_copies, err);
}

kiln_status cuda_run_on_device(const struct call *call, kiln_tensor *outputs, kiln_error *err) {
  TRY(visit_for(call, *call->on_device, run_on_device, err));
  size_t input_count = call->binding.module->signature.input_count, bytes;
  for (size_t i = input_count; i < call->count; i++) {
    if (call->arguments[i].place != POOLED) continue;
    binding_describe(&call->binding, port_of(call, i), &outputs[i - input_count], &bytes, NULL);
    outputs[i - input_count].data = call->buffers[i];
  }
  return KILN_OK;
}
