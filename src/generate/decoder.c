// Loads decoders, and checks requests against them.
#include "generate/decoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "api/context.h"
#include "api/source.h"
#include "runtime/strided.h"

static kiln_status compile(kiln_context *context, struct held_model *model, const kiln_compile_options *options,
                           kiln_module **out, kiln_error *err) {
  if (module_file_begins(model->model.bytes))
    return kiln_fail(err, KILN_INVALID_ARGUMENT, NOT_A_DECODER "that takes the ONNX file, not a compiled module");
  TRY(held_model_open_data(model, err));
  model->model.rewrite = &decoder_rewrite;
  struct key key = held_model_key(model, context->builder.runtime->host.threads);
  struct source source;
  kiln_status status = source_of_model(&source, model, options, err);
  if (status == KILN_OK) status = source_module(&source, &context->builder, &key, out, err);
  source_close(&source);
  if (status != KILN_OK || *out) return status;
  return kiln_fail(err, KILN_UNIMPLEMENTED, NOT_A_DECODER "a rank, an axis or a branch depends on the inputs");
}

static struct cache_port describe_cache(const kiln_port *port, size_t input) {
  struct cache_port cache = {input, .runs = 1, .column_bytes = (int64_t)kiln_dtype_size(port->dtype)};
  for (cache.axis = 1; port->shape[cache.axis] >= 0; cache.axis++) cache.runs *= port->shape[cache.axis];
  for (int axis = cache.axis + 1; axis < port->rank; axis++) cache.column_bytes *= port->shape[axis];
  return cache;
}

static kiln_status add_cache(kiln_decoder *d, size_t input, kiln_error *err) {
  const kiln_signature *signature = &d->module->signature;
  const kiln_port *port = &signature->inputs[input];
  size_t layer = (size_t)layer_of_cache(port->name), end = d->module->manifest.inputs[input].written_after;
  if (layer >= signature->input_count)
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "input '%.200s' names a layer that the model lacks", port->name);
  struct cache_port cache = describe_cache(port, input);
  if (end > d->layer_ends[layer]) d->layer_ends[layer] = end;
  if ((int64_t)layer >= d->info.layers) d->info.layers = (int64_t)layer + 1;
  cache.bytes_before = d->info.bytes_per_token;
  d->info.bytes_per_token += cache.runs * cache.column_bytes;
  return LIST_PUSH(&d->arena, &d->caches, cache) ? KILN_OK : kiln_no_memory(err);
}

static kiln_status read_signature(kiln_decoder *d, kiln_error *err) {
  const kiln_signature *signature = &d->module->signature;
  d->roles = ARENA_NEW(&d->arena, enum input_role, signature->input_count);
  d->layer_ends = ARENA_NEW(&d->arena, size_t, signature->input_count);
  if (!d->roles || !d->layer_ends) return kiln_no_memory(err);
  bool has[ROLE_WINDOW + 1] = {0};
  for (size_t i = 0; i < signature->input_count; i++)
    has[d->roles[i] = role_of_input(signature->inputs[i].name)] = true;
  if (!has[ROLE_WINDOW]) return kiln_fail(err, KILN_INVALID_ARGUMENT, NOT_A_DECODER "only an ONNX decoder can");
  for (size_t i = 0; i < signature->input_count; i++) {
    if (d->roles[i] == ROLE_CACHE) TRY(add_cache(d, i, err));
  }
  const int64_t *facts = signature->outputs[OUTPUT_FACTS].shape, positions = facts[FACT_POSITIONS];
  d->takes_padding = facts[FACT_TAKES_PADDING];
  d->takes_chunks = !has[ROLE_BRANCH];
  d->info.positions = positions && positions < INT32_MAX ? positions : INT32_MAX;
  d->info.vocabulary = signature->outputs[OUTPUT_LOGITS].shape[1];
  d->info.weight_bytes = (int64_t)d->module->parts.weights.size;
  if (d->info.vocabulary <= INT32_MAX) return KILN_OK;
  return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "its tokens do not fit 32 bits");
}

static kiln_status load(kiln_decoder *d, kiln_context *context, const char *path, const kiln_compile_options *options,
                        kiln_error *err) {
  struct stat file;
  if (stat(path, &file) == 0 && S_ISDIR(file.st_mode)) path = arena_printf(&d->arena, "%s/model.onnx", path);
  if (!path) return kiln_no_memory(err);
  struct held_model model;
  kiln_status status = held_model_open(&model, path, err);
  if (status == KILN_OK) {
    status = compile(context, &model, options, &d->module, err);
    if (status == KILN_OK) status = read_signature(d, err);
    if (status == KILN_OK && !d->takes_chunks) status = try_merged_decoder(d, err);
    if (status != KILN_OK) error_prefix(err, "%s", path);
  }
  held_model_close(&model);
  return status == KILN_OK ? read_decoder_config(d, path, err) : status;
}

kiln_status kiln_decoder_load(kiln_context *context, const char *path, const kiln_compile_options *options,
                              kiln_decoder **out, kiln_error *err) {
  *out = calloc(1, sizeof **out);
  if (!*out) return kiln_no_memory(err);
  (*out)->references = 1;
  kiln_status status = load(*out, context, path, options, err);
  if (status != KILN_OK) {
    kiln_decoder_release(*out);
    *out = NULL;
  }
  return status;
}

void kiln_decoder_release(kiln_decoder *decoder) {
  if (!decoder || --decoder->references) return;
  kiln_module_release(decoder->module);
  arena_free(&decoder->arena);
  free(decoder);
}

const kiln_decoder_info *kiln_decoder_describe(const kiln_decoder *decoder) { return &decoder->info; }

static kiln_status check_tokens(const kiln_decoder *decoder, const char *what, const int64_t *tokens, size_t count,
                                kiln_error *err) {
  for (size_t i = 0; tokens && i < count; i++) {
    if (tokens[i] >= 0 && tokens[i] < decoder->info.vocabulary) continue;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the %s %" PRId64 " is outside the vocabulary of %" PRId64, what,
                     tokens[i], decoder->info.vocabulary);
  }
  return KILN_OK;
}

static kiln_status check_request(const kiln_decoder *decoder, const kiln_request *request, kiln_error *err) {
  if (!request->prompt || !request->prompt_length) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the prompt is empty");
  if (request->prompt_length > (size_t)decoder->info.positions) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the prompt has %zu tokens, but the model reads at most %" PRId64,
                     request->prompt_length, decoder->info.positions);
  }
  if (request->max_tokens < 0 || request->top_k < 0)
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s is negative", request->top_k < 0 ? "top_k" : "max_tokens");
  if (!isfinite(request->temperature) || request->temperature < 0)
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the temperature must be 0 or more, but is %g", request->temperature);
  if (!(request->top_p >= 0 && request->top_p <= 1))
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "top_p must be from 0 to 1, but is %g", request->top_p);
  TRY(check_tokens(decoder, "token", request->prompt, request->prompt_length, err));
  return check_tokens(decoder, "stop token", request->stop_tokens, request->stop_count, err);
}

kiln_status kiln_decoder_check(const kiln_decoder *decoder, const kiln_request *requests, size_t count,
                               kiln_error *err) {
  for (size_t i = 0; i < count; i++) {
    kiln_status status = check_request(decoder, &requests[i], err);
    if (status != KILN_OK) return count == 1 ? status : kiln_wrap(err, status, "prompt %zu", i);
  }
  return KILN_OK;
}
