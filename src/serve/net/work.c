// Two crews, each a queue and threads that start as they are needed. They are apart because every thread that computes
// keeps buffers of its own. The computing crew has a seat for each core and one more, the express seat, for an item far
// shorter than all that are running.
#include "serve/net/work.h"

#include <math.h>
#include <stdlib.h>

#include "api/context.h"
#include "base/clock.h"
#include "base/error.h"
#include "runtime/lock.h"

enum {
  QUEUE_LIMIT = 1024,
  WAITING_SEATS = 64,
  EXPRESS_RATIO = 10,
  PATIENCE = 4, // An item lets shorter ones pass for this many times its own length.
};

struct queued {
  struct work_item *item;
  double seconds, due;
};

struct crew {
  pthread_mutex_t mutex;
  pthread_cond_t runnable;
  struct thread_pool *kernel_threads; // NULL if it does not compute.
  int seat_count, seated;             // Only the second counts the express seat.
  double *estimates;                  // Of the items that are seated.
  pthread_t *threads;
  int thread_count, idle_count;
  bool summoned; // A thread has been woken or started, and has yet to look at the queue.
  bool closing;
  atomic_size_t outstanding;
  size_t queued_count;
  struct queued queue[QUEUE_LIMIT];
};

struct work {
  struct crew computing, waiting;
};

static int thread_limit(const struct crew *crew) { return crew->seat_count + (crew->kernel_threads != NULL); }

// ---- Choosing. The caller holds the mutex ----

// The longest estimate that may start now.
static double longest_admitted(const struct crew *crew) {
  if (crew->seated < crew->seat_count) return INFINITY;
  if (crew->seated == thread_limit(crew)) return -INFINITY;
  double shortest = INFINITY;
  for (int i = 0; i < crew->seated; i++) shortest = fmin(shortest, crew->estimates[i]);
  return shortest / EXPRESS_RATIO;
}

static struct queued *next_runnable(struct crew *crew) {
  double longest = longest_admitted(crew);
  struct queued *best = NULL;
  for (struct queued *entry = crew->queue; entry < crew->queue + crew->queued_count; entry++) {
    if (entry->seconds <= longest && (!best || entry->due < best->due)) best = entry;
  }
  return best;
}

static void *serve_queue(void *argument);

// One thread at a time is called for, and calls for the next.
static void summon(struct crew *crew) {
  if (crew->summoned || crew->closing || !next_runnable(crew)) return;
  if (crew->idle_count) {
    crew->summoned = true;
    pthread_cond_signal(&crew->runnable);
  } else if (crew->thread_count < thread_limit(crew) &&
             thread_start(&crew->threads[crew->thread_count], "kiln-requests", serve_queue, crew) == 0) {
    crew->summoned = true;
    crew->thread_count++;
  }
}

// ---- Running ----

static void run_unlocked(struct crew *crew, struct queued *entry) {
  struct queued taken = *entry;
  *entry = crew->queue[--crew->queued_count];
  crew->estimates[crew->seated++] = taken.seconds;
  summon(crew);
  pthread_mutex_unlock(&crew->mutex);
  if (crew->kernel_threads) thread_pool_occupy(crew->kernel_threads, 1);
  taken.item->run(taken.item);
  if (crew->kernel_threads) thread_pool_occupy(crew->kernel_threads, -1);
  pthread_mutex_lock(&crew->mutex);
  int seat = 0;
  while (crew->estimates[seat] != taken.seconds) seat++;
  crew->estimates[seat] = crew->estimates[--crew->seated];
  crew->outstanding--;
}

static void *serve_queue(void *argument) {
  struct crew *crew = argument;
  pthread_mutex_lock(&crew->mutex);
  for (;;) {
    crew->summoned = false;
    for (struct queued *entry; (entry = next_runnable(crew));) run_unlocked(crew, entry);
    if (crew->closing) break;
    crew->idle_count++;
    pthread_cond_wait(&crew->runnable, &crew->mutex);
    crew->idle_count--;
  }
  pthread_mutex_unlock(&crew->mutex);
  return NULL;
}

kiln_status work_submit(struct work *work, struct work_item *item, kiln_error *err) {
  struct crew *crew = item->seconds == WORK_WAITS ? &work->waiting : &work->computing;
  double seconds = fmax(item->seconds, 0);
  struct queued entry = {item, seconds, clock_seconds() + PATIENCE * seconds};
  kiln_status status = KILN_OK;
  pthread_mutex_lock(&crew->mutex);
  if (crew->closing) {
    status = kiln_fail(err, KILN_UNAVAILABLE, "the server is stopping");
  } else if (crew->queued_count == QUEUE_LIMIT) {
    status = kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the server is busy: %d requests are waiting", QUEUE_LIMIT);
  } else {
    crew->queue[crew->queued_count++] = entry;
    summon(crew);
    if (!crew->thread_count) {
      crew->queued_count--;
      status = kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the system refuses to start a thread");
    }
  }
  crew->outstanding += status == KILN_OK;
  pthread_mutex_unlock(&crew->mutex);
  return status;
}

size_t work_outstanding(struct work *work) { return work->computing.outstanding + work->waiting.outstanding; }

// ---- From first to last ----

static bool crew_create(struct crew *crew, int seat_count, struct thread_pool *kernel_threads) {
  pthread_mutex_init(&crew->mutex, NULL);
  pthread_cond_init(&crew->runnable, NULL);
  crew->seat_count = seat_count;
  crew->kernel_threads = kernel_threads;
  crew->estimates = calloc((size_t)thread_limit(crew), sizeof *crew->estimates);
  crew->threads = calloc((size_t)thread_limit(crew), sizeof *crew->threads);
  return crew->estimates && crew->threads;
}

static void crew_dismiss(struct crew *crew) {
  pthread_mutex_lock(&crew->mutex);
  crew->closing = true;
  pthread_cond_broadcast(&crew->runnable);
  pthread_mutex_unlock(&crew->mutex);
  for (int i = 0; i < crew->thread_count; i++) pthread_join(crew->threads[i], NULL);
}

static void crew_free(struct crew *crew) {
  pthread_cond_destroy(&crew->runnable);
  pthread_mutex_destroy(&crew->mutex);
  free(crew->threads);
  free(crew->estimates);
}

kiln_status work_create(kiln_context *context, struct work **out, kiln_error *err) {
  struct work *work = *out = calloc(1, sizeof *work);
  if (!work) return kiln_no_memory(err);
  bool computes = crew_create(&work->computing, kiln_context_threads(context), context->builder.runtime->host.threads);
  if (crew_create(&work->waiting, WAITING_SEATS, NULL) && computes) return KILN_OK;
  work_release(work);
  *out = NULL;
  return kiln_no_memory(err);
}

void work_release(struct work *work) {
  if (!work) return;
  crew_dismiss(&work->waiting);
  crew_dismiss(&work->computing);
  crew_free(&work->waiting);
  crew_free(&work->computing);
  free(work);
}
