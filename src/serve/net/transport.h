// What the parts of the network core share. Unless it says otherwise, all of it belongs to the event loop's thread.
//
// Bytes go from a connection through its wire protocol and the intake to a service. Whatever then happens to a call, on
// any thread, puts it in the server's mailbox. Only the mailbox answers calls and frees them, and it then writes to
// each connection once, so no callback finds its call gone and small replies share a system call.
#ifndef KILN_SERVE_NET_TRANSPORT_H
#define KILN_SERVE_NET_TRANSPORT_H

#include <event2/buffer.h>
#include <event2/event.h>
#include <openssl/types.h>
#include <pthread.h>
#include <sys/queue.h>
#include <sys/uio.h>

#include "serve/net/listener.h"
#include "serve/net/server.h"

enum {
  GRPC_PREFIX_BYTES = 5,
  HEADER_LIMIT = 16 << 10,
  SCRATCH_BYTES = 128 << 10,
  OUTPUT_HIGH_WATER = 1 << 20, // Nothing more is put in a connection's output while it holds this much.
  STALL_SWEEPS = 4,            // A client is dropped once it has made no progress for more than this many.
};

static inline bool timer_start(struct event *timer, double seconds) {
  int64_t microseconds = (int64_t)(1e6 * (seconds < 1e9 ? seconds : 1e9));
  return event_add(timer, &(struct timeval){microseconds / 1000000, microseconds % 1000000}) == 0;
}

static inline void event_release(struct event *event) {
  if (event) event_free(event);
}

// ---- The server ----

struct rpc_route {
  const struct rpc_method *method;
  void *service;
};

struct door {
  struct net_server *server;
  struct listener listener;
  struct event *acceptable;
};

struct tidying {
  struct work_item item;
  kiln_context *context;
};

struct net_server {
  struct net_options options; // With the defaults filled in.
  struct budget budget;
  struct work *work;
  struct arena arena;
  LIST(struct rpc_route) routes;
  SSL_CTX *tls; // Or NULL.
  struct door doors[NET_DOOR_COUNT];

  struct event_base *events;
  struct event *mail, *sweep, *grace, *signals[2];
  TAILQ_HEAD(, connection) connections; // The one that has been out of use longest comes first.
  LIST_HEAD(, connection) unflushed;
  size_t connection_limit;
  size_t rpc_count;
  int quiet_sweeps; // Since the last request.
  struct tidying tidying;
  char *scratch; // What connections read into.
  bool delivering, draining, signalled, has_ended;
  bool announced_ready; // To those who watch its health.
  uint64_t deliveries;

  // For any thread.
  atomic_bool stopping, unready;
  struct net_counters counters;
  int doorbell; // An eventfd.
  pthread_mutex_t mutex;
  STAILQ_HEAD(mailbox, rpc) mailbox; // Under the mutex.
};

// Has the loop look at its mailbox. From any thread.
void server_ring(struct net_server *server);

kiln_status health_add(struct net_server *server, kiln_error *err);
void health_announce(struct net_server *server); // If it has become ready, or begun to stop.

// The caller frees *out, even on failure.
kiln_status tls_create(const char *certificate_path, const char *key_path, SSL_CTX **out, kiln_error *err);

// ---- Connections ----

struct connection {
  struct net_server *server;
  enum net_door door;
  int fd;
  SSL *tls;
  struct event *readable, *writable;
  struct evbuffer *output;
  const struct wire *wire; // NULL until the first bytes tell which.
  void *session;           // The wire's own.
  char greeting[3];
  size_t greeting_size;
  LIST_HEAD(, rpc) rpcs;
  size_t backlog; // Bytes in its calls' outboxes.
  int stalled_sweeps;
  bool deaf, awaits_writable, read_awaits_writable, is_unflushed;
  bool finishing; // Nothing will follow what is in the output.
  bool lingering; // All is sent. Closing with input unread could destroy that, so input is discarded for a while.
  TAILQ_ENTRY(connection) link;
  LIST_ENTRY(connection) unflushed_link;
};

// HTTP/2 or HTTP/1.1. Those that return false have failed, and the connection is closed.
struct wire {
  bool (*open)(struct connection *connection);
  void (*close)(struct connection *connection);
  bool (*receive)(struct connection *connection, const char *data, size_t size);
  // Where the next bytes belong, if they are sure to be part of a request. They are then read there and never copied.
  struct iovec (*landing)(struct connection *connection);
  bool (*produce)(struct connection *connection); // Fills the output, up to its high water.
  void (*drain)(struct connection *connection);   // Takes no more calls, and finishes after the last.

  void (*respond)(struct rpc *rpc);               // It has more in its outbox, or its outcome.
  void (*reset)(struct rpc *rpc);                 // Gives up on it, sending nothing more.
  void (*consumed)(struct rpc *rpc, size_t size); // So the client may send as much again.
};

extern const struct wire http1_wire, http2_wire;

size_t connection_limit(const struct budget *budget);
void connection_open(struct net_server *server, enum net_door door, int fd); // Takes over the descriptor.
void connection_close(struct connection *connection);
void connection_listen(struct connection *connection, bool wanted); // Stops reading from it, or starts again.
void connection_note_use(struct connection *connection);
void connection_flush_soon(struct connection *connection);
void connection_flush(struct connection *connection); // May close it.
void connection_drain(struct connection *connection);
void connection_sweep(struct connection *connection); // May close it.

// ---- Calls ----

struct intake {
  size_t limit;
  bool may_be_compressed;
  uint8_t prefix[GRPC_PREFIX_BYTES];
  size_t prefix_size;
  struct block *message; // Being filled, or whole and waiting for the end of a unary call.
  size_t filled;
  struct evbuffer *held; // What came while a stream was paused. Flow control bounds it.
  bool inflating;
  bool client_done, done; // The last byte has come; the last request has been delivered.
};

// A reply on its way out.
struct outgoing {
  STAILQ_ENTRY(outgoing) link;
  struct reply reply;
  uint8_t prefix[GRPC_PREFIX_BYTES];
  size_t prefix_left, bytes_sent, loans_sent, loan_offset;
  size_t left, charged;
  bool is_late; // It came after the outcome, and is dropped.
};

STAILQ_HEAD(outbox, outgoing);

struct outcome {
  kiln_status status;
  int http_status;
  char *message; // NULL on success, or if memory ran out.
};

struct rpc {
  struct net_server *server;
  struct rpc_route route; // Empty unless it was admitted.
  void *state;
  struct writer headers, reply_headers; // Names and values, each with its zero byte.
  size_t header_size;                   // Including any that were past the limit.
  bool has_headers, is_grpc;

  struct connection *connection; // NULL once the wire is done with it.
  LIST_ENTRY(rpc) link;
  int32_t stream_id;
  struct event *deadline;
  struct intake intake;
  struct outbox outbox;
  size_t outbox_size, charged;
  int stalled_sweeps;
  size_t progress; // Bytes that have moved since the client last counted as not stalled.
  bool responding; // The response's headers have gone to the wire.
  bool concluded;  // The outbox holds all that is left to send, and `outcome` may be read.
  bool started, told_cancel, told_end;

  // For any thread.
  atomic_bool cancelled, decided, finished; // The outcome is set; the service has let go.
  atomic_int deferred, holds;
  atomic_size_t unsent;
  // Under the server's mutex.
  bool in_mailbox;
  STAILQ_ENTRY(rpc) mailbox_link;
  struct outbox posted;
  struct block *inflated;
  struct outcome outcome;
};

struct rpc *rpc_open(struct connection *connection); // NULL when memory runs out.
// Appends to the names and values.
void rpc_header_append(struct rpc *rpc, const void *text, size_t size);
// The first name if `name` is NULL, or else the one after it and *value. NULL at the end.
const char *header_next(const struct writer *headers, const char *name, const char **value);
// Once the headers are whole: routes the call, or aborts it.
void rpc_admit(struct rpc *rpc);
// Fails the call, whatever its service does. An `http_status` of 0 follows from the error. From any thread.
void rpc_abort(struct rpc *rpc, int http_status, const kiln_error *err);
// Aborts it, and sends no more of a reply that is under way.
void rpc_abandon(struct rpc *rpc, const kiln_error *err);
void rpc_detach(struct rpc *rpc); // The wire is done with it.
void rpc_post(struct rpc *rpc);   // Puts it in the mailbox. From any thread.
void rpc_post_inflated(struct rpc *rpc, struct block *request);
// `moved` bytes of a request or of replies that have `whole` have come or gone.
void rpc_note_progress(struct rpc *rpc, size_t moved, size_t whole);
void rpc_sweep(struct rpc *rpc);
void mailbox_deliver(struct net_server *server);

// The request's bytes, as they come.
void intake_receive(struct rpc *rpc, const char *data, size_t size);
void intake_end(struct rpc *rpc);
struct iovec intake_landing(const struct rpc *rpc);
kiln_status intake_expect_body(struct rpc *rpc, int *http_status, kiln_error *err);
// Delivers `inflated`, if not NULL, and then what was held, for as long as the service keeps up.
void intake_resume(struct rpc *rpc, struct block *inflated);
bool intake_is_idle(const struct rpc *rpc); // Between two requests of a stream.
bool intake_awaits_client(const struct rpc *rpc);
void intake_clear(struct rpc *rpc);

kiln_status inflate_request(struct block *compressed, size_t limit, struct block **out, kiln_error *err);

// Takes over *reply, even on failure.
kiln_status outgoing_create(struct rpc *rpc, struct reply *reply, struct outgoing **out, kiln_error *err);
void outbox_put(struct rpc *rpc, struct outgoing *outgoing);
// Moves the next bytes to the connection's output. False when memory runs out.
bool outbox_move(struct rpc *rpc, size_t size);
void outbox_clear(struct rpc *rpc);

// ---- Responses, in terms of no wire ----

enum { RESPONSE_MAX_FIELDS = 8 };

struct response_fields {
  const char *names[RESPONSE_MAX_FIELDS], *values[RESPONSE_MAX_FIELDS];
  size_t count;
  char status[4], length[24];
  char message[3 * sizeof(kiln_error)]; // Percent-encoded.
};

// The first is ":status". A failed HTTP call has its outbox replaced by the error.
void response_head(struct rpc *rpc, struct response_fields *out);
void response_add_trailers(const struct rpc *rpc, struct response_fields *out);
int http_status_for(kiln_status status);

#endif
