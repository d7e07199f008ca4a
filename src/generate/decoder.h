#ifndef KILN_GENERATE_DECODER_H
#define KILN_GENERATE_DECODER_H

#include "generate/rewrite.h"
#include "kiln/generate.h"
#include "runtime/module.h"

// An input that holds keys or values, seen as [rows, runs, capacity] columns of `column_bytes` each.
struct cache_port {
  size_t input;
  int axis; // Of the capacity.
  int64_t runs, column_bytes;
  int64_t bytes_before; // For each token, in the caches before this one.
};

struct kiln_decoder {
  kiln_module *module;
  kiln_decoder_info info;
  enum input_role *roles; // Of each input.
  LIST(struct cache_port) caches;
  size_t *layer_ends; // How many of the module's steps have run once each layer's caches are written.
  bool takes_padding; // It heeds a mask and positions, so rows of unequal length can share a call.
  bool takes_chunks;  // A call may have several tokens in a row.
  struct arena arena;
  atomic_size_t references;
};

// ---- config.c ----

bool has_generation_config(const char *model_path);
// Sets the stop tokens, and lowers the count of positions, from the files beside the model.
kiln_status read_decoder_config(kiln_decoder *decoder, const char *model_path, kiln_error *err);

// ---- merged.c ----

// Sets `takes_chunks`.
kiln_status try_merged_decoder(kiln_decoder *decoder, kiln_error *err);

#endif
