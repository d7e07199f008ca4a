// Moves bytes between a socket and its wire protocol. libevent's bufferevents read 4 KiB at a time and only into their
// own memory, so the reads are made here.
#include <errno.h>
#include <linux/sockios.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "serve/net/transport.h"

enum {
  CONNECTION_BYTES = 64 << 10, // Charged for its sessions and buffers.
  TURN_BYTES = 1 << 20,        // After moving this much one way, it lets the others go first.
  SMALLEST_LANDING = 32 << 10,
  AFTER_LANDING_BYTES = 64, // Enough for the next frame's header.
  TLS_RECORD_BYTES = 16 << 10,
};

// What a read or a write gives when it moves no bytes.
enum { ENDED = 0, WOULD_BLOCK = -1 };

static ssize_t socket_result(ssize_t result) {
  if (result >= 0) return result;
  return errno == EAGAIN || errno == EINTR ? WOULD_BLOCK : ENDED;
}

static void watch_writable(struct connection *c, bool wanted) {
  if (wanted == c->awaits_writable) return;
  c->awaits_writable = wanted;
  if (wanted) {
    event_add(c->writable, NULL);
  } else {
    event_del(c->writable);
  }
}

static ssize_t tls_result(struct connection *c, int result) {
  if (result > 0) return result;
  int reason = SSL_get_error(c->tls, result);
  if (reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE) return WOULD_BLOCK;
  const char *text = ERR_reason_error_string(ERR_peek_error());
  if (text && !c->wire) log_line(LOG_INFO, "a TLS handshake failed: %s", text);
  ERR_clear_error();
  return ENDED;
}

// ---- Reading ----

static bool feed(struct connection *c, const char *data, size_t size) {
  if (c->finishing) return true;
  if (!c->wire) {
    size_t taken = smaller(size, sizeof c->greeting - c->greeting_size);
    memcpy(c->greeting + c->greeting_size, data, taken);
    if ((c->greeting_size += taken) < sizeof c->greeting) return true;
    c->wire = memcmp(c->greeting, "PRI", sizeof c->greeting) == 0 ? &http2_wire : &http1_wire;
    c->stalled_sweeps = 0;
    if (!c->wire->open(c) || !c->wire->receive(c, c->greeting, sizeof c->greeting)) return false;
    return feed(c, data + taken, size - taken);
  }
  return !size || c->wire->receive(c, data, size);
}

// Sets *more if the socket may hold more.
static ssize_t read_once(struct connection *c, bool *more) {
  struct iovec parts[2] = {{0}, {c->server->scratch, SCRATCH_BYTES}};
  struct iovec landing = c->wire && !c->finishing ? c->wire->landing(c) : parts[0];
  if (landing.iov_len >= SMALLEST_LANDING) {
    parts[0] = (struct iovec){landing.iov_base, smaller(landing.iov_len, TURN_BYTES)};
    parts[1].iov_len = AFTER_LANDING_BYTES;
  }
  ssize_t size;
  if (c->tls && !c->lingering) {
    struct iovec *part = &parts[parts[0].iov_len ? 0 : 1]; // Either takes a whole record, so OpenSSL keeps none back.
    size = tls_result(c, SSL_read(c->tls, part->iov_base, (int)part->iov_len));
    c->read_awaits_writable = size == WOULD_BLOCK && SSL_want_write(c->tls);
    *more = true;
  } else {
    size = socket_result(readv(c->fd, parts, 2));
    *more = (size_t)size == parts[0].iov_len + parts[1].iov_len;
  }
  if (size <= 0) return size;
  size_t landed = smaller((size_t)size, parts[0].iov_len);
  bool fed = (!landed || feed(c, parts[0].iov_base, landed)) && feed(c, parts[1].iov_base, (size_t)size - landed);
  return fed ? size : ENDED;
}

static void on_readable(evutil_socket_t fd, short what, void *argument) {
  (void)fd, (void)what;
  struct connection *c = argument;
  bool more = true;
  for (ssize_t total = 0, size; more && total < TURN_BYTES && !c->deaf; total += size) {
    size = read_once(c, &more);
    if (size == WOULD_BLOCK) break;
    if (size == ENDED) {
      connection_close(c);
      return;
    }
  }
  connection_flush_soon(c);
}

void connection_listen(struct connection *c, bool wanted) {
  if (wanted != c->deaf) return;
  c->deaf = !wanted;
  if (wanted) {
    event_add(c->readable, NULL);
  } else {
    event_del(c->readable);
  }
}

// ---- Writing ----

static ssize_t write_once(struct connection *c) {
  if (!c->tls) return socket_result(evbuffer_write(c->output, c->fd));
  size_t size = smaller(evbuffer_get_length(c->output), TLS_RECORD_BYTES);
  const void *record = evbuffer_pullup(c->output, (ssize_t)size);
  ssize_t written = record ? tls_result(c, SSL_write(c->tls, record, (int)size)) : ENDED;
  if (written > 0) evbuffer_drain(c->output, (size_t)written);
  return written;
}

static void linger(struct connection *c) {
  if (c->tls && SSL_shutdown(c->tls) < 0) ERR_clear_error();
  shutdown(c->fd, SHUT_WR);
  c->lingering = true;
  c->stalled_sweeps = 0;
  connection_listen(c, true);
}

// False if the connection has failed.
static bool write_turn(struct connection *c) {
  for (ssize_t total = 0, size;; total += size) {
    if (c->wire && !c->finishing && !c->wire->produce(c)) return false;
    if (!evbuffer_get_length(c->output) || total >= TURN_BYTES) return true;
    size = write_once(c);
    if (size <= 0) return size == WOULD_BLOCK;
    c->stalled_sweeps = 0;
  }
}

static void forget_unflushed(struct connection *c) {
  if (c->is_unflushed) LIST_REMOVE(c, unflushed_link);
  c->is_unflushed = false;
}

void connection_flush(struct connection *c) {
  forget_unflushed(c);
  if (!write_turn(c)) {
    connection_close(c);
    return;
  }
  bool is_empty = !evbuffer_get_length(c->output);
  watch_writable(c, !is_empty || c->read_awaits_writable);
  if (is_empty && c->finishing && !c->lingering) linger(c);
}

void connection_flush_soon(struct connection *c) {
  if (c->is_unflushed) return;
  c->is_unflushed = true;
  LIST_INSERT_HEAD(&c->server->unflushed, c, unflushed_link);
  if (!c->server->delivering) server_ring(c->server);
}

static void on_writable(evutil_socket_t fd, short what, void *argument) {
  struct connection *c = argument;
  if (c->read_awaits_writable) {
    c->read_awaits_writable = false;
    on_readable(fd, what, c);
  } else {
    connection_flush(c);
  }
}

// ---- From first to last ----

// Requests need the rest of the memory, and loading a model needs descriptors.
size_t connection_limit(const struct budget *budget) {
  struct rlimit files = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return smaller(budget->limit / 2 / CONNECTION_BYTES, files.rlim_cur - files.rlim_cur / 4);
}

void connection_note_use(struct connection *c) {
  TAILQ_REMOVE(&c->server->connections, c, link);
  TAILQ_INSERT_TAIL(&c->server->connections, c, link);
}

// Anyone may send a probe, so that is no claim to a connection.
static bool is_in_use(const struct connection *c) {
  const struct rpc *rpc;
  LIST_FOREACH(rpc, &c->rpcs, link) {
    if (rpc->route.method && !rpc->route.method->open) return true;
  }
  return evbuffer_get_length(c->output);
}

static kiln_status make_room(struct net_server *server, kiln_error *err) {
  for (size_t in_use = 0; server->counters.connections >= server->connection_limit;) {
    if (in_use == server->counters.connections) {
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "%zu are in use, which is the limit", in_use);
    }
    struct connection *oldest = TAILQ_FIRST(&server->connections);
    if (is_in_use(oldest)) {
      connection_note_use(oldest);
      in_use++;
    } else {
      connection_close(oldest);
    }
  }
  return budget_charge(&server->budget, CONNECTION_BYTES, err);
}

void connection_open(struct net_server *server, enum net_door door, int fd) {
  kiln_error err;
  struct connection *c = calloc(1, sizeof *c);
  if ((c ? make_room(server, &err) : kiln_no_memory(&err)) != KILN_OK) {
    log_line(LOG_WARNING, "refused a connection: %s", err.message);
    close(fd);
    free(c);
    return;
  }
  *c = (struct connection){
      .server = server,
      .door = door,
      .fd = fd,
      .tls = server->tls ? SSL_new(server->tls) : NULL,
      .readable = event_new(server->events, fd, EV_READ | EV_PERSIST, on_readable, c),
      .writable = event_new(server->events, fd, EV_WRITE | EV_PERSIST, on_writable, c),
      .output = evbuffer_new(),
  };
  TAILQ_INSERT_TAIL(&server->connections, c, link);
  server->counters.connections++;
  if (c->tls) SSL_set_accept_state(c->tls);
  bool secured = !server->tls || (c->tls && SSL_set_fd(c->tls, fd));
  if (!secured || !c->readable || !c->writable || !c->output || event_add(c->readable, NULL) != 0) connection_close(c);
}

void connection_close(struct connection *c) {
  if (c->wire) c->wire->close(c);
  while (!LIST_EMPTY(&c->rpcs)) rpc_detach(LIST_FIRST(&c->rpcs));
  forget_unflushed(c);
  TAILQ_REMOVE(&c->server->connections, c, link);
  c->server->counters.connections--;
  event_release(c->readable);
  event_release(c->writable);
  if (c->output) evbuffer_free(c->output);
  SSL_free(c->tls);
  close(c->fd);
  budget_refund(&c->server->budget, CONNECTION_BYTES);
  free(c);
}

void connection_drain(struct connection *c) {
  if (c->wire) {
    c->wire->drain(c);
  } else {
    c->finishing = true;
  }
  struct rpc *rpc;
  LIST_FOREACH(rpc, &c->rpcs, link) rpc_post(rpc);
  connection_flush_soon(c);
}

static bool peer_has_everything(const struct connection *c) {
  int unacknowledged = 0;
  return c->server->doors[c->door].listener.port == 0 || ioctl(c->fd, SIOCOUTQ, &unacknowledged) != 0 ||
         unacknowledged == 0;
}

void connection_sweep(struct connection *c) {
  bool stalled;
  if (c->server->draining) { // Sweeps are now frequent, and the grace period bounds all else.
    stalled = c->lingering && peer_has_everything(c);
  } else {
    stalled = !c->wire || c->lingering || evbuffer_get_length(c->output);
    for (struct rpc *rpc = LIST_FIRST(&c->rpcs), *next; rpc; rpc = next) {
      next = LIST_NEXT(rpc, link);
      rpc_sweep(rpc);
    }
  }
  if (stalled && ++c->stalled_sweeps > STALL_SWEEPS) connection_close(c);
}
