// Files of one or more tensors. Reading takes two steps, so that a caller can refuse a tensor before it takes memory.
#ifndef KILN_VALUES_VALUE_FILE_H
#define KILN_VALUES_VALUE_FILE_H

#include "base/arena.h"
#include "base/file.h"
#include "values/value.h"

struct value_entry {
  const char *name;  // NULL in formats that have no names.
  uint64_t position; // Where its format finds it.
};

// A zeroed one is empty.
struct value_file {
  LIST(struct value_entry) entries;
  // Set before describing an entry, since Futhark's text need not say its type. A rank of -1 is any.
  kiln_dtype wanted_dtype;
  int wanted_rank;
  struct span bytes;
  const struct value_format *format;
  void *state; // The format's own.
  struct arena arena;
  struct file_contents contents;
};

// Both tell the format from the content. The caller ends *out with value_file_close(), even after a failure.
// Only the first names the file in its errors. The second borrows `bytes` until then.
kiln_status value_file_open(const char *path, struct value_file *out, kiln_error *err);
kiln_status value_file_open_bytes(struct span bytes, struct value_file *out, kiln_error *err);
void value_file_close(struct value_file *file);

// Gives an entry's type and shape, and no data. A size that the file is too small to hold is an error.
kiln_status value_file_describe(struct value_file *file, const struct value_entry *entry, struct value *out,
                                kiln_error *err);
// Fills `data`, which has room for the value last described, in row-major order and this machine's byte order.
kiln_status value_file_read(struct value_file *file, const struct value_entry *entry, void *data, kiln_error *err);

// What each format provides. value_file.c lists them.
struct value_format {
  bool (*recognises)(struct span head);
  kiln_status (*list)(struct value_file *file, kiln_error *err);
  // Describes the entry, and reads it too unless `data` is NULL.
  kiln_status (*read)(struct value_file *file, uint64_t position, struct value *out, void *data, kiln_error *err);
  void (*close)(struct value_file *file); // May be NULL.
};

#endif
