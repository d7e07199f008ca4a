// From a call's bytes to whole requests: gRPC's framing or an HTTP body, the size limit, and pausing a stream.
#include <stdlib.h>
#include <string.h>

#include "serve/net/transport.h"

enum { FIRST_CHUNKED_BYTES = 4096 };
static const double inflate_seconds_per_byte = 20e-9;

static bool is_stream(const struct rpc *rpc) { return rpc->route.method->kind == RPC_STREAM; }

static bool is_paused(const struct rpc *rpc) {
  return is_stream(rpc) && (rpc->intake.inflating || rpc->deferred || rpc_congested(rpc));
}

static size_t held_size(const struct intake *in) { return in->held ? evbuffer_get_length(in->held) : 0; }

static kiln_status check_size(const struct intake *in, size_t size, int *http_status, kiln_error *err) {
  if (size <= in->limit) return KILN_OK;
  *http_status = 413;
  return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "a request of %zu bytes is past the limit of %zu", size, in->limit);
}

// ---- Whole requests ----

static void deliver(struct rpc *rpc, struct block *request) {
  if (!rpc->decided) {
    rpc->started = true;
    if (!rpc->route.method->open) rpc->server->quiet_sweeps = 0; // Probes never cease.
    rpc->route.method->receive(rpc, request);
  }
  block_release(request);
}

static void inflate_deferred(struct rpc *rpc, void *compressed) {
  kiln_error err;
  struct block *request = NULL;
  kiln_status status = rpc->cancelled ? KILN_OK : inflate_request(compressed, rpc->intake.limit, &request, &err);
  if (status != KILN_OK) rpc_abort(rpc, status == KILN_RESOURCE_EXHAUSTED ? 413 : 0, &err);
  block_release(compressed);
  rpc_post_inflated(rpc, request);
}

static kiln_status complete(struct rpc *rpc, kiln_error *err) {
  struct intake *in = &rpc->intake;
  struct block *message = in->message;
  message->size = in->filled;
  in->message = NULL;
  in->prefix_size = in->filled = 0;
  if (!(rpc->is_grpc ? in->prefix[0] : in->may_be_compressed && message->size)) {
    deliver(rpc, message);
    return KILN_OK;
  }
  in->inflating = true;
  kiln_status status = rpc_defer(rpc, (double)message->size * inflate_seconds_per_byte, inflate_deferred, message, err);
  if (status != KILN_OK) block_release(message);
  return status;
}

// ---- Bytes ----

static size_t fill(struct intake *in, const char *data, size_t size) {
  char *place = (char *)in->message->data + in->filled;
  size = smaller(size, in->message->size - in->filled);
  if (place != data) memcpy(place, data, size); // Or it landed there.
  in->filled += size;
  return size;
}

static kiln_status begin_message(struct rpc *rpc, kiln_error *err) {
  struct intake *in = &rpc->intake;
  size_t size = (size_t)in->prefix[1] << 24 | (size_t)in->prefix[2] << 16 | (size_t)in->prefix[3] << 8 | in->prefix[4];
  if (in->prefix[0] > 1) return kiln_fail(err, KILN_INTERNAL, "a message has the unknown flags %#x", in->prefix[0]);
  if (in->prefix[0] && !in->may_be_compressed) {
    return kiln_fail(err, KILN_INTERNAL, "a message is compressed, but no grpc-encoding says how");
  }
  TRY(check_size(in, size, &(int){0}, err));
  return block_create_for_message(&rpc->server->budget, size, &in->message, err);
}

// Takes bytes until there are none or the stream pauses.
static kiln_status take_messages(struct rpc *rpc, struct span *rest, kiln_error *err) {
  struct intake *in = &rpc->intake;
  while (rest->size && !rpc->decided && (in->prefix_size || !is_paused(rpc))) {
    size_t taken;
    if (!in->message) {
      taken = smaller(rest->size, GRPC_PREFIX_BYTES - in->prefix_size);
      memcpy(in->prefix + in->prefix_size, rest->data, taken);
      if ((in->prefix_size += taken) == GRPC_PREFIX_BYTES) TRY(begin_message(rpc, err));
    } else if (!(taken = fill(in, rest->data, rest->size))) {
      return kiln_fail(err, KILN_INTERNAL, "this method takes one request, and got more");
    }
    *rest = span_piece(*rest, taken, SIZE_MAX);
    rpc->connection->wire->consumed(rpc, taken);
    if (in->message && in->filled == in->message->size && is_stream(rpc)) TRY(complete(rpc, err));
  }
  return KILN_OK;
}

static kiln_status hold(struct rpc *rpc, struct span bytes, kiln_error *err) {
  struct intake *in = &rpc->intake;
  TRY(budget_charge(&rpc->server->budget, bytes.size, err));
  if (!in->held) in->held = evbuffer_new();
  if (in->held && evbuffer_add(in->held, bytes.data, bytes.size) == 0) return KILN_OK;
  budget_refund(&rpc->server->budget, bytes.size);
  return kiln_no_memory(err);
}

static kiln_status take_grpc(struct rpc *rpc, struct span rest, kiln_error *err) {
  if (!held_size(&rpc->intake)) TRY(take_messages(rpc, &rest, err));
  return rest.size && !rpc->decided ? hold(rpc, rest, err) : KILN_OK;
}

// The wire has checked that a body is no longer than it was said to be.
static kiln_status take_body(struct rpc *rpc, struct span bytes, int *http_status, kiln_error *err) {
  struct intake *in = &rpc->intake;
  size_t needed = in->filled + bytes.size;
  if (needed > in->message->size) {
    TRY(check_size(in, needed, http_status, err));
    TRY(block_grow(&in->message, in->filled, smaller(2 * needed + FIRST_CHUNKED_BYTES, in->limit), err));
  }
  fill(in, bytes.data, bytes.size);
  rpc->connection->wire->consumed(rpc, bytes.size);
  return KILN_OK;
}

kiln_status intake_expect_body(struct rpc *rpc, int *http_status, kiln_error *err) {
  const char *length = rpc_header(rpc, "content-length");
  size_t size = length ? strtoull(length, NULL, 10) : 0;
  TRY(check_size(&rpc->intake, size, http_status, err));
  return block_create_for_message(&rpc->server->budget, size, &rpc->intake.message, err);
}

void intake_receive(struct rpc *rpc, const char *data, size_t size) {
  if (rpc->decided) return;
  kiln_error err;
  int http_status = 0;
  struct span bytes = {data, size};
  rpc_note_progress(rpc, size, rpc->intake.message ? rpc->intake.message->size : 0);
  kiln_status status = rpc->is_grpc ? take_grpc(rpc, bytes, &err) : take_body(rpc, bytes, &http_status, &err);
  if (status != KILN_OK) rpc_abort(rpc, http_status, &err);
}

struct iovec intake_landing(const struct rpc *rpc) {
  const struct intake *in = &rpc->intake;
  if (rpc->decided || !in->message || held_size(in)) return (struct iovec){0};
  return (struct iovec){(char *)in->message->data + in->filled, in->message->size - in->filled};
}

// ---- The end ----

static kiln_status finish(struct rpc *rpc, kiln_error *err) {
  struct intake *in = &rpc->intake;
  if (!in->client_done || in->done || held_size(in) || in->inflating || rpc->decided) return KILN_OK;
  in->done = true;
  if (!rpc->is_grpc) return complete(rpc, err);
  if (in->prefix_size && !(in->message && in->filled == in->message->size)) {
    return kiln_fail(err, KILN_INTERNAL, "the request is truncated: it ends %zu bytes into a message",
                     in->prefix_size + in->filled);
  }
  if (!is_stream(rpc)) {
    return in->message ? complete(rpc, err) : kiln_fail(err, KILN_INTERNAL, "the call ended with no request");
  }
  rpc_post(rpc);
  return KILN_OK;
}

void intake_end(struct rpc *rpc) {
  kiln_error err;
  rpc->intake.client_done = true;
  if (finish(rpc, &err) != KILN_OK) rpc_abort(rpc, 0, &err);
}

static kiln_status take_held(struct rpc *rpc, kiln_error *err) {
  struct intake *in = &rpc->intake;
  while (held_size(in) && !rpc->decided) {
    struct evbuffer_iovec first;
    evbuffer_peek(in->held, -1, NULL, &first, 1);
    struct span rest = {first.iov_base, first.iov_len};
    TRY(take_messages(rpc, &rest, err));
    evbuffer_drain(in->held, first.iov_len - rest.size);
    budget_refund(&rpc->server->budget, first.iov_len - rest.size);
    if (rest.size) break;
  }
  return finish(rpc, err);
}

void intake_resume(struct rpc *rpc, struct block *inflated) {
  kiln_error err;
  if (inflated) {
    rpc->intake.inflating = false;
    deliver(rpc, inflated);
  }
  if (rpc->decided) {
    intake_clear(rpc);
  } else if (take_held(rpc, &err) != KILN_OK) {
    rpc_abort(rpc, 0, &err);
  }
}

bool intake_is_idle(const struct rpc *rpc) {
  return !rpc->intake.prefix_size && !rpc->intake.inflating && !held_size(&rpc->intake);
}

bool intake_awaits_client(const struct rpc *rpc) {
  if (rpc->intake.client_done) return false;
  return !rpc->route.method || !is_stream(rpc) || rpc->intake.prefix_size;
}

void intake_clear(struct rpc *rpc) {
  struct intake *in = &rpc->intake;
  block_release(in->message);
  in->message = NULL;
  if (!in->held) return;
  budget_refund(&rpc->server->budget, held_size(in));
  evbuffer_free(in->held);
  in->held = NULL;
}
