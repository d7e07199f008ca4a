#ifndef KILN_SERVE_NET_OPTIONS_H
#define KILN_SERVE_NET_OPTIONS_H

#include "kiln/base.h"

// Zero is the default of each. An address is HOST:PORT, [IPV6]:PORT or unix:PATH; port 0 takes any that is free.
struct net_options {
  const char *grpc_address, *http_address; // NULL for none.
  const char *token;                       // If not NULL, calls need "authorization: Bearer TOKEN".
  const char *certificate_path, *key_path; // PEM files, for TLS.
  bool insecure;                           // Allows an address besides loopback with no token.
  size_t memory_limit;                     // Default: half of what the process may use.
  size_t request_limit;                    // Default: 1 GiB.
  double stall_seconds; // After which a client that stops in mid-request or stops reading is dropped. Default: 60.
  double grace_seconds; // That a stopping server gives the calls under way. Default: 30.
};

#endif
