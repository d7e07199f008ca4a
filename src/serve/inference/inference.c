#include "serve/inference/protocols.h"

kiln_status inference_add(struct net_server *server, const struct inference_options *options, struct repository **out,
                          kiln_error *err) {
  TRY(repository_create(server, options, out, err));
  TRY(grpc_add(*out, err));
  TRY(http_add(*out, err));
  return repository_start(*out, err);
}
