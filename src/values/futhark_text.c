#include "values/futhark_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "values/futhark_number.h"

enum { BATCH_BYTES = 8 << 10, UNKNOWN = -1 };

struct parser {
  struct futhark_input *in;
  const struct futhark_type *expected;
  kiln_tensor *tensor; // The rank and each size are UNKNOWN until first seen.
  struct writer *elements;
  size_t room, width, batched;
  char batch[BATCH_BYTES + sizeof(uint64_t)];
};

static void flush_batch(struct parser *p) {
  write_bytes(p->elements, p->batch, p->batched);
  p->batched = 0;
}

static inline void put_element(struct parser *p, uint64_t bits) {
  memcpy(p->batch + p->batched, &bits, sizeof bits);
  p->batched += p->width;
  if (p->batched >= BATCH_BYTES) flush_batch(p);
}

static inline kiln_status check_room(const struct parser *p, kiln_error *err) {
  if (p->elements->size <= p->room) return p->elements->failed ? kiln_no_memory(err) : KILN_OK;
  return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the elements pass the memory limit, which leaves them %zu bytes",
                   p->room);
}

// ---- Words ----

static inline bool word_continues(const char *at, const char *end) {
  if (at == end || *at == ',') return false;
  if (*at == '-') return at + 1 == end || at[1] != '-';
  return (unsigned)((*at | 0x20) - 'a') < 26 || (unsigned)(*at - '0') < 10 || *at == '.' || *at == '+' || *at == '_';
}

// Empty if no word is next, and cut short if it is too long. It lasts until more is read.
static struct span peek_word(struct futhark_input *in) {
  futhark_input_peek(in);
  futhark_input_has(in, FUTHARK_MAX_WORD + 2);
  size_t size = 0;
  while (size <= FUTHARK_MAX_WORD && word_continues(in->at + size, in->end)) size++;
  return (struct span){in->at, size};
}

static kiln_status unexpected(struct futhark_input *in, const char *wanted, kiln_error *err) {
  struct span word = peek_word(in);
  int next = futhark_input_peek(in);
  if (next < 0) return kiln_fail(err, KILN_DATA_LOSS, "expected %s, but the file ends", wanted);
  if (next <= ' ' || next > '~') {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %s, got the byte 0x%02x%s", wanted, next,
                     next >= 0xfe || !next ? "; text must be UTF-8" : "");
  }
  int shown = word.size > 64 ? 64 : word.size ? (int)word.size : 1;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %s, got '%.*s'", wanted, shown, in->at);
}

static inline bool take_mark(struct futhark_input *in, char mark) {
  if (futhark_input_peek(in) != mark) return false;
  in->at++;
  return true;
}

static kiln_status take_word(struct futhark_input *in, const char *wanted, struct span *out, kiln_error *err) {
  *out = peek_word(in);
  if (!out->size) return unexpected(in, wanted, err);
  if (out->size > FUTHARK_MAX_WORD) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "a word is longer than the limit of %d bytes", FUTHARK_MAX_WORD);
  }
  in->at += out->size;
  return KILN_OK;
}

// ---- Shapes ----

static kiln_status refuse_depth(kiln_error *err) {
  return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the array has more than the limit of %d dimensions", KILN_MAX_RANK);
}

static inline kiln_status settle_rank(struct parser *p, int rank, kiln_error *err) {
  if (p->tensor->rank == UNKNOWN) p->tensor->rank = rank;
  if (p->tensor->rank == rank) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "irregular array: elements are nested both %d and %d deep",
                   p->tensor->rank, rank);
}

static kiln_status settle_size(struct parser *p, int axis, int64_t size, kiln_error *err) {
  if (axis >= KILN_MAX_RANK) return refuse_depth(err);
  int64_t *known = &p->tensor->shape[axis];
  if (*known == UNKNOWN) *known = size;
  if (*known == size) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "irregular array: dimension %d has both size %" PRId64 " and %" PRId64,
                   axis + 1, *known, size);
}

static kiln_status check_element_type(const struct parser *p, kiln_dtype dtype, const char *what, kiln_error *err) {
  if (!p->expected || p->expected->dtype == dtype) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %s, got %s of %s", futhark_primitive_name(p->expected->dtype),
                   what, futhark_primitive_name(dtype));
}

// What follows the word "empty".
static kiln_status read_empty(struct parser *p, int axis, kiln_error *err) {
  if (!take_mark(p->in, '(')) return unexpected(p->in, "'('", err);
  struct span word;
  bool has_zero = false;
  for (; take_mark(p->in, '['); axis++) {
    uint64_t size;
    TRY(take_word(p->in, "a size", &word, err));
    TRY(futhark_scalar_parse(word, KILN_INT64, &size, err));
    if (size > INT64_MAX) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a size in empty() is negative");
    TRY(settle_size(p, axis, (int64_t)size, err));
    has_zero |= size == 0;
    if (!take_mark(p->in, ']')) return unexpected(p->in, "']'", err);
  }
  kiln_dtype dtype;
  word = peek_word(p->in);
  if (!futhark_primitive_parse(word, &dtype)) return unexpected(p->in, "an element type", err);
  p->in->at += word.size;
  if (!take_mark(p->in, ')')) return unexpected(p->in, "')'", err);
  if (!has_zero) return kiln_fail(err, KILN_INVALID_ARGUMENT, "empty() needs a size of 0, as in empty([0]f32)");
  TRY(check_element_type(p, dtype, "an empty array", err));
  return settle_rank(p, axis, err);
}

// ---- Strings, with Haskell's escapes ----

// What follows a backslash. Gives a code point, or -1.
static long take_escape(struct futhark_input *in) {
  static const char letters[] = "abfnrtv\\\"'", meanings[] = "\a\b\f\n\r\t\v\\\"'";
  static const char controls[][4] = {"NUL", "SOH", "STX", "ETX", "EOT", "ENQ", "ACK", "BEL", "BS",  "HT",  "LF",
                                     "VT",  "FF",  "CR",  "SO",  "SI",  "DLE", "DC1", "DC2", "DC3", "DC4", "NAK",
                                     "SYN", "ETB", "CAN", "EM",  "SUB", "ESC", "FS",  "GS",  "RS",  "US",  "SP"};
  for (size_t code = 0; code < COUNT_OF(controls); code++) {
    if (futhark_input_match(in, controls[code])) return (long)code;
  }
  if (futhark_input_match(in, "DEL")) return 0x7f;
  if (futhark_input_match(in, "^")) return futhark_input_has(in, 1) && *in->at >> 5 == 2 ? *in->at++ - '@' : -1;
  for (size_t i = 0; letters[i]; i++) {
    if (futhark_input_match(in, (char[]){letters[i], '\0'})) return meanings[i];
  }
  int base = futhark_input_match(in, "x") ? 16 : futhark_input_match(in, "o") ? 8 : 10;
  long code = -1;
  for (; code <= 0x10ffff && futhark_input_has(in, 1) && isxdigit((unsigned char)*in->at); in->at++) {
    long digit = strtol((char[]){*in->at, '\0'}, NULL, 16);
    if (digit >= base) break;
    code = (code < 0 ? 0 : code * base) + digit;
  }
  return code <= 0x10ffff ? code : -1;
}

// Returns the number of bytes.
static int put_utf8(struct parser *p, uint32_t code) {
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  put_element(p, more ? (0xff80U >> more | code >> 6 * more) & 0xff : code);
  for (int i = more - 1; i >= 0; i--) put_element(p, 0x80 | (code >> 6 * i & 0x3f));
  return 1 + more;
}

// What follows the opening quote.
static kiln_status read_string_body(struct parser *p, int axis, kiln_error *err) {
  TRY(check_element_type(p, KILN_UINT8, "a string", err));
  int64_t size = 0;
  while (!futhark_input_match(p->in, "\"")) {
    if (!futhark_input_has(p->in, 1)) return unexpected(p->in, "a closing quote", err);
    TRY(check_room(p, err));
    unsigned char next = (unsigned char)*p->in->at++;
    p->in->line += next == '\n';
    if (next != '\\') {
      put_element(p, next);
      size++;
    } else if (!futhark_input_match(p->in, "&")) {
      long code = take_escape(p->in);
      if (code < 0) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a string has an unknown escape");
      size += put_utf8(p, (uint32_t)code);
    }
  }
  TRY(settle_size(p, axis, size, err));
  return settle_rank(p, axis + 1, err);
}

// ---- Arrays ----

static kiln_status read_part(struct parser *p, int axis, kiln_error *err);

// Like futhark_row_parse(), for one number whose type nobody has asked for yet.
static bool skip_element(struct futhark_input *in) {
  const char *at = in->at;
  while (word_continues(at, in->end)) at++;
  if (at == in->at || at == in->end || (*at != ',' && *at != ']')) return false;
  in->at = at + (*at == ',');
  return true;
}

// Nearly every byte of a large file goes through here. Returns how many elements it took, with their commas.
static size_t take_plain_elements(struct parser *p, int axis) {
  if (axis != p->tensor->rank) return 0;
  if (!p->expected) return skip_element(p->in);
  size_t most = (BATCH_BYTES - p->batched) >> __builtin_ctzl(p->width);
  size_t count = futhark_row_parse(&p->in->at, p->in->end, p->expected->dtype, p->batch + p->batched, most);
  p->batched += count * p->width;
  if (p->batched == BATCH_BYTES) flush_batch(p);
  return count;
}

// "[]" says nothing of the axes inside it.
static kiln_status settle_bare_brackets(struct parser *p, int axis, kiln_error *err) {
  int rank = p->expected && p->expected->rank > axis ? p->expected->rank : axis + 1;
  for (; axis < rank; axis++) TRY(settle_size(p, axis, 0, err));
  return settle_rank(p, rank, err);
}

// The last comma is optional, and so are those between rows.
static kiln_status read_part_and_comma(struct parser *p, int axis, kiln_error *err) {
  TRY(read_part(p, axis, err));
  if (take_mark(p->in, ',')) return KILN_OK;
  int next = futhark_input_peek(p->in);
  return next == ']' || next == '[' ? KILN_OK : unexpected(p->in, "',' or ']'", err);
}

// What follows '['.
static kiln_status read_array_body(struct parser *p, int axis, kiln_error *err) {
  if (axis == KILN_MAX_RANK) return refuse_depth(err);
  int64_t size = 0;
  while (!take_mark(p->in, ']')) {
    size_t count = take_plain_elements(p, axis + 1);
    if (!count) TRY(read_part_and_comma(p, axis + 1, err));
    size += count ? (int64_t)count : 1;
    TRY(check_room(p, err));
  }
  return size ? settle_size(p, axis, size, err) : settle_bare_brackets(p, axis, err);
}

static kiln_status read_part(struct parser *p, int axis, kiln_error *err) {
  if (take_mark(p->in, '[')) return read_array_body(p, axis, err);
  if (take_mark(p->in, '"')) return read_string_body(p, axis, err);
  struct span word;
  TRY(take_word(p->in, "a value", &word, err));
  if (word.size == strlen("empty") && memcmp(word.data, "empty", word.size) == 0) return read_empty(p, axis, err);
  uint64_t bits = 0;
  if (p->expected) TRY(futhark_scalar_parse(word, p->expected->dtype, &bits, err));
  put_element(p, bits);
  return settle_rank(p, axis, err);
}

kiln_status futhark_text_read(struct futhark_input *in, const struct futhark_type *expected, size_t room,
                              struct value *out, struct writer *elements, kiln_error *err) {
  *out = (struct value){.tensor = {.dtype = expected ? expected->dtype : KILN_BOOL, .rank = UNKNOWN}};
  for (int axis = 0; axis < KILN_MAX_RANK; axis++) out->tensor.shape[axis] = UNKNOWN;
  struct parser p = {.in = in, .expected = expected, .tensor = &out->tensor, .elements = elements, .room = room};
  p.width = expected ? kiln_dtype_size(expected->dtype) : 0;
  kiln_status status = read_part(&p, 0, err);
  if (status != KILN_OK) return kiln_wrap(err, status, "line %zu", in->line);
  if (p.batched) flush_batch(&p);
  return writer_status(elements, err);
}
