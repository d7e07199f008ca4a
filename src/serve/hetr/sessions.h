// Sessions, and the queue in which each one's calls take turns. Thread-safe.
//
// Channels share and reopen connections, so nothing hangs on one: a call names its session, or is in the unnamed one.
#ifndef KILN_SERVE_HETR_SESSIONS_H
#define KILN_SERVE_HETR_SESSIONS_H

#include <pthread.h>
#include <sys/queue.h>

#include "serve/hetr/backend.h"
#include "serve/hetr/service.h"

enum session_state { SESSION_EMPTY, SESSION_BUILT, SESSION_EXPIRED };

// A call that is waiting for its session. The session's `state` and `backend` are the turn's own during both callbacks.
struct turn {
  double (*estimate)(struct turn *turn); // As in struct work_item.
  void (*take)(struct turn *turn);       // Answers the call, and frees the turn.
  struct session *session;
  STAILQ_ENTRY(turn) link;
};

struct session {
  struct work_item job;
  const char *name;
  enum session_state state;
  struct backend backend;

  struct sessions *owner;
  STAILQ_HEAD(, turn) waiting;
  size_t waiting_count;
  struct turn *current; // NULL while it is idle.
  double last_used;
  struct session_list *list; // That it is in while it is idle, if it has a name.
  TAILQ_ENTRY(session) link;
};

struct session_list {
  TAILQ_HEAD(, session) items; // The longest idle first.
  size_t count;
};

struct sessions {
  struct net_server *server;
  struct ranks *ranks;
  struct hetr_options options;
  struct feeder feeder;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  void *by_name; // For tsearch().
  size_t busy_count;
  atomic_size_t built_count; // Of those with names. An empty one lasts only as long as its calls.
  struct session_list idle, expired;
  pthread_t reaper; // Expires sessions. It starts with the first that has a name.
  bool has_reaper, closing;
};

void sessions_init(struct sessions *sessions, struct net_server *server, struct ranks *ranks,
                   const struct hetr_options *options);
// Waits for the turns under way.
void sessions_release(struct sessions *sessions);

// In a turn of the session.
kiln_status session_build(struct session *session, const char *transformer_type, kiln_error *err);
void session_close(struct session *session);

// On the event loop. Takes the turn at once if it is short and the session is idle. On failure it is not taken.
kiln_status sessions_submit(struct sessions *sessions, const char *name, struct turn *turn, kiln_error *err);

#endif
