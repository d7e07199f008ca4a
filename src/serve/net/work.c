// One queue, and threads that start as they are needed. Computing items take a seat, of which there is one for each
// core and one more, the express seat, for an item far shorter than all that are running.
#include "serve/net/work.h"

#include <math.h>
#include <stdlib.h>

#include "api/context.h"
#include "base/clock.h"
#include "base/error.h"
#include "runtime/lock.h"

enum {
  QUEUE_LIMIT = 1024,
  WAITING_LIMIT = 64,
  EXPRESS_RATIO = 10,
  PATIENCE = 4, // An item lets shorter ones pass for this many times its own length.
};

struct queued {
  struct work_item *item;
  double seconds, due;
};

struct work {
  pthread_mutex_t mutex;
  pthread_cond_t runnable;
  struct thread_pool *kernel_threads;
  int cores, computing, waiting;
  double *seats; // The estimates of the items that are computing.
  pthread_t *threads;
  int thread_count, idle_count;
  bool summoned; // A thread has been woken or started, and has yet to look at the queue.
  bool closing;
  size_t queued_count;
  struct queued queue[QUEUE_LIMIT];
};

static int thread_limit(const struct work *work) { return work->cores + 1 + WAITING_LIMIT; }

kiln_status work_create(kiln_context *context, struct work **out, kiln_error *err) {
  struct work *work = *out = calloc(1, sizeof *work);
  if (!work) return kiln_no_memory(err);
  pthread_mutex_init(&work->mutex, NULL);
  pthread_cond_init(&work->runnable, NULL);
  work->kernel_threads = context->builder.runtime->host.threads;
  work->cores = kiln_context_threads(context);
  work->seats = calloc((size_t)work->cores + 1, sizeof *work->seats);
  work->threads = calloc((size_t)thread_limit(work), sizeof *work->threads);
  if (work->seats && work->threads) return KILN_OK;
  work_release(work);
  *out = NULL;
  return kiln_no_memory(err);
}

// The longest estimate that may start computing now.
static double longest_admitted(const struct work *work) {
  if (work->computing < work->cores) return INFINITY;
  if (work->computing > work->cores) return -INFINITY;
  double shortest = INFINITY;
  for (int i = 0; i < work->computing; i++) shortest = fmin(shortest, work->seats[i]);
  return shortest / EXPRESS_RATIO;
}

static struct queued *next_runnable(struct work *work) {
  double longest = longest_admitted(work);
  struct queued *best = NULL;
  for (struct queued *entry = work->queue; entry < work->queue + work->queued_count; entry++) {
    bool may_start = entry->seconds < 0 ? work->waiting < WAITING_LIMIT : entry->seconds <= longest;
    if (may_start && (!best || entry->due < best->due)) best = entry;
  }
  return best;
}

static void *serve_queue(void *argument);

// One thread at a time is called for, and calls for the next.
static void summon(struct work *work) {
  if (work->summoned || work->closing || !next_runnable(work)) return;
  if (work->idle_count) {
    work->summoned = true;
    pthread_cond_signal(&work->runnable);
  } else if (work->thread_count < thread_limit(work) &&
             thread_start(&work->threads[work->thread_count], "kiln-requests", serve_queue, work) == 0) {
    work->summoned = true;
    work->thread_count++;
  }
}

static void take_seat(struct work *work, double seconds) {
  if (seconds < 0) {
    work->waiting++;
  } else {
    work->seats[work->computing++] = seconds;
    thread_pool_occupy(work->kernel_threads, 1);
  }
}

static void leave_seat(struct work *work, double seconds) {
  if (seconds < 0) {
    work->waiting--;
    return;
  }
  int seat = 0;
  while (work->seats[seat] != seconds) seat++;
  work->seats[seat] = work->seats[--work->computing];
  thread_pool_occupy(work->kernel_threads, -1);
}

static void run_unlocked(struct work *work, struct queued *entry) {
  struct queued taken = *entry;
  *entry = work->queue[--work->queued_count];
  take_seat(work, taken.seconds);
  summon(work);
  pthread_mutex_unlock(&work->mutex);
  taken.item->run(taken.item);
  pthread_mutex_lock(&work->mutex);
  leave_seat(work, taken.seconds);
}

static void *serve_queue(void *argument) {
  struct work *work = argument;
  pthread_mutex_lock(&work->mutex);
  for (;;) {
    work->summoned = false;
    for (struct queued *entry; (entry = next_runnable(work));) run_unlocked(work, entry);
    if (work->closing) break;
    work->idle_count++;
    pthread_cond_wait(&work->runnable, &work->mutex);
    work->idle_count--;
  }
  pthread_mutex_unlock(&work->mutex);
  return NULL;
}

kiln_status work_submit(struct work *work, struct work_item *item, kiln_error *err) {
  double seconds = isnan(item->seconds) ? 0 : item->seconds;
  struct queued entry = {item, seconds, clock_seconds() + PATIENCE * fmax(seconds, 0)};
  kiln_status status = KILN_OK;
  pthread_mutex_lock(&work->mutex);
  if (work->queued_count == QUEUE_LIMIT) {
    status = kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the server is busy: %d requests are waiting", QUEUE_LIMIT);
  } else {
    work->queue[work->queued_count++] = entry;
    summon(work);
    if (!work->thread_count) {
      work->queued_count--;
      status = kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the system refuses to start a thread");
    }
  }
  pthread_mutex_unlock(&work->mutex);
  return status;
}

size_t work_outstanding(struct work *work) {
  pthread_mutex_lock(&work->mutex);
  size_t count = work->queued_count + (size_t)work->computing + (size_t)work->waiting;
  pthread_mutex_unlock(&work->mutex);
  return count;
}

void work_release(struct work *work) {
  if (!work) return;
  pthread_mutex_lock(&work->mutex);
  work->closing = true;
  pthread_cond_broadcast(&work->runnable);
  pthread_mutex_unlock(&work->mutex);
  for (int i = 0; i < work->thread_count; i++) pthread_join(work->threads[i], NULL);
  pthread_cond_destroy(&work->runnable);
  pthread_mutex_destroy(&work->mutex);
  free(work->threads);
  free(work->seats);
  free(work);
}
