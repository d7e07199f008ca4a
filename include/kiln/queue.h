// FastDeploy's System V message queues, which carry a model worker's tokens and KV signals to another process.
//
// A queue has one writer. One thread at a time may use a kiln_queue. docs/queue.md gives the bytes.
#ifndef KILN_QUEUE_H
#define KILN_QUEUE_H

#include "kiln/base.h"

enum {
  KILN_QUEUE_SLOTS = 512,
  KILN_QUEUE_XPU_SLOTS = 256,
  KILN_NO_TOKEN = -1,     // The slot has nothing in this step.
  KILN_TOKEN_FAILED = -3, // The slot's request ends without a result.
  KILN_NO_MESSAGE = -2,   // As a flag.
};

#define KILN_WAIT_FOREVER (-1.0)

typedef struct kiln_token_message {
  int64_t flag;  // The message id while any slot runs, and its negative once all have stopped.
  int64_t count; // Of slots.
  int64_t tokens[KILN_QUEUE_SLOTS];
} kiln_token_message;

typedef struct kiln_kv_chunk {
  int32_t slot;
  int32_t cached, length; // Tokens that the slot had before, and tokens in this chunk.
} kiln_kv_chunk;

// Says that one layer's keys and values are written.
typedef struct kiln_kv_signal {
  int32_t count, layer;
  kiln_kv_chunk chunks[KILN_QUEUE_SLOTS];
} kiln_kv_signal;

typedef enum kiln_queue_channel { KILN_QUEUE_TOKENS, KILN_QUEUE_KV_SIGNALS } kiln_queue_channel;

typedef enum kiln_queue_keying {
  KILN_KEY_FTOK,  // glibc's, which keeps 8 bits of the id.
  KILN_KEY_WIDE,  // FastDeploy's custom_ftok, which keeps 20.
  KILN_KEY_GIVEN, // `key` itself.
} kiln_queue_keying;

// Zero means the default in every field, as does NULL for the whole.
typedef struct kiln_queue_options {
  kiln_queue_channel channel;
  // For tokens INFERENCE_MSG_QUEUE_ID comes first, then this if `has_id`, then 1. For KV signals, 1024 + rank.
  int32_t id;
  bool has_id;
  int32_t rank;   // Above 0, tokens are neither sent nor received,
  bool each_rank; // unless this is set.
  kiln_queue_keying keying;
  int32_t key;
  const char *path;    // That the key is made from. Default: /dev/shm for tokens, /opt/ for KV signals.
  unsigned mode;       // Given to a new queue, and to any that a writer owns. Default: 0600.
  bool any_owner;      // Accepts a queue that belongs to another user.
  bool must_exist;     // A missing queue is KILN_NOT_FOUND, and is not created.
  int32_t message_id;  // Default: INFERENCE_MSG_ID, else 1. It must be positive, and not 2.
  int32_t slots;       // In a token message: KILN_QUEUE_SLOTS, the default, or KILN_QUEUE_XPU_SLOTS. Readers take both.
  double send_seconds; // How long a send waits for room. Default: 30. May be KILN_WAIT_FOREVER.
  // If not NULL, asked after each signal or pause while waiting: by a writer, only after a second. True ends the wait
  // with KILN_UNAVAILABLE.
  bool (*should_stop)(void *state);
  void *should_stop_state;
} kiln_queue_options;

typedef struct kiln_queue kiln_queue;

// Each creates the queue if need be. The caller ends *out with kiln_queue_close().
KILN_API kiln_status kiln_queue_open_reader(const kiln_queue_options *options, kiln_queue **out, kiln_error *err);
// Refuses a queue that another kiln_queue is writing to. Messages of an earlier run are left to that run's reader for
// as long as it keeps taking them. The rest are discarded, with a warning on stderr.
KILN_API kiln_status kiln_queue_open_writer(const kiln_queue_options *options, kiln_queue **out, kiln_error *err);
KILN_API void kiln_queue_close(kiln_queue *queue); // The queue and its messages stay. NULL is allowed.

KILN_API kiln_status kiln_queue_key(const kiln_queue_options *options, int32_t *out, kiln_error *err);
// Removes a queue and its messages. Whoever waits on it gets KILN_NOT_FOUND.
KILN_API kiln_status kiln_queue_remove(const kiln_queue_options *options, kiln_error *err);

// Each sends its whole message or fails. A queue that stays full for `send_seconds` is KILN_DEADLINE_EXCEEDED.
KILN_API kiln_status kiln_queue_send_tokens(kiln_queue *queue, const int64_t *tokens, size_t count, bool running,
                                            kiln_error *err);
// The slots must ascend.
KILN_API kiln_status kiln_queue_send_signal(kiln_queue *queue, int32_t layer, const kiln_kv_chunk *chunks, size_t count,
                                            kiln_error *err);

// Each waits for `seconds`, which may be 0 or KILN_WAIT_FOREVER. A malformed message is KILN_DATA_LOSS, and the next
// call goes on after it. With nothing there, the status is KILN_OK, and flag and count are -2 and 0,
KILN_API kiln_status kiln_queue_receive_tokens(kiln_queue *queue, double seconds, kiln_token_message *out,
                                               kiln_error *err);
// or count and layer are -1 and -1.
KILN_API kiln_status kiln_queue_receive_signal(kiln_queue *queue, double seconds, kiln_kv_signal *out, kiln_error *err);

#endif
