// From a request's headers to the method that takes it, or to a refusal.
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "serve/net/transport.h"

enum {
  BACKLOG_LIMIT = 256 << 20, // Or a quarter of the budget, if that is less.
  // What anyone may send must not take the memory of those who hold the token.
  PROBE_LIMIT = 1024,
  KEPT_VALUE_BYTES = 200,
};

void rpc_header_append(struct rpc *rpc, const void *text, size_t size) {
  rpc->header_size += size;
  if (rpc->header_size <= HEADER_LIMIT) write_bytes(&rpc->headers, text, size);
}

const char *header_next(const struct writer *headers, const char *name, const char **value) {
  if (!headers->size) return NULL;
  const char *end = headers->data + headers->size;
  name = name ? strchr(*value, 0) + 1 : headers->data;
  return name < end && (*value = strchr(name, 0) + 1) < end ? name : NULL;
}

const char *rpc_header(const struct rpc *rpc, const char *name) {
  for (const char *found = NULL, *value; (found = header_next(&rpc->headers, found, &value));) {
    if (strcasecmp(found, name) == 0) return value;
  }
  return NULL;
}

// Keeps only what a probe or a refusal needs. With HPACK, a few bytes on the wire can stand for all 16 KiB.
static void forget_headers(struct rpc *rpc) {
  static const char *const names[] = {":path", ":method", "expect"};
  struct writer kept = {0};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *value = rpc_header(rpc, names[i]);
    if (value) write_text(&kept, "%s%c%.*s%c", names[i], 0, KEPT_VALUE_BYTES, value, 0);
  }
  writer_free(&rpc->headers);
  rpc->headers = kept;
}

static bool takes(const struct rpc_method *method, const char *path) {
  if (method->kind != RPC_HTTP) return strcmp(method->path, path) == 0;
  size_t size = strlen(method->path);
  return strncmp(method->path, path, size) == 0 && (method->path[size - 1] == '/' || !path[size] || path[size] == '?');
}

static const struct rpc_route *find_route(const struct rpc *rpc, const char *path) {
  const struct net_server *server = rpc->server;
  for (const struct rpc_route *route = server->routes.items; route < server->routes.items + server->routes.count;
       route++) {
    if (rpc->is_grpc == (route->method->kind != RPC_HTTP) && takes(route->method, path)) return route;
  }
  return NULL;
}

static kiln_status check_token(const struct rpc *rpc, kiln_error *err) {
  static const char scheme[] = "Bearer ";
  const char *token = rpc->server->options.token, *given = rpc_header(rpc, "authorization");
  if (!token) {
    // A page from anywhere can have a browser post to loopback, and the browser then says where it is from.
    if (rpc->server->options.insecure || !rpc_header(rpc, "origin")) return KILN_OK;
    return kiln_fail(err, KILN_PERMISSION_DENIED, "requests from web pages need a server with a token");
  }
  if (!given || strncasecmp(given, scheme, strlen(scheme)) != 0) {
    return kiln_fail(err, KILN_UNAUTHENTICATED, "the header 'authorization: Bearer TOKEN' is missing");
  }
  given += strlen(scheme);
  size_t size = strcspn(given, " \t");
  bool is_one_word = !given[size + strspn(given + size, " \t")];
  if (is_one_word && size == strlen(token) && CRYPTO_memcmp(given, token, size) == 0) return KILN_OK;
  return kiln_fail(err, KILN_UNAUTHENTICATED, "the bearer token is wrong");
}

static kiln_status read_encoding(struct rpc *rpc, int *http_status, kiln_error *err) {
  const char *name = rpc_header(rpc, rpc->is_grpc ? "grpc-encoding" : "content-encoding");
  if (!name || strcasecmp(name, "identity") == 0) return KILN_OK;
  rpc->intake.may_be_compressed = true;
  if (strcasecmp(name, "gzip") == 0 || strcasecmp(name, "deflate") == 0) return KILN_OK;
  if (!rpc->is_grpc) *http_status = 415;
  return kiln_fail(err, KILN_UNIMPLEMENTED, "the encoding '%.64s' is neither gzip nor deflate", name);
}

static void on_deadline(evutil_socket_t fd, short what, void *rpc) {
  (void)fd, (void)what;
  rpc_abandon(rpc, &(kiln_error){KILN_DEADLINE_EXCEEDED, "the deadline has passed"});
}

// libevent's clock is coarse, and a call must not be cut short.
static const double clock_tick_seconds = 0.01;

static kiln_status set_deadline(struct rpc *rpc, kiln_error *err) {
  static const char units[] = "HMSmun";
  static const double unit_seconds[] = {3600, 60, 1, 1e-3, 1e-6, 1e-9};
  const char *text = rpc_header(rpc, "grpc-timeout");
  if (!text) return KILN_OK;
  size_t digits = strspn(text, "0123456789");
  const char *unit = text[digits] && !text[digits + 1] ? strchr(units, text[digits]) : NULL;
  if (!digits || !unit) return kiln_fail(err, KILN_INTERNAL, "'%.64s' is not a grpc-timeout", text);
  double seconds = (double)strtoull(text, NULL, 10) * unit_seconds[unit - units];
  rpc->deadline = evtimer_new(rpc->server->events, on_deadline, rpc);
  return rpc->deadline && timer_start(rpc->deadline, seconds + clock_tick_seconds) ? KILN_OK : kiln_no_memory(err);
}

static kiln_status check_room(struct rpc *rpc, int *http_status, kiln_error *err) {
  TRY(writer_status(&rpc->headers, err));
  if (rpc->header_size > HEADER_LIMIT) {
    if (!rpc->is_grpc) *http_status = 431;
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the headers are past the limit of %d bytes", HEADER_LIMIT);
  }
  if (rpc->connection->backlog <= smaller(BACKLOG_LIMIT, rpc->server->budget.limit / 4)) return KILN_OK;
  return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "this connection has yet to read %zu bytes of replies",
                   rpc->connection->backlog);
}

static bool names_grpc(const char *content_type) {
  static const char grpc[] = "application/grpc";
  return content_type && strncmp(content_type, grpc, strlen(grpc)) == 0 && strchr("+;", content_type[strlen(grpc)]);
}

static kiln_status admit(struct rpc *rpc, int *http_status, kiln_error *err) {
  const char *path = rpc_header(rpc, ":path"), *verb = rpc_header(rpc, ":method");
  rpc->is_grpc = rpc->connection->wire == &http2_wire && names_grpc(rpc_header(rpc, "content-type"));
  TRY(check_room(rpc, http_status, err));
  if (!path || !verb) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the request has no path");
  if (!rpc->is_grpc && rpc->connection->door == NET_GRPC) {
    *http_status = 415;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "this address serves only gRPC");
  }
  const struct rpc_route *route = find_route(rpc, path);
  if (!route || !route->method->open) TRY(check_token(rpc, err));
  if (!route && !rpc->is_grpc) return kiln_fail(err, KILN_NOT_FOUND, "nothing is served at this path");
  if (!route) return kiln_fail(err, KILN_UNIMPLEMENTED, "there is no such method");
  if (rpc->is_grpc && strcmp(verb, "POST") != 0) return kiln_fail(err, KILN_INTERNAL, "a gRPC call is a POST");
  rpc->route = *route;
  rpc->intake.limit = smaller(rpc->server->options.request_limit, route->method->open ? PROBE_LIMIT : SIZE_MAX);
  TRY(read_encoding(rpc, http_status, err));
  TRY(rpc->is_grpc ? set_deadline(rpc, err) : intake_expect_body(rpc, http_status, err));
  if (route->method->open) {
    forget_headers(rpc);
  } else {
    connection_note_use(rpc->connection);
  }
  TRY(writer_status(&rpc->headers, err));
  TRY(budget_charge(&rpc->server->budget, sizeof *rpc + rpc->headers.capacity, err));
  rpc->charged = sizeof *rpc + rpc->headers.capacity;
  return KILN_OK;
}

void rpc_admit(struct rpc *rpc) {
  kiln_error err;
  int http_status = 0;
  rpc->has_headers = true;
  rpc->stalled_sweeps = 0;
  if (admit(rpc, &http_status, &err) != KILN_OK) {
    forget_headers(rpc);
    rpc_abort(rpc, http_status, &err);
  } else {
    rpc->started = rpc->route.method->kind == RPC_STREAM;
  }
}
