// The words of FastDeploy's two messages.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "generate/queue.h"

enum { CHUNK_WORDS = sizeof(kiln_kv_chunk) / sizeof(int32_t) };

static size_t message_bytes(size_t payload_words) { return (QUEUE_HEADER_WORDS + payload_words) * sizeof(int32_t); }

kiln_status queue_check_use(const kiln_queue *queue, kiln_queue_channel channel, bool writes, kiln_error *err) {
  if (queue->options.channel != channel) return kiln_fail(err, KILN_INVALID_ARGUMENT, "it carries the other message");
  if (queue->writes == writes) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is open for %s", writes ? "reading" : "writing");
}

// ---- Sending ----

// Returns where the payload goes. Nothing of an earlier message is left behind it.
static int32_t *begin_message(kiln_queue *queue, int32_t first, int32_t second, size_t payload_words) {
  int32_t *words = queue->message.words, *payload = words + QUEUE_HEADER_WORDS;
  if (queue->used_words > payload_words)
    memset(payload + payload_words, 0, (queue->used_words - payload_words) * sizeof *payload);
  queue->used_words = payload_words;
  words[0] = first;
  words[1] = second;
  return payload;
}

kiln_status queue_check_slots(const kiln_queue *queue, size_t count, kiln_error *err) {
  int32_t limit = queue->options.channel == KILN_QUEUE_TOKENS ? queue->options.slots : KILN_QUEUE_SLOTS;
  if (count <= (size_t)limit) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "%zu slots do not fit a message of %d", count, limit);
}

static kiln_status send_tokens(kiln_queue *queue, const int64_t *tokens, size_t count, bool running, kiln_error *err) {
  const kiln_queue_options *o = &queue->options;
  TRY(queue_check_use(queue, KILN_QUEUE_TOKENS, true, err));
  TRY(queue_check_slots(queue, count, err));
  int32_t *words = begin_message(queue, running ? o->message_id : -o->message_id, (int32_t)count, count);
  for (size_t i = 0; i < count; i++) {
    words[i] = (int32_t)tokens[i];
    if (words[i] != tokens[i])
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "the token %" PRId64 " does not fit 32 bits", tokens[i]);
  }
  return queue->silent ? KILN_OK : queue_send(queue, message_bytes((size_t)o->slots), err);
}

kiln_status kiln_queue_send_tokens(kiln_queue *queue, const int64_t *tokens, size_t count, bool running,
                                   kiln_error *err) {
  return queue_blame(queue, send_tokens(queue, tokens, count, running, err), err);
}

static kiln_status check_chunks(int32_t layer, const kiln_kv_chunk *chunks, size_t count, kiln_status failure,
                                kiln_error *err) {
  if (layer < 0) return kiln_fail(err, failure, "a signal has the layer %d", layer);
  for (const kiln_kv_chunk *c = chunks; c != chunks + count; c++) {
    if (c->slot < 0 || c->slot >= KILN_QUEUE_SLOTS || (c != chunks && c->slot <= c[-1].slot))
      return kiln_fail(err, failure, "a signal's slots must ascend from 0 to 511, but one is %d", c->slot);
    if (c->cached < 0 || c->length < 0) return kiln_fail(err, failure, "slot %d has a negative length", c->slot);
  }
  return KILN_OK;
}

static kiln_status send_signal(kiln_queue *queue, int32_t layer, const kiln_kv_chunk *chunks, size_t count,
                               kiln_error *err) {
  TRY(queue_check_use(queue, KILN_QUEUE_KV_SIGNALS, true, err));
  TRY(queue_check_slots(queue, count, err));
  TRY(check_chunks(layer, chunks, count, KILN_INVALID_ARGUMENT, err));
  int32_t *words = begin_message(queue, (int32_t)count, layer, count * CHUNK_WORDS);
  if (count) memcpy(words, chunks, count * sizeof *chunks);
  return queue_send(queue, message_bytes((size_t)KILN_QUEUE_SLOTS * CHUNK_WORDS), err);
}

kiln_status kiln_queue_send_signal(kiln_queue *queue, int32_t layer, const kiln_kv_chunk *chunks, size_t count,
                                   kiln_error *err) {
  return queue_blame(queue, send_signal(queue, layer, chunks, count, err), err);
}

// ---- Receiving ----

// The payloads, in words, that FastDeploy's builds send on each channel.
static const size_t payloads[][2] = {
    [KILN_QUEUE_TOKENS] = {KILN_QUEUE_SLOTS, KILN_QUEUE_XPU_SLOTS},
    [KILN_QUEUE_KV_SIGNALS] = {(size_t)CHUNK_WORDS * KILN_QUEUE_SLOTS, (size_t)2 * KILN_QUEUE_SLOTS},
};

// *payload_words is 0 if nothing came.
static kiln_status receive(kiln_queue *queue, kiln_queue_channel channel, double seconds, size_t *payload_words,
                           kiln_error *err) {
  TRY(queue_check_use(queue, channel, false, err));
  if (isnan(seconds)) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the time to wait is NaN");
  ptrdiff_t bytes = -1;
  if (!queue->silent) TRY(queue_receive(queue, seconds, &bytes, err));
  if (bytes < 0) return KILN_OK;
  if (queue->message.type != 1)
    return kiln_fail(err, KILN_DATA_LOSS, "skipped a message of type %ld, not 1", queue->message.type);
  for (size_t i = 0; i < COUNT_OF(*payloads); i++) {
    if ((size_t)bytes == message_bytes(payloads[channel][i])) *payload_words = payloads[channel][i];
  }
  if (*payload_words) return KILN_OK;
  return kiln_fail(err, KILN_DATA_LOSS, "skipped a message of %td bytes%s, not %zu", bytes,
                   bytes == sizeof queue->message.words ? " or more" : "", message_bytes(payloads[channel][0]));
}

static kiln_status check_claimed_count(int32_t count, size_t room, kiln_error *err) {
  if (count >= 0 && (size_t)count <= room) return KILN_OK;
  return kiln_fail(err, KILN_DATA_LOSS, "skipped a message that claims %d slots, but has room for %zu", count, room);
}

static kiln_status receive_tokens(kiln_queue *queue, double seconds, kiln_token_message *out, kiln_error *err) {
  size_t room = 0;
  TRY(receive(queue, KILN_QUEUE_TOKENS, seconds, &room, err));
  if (!room) return KILN_OK;
  const int32_t *words = queue->message.words;
  TRY(check_claimed_count(words[1], room, err));
  if (words[0] == KILN_NO_MESSAGE)
    return kiln_fail(err, KILN_DATA_LOSS, "skipped a message with the flag -2, which means that there is none");
  out->flag = words[0];
  out->count = words[1];
  for (int32_t i = 0; i < words[1]; i++) out->tokens[i] = words[QUEUE_HEADER_WORDS + i];
  return KILN_OK;
}

kiln_status kiln_queue_receive_tokens(kiln_queue *queue, double seconds, kiln_token_message *out, kiln_error *err) {
  out->flag = KILN_NO_MESSAGE;
  out->count = 0;
  return queue_blame(queue, receive_tokens(queue, seconds, out, err), err);
}

static kiln_status receive_signal(kiln_queue *queue, double seconds, kiln_kv_signal *out, kiln_error *err) {
  size_t room = 0;
  TRY(receive(queue, KILN_QUEUE_KV_SIGNALS, seconds, &room, err));
  if (!room) return KILN_OK;
  const int32_t *words = queue->message.words;
  TRY(check_claimed_count(words[0], room / CHUNK_WORDS, err));
  memcpy(out->chunks, words + QUEUE_HEADER_WORDS, (size_t)words[0] * sizeof *out->chunks);
  TRY(check_chunks(words[1], out->chunks, (size_t)words[0], KILN_DATA_LOSS, err));
  out->count = words[0];
  out->layer = words[1];
  return KILN_OK;
}

kiln_status kiln_queue_receive_signal(kiln_queue *queue, double seconds, kiln_kv_signal *out, kiln_error *err) {
  out->count = out->layer = -1;
  return queue_blame(queue, receive_signal(queue, seconds, out, err), err);
}
