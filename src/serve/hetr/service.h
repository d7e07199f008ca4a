// The Hetr service of nGraph-python: a client uploads graphs, feeds them inputs and collects their results.
#ifndef KILN_SERVE_HETR_SERVICE_H
#define KILN_SERVE_HETR_SERVICE_H

#include "ranks/ranks.h"
#include "serve/net/server.h"

// Zero is the default of each.
struct hetr_options {
  // If not NULL, the server was launched for one client, whose Close stops it. It gets a line with this rank's port.
  const char *port_file;
  bool has_seed;
  uint64_t seed;
  double session_seconds; // After which an idle named session expires. Default: 3600.
};

struct hetr_service;

// Adds the service to a server that has not started. The caller ends *out with hetr_service_release(), even on failure.
kiln_status hetr_service_create(struct net_server *server, struct ranks *ranks, const struct hetr_options *options,
                                struct hetr_service **out, kiln_error *err);
// Between net_run() and net_release(). NULL is allowed.
void hetr_service_release(struct hetr_service *service);

#endif
