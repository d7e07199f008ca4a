// Bytes of Futhark values, from memory or through a window onto a file. A file is read and never mapped, so that
// another program can truncate it at any time.
#ifndef KILN_VALUES_FUTHARK_INPUT_H
#define KILN_VALUES_FUTHARK_INPUT_H

#include "base/bytes.h"
#include "runtime/thread_pool.h"

struct futhark_input {
  const char *at, *end; // What has been read and not yet taken.
  size_t line;
  char *window; // NULL for bytes in memory.
  int fd;
  uint64_t unread;             // At most this much of the file follows `end`.
  int error;                   // The errno that ended reading, or 0.
  struct thread_pool *threads; // If not NULL, the file is a regular one, and these share its large reads.
};

// Both skip a byte order mark. They borrow their source until futhark_input_close().
struct futhark_input futhark_input_of_bytes(struct span bytes);
kiln_status futhark_input_of_file(int fd, struct thread_pool *threads, struct futhark_input *out, kiln_error *err);
void futhark_input_close(struct futhark_input *in);

void futhark_input_refill(struct futhark_input *in, size_t size);
// Brings `size` bytes, at most a few thousand, into view. False if the input ends first.
static inline bool futhark_input_has(struct futhark_input *in, size_t size) {
  if ((size_t)(in->end - in->at) < size && in->unread) futhark_input_refill(in, size);
  return (size_t)(in->end - in->at) >= size;
}

// False if the input is known to end sooner.
bool futhark_input_may_hold(const struct futhark_input *in, size_t size);
// Moves bytes to `into`, past the window if they are not in it yet. False if the input ends first.
bool futhark_input_take(struct futhark_input *in, void *into, size_t size);
// Takes `text` if it comes next.
bool futhark_input_match(struct futhark_input *in, const char *text);

// Skips white space and comments. Returns the next byte without taking it, or -1 at the end.
int futhark_input_skip_blanks(struct futhark_input *in);
static inline int futhark_input_peek(struct futhark_input *in) {
  if (in->end - in->at > 2) {
    in->at += *in->at == ' ';
    signed char next = (signed char)*in->at;
    if (next > ' ' && !((next == '-') & (in->at[1] == '-'))) return next;
  }
  return futhark_input_skip_blanks(in);
}

#endif
