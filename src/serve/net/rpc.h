// One call from a client, as a service sees it.
//
//   static void echo(struct rpc *rpc, struct block *request) {
//     struct reply reply = {0};
//     reply_lend(&reply, request, block_span(request));
//     rpc_reply(rpc, &reply);
//   }
//   static const struct rpc_method methods[] = {{"/Example/Echo", RPC_UNARY, .receive = echo}};
//
// From its first callback on, the service owes a call one of rpc_reply(), rpc_finish() or rpc_fail(), even if it has
// been cancelled. The call stays valid until then, and during its callbacks and deferred work. Every function here may
// be called from any thread, and none blocks or calls back.
#ifndef KILN_SERVE_NET_RPC_H
#define KILN_SERVE_NET_RPC_H

#include "serve/net/message.h"
#include "serve/net/work.h"

enum { RPC_STATUS_COUNT = 17 };
const char *rpc_status_name(size_t status); // Such as "NOT_FOUND".

struct rpc;

enum rpc_kind {
  RPC_UNARY,  // One request. There may be any number of replies.
  RPC_STREAM, // Any number of requests and replies. The next request waits for any deferred work.
  RPC_HTTP,   // Plain HTTP, whose body is the one request. Takes `path` and, if that ends in '/', all under it.
};

// The callbacks run on the event loop, and must not take long. Only `receive` is required, and `end` for a stream.
struct rpc_method {
  const char *path;
  enum rpc_kind kind;
  bool open;    // For health probes: needs no token, takes little, and sees no header but ":method" and ":path".
  bool endless; // A stream that clients keep open. A server that is stopping cancels it as soon as it is idle.
  // A whole request, inflated. It is borrowed: block_retain() keeps it.
  void (*receive)(struct rpc *rpc, struct block *request);
  // A stream has no more requests, or was cancelled, and none of its deferred work is left. Comes once, unless the
  // call has been finished by then.
  void (*end)(struct rpc *rpc);
  // The client has gone or the deadline has passed, and the call is not finished. Replies are dropped from now on.
  void (*cancel)(struct rpc *rpc);
  // Frees what rpc_state() holds, if that is not NULL, after all else.
  void (*release)(void *state);
};

struct net_server *rpc_server(const struct rpc *rpc);
const struct rpc_method *rpc_method(const struct rpc *rpc);
void *rpc_service(const struct rpc *rpc); // As given to net_add_service().
void **rpc_state(struct rpc *rpc);        // The service's own, and NULL at first.
// A header's first value, or NULL. `name` is in lower case. ":method" and ":path" work for every protocol.
const char *rpc_header(const struct rpc *rpc, const char *name);
bool rpc_cancelled(const struct rpc *rpc);

// Has another thread run `work`, even if the call is cancelled meanwhile. `seconds` is as in struct work_item. Fails if
// the queue is full.
kiln_status rpc_defer(struct rpc *rpc, double seconds, void (*work)(struct rpc *rpc, void *argument), void *argument,
                      kiln_error *err);

// Keeps the call valid, and a stream from ending, for work that later requests need not wait for.
void rpc_hold(struct rpc *rpc);
void rpc_let_go(struct rpc *rpc);

// Sends one of several replies, and empties *reply. If there is no memory for it, the client gets that error and the
// call is cancelled.
void rpc_send(struct rpc *rpc, struct reply *reply);
// Whether the client is behind with reading. A stream gets no requests meanwhile; a source of many replies should wait.
bool rpc_congested(const struct rpc *rpc);

// Each ends the call, and only the first of them counts. A failure is logged.
void rpc_reply(struct rpc *rpc, struct reply *reply); // rpc_send(), then rpc_finish().
void rpc_finish(struct rpc *rpc);
void rpc_fail(struct rpc *rpc, const kiln_error *err);
// Logs a failure that does not end the call.
void rpc_log(const struct rpc *rpc, kiln_status status, const char *message);

// ---- Plain HTTP. A failure's body is {"error": MESSAGE} ----

// For the reply, which is JSON unless "content-type" is set. `name` is in lower case. Neither may come from outside.
void rpc_set_header(struct rpc *rpc, const char *name, const char *value);
// rpc_fail(), with another HTTP status than the one that the error's stands for.
void rpc_fail_http(struct rpc *rpc, int http_status, const kiln_error *err);

#endif
