// Sending, and waiting in ways that end.
#include <math.h>
#include <sched.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "ranks/post.h"

// A peer is usually close behind, so a wait spins at first. Then it sleeps for a fraction of the time so far.
static const double spin_seconds = 1e-3, sleep_fraction = 0.02, longest_sleep_seconds = 5e-3;
// While a message is on its way it hardly sleeps, but only for this long, since the peer may have no room for it.
static const double eager_seconds = 1;

static kiln_status send_letter(struct ranks *ranks, int peer, const struct envelope *envelope, const void *contents,
                               kiln_error *err) {
  struct letter *letter = letter_create(ranks, envelope);
  if (!letter) return kiln_no_memory(err);
  if (envelope->size) memcpy(letter + 1, contents, envelope->size);
  pthread_mutex_lock(&ranks->lock);
  if (peer_is_lost(&ranks->peers[peer])) {
    kiln_buffer_release(letter);
  } else {
    post_send(ranks, peer, letter);
  }
  pthread_mutex_unlock(&ranks->lock);
  return KILN_OK;
}

static void tell_all(struct ranks *ranks, const struct envelope *envelope, const void *contents) {
  for (int peer = 0; peer < ranks->place.count; peer++) {
    if (peer != ranks->place.rank) send_letter(ranks, peer, envelope, contents, NULL);
  }
}

kiln_status ranks_open_channel(struct ranks *ranks, const uint64_t *channel, kiln_error *err) {
  pthread_mutex_lock(&ranks->lock);
  bool listed = tsearch(channel, &ranks->open_channels, compare_channels) != NULL;
  pthread_mutex_unlock(&ranks->lock);
  if (!listed) return kiln_no_memory(err);
  tell_all(ranks, &(struct envelope){.kind = LETTER_OPEN, .channel = *channel}, NULL);
  return KILN_OK;
}

void ranks_close_channel(struct ranks *ranks, const uint64_t *channel) {
  pthread_mutex_lock(&ranks->lock);
  tdelete(channel, &ranks->open_channels, compare_channels);
  pthread_mutex_unlock(&ranks->lock);
  ranks_discard(ranks, *channel, RANKS_EVERY_RUN);
  tell_all(ranks, &(struct envelope){.kind = LETTER_CLOSE, .channel = *channel, .run = RANKS_EVERY_RUN}, NULL);
}

void ranks_refuse_channel(struct ranks *ranks, uint64_t channel, const kiln_error *why) {
  ranks_discard(ranks, channel, RANKS_EVERY_RUN);
  meeting_fail(&(struct meeting){.ranks = ranks, .channel = channel, .run = RANKS_EVERY_RUN}, why);
}

void ranks_discard(struct ranks *ranks, uint64_t channel, uint64_t run) {
  if (!ranks->transport) return;
  pthread_mutex_lock(&ranks->lock);
  for (int peer = 0; peer < ranks->place.count; peer++) post_discard(ranks, &ranks->peers[peer], channel, run);
  pthread_mutex_unlock(&ranks->lock);
}

void ranks_release(const void *data) {
  if (data) kiln_buffer_release((struct letter *)data - 1);
}

void meeting_fail(const struct meeting *meeting, const kiln_error *why) {
  tell_all(meeting->ranks, &(struct envelope){LETTER_FAILURE, meeting->channel, meeting->run, .size = sizeof *why},
           why);
}

// ---- What a wait looks at. The caller holds the lock ----

static bool belongs_to(const struct envelope *envelope, const struct meeting *meeting) {
  return envelope->channel == meeting->channel && (envelope->run == meeting->run || envelope->run == RANKS_EVERY_RUN);
}

// The first of its kind in the peer's inbox, or NULL. Only data has a label other than 0.
static struct letter *find_letter(const struct meeting *meeting, int peer, enum letter_kind kind, uint64_t label) {
  struct letter *letter;
  TAILQ_FOREACH(letter, &meeting->ranks->peers[peer].inbox, link) {
    if (letter->envelope.kind == kind && letter->envelope.label == label && belongs_to(&letter->envelope, meeting))
      break;
  }
  return letter;
}

static kiln_status check_reports(const struct meeting *meeting, kiln_error *err) {
  for (int peer = 0; peer < meeting->ranks->place.count; peer++) {
    const struct letter *report = find_letter(meeting, peer, LETTER_FAILURE, 0);
    if (!report) continue;
    const kiln_error *why = (const kiln_error *)(report + 1);
    return kiln_fail(err, why->status, "rank %d: %s", peer, why->message);
  }
  return KILN_OK;
}

static kiln_status check_presence(const struct meeting *meeting, int index, kiln_error *err) {
  const struct peer *peer = &meeting->ranks->peers[index];
  if (peer->has_left) return kiln_fail(err, KILN_UNAVAILABLE, "rank %d has stopped", index);
  if (find_letter(meeting, index, LETTER_CLOSE, 0)) {
    return kiln_fail(err, KILN_UNAVAILABLE, "rank %d has stopped, or its session has ended", index);
  }
  if (peer->failed) return kiln_fail(err, KILN_UNAVAILABLE, "rank %d is lost: MPI cannot reach it", index);
  if (!peer_is_lost(peer)) return KILN_OK;
  return kiln_fail(err, KILN_UNAVAILABLE, "rank %d is lost: it has been silent for %d s", index, SILENT_SECONDS);
}

struct wait {
  const struct meeting *meeting;
  int peer;
  uint64_t label;
  struct letter *letter;
  bool over;
};

static kiln_status look_for_letter(struct wait *wait, kiln_error *err) {
  const struct meeting *meeting = wait->meeting;
  wait->letter = find_letter(meeting, wait->peer, LETTER_DATA, wait->label);
  if (wait->letter) {
    post_collect(meeting->ranks, &meeting->ranks->peers[wait->peer], wait->letter);
    wait->over = true;
    return KILN_OK;
  }
  TRY(check_reports(meeting, err));
  return check_presence(meeting, wait->peer, err);
}

static kiln_status look_at_outboxes(struct wait *wait, kiln_error *err) {
  const struct ranks *ranks = wait->meeting->ranks;
  wait->over = true;
  for (int peer = 0; peer < ranks->place.count; peer++) {
    const struct letter *letter;
    TAILQ_FOREACH(letter, &ranks->peers[peer].outbox, link) {
      if (letter->envelope.kind != LETTER_DATA || !belongs_to(&letter->envelope, wait->meeting)) continue;
      if (peer_is_lost(&ranks->peers[peer])) return check_presence(wait->meeting, peer, err);
      wait->over = false;
      break;
    }
  }
  return KILN_OK;
}

static kiln_status check_wanted(const struct meeting *meeting, kiln_error *err) {
  if (!meeting->abandoned || !meeting->abandoned(meeting->state)) return KILN_OK;
  return kiln_fail(err, KILN_DEADLINE_EXCEEDED, "the call ended while it was waiting for another rank");
}

static kiln_status wait_until(struct wait *wait, kiln_status (*look)(struct wait *wait, kiln_error *err),
                              kiln_error *err) {
  const struct meeting *meeting = wait->meeting;
  for (double start = clock_seconds();;) {
    pthread_mutex_lock(&meeting->ranks->lock);
    bool busy = post_progress(meeting->ranks);
    kiln_status status = check_wanted(meeting, err); // What comes after the call has ended may be for the next one.
    if (status == KILN_OK) status = look(wait, err);
    pthread_mutex_unlock(&meeting->ranks->lock);
    if (status != KILN_OK || wait->over) return status;
    double waited = clock_seconds() - start, pause = fmin(waited * sleep_fraction, longest_sleep_seconds);
    if (waited < spin_seconds) {
      sched_yield();
    } else {
      usleep(busy && waited < eager_seconds ? 1 : (useconds_t)(1e6 * pause));
    }
  }
}

// ---- Meetings ----

kiln_status meeting_status(const struct meeting *meeting, kiln_error *err) {
  pthread_mutex_lock(&meeting->ranks->lock);
  post_progress(meeting->ranks); // A peer may have opened the channel anew.
  kiln_status status = check_reports(meeting, err);
  pthread_mutex_unlock(&meeting->ranks->lock);
  return status;
}

kiln_status meeting_send(const struct meeting *meeting, int peer, uint64_t label, struct span bytes, kiln_error *err) {
  struct ranks *ranks = meeting->ranks;
  struct envelope envelope = {LETTER_DATA, meeting->channel, meeting->run, label, bytes.size};
  TRY(send_letter(ranks, peer, &envelope, bytes.data, err));
  pthread_mutex_lock(&ranks->lock);
  kiln_status status = check_presence(meeting, peer, err);
  pthread_mutex_unlock(&ranks->lock);
  return status;
}

kiln_status meeting_receive(const struct meeting *meeting, int peer, uint64_t label, struct span *out,
                            kiln_error *err) {
  struct wait wait = {meeting, peer, label, NULL, false};
  TRY(wait_until(&wait, look_for_letter, err));
  *out = (struct span){wait.letter + 1, wait.letter->envelope.size};
  return KILN_OK;
}

kiln_status meeting_flush(const struct meeting *meeting, kiln_error *err) {
  return meeting->ranks->transport ? wait_until(&(struct wait){.meeting = meeting}, look_at_outboxes, err) : KILN_OK;
}
