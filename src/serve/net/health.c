// grpc.health.v1.Health. Each service is serving whenever the server is ready.
#include <string.h>

#include "health.pb-c.h"
#include "serve/net/transport.h"

static bool has_service(const struct net_server *server, const char *name) {
  size_t size = strlen(name);
  for (size_t i = 0; size && i < server->routes.count; i++) {
    const struct rpc_method *method = server->routes.items[i].method;
    if (method->kind != RPC_HTTP && strncmp(method->path + 1, name, size) == 0 && method->path[1 + size] == '/') {
      return true;
    }
  }
  return !size;
}

static void send_status(struct rpc *rpc, Health__Response__Status status) {
  Health__Response response = HEALTH__RESPONSE__INIT;
  response.status = status;
  struct reply reply = {0};
  reply_pack(&reply, &response.base, NULL, 0);
  rpc_send(rpc, &reply);
}

static void send_readiness(struct rpc *rpc, bool ready) {
  send_status(rpc, ready ? HEALTH__RESPONSE__STATUS__SERVING : HEALTH__RESPONSE__STATUS__NOT_SERVING);
}

static kiln_status report(struct rpc *rpc, struct block *request, bool must_exist, kiln_error *err) {
  struct decoded decoded;
  kiln_status status = request_decode(request, &health__request__descriptor, &decoded, err);
  const char *name = status == KILN_OK ? ((const Health__Request *)decoded.message)->service : NULL;
  if (name && has_service(rpc->server, name)) {
    rpc->state = rpc; // Marks those who hear of changes.
    send_readiness(rpc, must_exist ? net_ready(rpc->server) : rpc->server->announced_ready);
  } else if (name && must_exist) {
    status = kiln_fail(err, KILN_NOT_FOUND, "there is no service '%.200s'", name);
  } else if (name) {
    send_status(rpc, HEALTH__RESPONSE__STATUS__SERVICE_UNKNOWN);
  }
  decoded_release(&decoded);
  return status;
}

static void check(struct rpc *rpc, struct block *request) {
  kiln_error err;
  if (report(rpc, request, true, &err) == KILN_OK) {
    rpc_finish(rpc);
  } else {
    rpc_fail(rpc, &err);
  }
}

static void watch(struct rpc *rpc, struct block *request) {
  kiln_error err;
  if (report(rpc, request, false, &err) != KILN_OK) {
    rpc_fail(rpc, &err);
  } else if (rpc->server->draining) {
    rpc_finish(rpc);
  }
}

static const struct rpc_method methods[] = {
    {"/grpc.health.v1.Health/Check", RPC_UNARY, .receive = check, .open = true},
    {"/grpc.health.v1.Health/Watch", RPC_UNARY, .receive = watch, .cancel = rpc_finish, .open = true, .endless = true},
};

kiln_status health_add(struct net_server *server, kiln_error *err) {
  return net_add_service(server, methods, COUNT_OF(methods), NULL, err);
}

void health_announce(struct net_server *server) {
  bool ready = !server->unready && !server->draining;
  if (ready == server->announced_ready) return;
  server->announced_ready = ready;
  struct connection *connection;
  struct rpc *rpc;
  TAILQ_FOREACH(connection, &server->connections, link) {
    LIST_FOREACH(rpc, &connection->rpcs, link) {
      if (!rpc->started || rpc->finished || rpc->route.method->receive != watch) continue;
      if (rpc->state) send_readiness(rpc, ready);
      if (server->draining) rpc_finish(rpc);
    }
  }
}
