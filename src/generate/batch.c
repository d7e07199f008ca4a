#include "generate/batch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/strided.h"

enum { COLUMN_GRANULE = 16, SPARE_COLUMNS = 128 };

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static struct buffer_pool *pool_of(const struct batch *batch) { return batch->decoder->module->runtime->host.buffers; }

kiln_status batch_open(struct batch *batch, const kiln_decoder *decoder, kiln_error *err) {
  const kiln_signature *signature = &decoder->module->signature;
  *batch = (struct batch){decoder, .inputs = calloc(signature->input_count, sizeof *batch->inputs)};
  if (!batch->inputs) return kiln_no_memory(err);
  for (size_t i = 0; i < signature->input_count; i++) {
    const kiln_port *port = &signature->inputs[i];
    batch->inputs[i] = (kiln_tensor){.dtype = port->dtype, .rank = port->rank};
    memcpy(batch->inputs[i].shape, port->shape, sizeof port->shape);
  }
  return KILN_OK;
}

void batch_close(struct batch *batch) {
  kiln_buffer_release(batch->memory);
  free(batch->inputs);
}

// ---- Rows ----

// Where a run of a cache's row starts.
static char *run_in(const struct batch *batch, const struct cache_port *cache, size_t row, int64_t run) {
  int64_t earlier_caches = cache->bytes_before * (int64_t)batch->row_capacity;
  return batch->memory + (earlier_caches + ((int64_t)row * cache->runs + run) * cache->column_bytes) * batch->capacity;
}

// Gives a row the contents of one in `source`, or no contents if that is NULL. Padding is zeros, since the model
// multiplies what it has masked out by 0.
static void set_row(struct batch *batch, size_t row, const struct batch *source, size_t source_row, int64_t length) {
  const struct cache_port *caches = batch->decoder->caches.items;
  for (const struct cache_port *c = caches; c != caches + batch->decoder->caches.count; c++) {
    size_t padding = (size_t)((batch->end - length) * c->column_bytes), contents = (size_t)(length * c->column_bytes);
    for (int64_t run = 0; run < c->runs; run++) {
      char *to = memset(run_in(batch, c, row, run), 0, padding);
      if (source)
        memcpy(to + padding, run_in(source, c, source_row, run) + (source->end - length) * c->column_bytes, contents);
    }
  }
  batch->lengths[row] = length;
}

void batch_add_row(struct batch *batch, int64_t length) { set_row(batch, batch->rows++, NULL, 0, length); }

void batch_remove_row(struct batch *batch, size_t row) {
  size_t last = --batch->rows;
  if (row != last) set_row(batch, row, batch, last, batch->lengths[last]);
}

// An odd multiple, so that a cache's runs do not compete for the same sets of the CPU's caches.
static int64_t capacity_for(int64_t end) {
  return ((end + larger(end / 2, SPARE_COLUMNS)) / COLUMN_GRANULE | 1) * COLUMN_GRANULE;
}

static size_t with_spare_rows(size_t rows) { return rows + rows / 4; }

static bool count_bytes(const kiln_decoder *decoder, size_t rows, int64_t capacity, size_t *out) {
  return dense_bytes(KILN_UINT8, 3, (int64_t[]){(int64_t)rows, capacity, decoder->info.bytes_per_token}, out);
}

size_t batch_most_bytes(const kiln_decoder *decoder, size_t rows, int64_t longest) {
  size_t bytes;
  return count_bytes(decoder, 2 * with_spare_rows(rows), capacity_for(longest), &bytes) ? bytes : SIZE_MAX / 2;
}

// Moves the rows into new caches in which they end at `end`.
static kiln_status rearrange(struct batch *batch, size_t rows, int64_t end, kiln_error *err) {
  struct batch old = *batch;
  int64_t capacity = capacity_for(end);
  if (old.rows) rows = with_spare_rows(rows);
  size_t bytes;
  bool fits = count_bytes(batch->decoder, rows, capacity, &bytes);
  char *memory = fits ? buffer_pool_take(pool_of(batch), bytes) : NULL;
  if (!memory) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED,
                     "no memory for the keys and values of %zu rows of %" PRId64 " tokens", rows, capacity);
  }
  batch->memory = memory;
  batch->row_capacity = rows;
  batch->capacity = capacity;
  batch->end = end;
  for (size_t row = 0; row < old.rows; row++) set_row(batch, row, &old, row, old.lengths[row]);
  kiln_buffer_release(old.memory);
  return KILN_OK;
}

kiln_status batch_advance(struct batch *batch, size_t joining, int64_t longest, kiln_error *err) {
  int64_t least_end = longest - 1;
  for (size_t row = 0; row < batch->rows; row++) least_end = larger(least_end, batch->lengths[row]);
  if (!batch->rows) batch->end = least_end;
  size_t rows = batch->rows + joining;
  if (rows > batch->row_capacity || batch->end < least_end || batch->end >= batch->capacity)
    TRY(rearrange(batch, rows, least_end, err));
  batch->end++;
  for (size_t row = 0; row < batch->rows; row++) batch->lengths[row]++;
  return KILN_OK;
}

// ---- Calls ----

static void set_matrix(kiln_tensor *tensor, const void *data, int64_t rows, int64_t columns) {
  tensor->data = (void *)data;
  tensor->shape[0] = rows;
  tensor->shape[1] = columns;
}

static void set_caches(struct batch *batch, const struct stretch *s) {
  for (size_t i = 0; i < batch->decoder->caches.count; i++) {
    const struct cache_port *cache = &batch->decoder->caches.items[i];
    kiln_tensor *input = &batch->inputs[cache->input];
    input->data = run_in(batch, cache, s->first_row, 0);
    input->shape[0] = (int64_t)s->rows;
    input->shape[cache->axis] = batch->capacity;
  }
}

// `room` holds the mask, of `total` columns, and then the positions.
static void set_inputs(struct batch *batch, const struct stretch *s, int64_t total, int64_t *room) {
  int64_t rows = (int64_t)s->rows, *mask = room, *positions = room + rows * total;
  for (int64_t row = 0; row < rows; row++) {
    int64_t length = batch->lengths[(int64_t)s->first_row + row] - s->columns_after;
    for (int64_t i = 0; i < total; i++) mask[row * total + i] = i >= total - length;
    for (int64_t i = 0; i < s->columns; i++) positions[row * s->columns + i] = length - s->columns + i;
  }
  for (size_t i = 0; i < batch->decoder->module->signature.input_count; i++) {
    kiln_tensor *input = &batch->inputs[i];
    switch (batch->decoder->roles[i]) {
      case ROLE_TOKENS: set_matrix(input, s->tokens, rows, s->columns); break;
      case ROLE_MASK: set_matrix(input, mask, rows, total); break;
      case ROLE_POSITIONS: set_matrix(input, positions, rows, s->columns); break;
      case ROLE_WINDOW: set_matrix(input, NULL, batch->end - s->columns_after - total, total - s->columns); break;
      default: break;
    }
  }
  set_caches(batch, s);
}

struct watching_host {
  struct host host;
  struct watcher watcher;
};

static void tell_watcher(const struct module_host *table, int64_t step) {
  const struct watcher *watcher = &((const struct watching_host *)table)->watcher;
  watcher->watch(watcher->state, (size_t)step);
}

kiln_status batch_fill(struct batch *batch, struct stretch s, struct watcher watcher, float **logits, kiln_error *err) {
  int64_t total = 0;
  for (size_t row = 0; row < s.rows; row++) total = larger(total, batch->lengths[s.first_row + row] - s.columns_after);
  int64_t *room = buffer_pool_take(pool_of(batch), s.rows * (size_t)(total + s.columns) * sizeof *room);
  if (!room) return kiln_no_memory(err);
  set_inputs(batch, &s, total, room);
  const kiln_module *module = batch->decoder->module;
  size_t count = module->signature.input_count;
  kiln_tensor outputs[OUTPUT_COUNT] = {0};
  struct watching_host host = {module->runtime->host, watcher};
  if (watcher.watch) host.host.table.mark = tell_watcher;
  kiln_status status = module_call_on(module, &host.host, batch->inputs, count, outputs, OUTPUT_COUNT, err);
  kiln_buffer_release(room);
  kiln_buffer_release(outputs[OUTPUT_FACTS].data);
  *logits = outputs[OUTPUT_LOGITS].data;
  return status;
}
