// The service's two faces.
#ifndef KILN_SERVE_INFERENCE_PROTOCOLS_H
#define KILN_SERVE_INFERENCE_PROTOCOLS_H

#include "serve/inference/infer.h"

kiln_status grpc_add(struct repository *repository, kiln_error *err);
void grpc_infer(struct rpc *rpc, struct block *request);
void grpc_stream_infer(struct rpc *rpc, struct block *request);

kiln_status http_add(struct repository *repository, kiln_error *err);
void http_infer(struct rpc *rpc, struct block *request);
// Reads the model's name and version from the call's path, into the arena. They are empty if it has none.
kiln_status http_read_path(const struct rpc *rpc, struct arena *arena, const char **name, const char **version,
                           kiln_error *err);

#endif
