// A call's life: what services may do to it from any thread, and the mailbox in which the loop hears of that.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "serve/net/text.h"
#include "serve/net/transport.h"

enum { CONGESTED_BYTES = 1 << 20, LEAST_PROGRESS_DIVISOR = 256 };

struct net_server *rpc_server(const struct rpc *rpc) { return rpc->server; }
const struct rpc_method *rpc_method(const struct rpc *rpc) { return rpc->route.method; }
void *rpc_service(const struct rpc *rpc) { return rpc->route.service; }
void **rpc_state(struct rpc *rpc) { return &rpc->state; }
bool rpc_cancelled(const struct rpc *rpc) { return rpc->cancelled; }
bool rpc_congested(const struct rpc *rpc) { return rpc->unsent > CONGESTED_BYTES; }

// ---- From any thread ----

static void lock(struct rpc *rpc) { pthread_mutex_lock(&rpc->server->mutex); }

// The call may be freed as soon as the lock is given up.
static void post_and_unlock(struct rpc *rpc) {
  struct net_server *server = rpc->server;
  bool was_empty = STAILQ_EMPTY(&server->mailbox);
  if (!rpc->in_mailbox) STAILQ_INSERT_TAIL(&server->mailbox, rpc, mailbox_link);
  bool is_news = was_empty && !rpc->in_mailbox;
  rpc->in_mailbox = true;
  pthread_mutex_unlock(&server->mutex);
  if (is_news) server_ring(server);
}

void rpc_post(struct rpc *rpc) {
  lock(rpc);
  post_and_unlock(rpc);
}

void rpc_post_inflated(struct rpc *rpc, struct block *request) {
  lock(rpc);
  rpc->inflated = request;
  post_and_unlock(rpc);
}

// Under the lock. `err` is NULL for success.
static void decide(struct rpc *rpc, int http_status, const kiln_error *err) {
  if (rpc->decided) return;
  rpc->outcome.status = err ? err->status : KILN_OK;
  rpc->outcome.http_status = http_status ? http_status : http_status_for(rpc->outcome.status);
  rpc->outcome.message = err ? strdup(err->message) : NULL;
  if (rpc->outcome.message) make_utf8(rpc->outcome.message);
  rpc->decided = true;
}

void rpc_abort(struct rpc *rpc, int http_status, const kiln_error *err) {
  lock(rpc);
  decide(rpc, http_status, err);
  rpc->cancelled = true;
  post_and_unlock(rpc);
}

// Queues the reply, if there is one, and then finishes the call if it is the last.
static void hand_over(struct rpc *rpc, struct reply *reply, bool is_last) {
  kiln_error err;
  struct outgoing *outgoing = NULL;
  if (reply && outgoing_create(rpc, reply, &outgoing, &err) != KILN_OK) rpc_abort(rpc, 0, &err);
  lock(rpc);
  if (outgoing) {
    outgoing->is_late = rpc->decided;
    STAILQ_INSERT_TAIL(&rpc->posted, outgoing, link);
  }
  if (is_last) {
    decide(rpc, 0, NULL);
    rpc->finished = true;
  }
  post_and_unlock(rpc);
}

void rpc_send(struct rpc *rpc, struct reply *reply) { hand_over(rpc, reply, false); }
void rpc_reply(struct rpc *rpc, struct reply *reply) { hand_over(rpc, reply, true); }
void rpc_finish(struct rpc *rpc) { hand_over(rpc, NULL, true); }
void rpc_fail(struct rpc *rpc, const kiln_error *err) { rpc_fail_http(rpc, 0, err); }

void rpc_fail_http(struct rpc *rpc, int http_status, const kiln_error *err) {
  lock(rpc);
  decide(rpc, http_status, err);
  rpc->finished = true;
  post_and_unlock(rpc);
}

void rpc_set_header(struct rpc *rpc, const char *name, const char *value) {
  write_bytes(&rpc->reply_headers, name, strlen(name) + 1);
  write_bytes(&rpc->reply_headers, value, strlen(value) + 1);
}

struct deferral {
  struct work_item item;
  struct rpc *rpc;
  void (*work)(struct rpc *rpc, void *argument);
  void *argument;
};

static void end_deferral(struct deferral *deferral) {
  struct rpc *rpc = deferral->rpc;
  free(deferral);
  lock(rpc);
  rpc->deferred--;
  post_and_unlock(rpc);
}

static void run_deferral(struct work_item *item) {
  struct deferral *deferral = (struct deferral *)item;
  deferral->work(deferral->rpc, deferral->argument);
  end_deferral(deferral);
}

kiln_status rpc_defer(struct rpc *rpc, double seconds, void (*work)(struct rpc *rpc, void *argument), void *argument,
                      kiln_error *err) {
  struct deferral *deferral = malloc(sizeof *deferral);
  if (!deferral) return kiln_no_memory(err);
  *deferral = (struct deferral){{run_deferral, seconds}, rpc, work, argument};
  rpc->deferred++;
  kiln_status status = work_submit(rpc->server->work, &deferral->item, err);
  if (status != KILN_OK) end_deferral(deferral);
  return status;
}

void rpc_hold(struct rpc *rpc) { rpc->holds++; }

void rpc_let_go(struct rpc *rpc) {
  lock(rpc);
  rpc->holds--;
  post_and_unlock(rpc);
}

// ---- On the loop ----

// Deferred work may take a hold before it ends, so that is read first.
static bool has_work(const struct rpc *rpc) { return rpc->deferred || rpc->holds; }

struct rpc *rpc_open(struct connection *connection) {
  struct rpc *rpc = calloc(1, sizeof *rpc);
  if (!rpc) return NULL;
  rpc->server = connection->server;
  rpc->connection = connection;
  STAILQ_INIT(&rpc->outbox);
  STAILQ_INIT(&rpc->posted);
  LIST_INSERT_HEAD(&connection->rpcs, rpc, link);
  rpc->server->rpc_count++;
  return rpc;
}

void rpc_log(const struct rpc *rpc, kiln_status status, const char *message) {
  const char *path = rpc_header(rpc, ":path");
  // Cancelling is how a client ends a stream that has no other end.
  bool is_usual = status == KILN_CANCELLED && (!rpc->route.method || rpc->route.method->endless);
  log_line(is_usual ? LOG_INFO : LOG_WARNING, "%.200s: %s: %s", path ? path : "a request", rpc_status_name(status),
           message ? message : "out of memory");
}

void rpc_detach(struct rpc *rpc) {
  if (rpc->outbox_size && rpc->concluded && rpc->outcome.status == KILN_OK) {
    rpc_log(rpc, KILN_CANCELLED, "the client did not take its reply");
  }
  outbox_clear(rpc);
  LIST_REMOVE(rpc, link);
  rpc->connection = NULL;
  event_release(rpc->deadline);
  rpc->deadline = NULL;
  static const kiln_error gone = {KILN_CANCELLED, "the client has gone, or has cancelled the call"};
  rpc_abort(rpc, 0, &gone);
}

void rpc_abandon(struct rpc *rpc, const kiln_error *err) {
  bool can_answer = rpc->has_headers && !rpc->outbox_size && !rpc->concluded;
  rpc_abort(rpc, 0, err);
  if (can_answer) return;
  connection_flush_soon(rpc->connection);
  rpc->connection->wire->reset(rpc);
}

// A trickle is a stall too, or a byte now and then would keep a large buffer for ever.
void rpc_note_progress(struct rpc *rpc, size_t moved, size_t whole) {
  if ((rpc->progress += moved) < whole / LEAST_PROGRESS_DIVISOR) return;
  rpc->progress = 0;
  rpc->stalled_sweeps = 0;
}

void rpc_sweep(struct rpc *rpc) {
  bool unread = rpc->outbox_size;
  if (!unread && !intake_awaits_client(rpc)) rpc->stalled_sweeps = 0;
  if (rpc->stalled_sweeps++ <= STALL_SWEEPS) return;
  kiln_error err;
  error_set(&err, KILN_DEADLINE_EXCEEDED, "the client has %s %s for %g s", unread ? "read" : "sent",
            rpc->progress ? "next to nothing" : "nothing", rpc->server->options.stall_seconds);
  rpc_abandon(rpc, &err);
}

static void tell_service(struct rpc *rpc) {
  const struct rpc_method *method = rpc->route.method;
  if (!rpc->started) return;
  if (rpc->server->draining && method->endless && !rpc->decided && !has_work(rpc) && !rpc->intake.done &&
      intake_is_idle(rpc)) {
    rpc_abort(rpc, 0, &(kiln_error){KILN_UNAVAILABLE, "the server is stopping"});
  }
  if (rpc->cancelled && !rpc->finished && !rpc->told_cancel) {
    rpc->told_cancel = true;
    if (method->cancel) method->cancel(rpc);
  }
  bool is_over = rpc->cancelled || rpc->intake.done;
  if (method->kind == RPC_STREAM && is_over && !has_work(rpc) && !rpc->finished && !rpc->told_end) {
    rpc->told_end = true;
    method->end(rpc);
  }
}

static void destroy(struct rpc *rpc) {
  if (rpc->state && rpc->route.method->release) rpc->route.method->release(rpc->state);
  intake_clear(rpc);
  budget_refund(&rpc->server->budget, rpc->charged);
  writer_free(&rpc->headers);
  writer_free(&rpc->reply_headers);
  free(rpc->outcome.message);
  rpc->server->rpc_count--;
  free(rpc);
}

static void advance(struct rpc *rpc) {
  struct outbox posted = STAILQ_HEAD_INITIALIZER(posted);
  lock(rpc);
  rpc->in_mailbox = false;
  STAILQ_CONCAT(&posted, &rpc->posted);
  struct block *inflated = rpc->inflated;
  rpc->inflated = NULL;
  bool concludes = rpc->decided && !rpc->concluded;
  bool is_unused = !rpc->connection && !has_work(rpc) && (rpc->finished || !rpc->started);
  pthread_mutex_unlock(&rpc->server->mutex);

  bool has_news = concludes || !STAILQ_EMPTY(&posted);
  for (struct outgoing *outgoing = STAILQ_FIRST(&posted), *next; outgoing; outgoing = next) {
    next = STAILQ_NEXT(outgoing, link);
    outbox_put(rpc, outgoing);
  }
  rpc->concluded |= concludes;
  if (concludes) rpc->server->counters.calls[rpc->outcome.status]++;
  if (concludes && rpc->outcome.status != KILN_OK) rpc_log(rpc, rpc->outcome.status, rpc->outcome.message);
  intake_resume(rpc, inflated);
  if (is_unused) {
    destroy(rpc);
    return;
  }
  tell_service(rpc);
  if (!rpc->connection) return;
  connection_flush_soon(rpc->connection);
  if (has_news) rpc->connection->wire->respond(rpc);
}

void mailbox_deliver(struct net_server *server) {
  struct mailbox taken = STAILQ_HEAD_INITIALIZER(taken);
  pthread_mutex_lock(&server->mutex);
  STAILQ_CONCAT(&taken, &server->mailbox);
  pthread_mutex_unlock(&server->mutex);
  for (struct rpc *rpc = STAILQ_FIRST(&taken), *next; rpc; rpc = next) {
    next = STAILQ_NEXT(rpc, mailbox_link);
    advance(rpc);
  }
}
