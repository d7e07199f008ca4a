// The gRPC methods.
#include "serve/inference/protocols.h"
#include "serve/inference/queries.h"

#define PATH(method) "/inference.GRPCInferenceService/" method

static void receive_query(struct rpc *rpc, struct block *request);

// Each begins with its method, so that a call's method leads back to it.
static const struct grpc_query {
  struct rpc_method method;
  const struct query_kind *kind;
  const ProtobufCMessageDescriptor *request;
} queries[] = {
#define QUERY(name, kind, request, ...) \
  {{PATH(name), RPC_UNARY, .receive = receive_query, __VA_ARGS__}, &(kind), &oip__##request##__descriptor}
    QUERY("ServerLive", server_live, empty, .open = true),
    QUERY("ServerReady", server_ready, empty, .open = true),
    QUERY("ServerMetadata", server_metadata, empty),
    QUERY("ModelReady", model_ready, model_request),
    QUERY("ModelMetadata", model_metadata, model_request),
    QUERY("ModelConfig", model_config, model_request),
    QUERY("ModelStatistics", model_statistics, model_request),
    QUERY("RepositoryIndex", repository_index, index_request),
    QUERY("RepositoryModelLoad", model_load, load_request),
    QUERY("RepositoryModelUnload", model_unload, load_request),
};

static const struct rpc_method inference_methods[] = {
    {PATH("ModelInfer"), RPC_UNARY, .receive = grpc_infer},
    {PATH("ModelStreamInfer"), RPC_STREAM, .receive = grpc_stream_infer, .end = rpc_finish, .endless = true},
};

static void send_reply(struct rpc *rpc, const struct query *query) {
  struct reply reply = {0};
  reply_pack(&reply, query->reply, NULL, 0);
  rpc_reply(rpc, &reply);
}

static kiln_status read_query(struct rpc *rpc, struct query *query, kiln_error *err) {
  const struct grpc_query *row = (const struct grpc_query *)rpc_method(rpc);
  query->kind = row->kind;
  query->send = send_reply;
  TRY(decoded_unpack(&query->request, row->request, err));
  if (row->request == &oip__model_request__descriptor) {
    const Oip__ModelRequest *request = query->request.message;
    query->name = request->name;
    query->version = request->version;
  } else if (row->request == &oip__index_request__descriptor) {
    const Oip__IndexRequest *request = query->request.message;
    query->repository_name = request->repository;
    query->only_ready = request->only_ready;
  } else if (row->request == &oip__load_request__descriptor) {
    const Oip__LoadRequest *request = query->request.message;
    query->repository_name = request->repository;
    query->name = request->name;
    query->has_parameters = request->n_parameters;
  }
  return KILN_OK;
}

static void receive_query(struct rpc *rpc, struct block *request) { query_start(rpc, request, read_query); }

kiln_status grpc_add(struct repository *repository, kiln_error *err) {
  TRY(net_add_service(repository->server, inference_methods, COUNT_OF(inference_methods), repository, err));
  for (size_t i = 0; i < COUNT_OF(queries); i++) {
    TRY(net_add_service(repository->server, &queries[i].method, 1, repository, err));
  }
  return KILN_OK;
}
