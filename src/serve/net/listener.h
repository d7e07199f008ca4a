// Listening sockets.
#ifndef KILN_SERVE_NET_LISTENER_H
#define KILN_SERVE_NET_LISTENER_H

#include "base/error.h"

struct listener {
  bool is_open;
  int fd, port;
  char address[128]; // As bound.
};

// Takes an address as in struct net_options. The socket does not block.
kiln_status listener_open(const char *address, bool loopback_only, struct listener *out, kiln_error *err);
void listener_close(struct listener *listener); // Also removes a Unix socket's file.

#endif
