#include "values/value_file.h"

#include <sys/stat.h>

#include "runtime/machine.h"
#include "values/futhark.h"
#include "values/npy.h"
#include "values/npz.h"

static const struct value_format *const formats[] = {&npy_format, &npz_format, &futhark_format};

static const struct value_format *format_of(struct span head) {
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    if (formats[i]->recognises(head)) return formats[i];
  }
  return NULL;
}

static kiln_status list_entries(struct value_file *file, kiln_error *err) {
  if (!file->bytes.size) return kiln_fail(err, KILN_DATA_LOSS, "the file is empty");
  file->format = format_of(file->bytes);
  if (!file->format) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "not a .npy or .npz file, nor Futhark values in binary or UTF-8");
  }
  return file->format->list(file, err);
}

// A stream may never end, and almost any text starts as Futhark's does. Growing the buffer takes three times its size.
static size_t stream_limit(struct span head) {
  const struct value_format *format = format_of(head);
  return !format ? 64 << 20 : format == &futhark_format ? machine_memory() / 4 : PTRDIFF_MAX;
}

kiln_status value_file_open(const char *path, struct value_file *out, kiln_error *err) {
  *out = (struct value_file){0};
  struct stat info;
  bool is_regular = stat(path, &info) == 0 && S_ISREG(info.st_mode);
  TRY(is_regular ? file_map(path, PTRDIFF_MAX, &out->contents, err)
                 : file_read_by_format(path, stream_limit, &out->contents, err));
  out->bytes = out->contents.bytes;
  kiln_status status = list_entries(out, err);
  return status == KILN_OK ? KILN_OK : kiln_wrap(err, status, "%s", path);
}

kiln_status value_file_open_bytes(struct span bytes, struct value_file *out, kiln_error *err) {
  *out = (struct value_file){.bytes = bytes};
  return list_entries(out, err);
}

void value_file_close(struct value_file *file) {
  if (file->format && file->format->close) file->format->close(file);
  arena_free(&file->arena);
  file_release(&file->contents);
  *file = (struct value_file){0};
}

kiln_status value_file_describe(struct value_file *file, const struct value_entry *entry, struct value *out,
                                kiln_error *err) {
  return file->format->read(file, entry->position, out, NULL, err);
}

kiln_status value_file_read(struct value_file *file, const struct value_entry *entry, void *data, kiln_error *err) {
  struct value described;
  return file->format->read(file, entry->position, &described, data, err);
}
