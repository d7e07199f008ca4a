#include "cli/split.h"

#include <inttypes.h>
#include <string.h>

#include "api/context.h"
#include "api/held_model.h"
#include "cli/text.h"
#include "graph/shard.h"
#include "runtime/module_file.h"

// Tensors are labelled with their numbers. Orders have a channel of their own, where no failure is ever reported.
enum { TENSOR_CHANNEL, ORDER_CHANNEL };

struct ordered_input {
  kiln_tensor type;
  bool is_split;
};

// What rank 0 tells the others about a call.
struct order {
  unsigned char model[sizeof((struct key){0}.digest)];
  int64_t rows;
  size_t input_count;
  struct ordered_input inputs[];
};

struct share {
  int64_t first, count;
};

// One rank's part in one attempt at the call.
struct part {
  struct meeting meeting;
  kiln_context *context;
  const struct settings *settings;
  const struct order *order;
  struct share share;
  kiln_tensor *inputs, *results; // Of the shard.
  size_t result_count;
  struct held_model model;
  struct imported imported;
  struct shard shard;
};

static struct meeting briefing(const struct part *part) {
  return (struct meeting){.ranks = part->meeting.ranks, .channel = ORDER_CHANNEL, .run = part->meeting.run};
}

static struct share share_of(const struct part *part, int rank) {
  int64_t count = ranks_count(part->meeting.ranks), each = part->order->rows / count, spare = part->order->rows % count;
  return (struct share){each * rank + (rank < spare ? rank : spare), each + (rank < spare)};
}

static struct span bytes_of(const kiln_tensor *tensor) {
  return (struct span){tensor->data, value_bytes(&(struct value){*tensor, false})};
}

static kiln_tensor rows_of(kiln_tensor tensor, bool is_split, struct share share) {
  if (!is_split) return tensor;
  if (tensor.data)
    tensor.data = (char *)tensor.data + bytes_of(&tensor).size / (size_t)tensor.shape[0] * (size_t)share.first;
  tensor.shape[0] = share.count;
  return tensor;
}

static kiln_status receive(const struct part *part, int peer, uint64_t label, size_t size, const void **out,
                           kiln_error *err) {
  struct span bytes;
  TRY(meeting_receive(&part->meeting, peer, label, &bytes, err));
  *out = bytes.data;
  return bytes.size == size ? KILN_OK
                            : kiln_fail(err, KILN_INTERNAL, "rank %d sent %zu bytes, not %zu", peer, bytes.size, size);
}

// ---- What every rank does ----

static kiln_status open_model(struct part *part, struct key *out, kiln_error *err) {
  TRY(held_model_open(&part->model, part->settings->operands.items[0], err));
  if (module_file_begins(part->model.model.bytes)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "a .kiln module cannot be split; give the model that it came from");
  }
  TRY(held_model_open_data(&part->model, err));
  *out = held_model_key(&part->model, part->context->builder.runtime->host.threads);
  return KILN_OK;
}

// `whole` has the shapes of the whole call, and the values of the inputs that are not split.
static kiln_status import_for(struct part *part, const kiln_tensor *whole, kiln_error *err) {
  struct imported *imported = &part->imported;
  TRY(import_model(&part->model.model, NULL, imported, err));
  while (!imported->graph) {
    size_t count = imported->input_count;
    struct specialisation fixed = {must_have(arena_copy(&cli_arena, imported->needs, count, sizeof *fixed.needs)),
                                   whole};
    for (size_t i = 0; i < count; i++) {
      if (!fixed.needs[i].values || !part->order->inputs[i].is_split) continue;
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "input '%s' cannot be split: its values decide the graph",
                       imported->inputs[i].name);
    }
    imported_free(imported);
    TRY(import_model(&part->model.model, &fixed, imported, err));
  }
  return KILN_OK;
}

static kiln_status make_shard(struct part *part, kiln_error *err) {
  const struct order *order = part->order;
  kiln_tensor *whole = CLI_NEW(kiln_tensor, order->input_count);
  bool *is_split = CLI_NEW(bool, order->input_count);
  for (size_t i = 0; i < order->input_count; i++) {
    is_split[i] = order->inputs[i].is_split;
    whole[i] = is_split[i] ? order->inputs[i].type : part->inputs[i];
  }
  TRY(import_for(part, whole, err));
  struct shard_request request = {whole, is_split, order->rows, part->share.first, part->share.count};
  kiln_status status = graph_shard(part->imported.graph, &request, &part->shard, err);
  return status == KILN_OK ? KILN_OK : kiln_wrap(err, status, "the model cannot be split");
}

static kiln_status compute(struct part *part, kiln_error *err) {
  kiln_module *module;
  TRY(kiln_compile(part->context, part->shard.graph, &part->settings->compile, &module, err));
  part->result_count = part->shard.graph->outputs.count;
  part->results = CLI_NEW(kiln_tensor, part->result_count);
  kiln_status status =
      kiln_call(module, part->inputs, part->order->input_count, part->results, part->result_count, err);
  kiln_module_release(module);
  return status;
}

static void end_part(struct part *part, kiln_status status, const kiln_error *err) {
  if (status != KILN_OK) meeting_fail(&part->meeting, err);
  for (size_t i = 0; i < part->result_count; i++) kiln_buffer_release(part->results[i].data);
  kiln_graph_release(part->shard.graph);
  imported_free(&part->imported);
  held_model_close(&part->model);
}

// ---- Rank 0 ----

static size_t order_bytes(size_t input_count) {
  return sizeof(struct order) + input_count * sizeof(struct ordered_input);
}

static kiln_status mark_split(const struct call *call, const char *name, struct order *order, kiln_error *err) {
  size_t i = 0;
  while (i < order->input_count && strcmp(call->signature->inputs[i].name, name) != 0) i++;
  if (i == order->input_count) return kiln_fail(err, KILN_INVALID_ARGUMENT, "--split: no input is named '%s'", name);
  const kiln_tensor *input = &call->inputs[i];
  if (input->rank == call->signature->inputs[i].is_complex) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "--split: input '%s' has no axes", name);
  }
  if (order->rows >= 0 && order->rows != input->shape[0]) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "--split: input '%s' has %" PRId64 " rows, but another has %" PRId64,
                     name, input->shape[0], order->rows);
  }
  order->rows = input->shape[0];
  order->inputs[i].is_split = true;
  return KILN_OK;
}

static kiln_status deal(const struct part *part, const struct call *call, kiln_error *err) {
  const struct order *order = part->order;
  struct meeting orders = briefing(part);
  for (int rank = 1; rank < ranks_count(part->meeting.ranks); rank++) {
    struct share share = share_of(part, rank);
    TRY(meeting_send(&orders, rank, 0, (struct span){order, order_bytes(order->input_count)}, err));
    for (size_t i = 0; share.count && i < order->input_count; i++) {
      kiln_tensor rows = rows_of(call->inputs[i], order->inputs[i].is_split, share);
      TRY(meeting_send(&part->meeting, rank, i, bytes_of(&rows), err));
      TRY(meeting_flush(&part->meeting, err)); // So that only one copy exists at a time.
    }
  }
  return KILN_OK;
}

static kiln_status gather(const struct part *part, size_t index, const kiln_tensor *whole, kiln_error *err) {
  struct row_layout layout = part->shard.layouts[index];
  size_t row = (size_t)layout.after * kiln_dtype_size(whole->dtype);
  for (int rank = 0; rank < ranks_count(part->meeting.ranks) && rank < part->order->rows; rank++) {
    struct share share = share_of(part, rank);
    size_t run = row * (size_t)share.count;
    const void *piece = rank ? NULL : part->results[index].data;
    kiln_status status = rank ? receive(part, rank, index, (size_t)layout.before * run, &piece, err) : KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < (size_t)layout.before; i++) {
      memcpy((char *)whole->data + (i * (size_t)part->order->rows + (size_t)share.first) * row,
             (const char *)piece + i * run, run);
    }
    if (rank) ranks_release(piece);
    TRY(status);
  }
  return KILN_OK;
}

// Makes each of rank 0's results the whole one. The shapes are in the call.
static kiln_status collect(struct part *part, struct call *call, kiln_error *err) {
  kiln_tensor **places = CLI_NEW(kiln_tensor *, part->result_count);
  size_t count = 0;
  for (size_t i = 0; i < call->signature->output_count; i++) places[count++] = &call->outputs[i];
  for (size_t i = 0; i < call->signature->input_count; i++) {
    if (call->signature->inputs[i].assigned) places[count++] = &call->inputs[i];
  }
  for (size_t i = 0; i < count; i++) {
    if (!part->shard.layouts[i].before) continue;
    kiln_tensor whole = *places[i];
    if (!(whole.data = kiln_buffer_allocate(part->context, bytes_of(&whole).size))) return kiln_no_memory(err);
    kiln_status status = gather(part, i, &whole, err);
    kiln_buffer_release(part->results[i].data);
    part->results[i] = whole;
    TRY(status);
  }
  for (size_t i = 0; i < count; i++) {
    kiln_buffer_release(places[i]->data);
    places[i]->data = part->results[i].data;
    part->results[i].data = NULL;
  }
  return KILN_OK;
}

static kiln_status lead_once(struct part *part, struct call *call, struct order *order, kiln_error *err) {
  struct key key;
  TRY(open_model(part, &key, err));
  memcpy(order->model, key.digest, sizeof order->model);
  part->share = share_of(part, 0);
  part->inputs = CLI_NEW(kiln_tensor, order->input_count);
  for (size_t i = 0; i < order->input_count; i++)
    part->inputs[i] = rows_of(call->inputs[i], order->inputs[i].is_split, part->share);
  TRY(make_shard(part, err));
  TRY(deal(part, call, err));
  TRY(compute(part, err));
  return collect(part, call, err);
}

kiln_status split_lead(struct ranks *ranks, struct call *call, const struct settings *settings, kiln_error *err) {
  size_t count = call->signature->input_count;
  struct order *order = must_have(arena_zeroed(&cli_arena, 1, order_bytes(count)));
  order->rows = -1;
  order->input_count = count;
  for (size_t i = 0; i < count; i++) {
    order->inputs[i].type = call->inputs[i];
    order->inputs[i].type.data = NULL;
  }
  for (size_t i = 0; i < settings->split.count; i++) TRY(mark_split(call, settings->split.items[i], order, err));
  if (order->rows < 2) return call_run(call, err);
  TRY(kiln_output_shapes(call->module, call->inputs, count, call->outputs, call->signature->output_count, err));
  for (uint64_t run = 0;; run++) {
    struct part part = {
        {.ranks = ranks, .channel = TENSOR_CHANNEL, .run = run}, call->context, settings, .order = order};
    kiln_status status = lead_once(&part, call, order, err);
    end_part(&part, status, err);
    if (status != KILN_OUT_OF_RANGE || !call_narrow_made_up_integers(call)) return status;
  }
}

// ---- The other ranks ----

static kiln_status follow_once(struct part *part, kiln_error *err) {
  const struct order *order = part->order;
  for (size_t i = 0; i < order->input_count; i++) {
    kiln_tensor *input = &part->inputs[i];
    *input = rows_of(order->inputs[i].type, order->inputs[i].is_split, part->share);
    TRY(receive(part, 0, i, bytes_of(input).size, (const void **)&input->data, err));
  }
  struct key key;
  TRY(open_model(part, &key, err));
  if (memcmp(key.digest, order->model, sizeof order->model) != 0) {
    return kiln_fail(err, KILN_FAILED_PRECONDITION, "its %s is not the one that rank 0 has",
                     part->settings->operands.items[0]);
  }
  TRY(make_shard(part, err));
  TRY(compute(part, err));
  for (size_t i = 0; i < part->result_count; i++) {
    if (part->shard.layouts[i].before) TRY(meeting_send(&part->meeting, 0, i, bytes_of(&part->results[i]), err));
  }
  return KILN_OK;
}

void split_follow(struct ranks *ranks, kiln_context *context, const struct settings *settings) {
  for (uint64_t run = 0;; run++) {
    struct part part = {{.ranks = ranks, .channel = TENSOR_CHANNEL, .run = run}, context, .settings = settings};
    struct span order;
    kiln_error err;
    struct meeting orders = briefing(&part);
    if (meeting_receive(&orders, 0, 0, &order, &err) != KILN_OK) return;
    part.order = order.data;
    part.share = share_of(&part, ranks_self(ranks));
    part.inputs = CLI_NEW(kiln_tensor, part.order->input_count);
    end_part(&part, part.share.count ? follow_once(&part, &err) : KILN_OK, &err);
    for (size_t i = 0; i < part.order->input_count; i++) ranks_release(part.inputs[i].data);
    ranks_release(order.data);
  }
}
