// Callers do their own talking: each borrows workers, one request at a time, and polls their sockets.
#include "build/worker_pool.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "build/worker_process.h"
#include "runtime/machine.h"

// How often a caller with more requests than workers looks for one that another caller has returned.
static const double lookout_seconds = 0.005;

struct worker {
  struct worker_process process;
  bool lent, has_linker;
  struct request *request;
  double deadline;
  bool is_retry;
};

struct worker_pool {
  struct lock lock;
  struct worker *workers; // NULL until the first request.
  int count;
  double seconds;
  uint64_t next_ticket, now_serving; // Callers with no worker queue for one.
};

// The workers that one caller has borrowed.
struct crew {
  struct worker *workers[WORKER_POOL_MAX_WORKERS];
  size_t count;
};

static void forget_workers(void *owner) {
  struct worker_pool *pool = owner;
  for (int i = 0; pool->workers && i < pool->count; i++) {
    worker_process_forget(&pool->workers[i].process);
    pool->workers[i].lent = false;
  }
  pool->now_serving = pool->next_ticket;
}

struct worker_pool *worker_pool_create(int workers, double seconds) {
  struct worker_pool *pool = malloc(sizeof *pool);
  if (!pool) return NULL;
  *pool = (struct worker_pool){.count = workers, .seconds = seconds};
  lock_create(&pool->lock, forget_workers, pool);
  return pool;
}

void worker_pool_release(struct worker_pool *pool) {
  if (!pool) return;
  for (int i = 0; pool->workers && i < pool->count; i++) worker_process_kill(&pool->workers[i].process);
  for (int i = 0; pool->workers && i < pool->count; i++) {
    if (pool->workers[i].process.started) worker_process_finish(&pool->workers[i].process, NULL);
  }
  lock_destroy(&pool->lock);
  free(pool->workers);
  free(pool);
}

static bool make_workers(struct worker_pool *pool) {
  lock_take(&pool->lock);
  if (!pool->count) pool->count = (int)fmin(machine_cpus(), WORKER_POOL_MAX_WORKERS);
  if (!pool->workers && (pool->workers = calloc((size_t)pool->count, sizeof *pool->workers))) {
    for (int i = 0; i < pool->count; i++) pool->workers[i].process.lock = &pool->lock;
  }
  bool made = pool->workers != NULL;
  lock_give(&pool->lock);
  return made;
}

static bool is_for_linker(enum request_kind kind) { return kind == REQUEST_LINK || kind == REQUEST_START_LINKER; }

// Any worker can do any request, but one that is running does it sooner, and so does a linker that has started.
static int readiness(const struct worker *worker, enum request_kind kind) {
  if (!worker->process.pid) return 0;
  return is_for_linker(kind) && worker->has_linker ? 2 : 1;
}

static struct worker *free_worker(struct worker_pool *pool, enum request_kind kind) {
  struct worker *found = NULL;
  for (struct worker *worker = pool->workers; worker < pool->workers + pool->count; worker++) {
    if (!worker->lent && (!found || readiness(worker, kind) > readiness(found, kind))) found = worker;
  }
  return found;
}

// A caller that has workers must not wait for more, nor take one from a caller that has none.
static struct worker *borrow(struct worker_pool *pool, enum request_kind kind, bool wait) {
  lock_take(&pool->lock);
  struct worker *worker = pool->now_serving == pool->next_ticket ? free_worker(pool, kind) : NULL;
  // It is not worth a new process just to start the linker sooner.
  if (worker && !wait && kind == REQUEST_START_LINKER && !worker->process.pid) worker = NULL;
  if (!worker && wait) {
    uint64_t ticket = pool->next_ticket++;
    while (pool->now_serving != ticket || !(worker = free_worker(pool, kind))) lock_wait(&pool->lock);
    pool->now_serving++;
    lock_notify(&pool->lock);
  }
  if (worker) worker->lent = true;
  if (worker && is_for_linker(kind)) worker->has_linker = kind == REQUEST_START_LINKER;
  lock_give(&pool->lock);
  return worker;
}

static void give_back(struct worker_pool *pool, struct crew *crew, size_t index) {
  lock_take(&pool->lock);
  crew->workers[index]->lent = false;
  lock_notify(&pool->lock);
  lock_give(&pool->lock);
  crew->workers[index] = crew->workers[--crew->count];
}

static kiln_status send_request(const struct worker_pool *pool, struct worker *worker, kiln_error *err);

// Deals with a conversation that broke off for this `cause`. KILN_OK means that it has begun again.
static kiln_status recover(const struct worker_pool *pool, struct worker *worker, kiln_status cause, kiln_error *err) {
  kiln_error ending;
  worker_process_finish(&worker->process, &ending);
  writer_free(&worker->request->reply);
  if (cause == KILN_DEADLINE_EXCEEDED && worker->deadline == worker->request->deadline)
    return kiln_fail(err, cause, "the deadline passed while it was compiling, so the worker was killed");
  if (cause == KILN_DEADLINE_EXCEEDED) {
    return kiln_fail(err, cause, "compiling took longer than the limit of %g s, so the worker was killed",
                     pool->seconds);
  }
  if (cause == KILN_RESOURCE_EXHAUSTED) return kiln_no_memory(err);
  if (ending.status != KILN_UNAVAILABLE) return kiln_fail(err, ending.status, "%s", ending.message);
  if (worker->is_retry) return kiln_fail(err, KILN_UNAVAILABLE, "compiling failed twice: %s", ending.message);
  log_line(LOG_INFO, "%s; trying again", ending.message);
  worker->is_retry = true;
  return send_request(pool, worker, err);
}

static kiln_status send_request(const struct worker_pool *pool, struct worker *worker, kiln_error *err) {
  struct worker_process *process = &worker->process;
  // An idle worker says nothing, so this is one that has ended since its last request.
  if (process->started && poll(&(struct pollfd){process->socket, POLLIN, 0}, 1, 0) > 0) {
    worker_process_finish(process, NULL);
  }
  if (!process->started) TRY(worker_process_start(process, err));
  worker->deadline = clock_seconds() + pool->seconds;
  if (worker->request->deadline) worker->deadline = fmin(worker->deadline, worker->request->deadline);
  kiln_status status =
      message_send(process->socket, (int)worker->request->kind, worker->request->body, worker->deadline);
  return status == KILN_OK ? KILN_OK : recover(pool, worker, status, err);
}

// KILN_OK with the request unanswered means that it is being tried again.
static kiln_status take_reply(const struct worker_pool *pool, struct worker *worker, kiln_error *err) {
  struct request *request = worker->request;
  int code;
  kiln_status status = message_receive(worker->process.socket, &code, &request->reply, worker->deadline);
  if (status != KILN_OK) return recover(pool, worker, status, err);
  worker->request = NULL;
  request->answered = code == KILN_OK;
  if (request->answered) return KILN_OK;
  return kiln_fail(err, (kiln_status)code, "%s", request->reply.data ? request->reply.data : "compiling failed");
}

static kiln_status await_replies(struct worker_pool *pool, struct crew *crew, double until, kiln_error *err) {
  struct pollfd sockets[WORKER_POOL_MAX_WORKERS];
  for (size_t i = 0; i < crew->count; i++) {
    sockets[i] = (struct pollfd){crew->workers[i]->process.socket, POLLIN, 0};
    until = fmin(until, crew->workers[i]->deadline);
  }
  poll(sockets, crew->count, milliseconds_until(until));
  for (size_t i = crew->count; i-- > 0;) {
    struct worker *worker = crew->workers[i];
    if (!sockets[i].revents && clock_seconds() < worker->deadline) continue;
    TRY(take_reply(pool, worker, err));
    if (!worker->request) give_back(pool, crew, i);
  }
  return KILN_OK;
}

static kiln_status run_requests(struct worker_pool *pool, struct crew *crew, struct request *next,
                                const struct request *end, const struct pastime *pastime, kiln_error *err) {
  for (;;) {
    for (; next < end; next++) {
      if (next->answered) continue;
      struct worker *worker = borrow(pool, next->kind, crew->count == 0);
      if (!worker) break;
      crew->workers[crew->count++] = worker;
      worker->request = next;
      worker->is_retry = false;
      TRY(send_request(pool, worker, err));
    }
    if (crew->count == 0) return KILN_OK;
    if (pastime) pastime->run(pastime->state);
    bool could_use_more = next < end && crew->count < (size_t)pool->count;
    TRY(await_replies(pool, crew, could_use_more ? clock_seconds() + lookout_seconds : INFINITY, err));
  }
}

kiln_status worker_pool_run(struct worker_pool *pool, struct request *requests, size_t count,
                            const struct pastime *pastime, kiln_error *err) {
  if (!make_workers(pool)) return kiln_no_memory(err);
  struct crew crew = {.count = 0};
  kiln_status status = run_requests(pool, &crew, requests, requests + count, pastime, err);
  while (crew.count) {
    struct worker *worker = crew.workers[0];
    if (worker->request && worker->process.started) worker_process_finish(&worker->process, NULL);
    give_back(pool, &crew, 0);
  }
  return status;
}
