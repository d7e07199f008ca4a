#ifndef KILN_API_CONTEXT_H
#define KILN_API_CONTEXT_H

#include "build/builder.h"

struct kiln_context {
  struct builder builder;
  atomic_size_t references; // The owner's, and one for each module that specialises.
};

kiln_context *context_retain(kiln_context *context);
// Gives the pool's unused memory back to the system.
void context_drop_idle_buffers(kiln_context *context);

// kiln_load() for a .kiln file that has been read. Takes over *file, even on failure.
kiln_status load_module_file(kiln_context *context, struct file_contents *file, const kiln_compile_options *options,
                             kiln_module **out, kiln_error *err);

#endif
