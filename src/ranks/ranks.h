// Messages between the processes that mpirun has started. Thread-safe.
//
// MPI's own calls would wait for ever for a rank that has failed, died or never been asked. So each message says which
// run it belongs to and waits in an inbox, a rank whose run fails tells the others, and a silent rank counts as lost.
#ifndef KILN_RANKS_RANKS_H
#define KILN_RANKS_RANKS_H

#include "base/bytes.h"

struct ranks;

// A process that mpirun did not start, or started alone, is rank 0 of 1 and loads no MPI. Otherwise every rank must
// call this, once. The caller ends *out with ranks_leave().
kiln_status ranks_join(struct ranks **out, kiln_error *err);
// Tells the others, and waits until each has left or is lost. For the end of a program, which it cuts short if MPI
// itself then hangs. NULL is allowed.
void ranks_leave(struct ranks *ranks);

int ranks_self(const struct ranks *ranks);
int ranks_count(const struct ranks *ranks);
// What to put in kiln_context_options for `asked` threads: ranks that share CPUs divide them by default.
int ranks_threads(const struct ranks *ranks, int asked);

// One run of something that the ranks do together, again and again.
struct meeting {
  struct ranks *ranks;
  uint64_t channel, run;          // The same on every rank.
  bool (*abandoned)(void *state); // NULL, or says when to stop waiting.
  void *state;
};

// For a channel that may end before the job does. The others drop what this rank has sent on it before. *channel is
// borrowed until ranks_close_channel(), after which the others' transfers with this rank on it fail.
kiln_status ranks_open_channel(struct ranks *ranks, const uint64_t *channel, kiln_error *err);
void ranks_close_channel(struct ranks *ranks, const uint64_t *channel);
// In place of opening it: every run of the others on it fails with `why`.
void ranks_refuse_channel(struct ranks *ranks, uint64_t channel, const kiln_error *why);
// Drops what has come on the channel, for runs up to and including `run`.
void ranks_discard(struct ranks *ranks, uint64_t channel, uint64_t run);
#define RANKS_EVERY_RUN UINT64_MAX

// Copies the bytes and starts sending them.
kiln_status meeting_send(const struct meeting *meeting, int peer, uint64_t label, struct span bytes, kiln_error *err);
// Waits for a message. Its data is aligned to 64 bytes, and the caller ends it with ranks_release().
kiln_status meeting_receive(const struct meeting *meeting, int peer, uint64_t label, struct span *out, kiln_error *err);
// Waits until the peers have taken what was sent.
kiln_status meeting_flush(const struct meeting *meeting, kiln_error *err);
// Makes the others' waits in this run fail with `why`. The run may be RANKS_EVERY_RUN.
void meeting_fail(const struct meeting *meeting, const kiln_error *why);
// Fails if another rank has reported that this run failed.
kiln_status meeting_status(const struct meeting *meeting, kiln_error *err);

void ranks_release(const void *data); // NULL is allowed.

#endif
