#include <errno.h>
#include <malloc.h>
#include <openssl/ssl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api/context.h"
#include "base/clock.h"
#include "base/log.h"
#include "runtime/machine.h"
#include "serve/net/transport.h"

enum { ACCEPTS_AT_ONCE = 64, QUIET_SWEEPS = 2 };
static const double accept_retry_seconds = 0.1, draining_sweep_seconds = 0.02, poll_seconds = 100e-6;

static _Thread_local const struct net_server *served_here;

void server_ring(struct net_server *server) {
  if (served_here == server) {
    event_active(server->mail, EV_TIMEOUT, 0);
  } else {
    eventfd_write(server->doorbell, 1);
  }
}

void net_stop(struct net_server *server) {
  server->stopping = true;
  server_ring(server);
}

void net_set_ready(struct net_server *server, bool ready) {
  server->unready = !ready;
  server_ring(server);
}

// ---- Events ----

static void on_acceptable(evutil_socket_t unused, short what, void *argument) {
  (void)unused, (void)what;
  struct door *door = argument;
  for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
    int fd = accept4(door->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EAGAIN || errno == ECONNABORTED)) break;
    if (fd < 0) { // Out of descriptors or memory. The socket stays readable, so watching it would spin.
      log_line(LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
      event_assign(door->acceptable, door->server->events, -1, 0, on_acceptable, door);
      timer_start(door->acceptable, accept_retry_seconds);
      return;
    }
    connection_open(door->server, (enum net_door)(door - door->server->doors), fd);
  }
  event_assign(door->acceptable, door->server->events, door->listener.fd, EV_READ, on_acceptable, door);
  event_add(door->acceptable, NULL);
}

static void begin_draining(struct net_server *server) {
  server->draining = true;
  server->announced_ready = true; // So that every watcher hears of it.
  for (struct door *door = server->doors; door < server->doors + NET_DOOR_COUNT; door++) {
    if (door->acceptable) event_del(door->acceptable);
    listener_close(&door->listener);
  }
  struct connection *connection;
  TAILQ_FOREACH(connection, &server->connections, link) connection_drain(connection);
  timer_start(server->grace, server->options.grace_seconds);
  timer_start(server->sweep, draining_sweep_seconds);
}

static void end_if_drained(struct net_server *server) {
  server->has_ended |= server->draining && !server->rpc_count && TAILQ_EMPTY(&server->connections);
}

static void on_mail(evutil_socket_t fd, short what, void *argument) {
  struct net_server *server = argument;
  if (what & EV_READ) eventfd_read(fd, &(eventfd_t){0});
  if (server->stopping && !server->draining) begin_draining(server);
  health_announce(server);
  server->deliveries++;
  server->delivering = true;
  mailbox_deliver(server);
  while (!LIST_EMPTY(&server->unflushed)) connection_flush(LIST_FIRST(&server->unflushed));
  server->delivering = false;
  end_if_drained(server);
}

static void give_back_memory(struct work_item *item) {
  context_drop_idle_buffers(((struct tidying *)item)->context);
  malloc_trim(0);
}

static void on_sweep(evutil_socket_t fd, short what, void *argument) {
  (void)fd, (void)what;
  struct net_server *server = argument;
  for (struct connection *connection = TAILQ_FIRST(&server->connections), *next; connection; connection = next) {
    next = TAILQ_NEXT(connection, link);
    connection_sweep(connection);
  }
  if (server->quiet_sweeps < QUIET_SWEEPS && !work_outstanding(server->work) &&
      ++server->quiet_sweeps == QUIET_SWEEPS) {
    work_submit(server->work, &server->tidying.item, NULL);
  }
  end_if_drained(server);
}

static void on_grace_over(evutil_socket_t fd, short what, void *argument) {
  (void)fd, (void)what;
  struct net_server *server = argument;
  server->has_ended = true;
}

static void on_signal(evutil_socket_t number, short what, void *argument) {
  struct net_server *server = argument;
  if (server->signalled) on_grace_over(number, what, server);
  server->signalled = true;
  net_stop(server);
}

// ---- Creating and ending ----

static bool create_events(struct net_server *server) {
  struct event_config *config = event_config_new();
  if (!config) return false;
  event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK);
  struct event_base *events = server->events = event_base_new_with_config(config);
  event_config_free(config);
  if (!events) return false;
  server->mail = event_new(events, server->doorbell, EV_READ | EV_PERSIST, on_mail, server);
  server->sweep = event_new(events, -1, EV_PERSIST, on_sweep, server);
  server->grace = evtimer_new(events, on_grace_over, server);
  server->signals[0] = evsignal_new(events, SIGTERM, on_signal, server);
  server->signals[1] = evsignal_new(events, SIGINT, on_signal, server);
  return server->mail && server->sweep && server->grace && server->signals[0] && server->signals[1] &&
         event_add(server->mail, NULL) == 0 && event_add(server->signals[0], NULL) == 0 &&
         event_add(server->signals[1], NULL) == 0 &&
         timer_start(server->sweep, server->options.stall_seconds / STALL_SWEEPS);
}

static kiln_status open_door(struct net_server *server, enum net_door which, const char *address, kiln_error *err) {
  if (!address) return KILN_OK;
  struct door *door = &server->doors[which];
  door->server = server;
  TRY(listener_open(address, !server->options.token && !server->options.insecure, &door->listener, err));
  door->acceptable = event_new(server->events, door->listener.fd, EV_READ, on_acceptable, door);
  return door->acceptable && event_add(door->acceptable, NULL) == 0 ? KILN_OK : kiln_no_memory(err);
}

static kiln_status set_up(struct net_server *server, kiln_error *err) {
  struct net_options *options = &server->options;
  if (server->doorbell < 0) return kiln_fail_errno(err, "cannot create the event loop");
  if (options->token && !(options->token = arena_string(&server->arena, options->token))) return kiln_no_memory(err);
  if (!(server->scratch = malloc(SCRATCH_BYTES)) || !create_events(server)) return kiln_no_memory(err);
  if (options->certificate_path) {
    const char *key_path = options->key_path ? options->key_path : options->certificate_path;
    TRY(tls_create(options->certificate_path, key_path, &server->tls, err));
  }
  TRY(work_create(server->budget.context, &server->work, err));
  TRY(health_add(server, err));
  TRY(open_door(server, NET_GRPC, options->grpc_address, err));
  return open_door(server, NET_HTTP, options->http_address, err);
}

kiln_status net_create(kiln_context *context, const struct net_options *options, struct net_server **out,
                       kiln_error *err) {
  struct net_server *server = *out = calloc(1, sizeof *server);
  if (!server) return kiln_no_memory(err);
  server->options = *options;
  if (!options->memory_limit) server->options.memory_limit = machine_memory() / 2;
  if (!options->request_limit) server->options.request_limit = 1 << 30;
  if (!options->stall_seconds) server->options.stall_seconds = 60;
  if (!options->grace_seconds) server->options.grace_seconds = 30;
  server->budget = (struct budget){.context = context, .limit = server->options.memory_limit};
  server->tidying = (struct tidying){{give_back_memory, WORK_WAITS}, context};
  pthread_mutex_init(&server->mutex, NULL);
  STAILQ_INIT(&server->mailbox);
  TAILQ_INIT(&server->connections);
  server->doorbell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
  kiln_status status = set_up(server, err);
  if (status == KILN_OK) return status;
  net_release(server);
  *out = NULL;
  return status;
}

void net_release(struct net_server *server) {
  if (!server) return;
  server->stopping = true;
  while (!TAILQ_EMPTY(&server->connections)) connection_close(TAILQ_FIRST(&server->connections));
  work_release(server->work);
  for (int door = 0; door < NET_DOOR_COUNT; door++) {
    event_release(server->doors[door].acceptable);
    listener_close(&server->doors[door].listener);
  }
  struct event *events[] = {server->mail, server->sweep, server->grace, server->signals[0], server->signals[1]};
  for (size_t i = 0; i < COUNT_OF(events); i++) event_release(events[i]);
  if (server->events) event_base_free(server->events);
  if (server->doorbell >= 0) close(server->doorbell);
  SSL_CTX_free(server->tls);
  pthread_mutex_destroy(&server->mutex);
  arena_free(&server->arena);
  free(server->scratch);
  free(server);
}

kiln_status net_add_service(struct net_server *server, const struct rpc_method *methods, size_t method_count,
                            void *service, kiln_error *err) {
  for (size_t i = 0; i < method_count; i++) {
    if (!LIST_PUSH(&server->arena, &server->routes, (struct rpc_route){&methods[i], service}))
      return kiln_no_memory(err);
  }
  return KILN_OK;
}

// Waking an idle core takes longer than a small call. So while requests follow one another closely, and no work needs
// the core, the loop polls for the next.
static int run_loop(struct net_server *server) {
  bool may_poll = machine_cpus() > 1, is_brisk = false;
  for (double last_delivery = 0; !server->has_ended;) {
    uint64_t deliveries = server->deliveries;
    if (event_base_loop(server->events, is_brisk ? EVLOOP_NONBLOCK : EVLOOP_ONCE) < 0) return -1;
    double now = clock_seconds();
    is_brisk = may_poll && now - last_delivery < poll_seconds && !work_outstanding(server->work);
    if (server->deliveries != deliveries) {
      last_delivery = now;
    } else if (is_brisk) {
      sched_yield(); // The client may be waiting for this very core.
    }
  }
  return 0;
}

kiln_status net_run(struct net_server *server, kiln_error *err) {
  served_here = server;
  server->connection_limit = connection_limit(&server->budget);
  health_announce(server);
  int result = run_loop(server);
  served_here = NULL;
  if (result < 0) return kiln_fail_errno(err, "the event loop failed");
  if (!server->rpc_count) return KILN_OK;
  return kiln_fail(err, KILN_DEADLINE_EXCEEDED, "stopped with calls still under way: %zu", server->rpc_count);
}

bool net_stopping(const struct net_server *server) { return server->stopping; }

bool net_ready(const struct net_server *server) { return !server->unready && !server->stopping; }
const struct net_counters *net_counters(const struct net_server *server) { return &server->counters; }

const char *net_address(const struct net_server *server, enum net_door door) {
  return server->doors[door].server ? server->doors[door].listener.address : NULL;
}

int net_port(const struct net_server *server, enum net_door door) { return server->doors[door].listener.port; }
struct budget *net_budget(struct net_server *server) { return &server->budget; }
struct work *net_work(const struct net_server *server) { return server->work; }
