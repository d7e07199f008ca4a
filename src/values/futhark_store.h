// Writing Futhark values, always in binary.
#ifndef KILN_VALUES_FUTHARK_STORE_H
#define KILN_VALUES_FUTHARK_STORE_H

#include "values/value.h"

// Makes `path` hold the values, none of them bfloat16, one after another.
//
// A new file appears whole or not at all. One that exists is written in place, since Futhark's clients read it through
// a descriptor that they already hold. It is left as it was if there is no room, and signals wait until it is whole.
// After any other fault, or SIGKILL, it has a header that every reader refuses.
kiln_status futhark_store(const char *path, const struct value *const *values, size_t count, kiln_error *err);

#endif
