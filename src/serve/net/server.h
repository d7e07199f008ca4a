// A server of gRPC and HTTP on one event loop.
#ifndef KILN_SERVE_NET_SERVER_H
#define KILN_SERVE_NET_SERVER_H

#include "serve/net/options.h"
#include "serve/net/rpc.h"

struct net_server;

// Listens at once, so clients may connect before net_run(). The context must outlive the server.
kiln_status net_create(kiln_context *context, const struct net_options *options, struct net_server **out,
                       kiln_error *err);
// Waits for deferred work. Services must have released their blocks. NULL is allowed.
void net_release(struct net_server *server);

// Before net_run(). The table is borrowed. The health service reports on each gRPC service by its name.
kiln_status net_add_service(struct net_server *server, const struct rpc_method *methods, size_t method_count,
                            void *service, kiln_error *err);

// Serves on the calling thread until SIGTERM, SIGINT or net_stop(), then finishes the calls under way. If the grace
// period or a second signal cuts that short, it is KILN_DEADLINE_EXCEEDED: work may still be running, so the caller
// should exit and release nothing. SIGPIPE must be ignored.
kiln_status net_run(struct net_server *server, kiln_error *err);

// ---- From any thread ----

void net_stop(struct net_server *server);
bool net_stopping(const struct net_server *server);
// What health probes are told. A server is ready unless this says otherwise, or it is stopping.
void net_set_ready(struct net_server *server, bool ready);
bool net_ready(const struct net_server *server);

struct net_counters {
  atomic_size_t connections;
  atomic_uint_least64_t calls[RPC_STATUS_COUNT]; // That have ended.
};

const struct net_counters *net_counters(const struct net_server *server);

enum net_door { NET_GRPC, NET_HTTP, NET_DOOR_COUNT };
// As bound, or NULL and 0 if there is no such listener. A Unix socket's port is 0.
const char *net_address(const struct net_server *server, enum net_door door);
int net_port(const struct net_server *server, enum net_door door);

struct budget *net_budget(struct net_server *server);
struct work *net_work(const struct net_server *server);

#endif
