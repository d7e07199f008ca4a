// The scalars of Futhark's text format, such as -7, 0xFFu8, 1_000.5e-3f32, f16.nan and true.
#ifndef KILN_VALUES_FUTHARK_NUMBER_H
#define KILN_VALUES_FUTHARK_NUMBER_H

#include "values/futhark_type.h"

enum { FUTHARK_MAX_WORD = 2048 }; // Room for any float64 with all its digits.

// Reads up to `most` elements of a row in the commonest spelling: plain decimals, with or without the suffix, each
// followed at once by ',' or ']'. Returns how many, and moves *text past the last comma or up to the bracket. It stops
// short of `end`, and at whatever needs futhark_scalar_parse(). It may write 8 bytes past the last element.
size_t futhark_row_parse(const char **text, const char *end, kiln_dtype dtype, void *elements, size_t most);

// Reads a whole word of at most FUTHARK_MAX_WORD bytes. A float is rounded once, to nearest even. A finite number
// outside the type's range is an error, but for three exceptions in futhark_number.c.
kiln_status futhark_scalar_parse(struct span word, kiln_dtype dtype, uint64_t *bits, kiln_error *err);

#endif
