// Decoders as served models: a request is a prompt, and each token is a response. Requests from every client share a
// model's batch, which they join and leave between steps.
#ifndef KILN_SERVE_INFERENCE_GENERATION_H
#define KILN_SERVE_INFERENCE_GENERATION_H

#include "kiln/generate.h"
#include "serve/inference/infer.h"

// ---- generation.c ----

// *out is a module that cannot be called, with the input "input_ids" and the output "output_ids". It is NULL unless
// the file is a decoder with a generation_config.json.
kiln_status generation_load(struct budget *budget, const char *path, kiln_module **out, kiln_error *err);
bool is_generative(const kiln_module *module);

// For a request on a stream, once its tensors are taken. On success it is answered later, from another thread.
kiln_status generation_start(struct infer *infer, kiln_error *err);

// ---- batcher.c ----

struct batcher;

// Takes over the decoder, even on failure. The caller ends *out with batcher_release(), once no request is left.
kiln_status batcher_create(kiln_decoder *decoder, struct batcher **out, kiln_error *err);
void batcher_release(struct batcher *batcher);
// The request must be sound, have a `max_tokens`, and live as long as `infer`, whose output has room for one token.
kiln_status batcher_add(struct batcher *batcher, struct infer *infer, const kiln_request *request, kiln_error *err);

#endif
