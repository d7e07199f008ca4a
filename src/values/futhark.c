#include "values/futhark.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/machine.h"
#include "values/futhark_binary.h"
#include "values/futhark_text.h"

enum { MAX_LISTED_VALUES = 1 << 20 };

static kiln_status cut_short(kiln_error *err) {
  return kiln_fail(err, KILN_DATA_LOSS, "the file ends inside a binary value");
}

static kiln_status read_binary_header(struct futhark_input *in, struct value *out, kiln_error *err) {
  struct futhark_header header;
  if (!futhark_input_take(in, &header, offsetof(struct futhark_header, rank))) return cut_short(err);
  if (header.version == FUTHARK_UNFINISHED) {
    return kiln_fail(err, KILN_DATA_LOSS, "the file is unfinished: the store that wrote it failed or was killed");
  }
  if (header.version != FUTHARK_VERSION) {
    return kiln_fail(err, KILN_UNIMPLEMENTED, "'b' starts a binary value, but its version is %d and not %d",
                     header.version, FUTHARK_VERSION);
  }
  if (!futhark_input_take(in, &header.rank, 1) || !futhark_input_take(in, header.type, sizeof header.type)) {
    return cut_short(err);
  }
  if (header.rank > KILN_MAX_RANK) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "rank %d is above the limit of %d", header.rank, KILN_MAX_RANK);
  }
  *out = (struct value){.tensor = {.rank = header.rank}};
  struct span name = {header.type, sizeof header.type};
  while (name.size && *(const char *)name.data == ' ') name = span_piece(name, 1, SIZE_MAX);
  if (!futhark_primitive_parse(name, &out->tensor.dtype)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "unknown element type '%.4s'", header.type);
  }
  return futhark_input_take(in, out->tensor.shape, header.rank * sizeof(int64_t)) ? KILN_OK : cut_short(err);
}

// With no `expected`, text is only skipped.
static kiln_status describe_next(struct futhark_reader *reader, const struct futhark_type *expected, size_t text_room,
                                 struct value *out, kiln_error *err) {
  reader->elements.size = 0;
  reader->is_binary = futhark_input_peek(&reader->in) == FUTHARK_BINARY_MARK;
  TRY(reader->is_binary ? read_binary_header(&reader->in, out, err)
                        : futhark_text_read(&reader->in, expected, text_room, out, &reader->elements, err));
  if (!value_size_fits(out)) return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the array's sizes are too large");
  return !reader->is_binary || futhark_input_may_hold(&reader->in, value_bytes(out)) ? KILN_OK : cut_short(err);
}

kiln_status futhark_describe(struct futhark_reader *reader, struct futhark_type expected, size_t text_room,
                             struct value *out, kiln_error *err) {
  TRY(describe_next(reader, &expected, text_room, out, err));
  if (futhark_type_admits(expected, &out->tensor)) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %s, got %s", futhark_type_name(expected).text,
                   futhark_type_name(futhark_type_of(&out->tensor)).text);
}

kiln_status futhark_read(struct futhark_reader *reader, const struct value *value, kiln_error *err) {
  size_t size = value_bytes(value);
  if (reader->is_binary) return futhark_input_take(&reader->in, value->tensor.data, size) ? KILN_OK : cut_short(err);
  if (size) memcpy(value->tensor.data, reader->elements.data, size);
  return KILN_OK;
}

void futhark_reader_close(struct futhark_reader *reader) {
  futhark_input_close(&reader->in);
  writer_free(&reader->elements);
}

// ---- As one of the formats of value_file.h ----

// An entry's position indexes `starts`.
struct listing {
  LIST(struct futhark_input) starts;
  struct futhark_reader reader;
  struct value described;
};

static bool recognises(struct span head) {
  static const char *const words[] = {"true", "false", "empty", "f16.", "f32.", "f64.", "nan", "inf"};
  struct futhark_input in = futhark_input_of_bytes(head);
  int next = futhark_input_peek(&in);
  if (next == FUTHARK_BINARY_MARK) return !futhark_input_has(&in, 2) || (uint8_t)in.at[1] <= FUTHARK_VERSION;
  for (size_t i = 0; i < COUNT_OF(words); i++) {
    if (futhark_input_match(&in, words[i])) return true;
  }
  return next < 0 || (next && strchr("[\"+-._0123456789", next));
}

static kiln_status list(struct value_file *file, kiln_error *err) {
  struct listing *listing = file->state = ARENA_NEW(&file->arena, struct listing, 1);
  if (!listing) return kiln_no_memory(err);
  struct futhark_reader *reader = &listing->reader;
  for (reader->in = futhark_input_of_bytes(file->bytes); futhark_input_peek(&reader->in) >= 0;) {
    if (file->entries.count == MAX_LISTED_VALUES) {
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED,
                       "the file holds more than %d values; an array is written [1, 2, 3]", MAX_LISTED_VALUES);
    }
    if (!LIST_PUSH(&file->arena, &file->entries, (struct value_entry){.position = listing->starts.count}) ||
        !LIST_PUSH(&file->arena, &listing->starts, reader->in)) {
      return kiln_no_memory(err);
    }
    kiln_status status = describe_next(reader, NULL, 0, &listing->described, err);
    if (status != KILN_OK) return kiln_wrap(err, status, "read as Futhark values");
    if (reader->is_binary) reader->in.at += value_bytes(&listing->described);
  }
  return file->entries.count ? KILN_OK : kiln_fail(err, KILN_DATA_LOSS, "the file holds no value");
}

static kiln_status read_as_bfloat16(struct futhark_reader *reader, struct value wide, void *data, kiln_error *err) {
  wide.tensor.data = malloc(value_bytes(&wide) + 1);
  if (!wide.tensor.data) return kiln_no_memory(err);
  kiln_status status = futhark_read(reader, &wide, err);
  if (status == KILN_OK) bfloat16_narrow(wide.tensor.data, data, value_count(&wide));
  free(wide.tensor.data);
  return status;
}

// Reading follows describing, which has done the parsing.
static kiln_status read_entry(struct value_file *file, uint64_t position, struct value *out, void *data,
                              kiln_error *err) {
  struct listing *listing = file->state;
  struct futhark_reader *reader = &listing->reader;
  if (!data) {
    reader->in = listing->starts.items[position];
    struct futhark_type expected = {futhark_carrier(file->wanted_dtype), file->wanted_rank};
    TRY(futhark_describe(reader, expected, machine_memory() / 2, &listing->described, err));
  }
  *out = listing->described;
  out->tensor.dtype = file->wanted_dtype;
  out->tensor.data = data;
  if (!data) return KILN_OK;
  if (out->tensor.dtype == KILN_BFLOAT16) return read_as_bfloat16(reader, listing->described, data, err);
  return futhark_read(reader, out, err);
}

static void close_listing(struct value_file *file) {
  struct listing *listing = file->state;
  if (listing) futhark_reader_close(&listing->reader);
}

const struct value_format futhark_format = {recognises, list, read_entry, close_listing};
