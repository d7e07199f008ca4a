// Writing Futhark values, always in binary.
#ifndef KILN_VALUES_FUTHARK_STORE_H
#define KILN_VALUES_FUTHARK_STORE_H

#include "values/value.h"

// Makes `path` hold the values, none of them bfloat16, one after another.
//
// The file is replaced whole or not at all, unless a new one could not pass for it: Futhark's clients, for one, read
// through a descriptor that they already hold. Then it is written in place. It is left as it was if there is no room,
// and signals wait until it is whole. After any other fault, or SIGKILL, it has a header that every reader refuses.
kiln_status futhark_store(const char *path, const struct value *const *values, size_t count, kiln_error *err);

#endif
