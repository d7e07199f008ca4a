// The queues between this rank and each of the others. The caller holds the lock.
#ifndef KILN_RANKS_POST_H
#define KILN_RANKS_POST_H

#include <pthread.h>
#include <stdalign.h>
#include <sys/queue.h>

#include "ranks/ranks.h"
#include "ranks/transport.h"
#include "runtime/buffer_pool.h"

enum letter_kind { LETTER_DATA, LETTER_FAILURE, LETTER_OPEN, LETTER_CLOSE, LETTER_GOODBYE };

// What is sent: this, and then `size` bytes.
struct envelope {
  alignas(TRANSPORT_UNIT) uint64_t kind;
  uint64_t channel, run, label, size;
};

// A pooled buffer, which ends with the envelope and its contents.
struct letter {
  TAILQ_ENTRY(letter) link;
  struct transport_request request;
  size_t units;
  struct envelope envelope;
};

TAILQ_HEAD(letters, letter);

struct peer {
  struct letters outbox, inbox;
  struct letter *arriving;
  struct transport_request beat;
  bool beating; // A heartbeat is on its way there.
  int silent_ticks;
  bool failed; // MPI said so.
  bool has_left, knows_we_left;
};

struct ranks {
  struct transport_place place;
  const struct transport *transport; // NULL for a process on its own, and then nothing below is set.
  struct peer *peers;
  struct buffer_pool *buffers;
  void *open_channels; // For tsearch() and compare_channels().
  size_t inbox_bytes, inbox_limit;
  bool leaving;
  pthread_mutex_t lock;
  pthread_t thread;
};

// Ticks are counted, not timed, so that pausing the whole job loses no rank.
enum { TICKS_PER_SECOND = 50, SILENT_SECONDS = 10 };

static inline bool peer_is_lost(const struct peer *peer) {
  return peer->failed || peer->silent_ticks >= SILENT_SECONDS * TICKS_PER_SECOND;
}

int compare_channels(const void *left, const void *right);

// With room for envelope->size bytes after the envelope. NULL when memory runs out. Needs no lock.
struct letter *letter_create(struct ranks *ranks, const struct envelope *envelope);
// Takes over the letter.
void post_send(struct ranks *ranks, int peer, struct letter *letter);
// Takes a letter out of its inbox.
void post_collect(struct ranks *ranks, struct peer *from, struct letter *letter);
void post_discard(struct ranks *ranks, struct peer *from, uint64_t channel, uint64_t last_run);
// Moves every queue on, and never waits. True if something is still on its way.
bool post_progress(struct ranks *ranks);
// The thread of a struct ranks, which does so while nobody else does, and sends heartbeats. It ends once every rank has
// left or is lost.
void *post_run(void *state);

#endif
