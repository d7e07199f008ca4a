#include "ranks/post.h"

#include <search.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

// Heartbeats have a tag of their own, so that they pass letters for which there is no room yet.
enum { TAG_LETTER, TAG_BEAT };
enum { MAX_EARLY_REPORTS = 1024 };
enum { BUSY_MICROSECONDS = 200, TICK_MICROSECONDS = 1000000 / TICKS_PER_SECOND };

int compare_channels(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

static struct letter *letter_of_units(struct ranks *ranks, size_t units) {
  struct letter *letter = buffer_pool_take(ranks->buffers, offsetof(struct letter, envelope) + units * TRANSPORT_UNIT);
  if (letter) *letter = (struct letter){.units = units};
  return letter;
}

struct letter *letter_create(struct ranks *ranks, const struct envelope *envelope) {
  struct letter *letter = letter_of_units(ranks, 1 + (envelope->size + TRANSPORT_UNIT - 1) / TRANSPORT_UNIT);
  if (!letter) return NULL;
  memset(&letter->envelope + letter->units - 1, 0, TRANSPORT_UNIT);
  letter->envelope = *envelope;
  return letter;
}

void post_send(struct ranks *ranks, int peer, struct letter *letter) {
  struct peer *to = &ranks->peers[peer];
  if (!to->failed && ranks->transport->send(peer, TAG_LETTER, &letter->envelope, letter->units, &letter->request)) {
    TAILQ_INSERT_TAIL(&to->outbox, letter, link);
  } else {
    to->failed = true;
    kiln_buffer_release(letter);
  }
}

void post_collect(struct ranks *ranks, struct peer *from, struct letter *letter) {
  TAILQ_REMOVE(&from->inbox, letter, link);
  ranks->inbox_bytes -= letter->units * TRANSPORT_UNIT;
}

void post_discard(struct ranks *ranks, struct peer *from, uint64_t channel, uint64_t last_run) {
  for (struct letter *letter = TAILQ_FIRST(&from->inbox), *next; letter; letter = next) {
    next = TAILQ_NEXT(letter, link);
    if (letter->envelope.channel != channel || letter->envelope.run > last_run) continue;
    post_collect(ranks, from, letter);
    kiln_buffer_release(letter);
  }
}

static bool is_done(struct peer *peer, enum transport_state state) {
  peer->failed |= state == TRANSPORT_FAILED;
  return state == TRANSPORT_DONE;
}

static bool is_open(const struct ranks *ranks, uint64_t channel) {
  return tfind(&channel, &ranks->open_channels, compare_channels) != NULL;
}

// A report waits for its channel to be opened, which never happens if this rank refuses it too.
static void drop_old_reports(struct ranks *ranks, struct peer *from) {
  struct letter *letter, *oldest = NULL;
  size_t count = 0;
  TAILQ_FOREACH(letter, &from->inbox, link) {
    if (letter->envelope.kind != LETTER_FAILURE || is_open(ranks, letter->envelope.channel)) continue;
    if (!count++) oldest = letter;
  }
  if (count < MAX_EARLY_REPORTS) return;
  post_collect(ranks, from, oldest);
  kiln_buffer_release(oldest);
}

static void file_letter(struct ranks *ranks, struct peer *from, struct letter *letter) {
  const struct envelope *envelope = &letter->envelope;
  from->silent_ticks = 0;
  from->has_left |= envelope->kind == LETTER_GOODBYE;
  bool clears = envelope->kind == LETTER_OPEN || (envelope->kind == LETTER_CLOSE && !is_open(ranks, envelope->channel));
  if (clears) post_discard(ranks, from, envelope->channel, RANKS_EVERY_RUN);
  if (clears || ranks->leaving || envelope->kind == LETTER_GOODBYE) {
    kiln_buffer_release(letter);
    return;
  }
  if (envelope->kind == LETTER_FAILURE) drop_old_reports(ranks, from);
  TAILQ_INSERT_TAIL(&from->inbox, letter, link);
  ranks->inbox_bytes += letter->units * TRANSPORT_UNIT;
}

// A letter for which there is no room stays with its sender, who waits.
static void take_letters(struct ranks *ranks, int peer) {
  struct peer *from = &ranks->peers[peer];
  const struct transport *mpi = ranks->transport;
  while (!from->failed) {
    size_t units;
    if (!from->arriving) {
      if (ranks->inbox_bytes > ranks->inbox_limit && !ranks->leaving) return;
      if (!is_done(from, mpi->probe(peer, TAG_LETTER, &units))) return;
      if (!(from->arriving = letter_of_units(ranks, units))) return;
      from->failed = !mpi->receive(peer, TAG_LETTER, &from->arriving->envelope, units, &from->arriving->request);
    }
    if (from->failed || !is_done(from, mpi->test(&from->arriving->request))) return;
    file_letter(ranks, from, from->arriving);
    from->arriving = NULL;
  }
}

static void retire_sent(struct ranks *ranks, struct peer *to) {
  for (struct letter *letter = TAILQ_FIRST(&to->outbox), *next; letter && !to->failed; letter = next) {
    if (!is_done(to, ranks->transport->test(&letter->request))) return;
    next = TAILQ_NEXT(letter, link);
    TAILQ_REMOVE(&to->outbox, letter, link);
    kiln_buffer_release(letter);
  }
}

bool post_progress(struct ranks *ranks) {
  bool busy = false;
  for (int i = 0; i < ranks->place.count; i++) {
    struct peer *peer = &ranks->peers[i];
    if (i == ranks->place.rank) continue;
    take_letters(ranks, i);
    retire_sent(ranks, peer);
    busy |= !peer_is_lost(peer) && (peer->arriving || !TAILQ_EMPTY(&peer->outbox));
  }
  return busy;
}

// ---- Heartbeats and goodbyes ----

static void hear_beat(struct ranks *ranks, int index) {
  struct peer *peer = &ranks->peers[index];
  struct transport_request request;
  size_t units;
  if (!is_done(peer, ranks->transport->probe(index, TAG_BEAT, &units))) return;
  peer->failed = !ranks->transport->receive(index, TAG_BEAT, NULL, 0, &request);
  while (!peer->failed && !is_done(peer, ranks->transport->test(&request))) continue; // It is here, and empty.
  peer->silent_ticks = 0;
}

// A rank that has left sends no beats, and its goodbye follows its last one: nothing is on its way when MPI ends.
static void tick(struct ranks *ranks, int index, bool time_to_beat) {
  struct peer *peer = &ranks->peers[index];
  if (peer->failed) return;
  if (!peer_is_lost(peer) && (!peer->has_left || ranks->leaving)) peer->silent_ticks++;
  hear_beat(ranks, index);
  if (peer->beating) peer->beating = !is_done(peer, ranks->transport->test(&peer->beat));
  if (peer->beating || peer->failed || peer->knows_we_left) return;
  if (ranks->leaving) {
    struct letter *goodbye = letter_create(ranks, &(struct envelope){.kind = LETTER_GOODBYE});
    if (goodbye) post_send(ranks, index, goodbye);
    peer->knows_we_left = goodbye != NULL;
  } else if (time_to_beat) {
    peer->beating = true;
    peer->failed = !ranks->transport->send(index, TAG_BEAT, NULL, 0, &peer->beat);
  }
}

static bool all_have_parted(const struct ranks *ranks) {
  for (int i = 0; i < ranks->place.count; i++) {
    const struct peer *peer = &ranks->peers[i];
    bool parted = peer->has_left && peer->knows_we_left && TAILQ_EMPTY(&peer->outbox);
    if (i != ranks->place.rank && !parted && !peer_is_lost(peer)) return false;
  }
  return true;
}

void *post_run(void *state) {
  struct ranks *ranks = state;
  double next_tick = 0;
  for (uint64_t ticks = 0;;) {
    pthread_mutex_lock(&ranks->lock);
    if (clock_seconds() >= next_tick) {
      next_tick = clock_seconds() + 1e-6 * TICK_MICROSECONDS;
      for (int i = 0; i < ranks->place.count; i++) {
        if (i != ranks->place.rank) tick(ranks, i, ticks % TICKS_PER_SECOND == 0);
      }
      ticks++;
    }
    bool busy = post_progress(ranks), done = ranks->leaving && all_have_parted(ranks);
    pthread_mutex_unlock(&ranks->lock);
    if (done) return NULL;
    usleep(busy ? BUSY_MICROSECONDS : TICK_MICROSECONDS);
  }
}
