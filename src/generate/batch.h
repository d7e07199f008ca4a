// The keys and values of a batch of sequences, and the calls that extend them.
//
// Each sequence has a row in every cache, and the rows in use come first. All end at the same column, so a shorter one
// is padded on the left, as the model was trained to expect. A call reads only the columns of its own longest row.
#ifndef KILN_GENERATE_BATCH_H
#define KILN_GENERATE_BATCH_H

#include "generate/decoder.h"

struct batch {
  const kiln_decoder *decoder;
  size_t rows, row_capacity;
  int64_t end, capacity;             // In columns.
  int64_t lengths[KILN_QUEUE_SLOTS]; // Of each row, in columns before `end`.
  char *memory;                      // Every cache, one after another.
  kiln_tensor *inputs;
};

// The most memory that the caches take, even while they move, for this many rows of this many columns.
size_t batch_most_bytes(const kiln_decoder *decoder, size_t rows, int64_t longest);

// It needs batch_close() even if this fails.
kiln_status batch_open(struct batch *batch, const kiln_decoder *decoder, kiln_error *err);
void batch_close(struct batch *batch);

// Makes room for a step in which each row gains a column, and `joining` rows of at most `longest` columns are added.
// Then moves the end on, and lengthens each row.
kiln_status batch_advance(struct batch *batch, size_t joining, int64_t longest, kiln_error *err);
void batch_add_row(struct batch *batch, int64_t length);
// The last row takes its place.
void batch_remove_row(struct batch *batch, size_t row);

// Consecutive rows, and the columns of them that one call of the model fills in.
struct stretch {
  size_t first_row, rows;
  int64_t columns, columns_after;
  const int64_t *tokens; // [rows, columns]
};

// Is told, on the calling thread, how many of the module's steps have run: before each, and after the last.
struct watcher {
  void (*watch)(void *state, size_t steps_done);
  void *state;
};

// `watcher` may be empty. On success the caller ends *logits, [rows, vocabulary], with kiln_buffer_release().
kiln_status batch_fill(struct batch *batch, struct stretch stretch, struct watcher watcher, float **logits,
                       kiln_error *err);

#endif
