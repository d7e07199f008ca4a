// Finds the models among the files and folders that are served.
#ifndef KILN_SERVE_INFERENCE_SCAN_H
#define KILN_SERVE_INFERENCE_SCAN_H

#include "base/arena.h"

struct model_file {
  const char *name, *path;
  int64_t version;
  const char *problem; // If not NULL, why it is not to be loaded.
};

typedef LIST(struct model_file) model_files;

// One for each name and version: sorted by name, and then from the highest version down. Fails if one of `paths` cannot
// be read.
kiln_status scan_models(const char *const *paths, size_t path_count, struct arena *arena, model_files *out,
                        kiln_error *err);

#endif
