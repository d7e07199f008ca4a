// Futhark's text format: scalars, regular arrays in brackets, empty([0][2]f32), and strings, which are []u8.
#ifndef KILN_VALUES_FUTHARK_TEXT_H
#define KILN_VALUES_FUTHARK_TEXT_H

#include "values/futhark_input.h"
#include "values/futhark_type.h"

// Reads one value, of any rank, and appends its elements to `elements`, which may grow to about `room` bytes. Only "[]"
// needs the expected rank. If `expected` is NULL, finds the value's end and converts nothing.
kiln_status futhark_text_read(struct futhark_input *in, const struct futhark_type *expected, size_t room,
                              struct value *out, struct writer *elements, kiln_error *err);

#endif
