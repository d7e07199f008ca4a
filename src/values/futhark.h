// Reading Futhark's value files: any number of values, each in text or in binary.
#ifndef KILN_VALUES_FUTHARK_H
#define KILN_VALUES_FUTHARK_H

#include "values/futhark_input.h"
#include "values/futhark_type.h"
#include "values/value_file.h"

extern const struct value_format futhark_format;

// Set `in` and zero the rest. The caller ends it with futhark_reader_close().
struct futhark_reader {
  struct futhark_input in;
  struct writer elements; // Of a text value, which must be read whole before its size is known.
  bool is_binary;
};

// Gives the next value's type and shape, and no data. Any other type than `expected` is an error, and so is a size that
// the file is known to be too small for. The elements of a text value may take `text_room` bytes.
kiln_status futhark_describe(struct futhark_reader *reader, struct futhark_type expected, size_t text_room,
                             struct value *out, kiln_error *err);
// Fills the data of the value that was just described.
kiln_status futhark_read(struct futhark_reader *reader, const struct value *value, kiln_error *err);
void futhark_reader_close(struct futhark_reader *reader);

#endif
