// Inference over HTTP, with tensors in JSON or after it.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "import/json.h"
#include "serve/inference/datatypes.h"
#include "serve/inference/json_tensors.h"
#include "serve/inference/protocols.h"
#include "serve/net/text.h"

enum { MAX_OUTLINE_BYTES = 1 << 20, TENSOR_DEPTH = 3 };
static const double read_seconds_per_byte = 3e-9;
static const char json_size_header[] = "inference-header-content-length";

#define refuse(err, ...) kiln_fail(err, KILN_INVALID_ARGUMENT, __VA_ARGS__)

// ---- The outline ----

// It is the JSON with each tensor's array replaced by where it lies, since Jansson would take 20 times an array's size.

static const char *skip_spaces(const char *at, const char *end) {
  while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
  return at;
}

static const char *skip_array(const char *at, const char *end) {
  for (size_t depth = 0; at < end;) {
    if (*at == '"') {
      at = json_skip_string(at, end);
      continue;
    }
    depth += (size_t)((*at == '[') - (*at == ']'));
    at++;
    if (!depth) break;
  }
  return at;
}

// The array that follows the key "data", which ends at `at`, or NULL.
static const char *array_after(const char *key, const char *at, const char *end) {
  static const char data[] = "\"data\"";
  if ((size_t)(at - key) != strlen(data) || memcmp(key, data, strlen(data)) != 0) return NULL;
  at = skip_spaces(at, end);
  if (at == end || *at != ':') return NULL;
  at = skip_spaces(at + 1, end);
  return at < end && *at == '[' ? at : NULL;
}

static kiln_status write_outline(struct span json, struct writer *out, kiln_error *err) {
  const char *start = json.data, *end = start + json.size, *at = start;
  if (json.size >= strlen(BYTE_ORDER_MARK)) at += byte_order_mark_size(at);
  const char *copied = at;
  for (int depth = 0; at < end && out->size + (size_t)(at - copied) <= MAX_OUTLINE_BYTES;) {
    const char *key = at;
    depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    at = *at == '"' ? json_skip_string(at, end) : at + 1;
    const char *array = *key == '"' && depth == TENSOR_DEPTH ? array_after(key, at, end) : NULL;
    if (!array) continue;
    write_bytes(out, copied, (size_t)(at - copied));
    copied = at = skip_array(array, end);
    write_text(out, ":\"%td+%td\"", array - start, at - array);
  }
  if (out->size + (size_t)(end - copied) > MAX_OUTLINE_BYTES) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED,
                     "apart from its tensors' data, the JSON is past the limit of %d bytes", MAX_OUTLINE_BYTES);
  }
  write_bytes(out, copied, (size_t)(end - copied));
  return writer_status(out, err);
}

static bool find_array(struct span json, const char *place, struct span *out) {
  char *rest;
  size_t offset = strtoull(place, &rest, 10);
  if (*rest != '+' || offset >= json.size || ((const char *)json.data)[offset] != '[') return false;
  *out = span_piece(json, offset, strtoull(rest, NULL, 10));
  return true;
}

// ---- Reading ----

struct body {
  struct span json, binary; // What is left of the latter.
  struct arena *arena;
};

static kiln_status read_text(const json_t *object, const char *key, struct arena *arena, const char **out,
                             kiln_error *err) {
  const char *text = json_text_at(object, key);
  if (!text) return refuse(err, "'%s' must be a string", key);
  return (*out = arena_string(arena, text)) ? KILN_OK : kiln_no_memory(err);
}

static kiln_status check_parameters(const char *role, const char *tensor, json_t *parameters, kiln_error *err) {
  for (void *at = json_object_iter(parameters); at; at = json_object_iter_next(parameters, at)) {
    TRY(check_parameter(role, tensor, json_object_iter_key(at), err));
  }
  return KILN_OK;
}

static kiln_status read_shape(const json_t *sizes, struct arena *arena, struct given_input *out, kiln_error *err) {
  int64_t *shape = ARENA_NEW(arena, int64_t, out->rank = smaller(json_array_size(sizes), KILN_MAX_RANK + 1));
  if (!(out->shape = shape)) return kiln_no_memory(err);
  bool is_valid = json_is_array(sizes);
  for (size_t i = 0; i < out->rank; i++) {
    is_valid &= json_is_integer(json_array_get(sizes, i));
    shape[i] = json_integer_value(json_array_get(sizes, i));
  }
  return is_valid ? KILN_OK : refuse(err, "'shape' must be an array of integers");
}

static kiln_status read_tensor(const json_t *input, struct body *body, struct given_input *out, kiln_error *err) {
  TRY(read_text(input, "datatype", body->arena, &out->datatype, err));
  TRY(read_shape(json_object_get(input, "shape"), body->arena, out, err));
  const json_t *size = json_object_get(json_object_get(input, "parameters"), "binary_data_size");
  const char *place = json_text_at(input, "data");
  if (!size) {
    out->read_list = json_read_elements;
    return place && find_array(body->json, place, &out->data) ? KILN_OK : refuse(err, "'data' must be an array");
  }
  if (place) return refuse(err, "it has both 'data' and 'binary_data_size'");
  if (!json_is_integer(size) || json_integer_value(size) < 0) return refuse(err, "'binary_data_size' must be a count");
  out->data = span_piece(body->binary, 0, (size_t)json_integer_value(size));
  if (out->data.size < (size_t)json_integer_value(size)) {
    return refuse(err, "'binary_data_size' is %lld, but only %zu bytes are left after the JSON",
                  json_integer_value(size), out->data.size);
  }
  body->binary = span_piece(body->binary, out->data.size, SIZE_MAX);
  return KILN_OK;
}

static kiln_status read_input(const json_t *input, struct body *body, struct given_input *out, kiln_error *err) {
  kiln_status status = read_text(input, "name", body->arena, &out->name, err);
  if (status != KILN_OK) return kiln_wrap(err, status, "an input");
  TRY(check_parameters("input", out->name, json_object_get(input, "parameters"), err));
  status = read_tensor(input, body, out, err);
  return status == KILN_OK ? status : kiln_wrap(err, status, "input '%.200s'", out->name);
}

static kiln_status read_output(const json_t *output, struct infer *infer, struct wanted_output *out, kiln_error *err) {
  kiln_status status = read_text(output, "name", &infer->request.arena, &out->name, err);
  if (status != KILN_OK) return kiln_wrap(err, status, "an output");
  json_t *parameters = json_object_get(output, "parameters"), *binary = json_object_get(parameters, "binary_data");
  out->as_text = json_is_boolean(binary) ? json_is_false(binary) : infer->all_as_text;
  return check_parameters("output", out->name, parameters, err);
}

static bool is_absent(const json_t *value) { return !value || json_is_null(value); }

static kiln_status read_document(const json_t *root, struct body *body, struct infer *infer, kiln_error *err) {
  const json_t *inputs = json_object_get(root, "inputs"), *outputs = json_object_get(root, "outputs");
  if (!json_is_array(inputs)) return refuse(err, "the request needs an array 'inputs'");
  if (!is_absent(outputs) && !json_is_array(outputs)) return refuse(err, "'outputs' must be an array");
  if (!is_absent(json_object_get(root, "id"))) TRY(read_text(root, "id", body->arena, &infer->id, err));
  infer->all_as_text = !json_is_true(json_object_get(json_object_get(root, "parameters"), "binary_data_output"));
  TRY(infer_make_room(infer, json_array_size(inputs), json_array_size(outputs), err));
  for (size_t i = 0; i < infer->given_count; i++)
    TRY(read_input(json_array_get(inputs, i), body, &infer->given[i], err));
  for (size_t i = 0; i < infer->wanted_count; i++)
    TRY(read_output(json_array_get(outputs, i), infer, &infer->wanted[i], err));
  return body->binary.size ? refuse(err, "%zu bytes after the JSON belong to no input", body->binary.size) : KILN_OK;
}

// The body is the model's one input, whose size gives its one free dimension.
static kiln_status read_bare_tensor(struct infer *infer, struct span data, kiln_error *err) {
  const kiln_signature *signature = kiln_module_signature(infer->module);
  const kiln_port *port = signature->inputs;
  if (signature->input_count != 1 || port->rank < 0)
    return refuse(err, "a body with no JSON needs a model with one input");
  TRY(infer_make_room(infer, 1, 0, err));
  int64_t *shape = arena_copy(&infer->request.arena, port->shape, KILN_MAX_RANK, sizeof *shape), *free_size = NULL;
  if (!shape) return kiln_no_memory(err);
  size_t count = data.size / kiln_dtype_size(port->dtype);
  for (int i = 0; i < port->rank; i++) {
    if (shape[i] < 0 && free_size)
      return refuse(err, "input '%.200s' has several free sizes, so it needs JSON", port->name);
    if (shape[i] < 0) free_size = &shape[i];
    if (shape[i] > 0) count /= (size_t)shape[i];
  }
  if (free_size) *free_size = (int64_t)count;
  infer->given[0] =
      (struct given_input){port->name, datatypes[port->dtype].name, shape, (size_t)port->rank, data, NULL};
  return KILN_OK;
}

static size_t json_size_of(const struct rpc *rpc, const struct block *request) {
  const char *text = rpc_header(rpc, json_size_header);
  int64_t size;
  return !text ? request->size : natural_from_text(text, &size) ? (size_t)size : SIZE_MAX;
}

static kiln_status read_request(struct infer *infer, kiln_error *err) {
  const char *name, *version;
  TRY(http_read_path(infer->rpc, &infer->request.arena, &name, &version, err));
  TRY(infer_find_model(infer, name, version, err));
  struct span whole = block_span(infer->request.source);
  size_t json_size = json_size_of(infer->rpc, infer->request.source);
  if (json_size > whole.size)
    return refuse(err, "Inference-Header-Content-Length is not a count within the body's %zu bytes", whole.size);
  if (!json_size && rpc_header(infer->rpc, json_size_header)) return read_bare_tensor(infer, whole, err);

  struct body body = {span_piece(whole, 0, json_size), span_piece(whole, json_size, SIZE_MAX), &infer->request.arena};
  struct writer outline = {0};
  json_t *root = NULL;
  kiln_status status = write_outline(body.json, &outline, err);
  if (status == KILN_OK) status = parse_json(writer_span(&outline), &root, err);
  if (status == KILN_OK) status = read_document(root, &body, infer, err);
  json_decref(root);
  writer_free(&outline);
  return status;
}

// ---- Writing ----

static void write_member(struct writer *out, const char *before, const char *text) {
  write_bytes(out, before, strlen(before));
  write_json_string(out, text);
}

static kiln_status write_output(const struct wanted_output *output, struct reply *reply, kiln_error *err) {
  const kiln_tensor *tensor = output->tensor;
  struct writer *out = &reply->bytes;
  write_member(out, "{\"name\":", output->name);
  write_member(out, ",\"datatype\":", datatypes[tensor->dtype].name);
  write_text(out, ",\"shape\":[");
  for (int i = 0; i < tensor->rank; i++) write_text(out, "%s%" PRId64, i ? "," : "", tensor->shape[i]);
  if (output->as_text) {
    write_text(out, "],\"data\":");
    TRY(json_write_elements(reply, tensor->dtype, output->block, err));
  } else {
    write_text(out, "],\"parameters\":{\"binary_data_size\":%zu}", output->block->size);
  }
  write_bytes(out, "}", 1);
  return KILN_OK;
}

static kiln_status write_reply(struct infer *infer, struct reply *reply, kiln_error *err) {
  struct writer *out = &reply->bytes;
  write_member(out, "{\"model_name\":", infer->version->name);
  write_member(out, ",\"model_version\":", infer->version->text);
  if (*infer->id) write_member(out, ",\"id\":", infer->id);
  write_text(out, ",\"outputs\":[");
  bool has_binary = false;
  for (size_t i = 0; i < infer->wanted_count; i++) {
    if (i) write_bytes(out, ",", 1);
    TRY(write_output(&infer->wanted[i], reply, err));
    has_binary |= !infer->wanted[i].as_text;
  }
  write_bytes(out, "]}", 2);
  if (!has_binary) return KILN_OK;
  char json_size[24];
  snprintf(json_size, sizeof json_size, "%zu", reply_size(reply));
  rpc_set_header(infer->rpc, json_size_header, json_size);
  rpc_set_header(infer->rpc, "content-type", "application/octet-stream");
  for (const struct wanted_output *output = infer->wanted; output < infer->wanted + infer->wanted_count; output++) {
    if (!output->as_text) reply_lend(reply, output->block, block_span(output->block));
  }
  return KILN_OK;
}

void http_infer(struct rpc *rpc, struct block *request) {
  static const struct dialect http = {read_request, write_reply, infer_answer_once, false};
  infer_start(rpc, request, &http, (double)smaller(json_size_of(rpc, request), request->size) * read_seconds_per_byte);
}
