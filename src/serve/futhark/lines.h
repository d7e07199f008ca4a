// The protocol's framing: lines of words in, and printable lines out.
#ifndef KILN_SERVE_FUTHARK_LINES_H
#define KILN_SERVE_FUTHARK_LINES_H

#include "base/bytes.h"

enum { MAX_LINE_BYTES = 64 << 20, MAX_WORDS = 1 << 20 };

struct words {
  char **items;
  size_t count;
};

static inline struct words words_from(struct words words, size_t first) {
  return (struct words){words.items + first, words.count - first};
}

// Set `fd` and zero the rest. The caller frees `line`.
struct line_reader {
  int fd;
  int error;          // The errno that ended reading, or 0.
  struct writer line; // With no newline.
  bool is_too_long;
  size_t at, end;
  char chunk[64 << 10];
};

// False once there are no more lines.
bool line_read(struct line_reader *reader);
// Cuts the line that was just read into words, which last until the next.
kiln_status line_split(struct line_reader *reader, struct arena *arena, struct words *out, kiln_error *err);

// Appends text with '?' for each byte that is not part of a printable character.
void write_printable(struct writer *out, const char *text);

#endif
