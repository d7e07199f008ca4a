// A System V queue, whatever its messages mean.
#ifndef KILN_GENERATE_QUEUE_H
#define KILN_GENERATE_QUEUE_H

#include "base/error.h"
#include "kiln/queue.h"

enum { QUEUE_HEADER_WORDS = 2, QUEUE_MAX_WORDS = QUEUE_HEADER_WORDS + 3 * KILN_QUEUE_SLOTS };

struct kiln_queue {
  kiln_queue_options options; // With the defaults filled in.
  bool writes;
  bool silent; // Its rank takes no part.
  int id;
  int claim;         // The socket that keeps other writers out, or -1.
  size_t used_words; // In a writer's message, the rest are zero.
  struct {
    long type;
    int32_t words[QUEUE_MAX_WORDS + 1]; // The last shows a message to be too long.
  } message;
};

// Puts the queue's name before the message.
kiln_status queue_blame(const kiln_queue *queue, kiln_status status, kiln_error *err);

kiln_status queue_send(kiln_queue *queue, size_t bytes, kiln_error *err);
// *bytes is -1 if nothing came in time.
kiln_status queue_receive(kiln_queue *queue, double seconds, ptrdiff_t *bytes, kiln_error *err);

// ---- messages.c ----

kiln_status queue_check_use(const kiln_queue *queue, kiln_queue_channel channel, bool writes, kiln_error *err);
kiln_status queue_check_slots(const kiln_queue *queue, size_t count, kiln_error *err);

#endif
