#include "base/bytes.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void write_bytes(struct writer *out, const void *data, size_t size) {
  if (out->failed) return;
  if (size >= out->capacity - out->size) {
    size_t capacity = out->capacity + (size > out->capacity ? size : out->capacity) + 256;
    char *larger = realloc(out->data, capacity);
    out->failed = !larger;
    if (!larger) return;
    out->data = larger;
    out->capacity = capacity;
  }
  if (size) memcpy(out->data + out->size, data, size);
  out->size += size;
  out->data[out->size] = '\0';
}

void write_text(struct writer *out, const char *format, ...) {
  char *text;
  va_list args;
  va_start(args, format);
  int length = vasprintf(&text, format, args);
  va_end(args);
  if (length < 0) {
    out->failed = true;
    return;
  }
  write_bytes(out, text, (size_t)length);
  free(text);
}

void write_int(struct writer *out, int64_t value) {
  uint64_t bits = value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1;
  uint8_t bytes[10];
  size_t size = 0;
  for (; bits >= 0x80; bits >>= 7) bytes[size++] = (uint8_t)(bits | 0x80);
  bytes[size++] = (uint8_t)bits;
  write_bytes(out, bytes, size);
}

void write_span(struct writer *out, struct span bytes) {
  write_int(out, (int64_t)bytes.size);
  write_bytes(out, bytes.data, bytes.size);
}

void write_string(struct writer *out, const char *text) { write_span(out, (struct span){text, strlen(text) + 1}); }

kiln_status writer_status(const struct writer *out, kiln_error *err) {
  return out->failed ? kiln_no_memory(err) : KILN_OK;
}

void writer_free(struct writer *out) {
  free(out->data);
  *out = (struct writer){0};
}

static const uint8_t *advance(struct reader *in, size_t size) {
  const uint8_t *bytes = in->rest.data;
  in->failed |= size > in->rest.size;
  if (in->failed) return NULL;
  in->rest = (struct span){bytes + size, in->rest.size - size};
  return bytes;
}

int64_t read_int(struct reader *in) {
  uint64_t bits = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t *byte = advance(in, 1);
    if (!byte) break;
    bits |= (uint64_t)(*byte & 0x7f) << shift;
    if (*byte < 0x80) return (int64_t)(bits & 1 ? ~(bits >> 1) : bits >> 1);
  }
  in->failed = true;
  return 0;
}

int64_t read_int_in(struct reader *in, int64_t low, int64_t high) {
  int64_t value = read_int(in);
  in->failed |= value < low || value > high;
  return in->failed ? low : value;
}

size_t read_count(struct reader *in) { return (size_t)read_int_in(in, 0, (int64_t)in->rest.size); }

void *read_array(struct reader *in, struct arena *arena, size_t item_size, size_t *count) {
  *count = read_count(in);
  void *items = arena_zeroed(arena, *count, item_size);
  if (!items) *count = 0;
  in->failed |= !items;
  return items;
}

struct span read_span(struct reader *in) {
  size_t size = read_count(in);
  const uint8_t *bytes = advance(in, size);
  return bytes ? (struct span){bytes, size} : (struct span){"", 0};
}

const char *read_string(struct reader *in) {
  struct span bytes = read_span(in);
  const char *text = bytes.data;
  in->failed |= bytes.size == 0 || text[bytes.size - 1] != '\0';
  return in->failed ? "" : text;
}

bool span_spells(struct span word, const char *text) {
  return word.size == strlen(text) && memcmp(word.data, text, word.size) == 0;
}

bool parse_natural_number(const char *text, int64_t *out) {
  char *end;
  errno = 0;
  *out = strtoll(text, &end, 10);
  return isdigit((unsigned char)*text) && !*end && !errno;
}
