#include "serve/inference/queries.h"

#include <stdlib.h>
#include <string.h>

#include "serve/inference/datatypes.h"
#include "serve/inference/generation.h"

enum { MAX_QUERY_BYTES = 16 << 10 };

// A message with its defaults, or NULL.
static void *new_message(struct query *query, const ProtobufCMessageDescriptor *type) {
  void *message = arena_zeroed(&query->request.arena, 1, type->sizeof_message);
  if (message) protobuf_c_message_init(type, message);
  return message;
}

// What a repeated field points to, or NULL.
static void *new_messages(struct query *query, const ProtobufCMessageDescriptor *type, size_t count) {
  void **messages = ARENA_NEW(&query->request.arena, void *, count);
  for (size_t i = 0; messages && i < count; i++) {
    if (!(messages[i] = new_message(query, type))) return NULL;
  }
  return (void *)messages;
}

static void *new_reply(struct query *query, const ProtobufCMessageDescriptor *type) {
  return query->reply = new_message(query, type);
}

// ---- The server ----

static kiln_status answer_live(struct query *query, kiln_error *err) {
  Oip__Live *reply = new_reply(query, &oip__live__descriptor);
  if (!reply) return kiln_no_memory(err);
  reply->live = true;
  return KILN_OK;
}

static kiln_status report_readiness(struct query *query, kiln_error *err) {
  Oip__Ready *reply = new_reply(query, &oip__ready__descriptor);
  if (!reply) return kiln_no_memory(err);
  reply->ready = query->why_not.status == KILN_OK;
  return KILN_OK;
}

static kiln_status answer_ready(struct query *query, kiln_error *err) {
  const struct net_server *server = query->repository->server;
  if (!net_ready(server)) {
    error_set(&query->why_not, KILN_UNAVAILABLE, "the server is %s",
              net_stopping(server) ? "stopping" : "loading its models");
  }
  return report_readiness(query, err);
}

static kiln_status answer_server_metadata(struct query *query, kiln_error *err) {
  static char *extensions[] = {"binary_tensor_data", "model_configuration", "model_repository", "statistics"};
  Oip__ServerMetadata *reply = new_reply(query, &oip__server_metadata__descriptor);
  if (!reply) return kiln_no_memory(err);
  reply->name = "kiln";
  reply->version = KILN_VERSION;
  reply->extensions = extensions;
  reply->n_extensions = COUNT_OF(extensions);
  return KILN_OK;
}

// ---- A model ----

static kiln_status find_model(struct query *query, kiln_error *err) {
  return repository_find(query->repository, query->name, query->version, &query->found, &query->module, err);
}

static kiln_status answer_model_ready(struct query *query, kiln_error *err) {
  find_model(query, &query->why_not);
  return report_readiness(query, err);
}

// Less its first `skipped` sizes. A tensor of any rank is shown as a vector.
static int64_t *shape_of(const kiln_port *port, int skipped, size_t *rank) {
  static const int64_t any_size = -1;
  *rank = port->rank < 0 ? 1 : (size_t)(port->rank - skipped);
  return (int64_t *)(port->rank < 0 ? &any_size : port->shape + skipped);
}

static Oip__TensorMetadata **describe_ports(struct query *query, const kiln_port *ports, size_t count) {
  Oip__TensorMetadata **tensors = (Oip__TensorMetadata **)new_messages(query, &oip__tensor_metadata__descriptor, count);
  for (size_t i = 0; tensors && i < count; i++) {
    tensors[i]->name = (char *)ports[i].name;
    tensors[i]->datatype = (char *)datatypes[ports[i].dtype].name;
    tensors[i]->shape = shape_of(&ports[i], 0, &tensors[i]->n_shape);
  }
  return tensors;
}

static char *platform_of(const struct model_version *version) { return version->is_onnx ? "onnx_onnxv1" : "kiln"; }

static kiln_status answer_model_metadata(struct query *query, kiln_error *err) {
  TRY(find_model(query, err));
  version_views views;
  TRY(repository_list(query->repository, query->name, query->version, &query->request.arena, &views, err));
  const kiln_signature *signature = kiln_module_signature(query->module);
  Oip__ModelMetadata *reply = new_reply(query, &oip__model_metadata__descriptor);
  if (!reply) return kiln_no_memory(err);
  reply->name = (char *)query->name;
  reply->platform = platform_of(query->found);
  reply->inputs = describe_ports(query, signature->inputs, reply->n_inputs = signature->input_count);
  reply->outputs = describe_ports(query, signature->outputs, reply->n_outputs = signature->output_count);
  reply->versions = ARENA_NEW(&query->request.arena, char *, views.count);
  if (!reply->inputs || !reply->outputs || !reply->versions) return kiln_no_memory(err);
  for (size_t i = views.count; i-- > 0;) {
    if (views.items[i].state == VERSION_READY) reply->versions[reply->n_versions++] = views.items[i].version->text;
  }
  return KILN_OK;
}

static kiln_status answer_model_config(struct query *query, kiln_error *err) {
  TRY(find_model(query, err));
  const kiln_signature *signature = kiln_module_signature(query->module);
  Oip__ConfigResponse *reply = new_reply(query, &oip__config_response__descriptor);
  Oip__Config *config = new_message(query, &oip__config__descriptor);
  if (!reply || !config) return kiln_no_memory(err);
  bool batched = is_batched(signature);
  reply->config = config;
  config->name = (char *)query->name;
  config->platform = platform_of(query->found);
  config->backend = "kiln";
  config->max_batch_size = batched ? INT32_MAX : 0;
  config->input = (Oip__InputConfig **)new_messages(query, &oip__input_config__descriptor, signature->input_count);
  config->output = (Oip__OutputConfig **)new_messages(query, &oip__output_config__descriptor, signature->output_count);
  config->model_transaction_policy = new_message(query, &oip__transaction_policy__descriptor);
  if (!config->input || !config->output || !config->model_transaction_policy) return kiln_no_memory(err);
  config->model_transaction_policy->decoupled = is_generative(query->module);
  for (const kiln_port *port = signature->inputs; config->n_input < signature->input_count; port++) {
    Oip__InputConfig *input = config->input[config->n_input++];
    input->name = (char *)port->name;
    input->data_type = datatypes[port->dtype].in_config;
    input->dims = shape_of(port, batched, &input->n_dims);
  }
  for (const kiln_port *port = signature->outputs; config->n_output < signature->output_count; port++) {
    Oip__OutputConfig *output = config->output[config->n_output++];
    output->name = (char *)port->name;
    output->data_type = datatypes[port->dtype].in_config;
    output->dims = shape_of(port, batched, &output->n_dims);
  }
  return KILN_OK;
}

static bool describe_counts(struct query *query, struct model_version *version, Oip__ModelStatistics *out) {
  const struct statistics *counts = &version->statistics;
  Oip__Durations *durations = out->inference_stats = new_message(query, &oip__durations__descriptor);
  if (!durations) return false;
  uint64_t successes = counts->successes;
  out->name = (char *)version->name;
  out->version = version->text;
  out->last_inference = counts->last_ms;
  out->inference_count = counts->items;
  out->execution_count = successes;
  const struct {
    Oip__Duration **place;
    uint64_t count, ns;
  } rows[] = {
      {&durations->success, successes, statistics_success_ns(counts)},
      {&durations->fail, counts->failures, counts->failure_ns},
      {&durations->queue, successes, counts->phase_ns[PHASE_QUEUE]},
      {&durations->compute_input, successes, counts->phase_ns[PHASE_INPUT]},
      {&durations->compute_infer, successes, counts->phase_ns[PHASE_COMPUTE]},
      {&durations->compute_output, successes, counts->phase_ns[PHASE_OUTPUT]},
      {&durations->cache_hit, 0, 0},
      {&durations->cache_miss, 0, 0},
  };
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    Oip__Duration *duration = *rows[i].place = new_message(query, &oip__duration__descriptor);
    if (!duration) return false;
    duration->count = rows[i].count;
    duration->ns = rows[i].ns;
  }
  return true;
}

static kiln_status answer_statistics(struct query *query, kiln_error *err) {
  version_views views;
  TRY(repository_list(query->repository, query->name, query->version, &query->request.arena, &views, err));
  Oip__Statistics *reply = new_reply(query, &oip__statistics__descriptor);
  if (!reply) return kiln_no_memory(err);
  reply->model_stats = (Oip__ModelStatistics **)new_messages(query, &oip__model_statistics__descriptor, views.count);
  if (!reply->model_stats) return kiln_no_memory(err);
  for (size_t i = 0; i < views.count; i++) {
    if (!describe_counts(query, views.items[i].version, reply->model_stats[reply->n_model_stats++]))
      return kiln_no_memory(err);
  }
  return KILN_OK;
}

// ---- The repository ----

static kiln_status answer_index(struct query *query, kiln_error *err) {
  if (query->repository->options.allows_control) TRY(repository_refresh(query->repository, err));
  version_views views;
  TRY(repository_list(query->repository, "", "", &query->request.arena, &views, err));
  Oip__Index *reply = new_reply(query, &oip__index__descriptor);
  if (!reply) return kiln_no_memory(err);
  reply->models = (Oip__IndexEntry **)new_messages(query, &oip__index_entry__descriptor, views.count);
  if (!reply->models) return kiln_no_memory(err);
  for (size_t i = 0; i < views.count; i++) {
    const struct version_view *view = &views.items[i];
    if (query->only_ready && view->state != VERSION_READY) continue;
    Oip__IndexEntry *entry = reply->models[reply->n_models++];
    entry->name = (char *)view->version->name;
    entry->version = view->version->text;
    entry->state = view->state == VERSION_READY ? "READY" : view->state == VERSION_LOADING ? "LOADING" : "UNAVAILABLE";
    entry->reason = (char *)view->reason;
  }
  return KILN_OK;
}

static kiln_status begin_control(struct query *query, kiln_error *err) {
  if (!query->repository->options.allows_control) {
    return kiln_fail(err, KILN_PERMISSION_DENIED, "loading and unloading are off; --model-control turns them on");
  }
  return new_reply(query, &oip__empty__descriptor) ? KILN_OK : kiln_no_memory(err);
}

static kiln_status answer_load(struct query *query, kiln_error *err) {
  TRY(begin_control(query, err));
  if (query->has_parameters) {
    return kiln_fail(err, KILN_UNIMPLEMENTED,
                     "a load takes no configuration or files: models come from the served folder");
  }
  return repository_load(query->repository, query->name, err);
}

static kiln_status answer_unload(struct query *query, kiln_error *err) {
  TRY(begin_control(query, err));
  return repository_unload(query->repository, query->name, err);
}

const struct query_kind server_live = {answer_live, false}, server_ready = {answer_ready, false},
                        server_metadata = {answer_server_metadata, false}, model_ready = {answer_model_ready, false},
                        model_metadata = {answer_model_metadata, false}, model_config = {answer_model_config, false},
                        model_statistics = {answer_statistics, false}, repository_index = {answer_index, true},
                        model_load = {answer_load, true}, model_unload = {answer_unload, true};

// ---- Answering ----

static void release(struct query *query) {
  kiln_module_release(query->module);
  decoded_release(&query->request);
  free(query);
}

static void answer(struct rpc *rpc, void *argument) {
  struct query *query = argument;
  kiln_error err;
  if (query->kind->answer(query, &err) == KILN_OK) {
    query->send(rpc, query);
  } else {
    rpc_fail(rpc, &err);
  }
  release(query);
}

static kiln_status begin(struct rpc *rpc, struct query *query, query_reader *read, kiln_error *err) {
  if (query->request.source->size > MAX_QUERY_BYTES) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "only inference takes more than %d bytes; models cannot be uploaded",
                     MAX_QUERY_BYTES);
  }
  TRY(read(rpc, query, err));
  if (*query->repository_name) return kiln_fail(err, KILN_UNIMPLEMENTED, "repositories have no names");
  if (query->kind->blocks) return rpc_defer(rpc, WORK_WAITS, answer, query, err);
  answer(rpc, query);
  return KILN_OK;
}

void query_start(struct rpc *rpc, struct block *request, query_reader *read) {
  kiln_error err;
  struct query *query = malloc(sizeof *query);
  if (query) {
    *query = (struct query){.repository = rpc_service(rpc),
                            .request.source = block_retain(request),
                            .name = "",
                            .version = "",
                            .repository_name = ""};
  }
  if ((query ? begin(rpc, query, read, &err) : kiln_no_memory(&err)) == KILN_OK) return;
  rpc_fail(rpc, &err);
  if (query) release(query);
}
