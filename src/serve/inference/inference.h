// The Open Inference Protocol, over gRPC and HTTP.
#ifndef KILN_SERVE_INFERENCE_INFERENCE_H
#define KILN_SERVE_INFERENCE_INFERENCE_H

#include "serve/net/server.h"

struct inference_options {
  const char *const *paths; // Models, and folders of them. Borrowed until inference_release().
  size_t path_count;
  bool allows_control; // Clients may load and unload.
};

struct repository;

// Adds the service to the server, and starts loading the models on other threads. The server is not ready until each
// has loaded or failed to. The caller ends *out with inference_release(), even on failure.
kiln_status inference_add(struct net_server *server, const struct inference_options *options, struct repository **out,
                          kiln_error *err);
// Whether net_release() would have to wait for a compilation.
bool inference_is_starting(const struct repository *repository);
// After net_release(). NULL is allowed.
void inference_release(struct repository *repository);

#endif
