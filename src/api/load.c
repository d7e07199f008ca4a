#include <string.h>

#include "api/specialiser.h"
#include "runtime/module.h"

kiln_status kiln_compile(kiln_context *context, kiln_graph *graph, const kiln_compile_options *options,
                         kiln_module **out, kiln_error *err) {
  *out = NULL;
  struct source source;
  kiln_status status = source_of_graph(&source, graph, options, err);
  if (status == KILN_OK) status = source_module(&source, &context->builder, NULL, out, err);
  source_close(&source);
  return status;
}

static kiln_status load_source(kiln_context *context, struct source *source, struct held_model *model,
                               kiln_module **out, kiln_error *err) {
  TRY(held_model_open_data(model, err));
  struct key key = held_model_key(model, context->builder.runtime->host.threads);
  TRY(source_module(source, &context->builder, &key, out, err));
  return *out ? KILN_OK : specialiser_create(context, source, model, &key, out, err);
}

static kiln_status load_model(kiln_context *context, struct held_model *model, const kiln_compile_options *options,
                              kiln_module **out, kiln_error *err) {
  struct source source;
  kiln_status status = source_of_model(&source, model, options, err);
  if (status == KILN_OK) status = load_source(context, &source, model, out, err);
  source_close(&source);
  return status;
}

kiln_status kiln_load_bytes(kiln_context *context, const void *model, size_t size, const kiln_compile_options *options,
                            kiln_module **out, kiln_error *err) {
  *out = NULL;
  struct held_model held;
  kiln_status status = held_model_of_bytes(&held, (struct span){model, size}, err);
  if (status == KILN_OK) status = load_model(context, &held, options, out, err);
  held_model_close(&held);
  return status;
}

// Compiled code cannot be given another target.
static kiln_status check_target(const kiln_module *module, const kiln_compile_options *options, kiln_error *err) {
  if (!options || !options->target || strcmp(options->target, "host") == 0) return KILN_OK;
  const struct target *wanted;
  TRY(target_find(options->target, &wanted, err));
  if (wanted == module->parts.target || (module->cuda && strcmp(options->target, "cuda") == 0)) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT,
                   "the module is compiled for %s; to get %s, compile the model it came from",
                   module->parts.target->name, wanted->name);
}

kiln_status load_module_file(kiln_context *context, struct file_contents *file, const kiln_compile_options *options,
                             kiln_module **out, kiln_error *err) {
  TRY(module_from_file(context->builder.runtime, file, out, err));
  kiln_status status = check_target(*out, options, err);
  if (status != KILN_OK) {
    kiln_module_release(*out);
    *out = NULL;
  }
  return status;
}

kiln_status kiln_load(kiln_context *context, const char *path, const kiln_compile_options *options, kiln_module **out,
                      kiln_error *err) {
  *out = NULL;
  struct held_model held;
  kiln_status status = held_model_open(&held, path, err);
  if (status == KILN_OK) {
    status = module_file_begins(held.model.bytes)
                 ? load_module_file(context, &held.files.items[0].contents, options, out, err)
                 : load_model(context, &held, options, out, err);
    if (status != KILN_OK) error_prefix(err, "%s", path);
  }
  held_model_close(&held);
  return status;
}
