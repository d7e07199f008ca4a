#include "serve/futhark/lines.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

static const char blanks[] = " \t\r\v\f";

static bool read_chunk(struct line_reader *reader) {
  ssize_t count = TEMP_FAILURE_RETRY(read(reader->fd, reader->chunk, sizeof reader->chunk));
  if (count < 0) reader->error = errno;
  reader->at = 0;
  reader->end = count > 0 ? (size_t)count : 0;
  return count > 0;
}

bool line_read(struct line_reader *reader) {
  if (reader->line.failed || reader->line.capacity > sizeof reader->chunk) writer_free(&reader->line);
  reader->line.size = 0;
  reader->is_too_long = false;
  bool has_begun = false;
  while (reader->at < reader->end || read_chunk(reader)) {
    has_begun = true;
    const char *start = reader->chunk + reader->at;
    const char *newline = memchr(start, '\n', reader->end - reader->at);
    size_t size = newline ? (size_t)(newline - start) : reader->end - reader->at;
    reader->at += size + (newline != NULL);
    reader->is_too_long |= reader->line.size + size > MAX_LINE_BYTES;
    if (!reader->is_too_long) write_bytes(&reader->line, start, size);
    if (newline) break;
  }
  return has_begun && !reader->error;
}

kiln_status line_split(struct line_reader *reader, struct arena *arena, struct words *out, kiln_error *err) {
  if (reader->is_too_long) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "Line too long: the limit is %d MiB", MAX_LINE_BYTES >> 20);
  }
  TRY(writer_status(&reader->line, err));
  char *at = reader->line.data;
  if (strlen(at) != reader->line.size) return kiln_fail(err, KILN_INVALID_ARGUMENT, "The line holds a zero byte");
  at += byte_order_mark_size(at); // The commands may come from a saved file.
  LIST(char *) words = {0};
  for (at += strspn(at, blanks); *at; at += strspn(at, blanks)) {
    if (words.count == MAX_WORDS) {
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "Line too long: the limit is %d words", MAX_WORDS);
    }
    bool is_quoted = *at == '"';
    at += is_quoted;
    if (!LIST_PUSH(arena, &words, at)) return kiln_no_memory(err);
    at += strcspn(at, is_quoted ? "\"" : blanks);
    if (is_quoted && !*at) return kiln_fail(err, KILN_INVALID_ARGUMENT, "Unclosed quote");
    if (*at) *at++ = '\0';
  }
  *out = (struct words){words.items, words.count};
  return words.count ? KILN_OK : kiln_fail(err, KILN_INVALID_ARGUMENT, "Empty line");
}

void write_printable(struct writer *out, const char *text) {
  for (size_t left = strlen(text), size; left; text += size, left -= size) {
    wchar_t character;
    size = mbrtowc(&character, text, left, &(mbstate_t){0});
    bool is_printable = size <= left && iswprint((wint_t)character);
    if (!is_printable) size = 1;
    write_bytes(out, is_printable ? text : "?", size);
  }
}
