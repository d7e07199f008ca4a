#include <string.h>

#include "runtime/module.h"
#include "runtime/strided.h"
#include "serve/inference/generation.h"
#include "serve/net/text.h"

static kiln_status check_names(const kiln_port *ports, size_t count, kiln_error *err) {
  for (size_t i = 0; i < count; i++) {
    if (!is_utf8(ports[i].name))
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "the name '%s' is not UTF-8", ports[i].name);
  }
  return KILN_OK;
}

static kiln_status make_zeros(struct budget *budget, kiln_tensor *tensors, struct block **blocks, size_t count,
                              kiln_error *err) {
  for (size_t i = 0; i < count; i++) {
    size_t size;
    if (!dense_bytes(tensors[i].dtype, tensors[i].rank, tensors[i].shape, &size)) return kiln_no_memory(err);
    TRY(block_create(budget, size, &blocks[i], err));
    tensors[i].data = memset(blocks[i]->data, 0, size);
  }
  return KILN_OK;
}

// `tensors` and `blocks` have a place for each input and output.
static kiln_status call_on_zeros(struct budget *budget, const kiln_module *module, int64_t free_size,
                                 kiln_tensor *tensors, struct block **blocks, kiln_error *err) {
  const kiln_signature *signature = kiln_module_signature(module);
  size_t input_count = signature->input_count, output_count = signature->output_count;
  for (size_t i = 0; i < input_count; i++) {
    const kiln_port *port = &signature->inputs[i];
    tensors[i] = (kiln_tensor){.dtype = port->dtype, .rank = port->rank < 0 ? 1 : port->rank, .shape = {free_size}};
    for (int k = 0; k < port->rank; k++) tensors[i].shape[k] = port->shape[k] < 0 ? free_size : port->shape[k];
  }
  TRY(make_zeros(budget, tensors, blocks, input_count, err));
  kiln_tensor *outputs = tensors + input_count;
  kiln_module *chosen = NULL;
  if (module->selector) TRY(module->selector->select(module->selector, tensors, &chosen, err));
  const kiln_module *runner = chosen ? chosen : module;
  kiln_status status = kiln_output_shapes(runner, tensors, input_count, outputs, output_count, err);
  if (status == KILN_OK) status = make_zeros(budget, outputs, blocks + input_count, output_count, err);
  if (status == KILN_OK) status = budget_call(budget, runner, tensors, input_count, outputs, output_count, err);
  kiln_module_release(chosen);
  return status;
}

// Made-up inputs may well not suit a model, so only what no input could cure is a failure.
static kiln_status warm(struct budget *budget, const kiln_module *module, kiln_error *err) {
  static const int64_t free_sizes[] = {1, 8, 32};
  const kiln_signature *signature = kiln_module_signature(module);
  TRY(check_names(signature->inputs, signature->input_count, err));
  TRY(check_names(signature->outputs, signature->output_count, err));
  size_t count = signature->input_count + signature->output_count;
  kiln_status status = KILN_INVALID_ARGUMENT;
  for (size_t i = 0; i < COUNT_OF(free_sizes) && status == KILN_INVALID_ARGUMENT; i++) {
    struct arena arena = {0};
    kiln_tensor *tensors = ARENA_NEW(&arena, kiln_tensor, count);
    struct block **blocks = ARENA_NEW(&arena, struct block *, count);
    status =
        tensors && blocks ? call_on_zeros(budget, module, free_sizes[i], tensors, blocks, err) : kiln_no_memory(err);
    for (size_t k = 0; blocks && k < count; k++) block_release(blocks[k]);
    arena_free(&arena);
  }
  return status == KILN_FAILED_PRECONDITION || status == KILN_INTERNAL ? status : KILN_OK;
}

kiln_status load_warm(struct budget *budget, const char *path, kiln_module **out, kiln_error *err) {
  TRY(generation_load(budget, path, out, err));
  if (*out) return KILN_OK;
  TRY(kiln_load(budget->context, path, NULL, out, err));
  kiln_status status = warm(budget, *out, err);
  if (status == KILN_OK) return status;
  kiln_module_release(*out);
  *out = NULL;
  return kiln_wrap(err, status, "%s", path);
}
