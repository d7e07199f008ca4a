// ModelInfer and ModelStreamInfer.
#include <inttypes.h>
#include <string.h>

#include "serve/inference/datatypes.h"
#include "serve/inference/protocols.h"
#include "serve/net/text.h"

// Decoding takes time for each field, not each byte, but a request's size is all that is known beforehand.
static const double read_seconds_per_byte = 1e-9;

// ---- Typed contents ----

struct filling {
  const kiln_tensor *tensor;
  size_t width, count, filled; // `filled` goes on counting past `count`.
};

static kiln_status fill_integers(struct filling *f, struct span varints, kiln_error *err) {
  kiln_dtype dtype = f->tensor->dtype;
  bool is_signed = dtype_is(dtype, TYPES_SIGNED);
  int unused_bits = 64 - 8 * (int)f->width;
  for (; varints.size; f->filled++) {
    uint64_t value;
    if (!protobuf_take_varint(&varints, &(struct span){0}, &value))
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "its contents are damaged");
    if (dtype == KILN_BOOL) value = value != 0;
    if (is_signed && f->width <= sizeof(int32_t) && value <= UINT32_MAX) value = (uint64_t)(int32_t)value;
    uint64_t kept =
        is_signed ? (uint64_t)((int64_t)(value << unused_bits) >> unused_bits) : value << unused_bits >> unused_bits;
    if (kept != value) {
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "element %zu, %" PRId64 ", does not fit %s", f->filled,
                       (int64_t)value, datatypes[dtype].name);
    }
    if (f->filled < f->count) memcpy((char *)f->tensor->data + f->filled * f->width, &value, sizeof value);
  }
  return KILN_OK;
}

// A list may come in any number of fields, packed or not. The values of both kinds are laid out alike.
static kiln_status fill_from_field(struct filling *f, const struct protobuf_field *field, kiln_error *err) {
  ProtobufCWireType single = !dtype_is(f->tensor->dtype, TYPES_FLOAT) ? PROTOBUF_C_WIRE_TYPE_VARINT
                             : f->width == sizeof(float)              ? PROTOBUF_C_WIRE_TYPE_32BIT
                                                                      : PROTOBUF_C_WIRE_TYPE_64BIT;
  bool is_varint = single == PROTOBUF_C_WIRE_TYPE_VARINT;
  if ((field->wire_type != single && field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) ||
      (!is_varint && field->value.size % f->width)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "its contents are damaged");
  }
  if (is_varint) return fill_integers(f, field->value, err);
  size_t count = field->value.size / f->width;
  if (f->filled + count <= f->count)
    memcpy((char *)f->tensor->data + f->filled * f->width, field->value.data, field->value.size);
  f->filled += count;
  return KILN_OK;
}

static kiln_status read_contents(struct span contents, const kiln_tensor *tensor, size_t count, kiln_error *err) {
  const struct datatype *type = &datatypes[tensor->dtype];
  struct filling filling = {tensor, kiln_dtype_size(tensor->dtype), count, 0};
  for (struct protobuf_field field; contents.size;) {
    if (!protobuf_take_field(&contents, &field))
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "its contents are damaged");
    if (field.number == type->list_number) TRY(fill_from_field(&filling, &field, err));
  }
  if (filling.filled == count) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "its shape has %zu elements, and %s has %zu", count, type->list_name,
                   filling.filled);
}

// ---- Reading ----

static kiln_status check_parameters(const char *role, const char *tensor, Oip__Parameter *const *parameters,
                                    size_t count, kiln_error *err) {
  for (size_t i = 0; i < count; i++) TRY(check_parameter(role, tensor, parameters[i]->name, err));
  return KILN_OK;
}

static kiln_status read_input(const Oip__InferRequest *request, size_t index, struct given_input *out,
                              kiln_error *err) {
  const Oip__Tensor *input = request->inputs[index];
  TRY(check_parameters("input", input->name, input->parameters, input->n_parameters, err));
  *out = (struct given_input){
      input->name, input->datatype, input->shape, input->n_shape, protobuf_bytes(input->contents), read_contents};
  if (!request->n_raw_inputs) return KILN_OK;
  if (out->data.size || index >= request->n_raw_inputs) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT,
                     "input '%.200s': either every input is in raw_input_contents, or none is", input->name);
  }
  out->data = protobuf_bytes(request->raw_inputs[index]);
  out->read_list = NULL;
  return KILN_OK;
}

static kiln_status read_request(struct infer *infer, kiln_error *err) {
  TRY(decoded_unpack(&infer->request, &oip__infer_request__descriptor, err));
  const Oip__InferRequest *request = infer->request.message;
  if (!is_utf8(request->id)) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the id is not UTF-8");
  infer->id = request->id;
  TRY(infer_find_model(infer, request->model_name, request->model_version, err));
  if (request->n_raw_inputs > request->n_inputs) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "raw_input_contents has %zu entries, for %zu inputs",
                     request->n_raw_inputs, request->n_inputs);
  }
  TRY(infer_make_room(infer, request->n_inputs, request->n_outputs, err));
  for (size_t i = 0; i < infer->given_count; i++) TRY(read_input(request, i, &infer->given[i], err));
  for (size_t i = 0; i < infer->wanted_count; i++) {
    const Oip__WantedOutput *output = request->outputs[i];
    TRY(check_parameters("output", output->name, output->parameters, output->n_parameters, err));
    infer->wanted[i].name = output->name;
  }
  return KILN_OK;
}

// ---- Writing ----

// Outputs are always raw: tritonclient reads no others.
static kiln_status pack_outputs(struct infer *infer, Oip__InferResponse *response, const ProtobufCMessage *whole,
                                struct reply *reply, kiln_error *err) {
  struct arena *arena = &infer->request.arena;
  size_t count = response->n_outputs = response->n_raw_outputs = infer->wanted_count;
  Oip__Tensor *tensors = ARENA_NEW(arena, Oip__Tensor, count);
  struct block **blocks = ARENA_NEW(arena, struct block *, count);
  response->outputs = ARENA_NEW(arena, Oip__Tensor *, count);
  response->raw_outputs = ARENA_NEW(arena, ProtobufCBinaryData, count);
  if (!tensors || !blocks || !response->outputs || !response->raw_outputs) return kiln_no_memory(err);
  response->model_name = (char *)infer->version->name;
  response->model_version = infer->version->text;
  response->id = (char *)infer->id;
  for (size_t i = 0; i < count; i++) {
    const struct wanted_output *wanted = &infer->wanted[i];
    oip__tensor__init(response->outputs[i] = &tensors[i]);
    tensors[i].name = (char *)wanted->name;
    tensors[i].datatype = (char *)datatypes[wanted->tensor->dtype].name;
    tensors[i].shape = (int64_t *)wanted->tensor->shape;
    tensors[i].n_shape = (size_t)wanted->tensor->rank;
    blocks[i] = wanted->block;
    response->raw_outputs[i] = (ProtobufCBinaryData){blocks[i]->size, blocks[i]->data};
  }
  reply_pack(reply, whole, blocks, count);
  return KILN_OK;
}

static kiln_status write_unary(struct infer *infer, struct reply *reply, kiln_error *err) {
  Oip__InferResponse response = OIP__INFER_RESPONSE__INIT;
  return pack_outputs(infer, &response, &response.base, reply, err);
}

// A response on a stream says whether it is its request's last, and for a decoder's last, why.
struct streamed {
  Oip__StreamResponse whole;
  Oip__InferResponse response;
  Oip__Parameter is_final, reason, *parameters[2];
  Oip__Parameter__Value flag, text;
};

static void streamed_init(struct streamed *s, bool has_more, const char *finish_reason) {
  *s = (struct streamed){OIP__STREAM_RESPONSE__INIT, OIP__INFER_RESPONSE__INIT,  OIP__PARAMETER__INIT,
                         OIP__PARAMETER__INIT,       {&s->is_final, &s->reason}, OIP__PARAMETER__VALUE__INIT,
                         OIP__PARAMETER__VALUE__INIT};
  s->whole.response = &s->response;
  s->response.parameters = s->parameters;
  s->response.n_parameters = finish_reason ? 2 : 1;
  s->is_final.name = "triton_final_response";
  s->is_final.value = &s->flag;
  s->flag.choice_case = OIP__PARAMETER__VALUE__CHOICE_FLAG;
  s->flag.flag = !has_more;
  s->reason.name = "finish_reason";
  s->reason.value = &s->text;
  s->text.choice_case = OIP__PARAMETER__VALUE__CHOICE_TEXT;
  s->text.text = (char *)finish_reason;
}

static kiln_status write_streamed(struct infer *infer, struct reply *reply, kiln_error *err) {
  struct streamed streamed;
  streamed_init(&streamed, infer->has_more, infer->finish_reason);
  return pack_outputs(infer, &streamed.response, &streamed.whole.base, reply, err);
}

static void answer_streamed(struct infer *infer, struct reply *reply, const kiln_error *err) {
  const char *ends_on_error = err ? rpc_header(infer->rpc, "triton_grpc_error") : NULL;
  if (err && (rpc_cancelled(infer->rpc) || (ends_on_error && strcmp(ends_on_error, "true") == 0))) {
    rpc_fail(infer->rpc, err);
    return;
  }
  if (err) {
    struct streamed streamed;
    streamed_init(&streamed, false, NULL);
    streamed.whole.error_message = (char *)err->message;
    streamed.response.id = (char *)infer->id;
    reply_pack(reply, &streamed.whole.base, NULL, 0);
    rpc_log(infer->rpc, err->status, err->message);
  }
  rpc_send(infer->rpc, reply);
}

void grpc_infer(struct rpc *rpc, struct block *request) {
  static const struct dialect unary = {read_request, write_unary, infer_answer_once, false};
  infer_start(rpc, request, &unary, (double)request->size * read_seconds_per_byte);
}

void grpc_stream_infer(struct rpc *rpc, struct block *request) {
  static const struct dialect streamed = {read_request, write_streamed, answer_streamed, true};
  infer_start(rpc, request, &streamed, (double)request->size * read_seconds_per_byte);
}
