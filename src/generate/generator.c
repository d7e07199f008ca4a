// The decode loop: slots that join and leave between steps.
#include "generate/generator.h"

#include <stdlib.h>
#include <string.h>

#include "generate/batch.h"
#include "generate/queue.h"
#include "generate/sampling.h"

enum { DEFAULT_PREFILL_CHUNK = 512 };

enum slot_state { SLOT_FREE, SLOT_DEFERRED, SLOT_JOINING, SLOT_RUNNING };

struct slot {
  enum slot_state state;
  bool cancelled;
  kiln_request request; // Owns the prompt, and the stop tokens after it.
  int64_t produced, last_token;
};

struct kiln_generator {
  kiln_decoder *decoder;
  kiln_generator_options options;
  struct batch batch;
  bool has_waiting;
  bool said_running; // In the last message.
  struct slot *slots;
  size_t *slot_of_row;
  int64_t *tokens; // The outcome of a step, by slot.
  kiln_finish *finishes;
  kiln_kv_chunk *chunks;
  struct candidate *candidates;
  struct arena arena;
};

// ---- Making and ending ----

static kiln_status check_queue(const kiln_queue *queue, kiln_queue_channel channel, size_t slots, kiln_error *err) {
  if (!queue) return KILN_OK;
  TRY(queue_blame(queue, queue_check_use(queue, channel, true, err), err));
  return queue_blame(queue, queue_check_slots(queue, slots, err), err);
}

static kiln_status open_generator(kiln_generator *g, kiln_error *err) {
  kiln_generator_options *o = &g->options;
  if (!o->slots) o->slots = 1;
  if (!o->prefill_chunk) o->prefill_chunk = DEFAULT_PREFILL_CHUNK;
  if (!g->decoder->takes_chunks) o->prefill_chunk = 1;
  if (o->slots > KILN_QUEUE_SLOTS)
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "%zu slots are past the limit of %d", o->slots, KILN_QUEUE_SLOTS);
  if (o->prefill_chunk > INT32_MAX) o->prefill_chunk = INT32_MAX;
  TRY(check_queue(o->tokens, KILN_QUEUE_TOKENS, o->slots, err));
  TRY(check_queue(o->signals, KILN_QUEUE_KV_SIGNALS, o->slots, err));
  g->slots = ARENA_NEW(&g->arena, struct slot, o->slots);
  g->slot_of_row = ARENA_NEW(&g->arena, size_t, o->slots);
  g->tokens = ARENA_NEW(&g->arena, int64_t, o->slots);
  g->finishes = ARENA_NEW(&g->arena, kiln_finish, o->slots);
  g->chunks = ARENA_NEW(&g->arena, kiln_kv_chunk, o->slots);
  g->candidates = ARENA_NEW(&g->arena, struct candidate, g->decoder->info.vocabulary);
  if (!g->slots || !g->slot_of_row || !g->tokens || !g->finishes || !g->chunks || !g->candidates)
    return kiln_no_memory(err);
  return batch_open(&g->batch, g->decoder, err);
}

kiln_status kiln_generator_create(kiln_decoder *decoder, const kiln_generator_options *options, kiln_generator **out,
                                  kiln_error *err) {
  *out = calloc(1, sizeof **out);
  if (!*out) return kiln_no_memory(err);
  decoder->references++;
  (*out)->decoder = decoder;
  if (options) (*out)->options = *options;
  kiln_status status = open_generator(*out, err);
  if (status != KILN_OK) {
    kiln_generator_release(*out);
    *out = NULL;
  }
  return status;
}

static void free_slot(struct slot *slot) {
  free((void *)slot->request.prompt);
  *slot = (struct slot){0};
}

void kiln_generator_release(kiln_generator *g) {
  if (!g) return;
  for (size_t i = 0; g->slots && i < g->options.slots; i++) free_slot(&g->slots[i]);
  batch_close(&g->batch);
  arena_free(&g->arena);
  kiln_decoder_release(g->decoder);
  free(g);
}

// ---- Joining and leaving ----

kiln_status kiln_generator_add(kiln_generator *g, const kiln_request *request, size_t *slot, kiln_error *err) {
  TRY(kiln_decoder_check(g->decoder, request, 1, err));
  size_t number = 0;
  while (number < g->options.slots && g->slots[number].state != SLOT_FREE) number++;
  if (number == g->options.slots) return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "every slot is in use");
  const kiln_decoder_info *info = &g->decoder->info;
  kiln_request r = *request;
  if (!r.stop_tokens) {
    r.stop_tokens = info->stop_tokens;
    r.stop_count = info->stop_count;
  }
  int64_t *copy = calloc(r.prompt_length + r.stop_count, sizeof *copy);
  if (!copy) return kiln_no_memory(err);
  r.prompt = memcpy(copy, r.prompt, r.prompt_length * sizeof *copy);
  if (r.stop_count) r.stop_tokens = memcpy(copy + r.prompt_length, r.stop_tokens, r.stop_count * sizeof *copy);
  // The last token is never read, so it needs no position.
  int64_t room = info->positions - (int64_t)r.prompt_length + 1;
  if (!r.max_tokens || r.max_tokens > room) r.max_tokens = room;
  g->slots[number] = (struct slot){SLOT_JOINING, .request = r};
  *slot = number;
  return KILN_OK;
}

void kiln_generator_cancel(kiln_generator *g, size_t slot) {
  if (slot < g->options.slots) g->slots[slot].cancelled = g->slots[slot].state != SLOT_FREE;
}

void generator_set_waiting(kiln_generator *g, bool waiting) { g->has_waiting = waiting; }

void generator_defer(kiln_generator *g, size_t slot) { g->slots[slot].state = SLOT_DEFERRED; }

static void fail_slot(kiln_generator *g, size_t slot, kiln_finish finish) {
  g->tokens[slot] = KILN_TOKEN_FAILED;
  g->finishes[slot] = finish;
}

// Returns how many requests go on.
static size_t free_finished_slots(kiln_generator *g) {
  for (size_t row = g->batch.rows; row-- > 0;) {
    if (!g->finishes[g->slot_of_row[row]]) continue;
    batch_remove_row(&g->batch, row);
    g->slot_of_row[row] = g->slot_of_row[g->batch.rows];
  }
  size_t running = 0;
  for (size_t i = 0; i < g->options.slots; i++) {
    if (g->finishes[i]) free_slot(&g->slots[i]);
    running += g->slots[i].state != SLOT_FREE;
  }
  return running;
}

// ---- Calls of the model ----

static kiln_finish finish_after(const struct slot *slot, int64_t token) {
  if (token == KILN_TOKEN_FAILED) return KILN_FINISH_FAILED;
  for (size_t i = 0; i < slot->request.stop_count; i++) {
    if (token == slot->request.stop_tokens[i]) return KILN_FINISH_STOP;
  }
  return slot->produced == slot->request.max_tokens ? KILN_FINISH_LENGTH : KILN_FINISH_NONE;
}

static struct slot *slot_in_row(const kiln_generator *g, size_t row) { return &g->slots[g->slot_of_row[row]]; }

// Where the stretch reaches the end of its rows, each gets its next token.
static kiln_status run_stretch(kiln_generator *g, struct stretch stretch, struct watcher watcher, kiln_error *err) {
  float *logits;
  TRY(batch_fill(&g->batch, stretch, watcher, &logits, err));
  size_t vocabulary = (size_t)g->decoder->info.vocabulary;
  for (size_t i = 0; i < stretch.rows && !stretch.columns_after; i++) {
    size_t number = g->slot_of_row[stretch.first_row + i];
    struct slot *slot = &g->slots[number];
    g->tokens[number] = slot->last_token =
        sample_token(logits + i * vocabulary, vocabulary, &slot->request, (uint64_t)slot->produced++, g->candidates);
    g->finishes[number] = finish_after(slot, slot->last_token);
  }
  kiln_buffer_release(logits);
  return KILN_OK;
}

// How many rows from `first` on have its length, up to `most`.
static size_t count_equal_rows(const struct batch *batch, size_t first, size_t most) {
  size_t count = 1;
  while (count < most && first + count < batch->rows && batch->lengths[first + count] == batch->lengths[first]) count++;
  return count;
}

static kiln_status decode(kiln_generator *g, kiln_error *err) {
  int64_t tokens[KILN_QUEUE_SLOTS];
  size_t rows = g->batch.rows;
  for (size_t row = 0; row < rows; row++) tokens[row] = slot_in_row(g, row)->last_token;
  for (size_t first = 0, count; first < rows; first += count) {
    count = g->decoder->takes_padding ? rows : count_equal_rows(&g->batch, first, rows);
    TRY(run_stretch(g, (struct stretch){first, count, 1, 0, tokens + first}, (struct watcher){0}, err));
  }
  return KILN_OK;
}

struct signaller {
  const kiln_generator *generator;
  size_t chunk_count;
  int32_t layer;
  kiln_error error;
};

static void signal_written_layers(void *state, size_t steps_done) {
  struct signaller *s = state;
  const kiln_generator *g = s->generator;
  while (!s->error.status && s->layer < g->decoder->info.layers && g->decoder->layer_ends[s->layer] <= steps_done)
    kiln_queue_send_signal(g->options.signals, s->layer++, g->chunks, s->chunk_count, &s->error);
}

// `tokens` is room for the stretch's.
static kiln_status prefill_chunk(kiln_generator *g, struct stretch s, int64_t *tokens, kiln_error *err) {
  int64_t cached = g->batch.lengths[s.first_row] - s.columns - s.columns_after;
  for (size_t i = 0; i < s.rows; i++) {
    size_t slot = g->slot_of_row[s.first_row + i];
    memcpy(tokens + (int64_t)i * s.columns, g->slots[slot].request.prompt + cached, (size_t)s.columns * sizeof *tokens);
    g->chunks[i] = (kiln_kv_chunk){(int32_t)slot, (int32_t)cached, (int32_t)s.columns};
  }
  s.tokens = tokens;
  struct signaller signaller = {g, .chunk_count = s.rows};
  TRY(run_stretch(g, s, (struct watcher){g->options.signals ? signal_written_layers : NULL, &signaller}, err));
  if (signaller.error.status && err) *err = signaller.error;
  return signaller.error.status;
}

// Prompts are never padded: only neighbours of one length share a call.
static kiln_status prefill(kiln_generator *g, size_t first, kiln_error *err) {
  kiln_status status = KILN_OK;
  for (size_t count; first < g->batch.rows && status == KILN_OK; first += count) {
    int64_t length = g->batch.lengths[first], limit = (int64_t)g->options.prefill_chunk;
    count = count_equal_rows(&g->batch, first, (size_t)(limit / length));
    int64_t *tokens = calloc(count * (size_t)(length < limit ? length : limit), sizeof *tokens);
    if (!tokens) return kiln_no_memory(err);
    for (int64_t left = length, columns; left && status == KILN_OK; left -= columns) {
      columns = left < limit ? left : limit;
      status = prefill_chunk(g, (struct stretch){first, count, columns, .columns_after = left - columns}, tokens, err);
    }
    free(tokens);
  }
  return status;
}

// ---- Steps ----

static kiln_status extend_requests(kiln_generator *g, kiln_error *err) {
  size_t joining = 0, longest = 0, first_new = g->batch.rows;
  for (const struct slot *slot = g->slots; slot != g->slots + g->options.slots; slot++) {
    if (slot->state != SLOT_JOINING) continue;
    joining++;
    if (slot->request.prompt_length > longest) longest = slot->request.prompt_length;
  }
  if (joining || g->batch.rows) TRY(batch_advance(&g->batch, joining, (int64_t)longest, err));
  TRY(decode(g, err));
  for (size_t i = 0; i < g->options.slots; i++) {
    struct slot *slot = &g->slots[i];
    if (slot->state == SLOT_DEFERRED) {
      slot->state = SLOT_JOINING;
    } else if (slot->state == SLOT_JOINING) {
      slot->state = SLOT_RUNNING;
      g->slot_of_row[g->batch.rows] = i;
      batch_add_row(&g->batch, (int64_t)slot->request.prompt_length);
    }
  }
  return prefill(g, first_new, err);
}

static void fail_all(kiln_generator *g) {
  for (size_t i = 0; i < g->options.slots; i++) {
    if (g->slots[i].state != SLOT_FREE) fail_slot(g, i, KILN_FINISH_FAILED);
  }
}

kiln_status kiln_generator_step(kiln_generator *g, kiln_step *out, kiln_error *err) {
  *out = (kiln_step){g->tokens, g->finishes, .slots = g->options.slots};
  bool is_idle = !g->said_running;
  for (size_t i = 0; i < g->options.slots; i++) {
    g->tokens[i] = KILN_NO_TOKEN;
    g->finishes[i] = KILN_FINISH_NONE;
    if (g->slots[i].cancelled) fail_slot(g, i, KILN_FINISH_CANCELLED);
    is_idle &= g->slots[i].state == SLOT_FREE;
  }
  if (is_idle) return KILN_OK;
  kiln_status status = free_finished_slots(g) ? extend_requests(g, err) : KILN_OK;
  if (status != KILN_OK) fail_all(g);
  size_t running = free_finished_slots(g);
  g->said_running = running || (g->has_waiting && status == KILN_OK);
  kiln_status sent = KILN_OK;
  if (g->options.tokens)
    sent = kiln_queue_send_tokens(g->options.tokens, g->tokens, g->options.slots, g->said_running, status ? NULL : err);
  if (sent != KILN_OK) {
    g->said_running = false;
    fail_all(g);
    running = free_finished_slots(g);
  }
  out->running = running;
  return status != KILN_OK ? status : sent;
}
