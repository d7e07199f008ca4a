// Every request but inference, answered as a protobuf message whichever protocol asked.
#ifndef KILN_SERVE_INFERENCE_QUERIES_H
#define KILN_SERVE_INFERENCE_QUERIES_H

#include "inference.pb-c.h"
#include "serve/inference/repository.h"

struct query;

struct query_kind {
  kiln_status (*answer)(struct query *query, kiln_error *err); // Sets `reply`.
  bool blocks;
};

extern const struct query_kind server_live, server_ready, server_metadata, model_ready, model_metadata, model_config,
    model_statistics, repository_index, model_load, model_unload;

struct query {
  const struct query_kind *kind;
  struct repository *repository;
  struct decoded request; // Its arena holds the strings below, and the reply.
  const char *name, *version, *repository_name;
  bool only_ready, has_parameters;

  void (*send)(struct rpc *rpc, const struct query *query); // The reply, which ends the call.
  struct model_version *found;
  kiln_module *module;
  ProtobufCMessage *reply;
  kiln_error why_not; // If the reply says that something is not ready.
};

// Fills in the kind, what is asked and `send`.
typedef kiln_status query_reader(struct rpc *rpc, struct query *query, kiln_error *err);
void query_start(struct rpc *rpc, struct block *request, query_reader *read);

// Prometheus's text format. Runs as deferred work.
kiln_status metrics_write(struct repository *repository, struct writer *out, kiln_error *err);

#endif
