// Calls a module. In the steady state this neither allocates from the heap nor enters the kernel.
#include "base/clock.h"
#include "runtime/cuda_module.h"
#include "runtime/float_mode.h"
#include "runtime/selected.h"

static kiln_status begin_call(struct call *call, const kiln_module *module, const kiln_tensor *inputs,
                              size_t input_count, size_t output_count, kiln_error *err) {
  TRY(binding_check_counts(module, input_count, output_count, err));
  size_t count = input_count + output_count, symbol_count = (size_t)module->dims.symbol_count;
  size_t bytes = count * sizeof(struct argument) + (2 * count + 1) * sizeof(void *) +
                 (symbol_count + module->dims.atoms.count) * sizeof(int64_t);
  call->spilled = NULL;
  if (bytes > sizeof call->room && !(call->spilled = buffer_pool_take(module->runtime->host.buffers, bytes))) {
    return kiln_no_memory(err);
  }
  call->count = count;
  call->on_device = NULL;
  call->steps = NULL;
  call->arguments = call->spilled ? call->spilled : &call->room;
  call->by_address = (struct argument **)(call->arguments + count);
  call->buffers = (void **)(call->by_address + count);
  int64_t *symbols = (int64_t *)(call->buffers + count + 1);
  call->binding = (struct binding){module, inputs, symbols, symbols + symbol_count};
  call->writes_in_place = call->has_strides = call->has_copies = false;
  return KILN_OK;
}

static kiln_status end_call(struct call *call, kiln_status status) {
  if (call->spilled) kiln_buffer_release(call->spilled);
  return status;
}

// ---- Looking at the caller's tensors ----

static kiln_status refuse(const struct port_facts *port, const char *reason, kiln_error *err) {
  error_set(err, KILN_INVALID_ARGUMENT, "%s", reason);
  return kiln_wrap(err, KILN_INVALID_ARGUMENT, "%s '%s'", port_role(port), port->shown->name);
}

static bool port_takes_strides(const struct port_facts *port, const kiln_tensor *tensor) {
  bool takes = port->declared->strides != NULL;
  for (int i = 0; takes && i < tensor->rank; i++) {
    bool is_symbol = port->stride_symbols[i] != NOT_A_SYMBOL;
    takes = tensor->shape[i] == 1 || (is_symbol ? tensor->strides[i] >= 0 : tensor->strides[i] == 1);
  }
  return takes;
}

static kiln_status inspect_strides(struct call *call, const struct port_facts *port, struct argument *argument,
                                   kiln_error *err) {
  const kiln_tensor *tensor = argument->tensor;
  if (tensor_is_dense(tensor)) return KILN_OK;
  if (!tensor_extent(tensor, &argument->extent)) return refuse(port, "its strides lead outside memory", err);
  if (argument->written && tensor_may_overlap_itself(tensor)) {
    return refuse(port, "it is written, but its strides make its elements overlap", err);
  }
  if (port_takes_strides(port, tensor) && (call->on_device || !call->binding.module->cuda)) {
    call->has_strides = true;
  } else {
    argument->place = STAGED;
    call->has_copies = true;
  }
  return KILN_OK;
}

static inline kiln_status inspect(struct call *call, size_t index, const kiln_tensor *tensor, kiln_error *err) {
  const struct port_facts *port = &call->binding.module->ports[index];
  struct argument *argument = &call->arguments[index];
  *argument = (struct argument){tensor, port->bytes, .written = port->is_output || port->shown->assigned};
  call->buffers[index] = tensor->data;
  if (port->is_output && !tensor->data) {
    argument->place = POOLED;
    kiln_tensor described;
    return port->is_static ? KILN_OK : binding_describe(&call->binding, port, &described, &argument->bytes, err);
  }
  if (!fits_static_port(port, tensor)) TRY(binding_check(&call->binding, port, tensor, &argument->bytes, err));
  if (argument->bytes == 0 || port->shown->fake) return KILN_OK;
  uintptr_t address = (uintptr_t)tensor->data;
  if (!address) return refuse(port, "it has elements, but its data is NULL", err);
  if (address & (port->element_size - 1)) return refuse(port, "its data is not aligned to the element size", err);
  argument->extent = (struct extent){address, address + argument->bytes};
  call->writes_in_place |= argument->written;
  if (call->on_device && address % GPU_ACCESS_BYTES) argument->place = STAGED;
  return tensor->strides ? inspect_strides(call, port, argument, err) : KILN_OK;
}

// For two arguments whose extents overlap, in either order.
static kiln_status resolve_pair(struct call *call, struct argument *a, struct argument *b, kiln_error *err) {
  if (!(a->written || b->written) || !tensors_may_overlap(a->tensor, b->tensor)) return KILN_OK;
  if (a->written && b->written) {
    const struct port_facts *ports = call->binding.module->ports;
    const struct port_facts *first = &ports[(a < b ? a : b) - call->arguments];
    const struct port_facts *second = &ports[(a < b ? b : a) - call->arguments];
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s '%.400s' and %s '%.400s' overlap, and both are written",
                     port_role(first), first->shown->name, port_role(second), second->shown->name);
  }
  if ((a->written ? a : b)->place == STAGED) return KILN_OK; // It is written only once the module has returned.
  (a->written ? b : a)->place = STAGED;
  call->has_copies = true;
  return KILN_OK;
}

// Shell's sort, since qsort() may allocate.
static void sort_by_address(struct argument **items, size_t count) {
  for (size_t gap = count; gap > 1;) {
    gap = (gap + 2) / 3;
    for (size_t i = gap; i < count; i++) {
      struct argument *item = items[i];
      size_t at = i;
      for (; at >= gap && items[at - gap]->extent.begin > item->extent.begin; at -= gap) items[at] = items[at - gap];
      items[at] = item;
    }
  }
}

static kiln_status resolve_overlaps(struct call *call, kiln_error *err) {
  struct argument **sorted = call->by_address;
  size_t count = 0;
  for (size_t i = 0; i < call->count; i++) {
    if (call->arguments[i].extent.end) sorted[count++] = &call->arguments[i];
  }
  sort_by_address(sorted, count);
  for (size_t i = 0; i < count; i++) {
    for (size_t k = i + 1; k < count && sorted[k]->extent.begin < sorted[i]->extent.end; k++)
      TRY(resolve_pair(call, sorted[i], sorted[k], err));
  }
  return KILN_OK;
}

static kiln_status bind_strides(struct call *call, kiln_error *err) {
  for (size_t i = 0; i < call->binding.module->signature.input_count; i++) {
    const struct argument *argument = &call->arguments[i];
    if (argument->place != IN_PLACE || !argument->bytes || !argument->tensor->strides) continue;
    binding_set_strides(&call->binding, i, argument->tensor->strides);
  }
  return binding_solve(&call->binding, err);
}

static kiln_status inspect_all(struct call *call, const kiln_tensor *outputs, kiln_error *err) {
  const kiln_module *module = call->binding.module;
  size_t input_count = module->signature.input_count;
  if (module->dims.atoms.count) TRY(binding_from_inputs(&call->binding, err));
  for (size_t i = 0; i < call->count; i++) {
    TRY(inspect(call, i, i < input_count ? &call->binding.inputs[i] : &outputs[i - input_count], err));
  }
  if (call->writes_in_place) TRY(resolve_overlaps(call, err));
  return call->has_strides ? bind_strides(call, err) : KILN_OK;
}

// ---- Buffers ----

static void release_buffers(struct call *call, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (call->arguments[i].place != IN_PLACE) kiln_buffer_release(call->buffers[i]);
  }
}

static kiln_tensor staged_tensor(const struct call *call, size_t index) {
  kiln_tensor staged = *call->arguments[index].tensor;
  staged.data = call->buffers[index];
  staged.strides = NULL;
  return staged;
}

static kiln_status take_buffers(struct call *call, kiln_error *err) {
  const kiln_module *module = call->binding.module;
  struct buffer_pool *pool = module->runtime->host.buffers;
  for (size_t i = call->has_copies ? 0 : module->signature.input_count; i < call->count; i++) {
    const struct argument *argument = &call->arguments[i];
    const struct port_facts *port = &module->ports[i];
    if (argument->place == IN_PLACE) continue;
    call->buffers[i] = (port->shown->fake ? buffer_pool_take_zeros : buffer_pool_take)(pool, argument->bytes);
    if (!call->buffers[i]) {
      release_buffers(call, i);
      error_set(err, KILN_RESOURCE_EXHAUSTED, "no memory for its %zu bytes", argument->bytes);
      return kiln_wrap(err, KILN_RESOURCE_EXHAUSTED, "%s '%s'", port_role(port), port->shown->name);
    }
    if (port->is_output) continue;
    kiln_tensor staged = staged_tensor(call, i);
    tensor_copy(&staged, argument->tensor);
  }
  call->buffers[call->count] = (void *)module->parts.weights.data;
  return KILN_OK;
}

static void deliver(struct call *call, kiln_tensor *outputs) {
  const kiln_module *module = call->binding.module;
  size_t input_count = module->signature.input_count;
  for (size_t i = call->has_copies ? 0 : input_count; i < call->count; i++) {
    struct argument *argument = &call->arguments[i];
    if (argument->place == POOLED) {
      binding_describe(&call->binding, &module->ports[i], &outputs[i - input_count], &argument->bytes, NULL);
      outputs[i - input_count].data = call->buffers[i];
    } else if (argument->place == STAGED) {
      kiln_tensor staged = staged_tensor(call, i);
      if (argument->written) tensor_copy(argument->tensor, &staged);
      kiln_buffer_release(staged.data);
    }
  }
}

// ---- Running ----

static kiln_status report_result(const struct manifest *manifest, int32_t result, kiln_error *err) {
  if (result == MODULE_NO_MEMORY) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "no memory for the module's intermediate tensors");
  }
  if (result == MODULE_SIZE_OVERFLOW) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the size of an intermediate tensor overflows 64 bits");
  }
  if (result > 0 && (size_t)result <= manifest->fault_count) {
    return kiln_fail(err, KILN_OUT_OF_RANGE, "%s", manifest->faults[result - 1]);
  }
  return kiln_fail(err, KILN_INTERNAL, "the module returned the unknown result %d", result);
}

static kiln_status run_entry(const struct call *call, const struct host *host, kiln_error *err) {
  const kiln_module *module = call->binding.module;
  float_mode callers_mode = float_mode_enter();
  int32_t result = module->code.entry(call->buffers, call->binding.symbols, &host->table);
  float_mode_leave(callers_mode);
  return result == MODULE_OK ? KILN_OK : report_result(&module->manifest, result, err);
}

static kiln_status run(struct call *call, const struct host *host, kiln_tensor *outputs, kiln_error *err) {
  const kiln_module *module = call->binding.module;
  if (!module->code.entry && !module->cuda) {
    return kiln_fail(err, KILN_FAILED_PRECONDITION, "the module is compiled for %s, which this CPU cannot run",
                     module->signature.target);
  }
  TRY(inspect_all(call, outputs, err));
  if (call->on_device) return cuda_run_on_device(call, outputs, err);
  TRY(take_buffers(call, err));
  kiln_status status = module->cuda ? cuda_run_on_copies(call, err) : run_entry(call, host, err);
  if (status != KILN_OK) {
    release_buffers(call, call->count);
    return status;
  }
  deliver(call, outputs);
  return KILN_OK;
}

kiln_status kiln_cuda_call(const kiln_module *module, kiln_cuda_stream stream, const kiln_tensor *inputs,
                           size_t input_count, kiln_tensor *outputs, size_t output_count, kiln_error *err) {
  if (module->selector) {
    return kiln_fail(err, KILN_UNIMPLEMENTED, "the module needs its tensors on the host: %s", module->selector->reason);
  }
  if (!module->cuda) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensors are on a GPU, but the module is compiled for %s",
                     module->signature.target);
  }
  struct call call;
  TRY(begin_call(&call, module, inputs, input_count, output_count, err));
  call.on_device = &stream;
  return end_call(&call, run(&call, &module->runtime->host, outputs, err));
}

kiln_status module_call_on(const kiln_module *module, const struct host *host, const kiln_tensor *inputs,
                           size_t input_count, kiln_tensor *outputs, size_t output_count, kiln_error *err) {
  struct call call;
  TRY(begin_call(&call, module, inputs, input_count, output_count, err));
  return end_call(&call, run(&call, host, outputs, err));
}

kiln_status kiln_call(const kiln_module *module, const kiln_tensor *inputs, size_t input_count, kiln_tensor *outputs,
                      size_t output_count, kiln_error *err) {
  if (module->selector) return call_selected(kiln_call, module, inputs, input_count, outputs, output_count, err);
  return module_call_on(module, &module->runtime->host, inputs, input_count, outputs, output_count, err);
}

struct profiling_host {
  struct host host;
  kiln_step_profile *steps;
  int64_t step_count;
};

// Until the call ends, each step's start is a reading of the clock.
static void mark_step(const struct module_host *table, int64_t step) {
  const struct profiling_host *profile = (const struct profiling_host *)table;
  double now = clock_seconds();
  if (step > 0) profile->steps[step - 1].seconds = now - profile->steps[step - 1].start_seconds;
  if (step < profile->step_count) profile->steps[step].start_seconds = now;
}

static int64_t saturated(dim cost, const int64_t *atoms) {
  int64_t value;
  return dim_evaluate(cost, atoms, &value) ? value : INT64_MAX;
}

kiln_status kiln_call_profiled(const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                               kiln_tensor *outputs, size_t output_count, kiln_step_profile *steps, kiln_error *err) {
  if (module->selector) return profile_selected(module, inputs, input_count, outputs, output_count, steps, err);
  struct call call;
  TRY(begin_call(&call, module, inputs, input_count, output_count, err));
  const struct manifest *manifest = &module->manifest;
  for (size_t i = 0; i < manifest->step_count; i++) steps[i] = (kiln_step_profile){.name = manifest->steps[i].name};
  struct profiling_host profile = {module->runtime->host, steps, (int64_t)manifest->step_count};
  profile.host.table.mark = mark_step;
  call.steps = steps;
  kiln_status status = run(&call, &profile.host, outputs, err);
  for (size_t i = manifest->step_count; status == KILN_OK && i-- > 0;) {
    steps[i].start_seconds -= steps[0].start_seconds;
    steps[i].bytes = saturated(manifest->steps[i].bytes, call.binding.atoms);
    steps[i].float_operations = saturated(manifest->steps[i].flops, call.binding.atoms);
  }
  return end_call(&call, status);
}

static kiln_status describe_outputs(struct binding *binding, kiln_tensor *outputs, kiln_error *err) {
  const kiln_module *module = binding->module;
  size_t input_count = module->signature.input_count, bytes;
  TRY(binding_from_inputs(binding, err));
  for (size_t i = 0; i < input_count; i++) {
    TRY(binding_check(binding, &module->ports[i], &binding->inputs[i], &bytes, err));
  }
  for (size_t i = 0; i < module->signature.output_count; i++) {
    TRY(binding_describe(binding, &module->ports[input_count + i], &outputs[i], &bytes, err));
    outputs[i].data = NULL;
  }
  return KILN_OK;
}

static struct call_cost total_cost(const struct binding *binding) {
  const struct manifest *manifest = &binding->module->manifest;
  struct call_cost cost = {0};
  for (size_t i = 0; i < manifest->step_count; i++) {
    cost.bytes += (double)saturated(manifest->steps[i].bytes, binding->atoms);
    cost.float_operations += (double)saturated(manifest->steps[i].flops, binding->atoms);
  }
  return cost;
}

kiln_status module_foresee(const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                           kiln_tensor *outputs, size_t output_count, struct call_cost *cost, kiln_error *err) {
  struct call call;
  TRY(begin_call(&call, module, inputs, input_count, output_count, err));
  kiln_status status = describe_outputs(&call.binding, outputs, err);
  if (status == KILN_OK && cost) *cost = total_cost(&call.binding);
  return end_call(&call, status);
}

kiln_status kiln_output_shapes(const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                               kiln_tensor *outputs, size_t output_count, kiln_error *err) {
  if (module->selector)
    return call_selected(kiln_output_shapes, module, inputs, input_count, outputs, output_count, err);
  return module_foresee(module, inputs, input_count, outputs, output_count, NULL, err);
}
