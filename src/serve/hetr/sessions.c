#include "serve/hetr/sessions.h"

#include <errno.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"

enum { MAX_NAME_BYTES = 128, MAX_SESSIONS = 1024, MAX_EXPIRED = 1 << 16, MAX_WAITING = 1024, DEFAULT_SECONDS = 3600 };

void sessions_init(struct sessions *sessions, struct net_server *server, struct ranks *ranks,
                   const struct hetr_options *options) {
  *sessions = (struct sessions){server,
                                ranks,
                                *options,
                                .feeder = {.budget = net_budget(server)},
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
  if (!options->session_seconds) sessions->options.session_seconds = DEFAULT_SECONDS;
  TAILQ_INIT(&sessions->idle.items);
  TAILQ_INIT(&sessions->expired.items);
}

static void free_session(void *state) {
  struct session *session = state;
  backend_clear(&session->backend);
  free(session);
}

void sessions_release(struct sessions *sessions) {
  pthread_mutex_lock(&sessions->lock);
  sessions->closing = true;
  pthread_cond_broadcast(&sessions->changed);
  while (sessions->busy_count) pthread_cond_wait(&sessions->changed, &sessions->lock);
  pthread_mutex_unlock(&sessions->lock);
  if (sessions->has_reaper) pthread_join(sessions->reaper, NULL);
  tdestroy(sessions->by_name, free_session);
  feeder_release(&sessions->feeder);
}

kiln_status session_build(struct session *session, const char *transformer_type, kiln_error *err) {
  struct backend *backend = &session->backend;
  TRY(backend_choose_device(backend, transformer_type, err));
  if (session->state == SESSION_BUILT) return KILN_OK;
  backend->seed = session->owner->options.seed;
  if (!session->owner->options.has_seed && getentropy(&backend->seed, sizeof backend->seed) != 0) {
    return kiln_fail_errno(err, "cannot draw a seed");
  }
  if (*session->name && ++session->owner->built_count > MAX_SESSIONS) {
    session->owner->built_count--;
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the server is at its limit of %d sessions", MAX_SESSIONS);
  }
  session->state = SESSION_BUILT;
  return KILN_OK;
}

void session_close(struct session *session) {
  if (session->state == SESSION_BUILT && *session->name) session->owner->built_count--;
  backend_clear(&session->backend);
  session->state = SESSION_EMPTY;
}

// ---- The table. The caller holds the lock ----

static int compare_names(const void *a, const void *b) {
  return strcmp(((const struct session *)a)->name, ((const struct session *)b)->name);
}

// `list` may be NULL.
static void move_to(struct session *session, struct session_list *list) {
  if (session->list) {
    TAILQ_REMOVE(&session->list->items, session, link);
    session->list->count--;
  }
  if ((session->list = list)) {
    TAILQ_INSERT_TAIL(&list->items, session, link);
    list->count++;
  }
}

static void forget(struct session *session) {
  move_to(session, NULL);
  tdelete(session, &session->owner->by_name, compare_names);
  free_session(session);
}

// An expired session keeps its name, so that its client cannot take a new one for it.
static void *reap(void *state) {
  struct sessions *sessions = state;
  pthread_mutex_lock(&sessions->lock);
  while (!sessions->closing) {
    struct session *oldest = TAILQ_FIRST(&sessions->idle.items);
    double now = clock_seconds(), due = (oldest ? oldest->last_used : now) + sessions->options.session_seconds;
    if (!oldest || due > now) {
      double until = fmin(due, now + DEFAULT_SECONDS);
      struct timespec deadline = {(time_t)until, (long)(1e9 * (until - floor(until)))};
      pthread_cond_clockwait(&sessions->changed, &sessions->lock, CLOCK_MONOTONIC, &deadline);
      continue;
    }
    struct backend dropped = backend_take(&oldest->backend);
    oldest->state = SESSION_EXPIRED;
    sessions->built_count--;
    move_to(oldest, &sessions->expired);
    if (sessions->expired.count > MAX_EXPIRED) forget(TAILQ_FIRST(&sessions->expired.items));
    pthread_mutex_unlock(&sessions->lock);
    backend_clear(&dropped);
    pthread_mutex_lock(&sessions->lock);
  }
  pthread_mutex_unlock(&sessions->lock);
  return NULL;
}

static void work(struct work_item *job);

static kiln_status create(struct sessions *sessions, const char *name, struct session **out, kiln_error *err) {
  size_t size = strlen(name);
  if (size > MAX_NAME_BYTES) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the session's name is past the limit of %d bytes", MAX_NAME_BYTES);
  }
  if (size && !sessions->has_reaper) {
    if ((errno = pthread_create(&sessions->reaper, NULL, reap, sessions)))
      return kiln_fail_errno(err, "cannot start a thread");
    sessions->has_reaper = true;
  }
  struct session *session = malloc(sizeof *session + size + 1);
  if (!session) return kiln_no_memory(err);
  *session = (struct session){.job = {.run = work},
                              .name = memcpy(session + 1, name, size + 1),
                              .backend = {&sessions->feeder, sessions->ranks, .identity = XXH3_64bits(name, size)},
                              .owner = sessions};
  STAILQ_INIT(&session->waiting);
  if (!tsearch(session, &sessions->by_name, compare_names)) {
    free(session);
    return kiln_no_memory(err);
  }
  *out = session;
  return KILN_OK;
}

// Sets *starts if the session was idle, and the turn is now its current one.
static kiln_status enqueue(struct sessions *sessions, const char *name, struct turn *turn, bool *starts,
                           kiln_error *err) {
  struct session *const *found =
      (struct session **)tfind(&(struct session){.name = name}, &sessions->by_name, compare_names);
  if (found) turn->session = *found;
  if (!found) TRY(create(sessions, name, &turn->session, err));
  struct session *session = turn->session;
  *starts = !session->current;
  if (*starts) {
    session->current = turn;
    sessions->busy_count++;
    move_to(session, NULL);
    return KILN_OK;
  }
  if (session->waiting_count == MAX_WAITING) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "%d calls are waiting for this session already", MAX_WAITING);
  }
  STAILQ_INSERT_TAIL(&session->waiting, turn, link);
  session->waiting_count++;
  return KILN_OK;
}

static void rest(struct session *session) {
  struct sessions *sessions = session->owner;
  if (--sessions->busy_count == 0 && sessions->closing) pthread_cond_broadcast(&sessions->changed);
  if (!*session->name) return;
  if (session->state == SESSION_EMPTY) {
    forget(session);
    return;
  }
  session->last_used = clock_seconds();
  move_to(session, session->state == SESSION_BUILT ? &sessions->idle : &sessions->expired);
}

// ---- Taking turns ----

// Makes the next turn the current one. If there is none, the session may be gone.
static bool advance(struct session *session) {
  struct sessions *sessions = session->owner;
  pthread_mutex_lock(&sessions->lock);
  bool more = (session->current = STAILQ_FIRST(&session->waiting)) != NULL;
  if (more) {
    STAILQ_REMOVE_HEAD(&session->waiting, link);
    session->waiting_count--;
  } else {
    rest(session);
  }
  pthread_mutex_unlock(&sessions->lock);
  return more;
}

static kiln_status hand_over(struct session *session, double seconds, kiln_error *err) {
  session->job.seconds = seconds;
  return work_submit(net_work(session->owner->server), &session->job, err);
}

static bool is_short(double seconds) { return seconds >= 0 && seconds < WORK_INLINE_SECONDS; }

// A long turn queues for a thread again, so that one session cannot keep the others out.
static void work(struct work_item *job) {
  struct session *session = (struct session *)job;
  for (;;) {
    session->current->take(session->current);
    if (!advance(session)) return;
    double seconds = session->current->estimate(session->current);
    if (!is_short(seconds) && hand_over(session, seconds, NULL) == KILN_OK) return;
  }
}

kiln_status sessions_submit(struct sessions *sessions, const char *name, struct turn *turn, kiln_error *err) {
  bool starts = false;
  pthread_mutex_lock(&sessions->lock);
  kiln_status status = enqueue(sessions, name, turn, &starts, err);
  pthread_mutex_unlock(&sessions->lock);
  if (!starts) return status;
  struct session *session = turn->session;
  double seconds = turn->estimate(turn);
  if (is_short(seconds)) {
    turn->take(turn);
  } else if ((status = hand_over(session, seconds, err)) == KILN_OK) {
    return KILN_OK;
  }
  advance(session); // Only the loop adds turns, so there is no other.
  return status;
}
