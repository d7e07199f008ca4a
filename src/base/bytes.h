// Writing and reading byte strings. Both sides remember their first failure, so one check at the end is enough.
#ifndef KILN_BASE_BYTES_H
#define KILN_BASE_BYTES_H

#include <stdint.h>
#include <string.h>

#include "base/arena.h"

// Borrowed bytes.
struct span {
  const void *data;
  size_t size;
};

// The `most` bytes from `offset`, or fewer if the whole ends first.
static inline struct span span_piece(struct span whole, size_t offset, size_t most) {
  return (struct span){(const char *)whole.data + offset, whole.size - offset < most ? whole.size - offset : most};
}

// Some editors start a UTF-8 file with this.
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

// 0 if `text` does not start with one.
static inline size_t byte_order_mark_size(const char *text) {
  return strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? strlen(BYTE_ORDER_MARK) : 0;
}

// Bytes that grow on the heap. A zeroed writer is an empty one.
struct writer {
  char *data; // Once not NULL, followed by a zero byte, so that text is a C string.
  size_t size, capacity;
  bool failed; // Memory ran out.
};

void write_bytes(struct writer *out, const void *data, size_t size);
void write_text(struct writer *out, const char *format, ...) PRINTF_LIKE(2, 3);
void write_int(struct writer *out, int64_t value);      // Zigzag LEB128.
void write_span(struct writer *out, struct span bytes); // The size, then the bytes.
void write_string(struct writer *out, const char *text);
kiln_status writer_status(const struct writer *out, kiln_error *err);
void writer_free(struct writer *out);
static inline struct span writer_span(const struct writer *out) { return (struct span){out->data, out->size}; }

bool span_spells(struct span word, const char *text);
// False unless the text is all decimal digits, and fits.
bool parse_natural_number(const char *text, int64_t *out);

// After a failure, reads give zeros, empty spans and empty strings.
struct reader {
  struct span rest;
  bool failed; // The bytes ran out or were malformed.
};

int64_t read_int(struct reader *in);
// Fails, and gives `low`, unless low <= value <= high.
int64_t read_int_in(struct reader *in, int64_t low, int64_t high);
// The number of items that follow, each of which takes at least a byte.
size_t read_count(struct reader *in);
// Reads such a number and makes zeroed room for the items. On failure *count is 0.
void *read_array(struct reader *in, struct arena *arena, size_t item_size, size_t *count);
// These two point into the bytes being read.
struct span read_span(struct reader *in);
const char *read_string(struct reader *in);

#endif
