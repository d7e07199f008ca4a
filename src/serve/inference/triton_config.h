// What a Triton model's config.pbtxt says about which files to serve.
#ifndef KILN_SERVE_INFERENCE_TRITON_CONFIG_H
#define KILN_SERVE_INFERENCE_TRITON_CONFIG_H

#include <stdint.h>

#include "base/arena.h"

// A zeroed one stands for no file, and allows every version.
struct triton_config {
  const char *path;
  const char *problem;   // If not NULL, why the model cannot be served as the file says.
  const char *file_name; // In a version's folder, or NULL for the usual.
  int64_t latest_count;  // 0 for all.
  bool is_specific;
  LIST(int64_t) versions; // If it is.
};

// Fails only when memory runs out.
kiln_status triton_config_read(const char *folder, struct arena *arena, struct triton_config *out, kiln_error *err);
bool triton_config_allows(const struct triton_config *config, int64_t version); // Apart from `latest_count`.

#endif
