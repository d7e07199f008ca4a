#ifndef KILN_CLI_LOAD_H
#define KILN_CLI_LOAD_H

#include "kiln/module.h"

// kiln_load(), behind a progress bar if it takes a long compilation.
kiln_status load_with_progress(kiln_context *context, const char *path, const kiln_compile_options *options,
                               kiln_module **out, kiln_error *err);
// Options that draw that bar, for as long as *start lives. Call progress_clear() after using them.
kiln_compile_options with_progress(const kiln_compile_options *options, double *start);

#endif
