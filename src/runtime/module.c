#include "runtime/module.h"

#include <stdlib.h>

#include "runtime/cuda_module.h"

static const char *size_text(struct dim_pool *dims, dim size) {
  struct writer text = {0};
  dim_print(&text, dims, size);
  const char *copy = text.failed ? NULL : arena_string(&dims->arena, text.data);
  writer_free(&text);
  return copy;
}

static kiln_status describe_port(struct dim_pool *dims, const struct port *port, bool is_output, kiln_port *shown,
                                 struct port_facts *facts, kiln_error *err) {
  *shown = (kiln_port){
      port->name, port->dtype, port->rank, .assigned = port->assigned, .fake = port->fake, .is_complex = port->complex};
  *facts = (struct port_facts){shown, port, is_output, .is_static = true, .element_size = kiln_dtype_size(port->dtype)};
  for (int i = 0; i < port->rank; i++) {
    dim size = port->shape[i];
    shown->shape[i] = dim_is_constant(size) ? size.constant : -1;
    shown->shape_text[i] = size_text(dims, size);
    if (!shown->shape_text[i]) return kiln_no_memory(err);
    facts->is_static &= dim_is_constant(size);
    facts->size_symbols[i] = dim_as_symbol(dims, size);
    facts->stride_symbols[i] = port->strides ? dim_as_symbol(dims, port->strides[i]) : NOT_A_SYMBOL;
  }
  if (facts->is_static && !dense_bytes(port->dtype, port->rank, shown->shape, &facts->bytes)) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "%s '%s' has more bytes than 64 bits can count", port_role(facts),
                     port->name);
  }
  return KILN_OK;
}

static kiln_status describe_ports(kiln_module *module, kiln_error *err) {
  const struct manifest *manifest = &module->manifest;
  size_t input_count = manifest->input_count, count = input_count + manifest->output_count;
  kiln_port *shown = ARENA_NEW(&module->dims.arena, kiln_port, count);
  struct port_facts *facts = ARENA_NEW(&module->dims.arena, struct port_facts, count);
  if (!shown || !facts) return kiln_no_memory(err);
  for (size_t i = 0; i < count; i++) {
    const struct port *port = i < input_count ? &manifest->inputs[i] : &manifest->outputs[i - input_count];
    TRY(describe_port(&module->dims, port, i >= input_count, &shown[i], &facts[i], err));
  }
  module->ports = facts;
  module->signature = (kiln_signature){.inputs = shown,
                                       .outputs = shown + input_count,
                                       .input_count = input_count,
                                       .output_count = manifest->output_count,
                                       .step_count = manifest->step_count,
                                       .target = module->parts.target->name};
  return KILN_OK;
}

static kiln_status open_image(kiln_module *module, kiln_error *err) {
  TRY(module_image_unpack(module->image.bytes, &module->parts, err));
  TRY(manifest_read(module->parts.manifest, &module->dims, &module->manifest, err));
  TRY(describe_ports(module, err));
  if (target_is_gpu(module->parts.target)) return cuda_module_open(module, &module->cuda, err);
  return target_runs_here(module->parts.target) ? code_load(module->parts.code, &module->code, err) : KILN_OK;
}

kiln_status module_from_image(struct runtime *runtime, struct file_contents *image, kiln_module **out,
                              kiln_error *err) {
  *out = NULL;
  kiln_module *module = malloc(sizeof *module);
  if (!module) {
    file_release(image);
    return kiln_no_memory(err);
  }
  *module = (kiln_module){.runtime = runtime_retain(runtime), .image = *image, .references = 1};
  *image = (struct file_contents){0};
  kiln_status status = open_image(module, err);
  if (status == KILN_OK) {
    *out = module;
  } else {
    kiln_module_release(module);
  }
  return status;
}

kiln_status module_from_file(struct runtime *runtime, struct file_contents *file, kiln_module **out, kiln_error *err) {
  *out = NULL;
  kiln_status status = module_file_verify(file, err);
  if (status == KILN_OK) return module_from_image(runtime, file, out, err);
  file_release(file);
  return status;
}

kiln_status module_from_selector(struct selector *selector, const kiln_signature *signature, kiln_module **out,
                                 kiln_error *err) {
  *out = malloc(sizeof **out);
  if (!*out) {
    selector->destroy(selector);
    return kiln_no_memory(err);
  }
  **out = (kiln_module){.selector = selector, .signature = *signature, .references = 1};
  return KILN_OK;
}

kiln_module *module_retain(kiln_module *module) {
  module->references++;
  return module;
}

void kiln_module_release(kiln_module *module) {
  if (!module || --module->references) return;
  if (module->selector) module->selector->destroy(module->selector);
  code_unload(&module->code);
  cuda_module_release(module->cuda);
  dim_pool_free(&module->dims);
  file_release(&module->image);
  runtime_release(module->runtime);
  free(module);
}

const kiln_signature *kiln_module_signature(const kiln_module *module) { return &module->signature; }

kiln_status kiln_module_save(const kiln_module *module, const char *path, kiln_error *err) {
  if (module->selector) {
    return kiln_fail(err, KILN_UNIMPLEMENTED, "cannot write '%s': %s", path, module->selector->reason);
  }
  return module_file_write(path, module->image.bytes, err);
}
