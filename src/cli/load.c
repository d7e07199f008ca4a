#include "cli/load.h"

#include "base/clock.h"
#include "cli/terminal.h"

// A compilation is long if it has this many kernels, or once it has taken this long.
enum { MANY_KERNELS = 10 };
static const double long_seconds = 0.3;

static void show_compilation(void *start, size_t done, size_t total) {
  if (total >= MANY_KERNELS || clock_seconds() - *(double *)start > long_seconds)
    progress_show("compiling", done, total);
}

kiln_compile_options with_progress(const kiln_compile_options *options, double *start) {
  kiln_compile_options reporting = *options;
  reporting.progress = show_compilation;
  reporting.progress_state = start;
  *start = clock_seconds();
  return reporting;
}

kiln_status load_with_progress(kiln_context *context, const char *path, const kiln_compile_options *options,
                               kiln_module **out, kiln_error *err) {
  double start;
  kiln_compile_options reporting = with_progress(options, &start);
  kiln_status status = kiln_load(context, path, &reporting, out, err);
  progress_clear();
  return status;
}
