#include "values/futhark_input.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WINDOW_BYTES = 64 << 10, FIRST_READ_BYTES = 4 << 10, PIECE_BYTES = 64 << 10, SHARED_READ_BYTES = 768 << 10 };

static const char no_break_space[] = "\xc2\xa0";

// Gives 0 once the file has ended.
static size_t read_some(struct futhark_input *in, char *into, size_t size) {
  ssize_t count = in->unread ? TEMP_FAILURE_RETRY(read(in->fd, into, size < in->unread ? size : in->unread)) : 0;
  if (count < 0) in->error = errno;
  in->unread = count > 0 ? in->unread - (size_t)count : 0;
  return count > 0 ? (size_t)count : 0;
}

struct futhark_input futhark_input_of_bytes(struct span bytes) {
  struct futhark_input in = {.at = bytes.data, .end = (const char *)bytes.data + bytes.size, .line = 1};
  futhark_input_match(&in, BYTE_ORDER_MARK);
  return in;
}

kiln_status futhark_input_of_file(int fd, struct thread_pool *threads, struct futhark_input *out, kiln_error *err) {
  struct stat info;
  bool is_sized = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_size;
  char *window = malloc(WINDOW_BYTES);
  *out = (struct futhark_input){.at = window, .end = window, .line = 1, .window = window, .fd = fd};
  out->unread = is_sized ? (uint64_t)info.st_size : UINT64_MAX;
  out->threads = is_sized ? threads : NULL;
  if (!window) return kiln_no_memory(err);
  out->end += read_some(out, window, FIRST_READ_BYTES); // Little, since binary elements would be copied twice.
  futhark_input_match(out, BYTE_ORDER_MARK);
  return KILN_OK;
}

void futhark_input_close(struct futhark_input *in) {
  free(in->window);
  *in = (struct futhark_input){0};
}

void futhark_input_refill(struct futhark_input *in, size_t size) {
  size_t held = (size_t)(in->end - in->at);
  memmove(in->window, in->at, held);
  while (held < size && in->unread) held += read_some(in, in->window + held, WINDOW_BYTES - held);
  in->at = in->window;
  in->end = in->window + held;
}

bool futhark_input_may_hold(const struct futhark_input *in, size_t size) {
  size_t held = (size_t)(in->end - in->at);
  return size <= held || size - held <= in->unread;
}

struct shared_read {
  int fd;
  off_t offset;
  char *into;
  int64_t size;
};

static int32_t read_pieces(const void *frame, int64_t begin, int64_t end) {
  const struct shared_read *job = frame;
  int64_t at = begin * PIECE_BYTES, stop = end * PIECE_BYTES < job->size ? end * PIECE_BYTES : job->size;
  for (ssize_t count; at < stop; at += count) {
    count = pread(job->fd, job->into + at, (size_t)(stop - at), job->offset + at);
    if (count <= 0) return 1;
  }
  return MODULE_OK;
}

// One core cannot copy out of the page cache as fast as memory allows. False if that is not worth it, or after any
// fault, whose cause a plain read then finds.
static bool read_on_all_threads(struct futhark_input *in, void *into, size_t size) {
  if (!in->threads || size < SHARED_READ_BYTES || size > in->unread) return false;
  struct shared_read job = {in->fd, lseek(in->fd, 0, SEEK_CUR), into, (int64_t)size};
  if (thread_pool_launch(in->threads, read_pieces, &job, (job.size - 1) / PIECE_BYTES + 1) != MODULE_OK) return false;
  if (lseek(in->fd, job.size, SEEK_CUR) < 0) return false;
  in->unread -= size;
  return true;
}

bool futhark_input_take(struct futhark_input *in, void *into, size_t size) {
  size_t held = (size_t)(in->end - in->at), done = size < held ? size : held;
  if (done) memcpy(into, in->at, done);
  in->at += done;
  if (read_on_all_threads(in, (char *)into + done, size - done)) return true;
  while (done < size && in->unread) done += read_some(in, (char *)into + done, size - done);
  return done == size;
}

bool futhark_input_match(struct futhark_input *in, const char *text) {
  size_t size = strlen(text);
  if (!futhark_input_has(in, size) || memcmp(in->at, text, size) != 0) return false;
  in->at += size;
  return true;
}

int futhark_input_skip_blanks(struct futhark_input *in) {
  for (bool in_comment = false; futhark_input_has(in, 1);) {
    unsigned char next = (unsigned char)*in->at;
    if (next == '\n' || next == '\r') {
      if (next == '\n' || !futhark_input_match(in, "\r\n")) in->at++;
      in->line++;
      in_comment = false;
    } else if (in_comment || next == ' ' || (next >= '\t' && next <= '\r')) {
      in->at++;
    } else if (next == '-' && futhark_input_match(in, "--")) {
      in_comment = true;
    } else if (next < 0x80 || !futhark_input_match(in, no_break_space)) {
      return next;
    }
  }
  return -1;
}
