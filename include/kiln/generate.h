// Generates tokens with a decoder-only ONNX model that takes past keys and values.
//
//   kiln_decoder_load(context, "model.onnx", NULL, &decoder, &err);
//   kiln_generator_create(decoder, NULL, &generator, &err);
//   kiln_generator_add(generator, &(kiln_request){prompt, 5, .max_tokens = 20}, &slot, &err);
//   do kiln_generator_step(generator, &step, &err); while (step.running); // Each gives step.tokens[slot].
#ifndef KILN_GENERATE_H
#define KILN_GENERATE_H

#include "kiln/module.h"
#include "kiln/queue.h"

// ---- Decoders: compiled models. They never change, so any number of generators and threads may share one ----

typedef struct kiln_decoder kiln_decoder;

// `path` is an ONNX file, or a folder that holds model.onnx. Stop tokens and the length of the context come from
// generation_config.json and config.json beside it. Blocks as kiln_load() does. The caller ends *out with
// kiln_decoder_release().
KILN_API kiln_status kiln_decoder_load(kiln_context *context, const char *path, const kiln_compile_options *options,
                                       kiln_decoder **out, kiln_error *err);
KILN_API void kiln_decoder_release(kiln_decoder *decoder); // Its generators may outlive this. NULL is allowed.

typedef struct kiln_decoder_info {
  int64_t vocabulary, layers;
  int64_t positions;       // The most tokens that the model can read.
  int64_t bytes_per_token; // In the cache of keys and values.
  int64_t weight_bytes;
  const int64_t *stop_tokens;
  size_t stop_count;
} kiln_decoder_info;

KILN_API const kiln_decoder_info *kiln_decoder_describe(const kiln_decoder *decoder); // Lives as long as the decoder.

// ---- Requests ----

enum { KILN_USUAL_MAX_TOKENS = 128 }; // What the command line and the server ask for, unless they are told.

// Zero means the default in every field after the prompt.
typedef struct kiln_request {
  const int64_t *prompt;
  size_t prompt_length;
  int64_t max_tokens;         // New ones. Default: until a stop token, or the end of the context.
  double temperature;         // Default: the likeliest token, whatever the next three are.
  int64_t top_k;              // Keeps only this many of the likeliest tokens,
  double top_p;               // and of those the fewest that hold this share of their probability.
  uint64_t seed;              // With the number of a token in its request, it decides that token's draw.
  const int64_t *stop_tokens; // Default: the model's. To have none, give any pointer and a count of 0.
  size_t stop_count;
} kiln_request;

// Refuses the first of these that kiln_generator_add() would, if a slot were free.
KILN_API kiln_status kiln_decoder_check(const kiln_decoder *decoder, const kiln_request *requests, size_t count,
                                        kiln_error *err);

// ---- Generators: batch slots, and their keys and values. One thread at a time may use one ----

typedef struct kiln_generator kiln_generator;

// Zero means the default in every field, as does NULL for the whole.
typedef struct kiln_generator_options {
  size_t slots;         // Default: 1. At most KILN_QUEUE_SLOTS. One that is not in use costs nothing.
  size_t prefill_chunk; // The most prompt tokens in one call of the model. Default: 512.
  // Writers that outlive the generator. One gets a message for each step, and the other one for each layer of a chunk.
  kiln_queue *tokens, *signals;
} kiln_generator_options;

// The caller ends *out with kiln_generator_release().
KILN_API kiln_status kiln_generator_create(kiln_decoder *decoder, const kiln_generator_options *options,
                                           kiln_generator **out, kiln_error *err);
// Sends nothing: to tell a queue's reader that requests have ended, cancel them and take a step first. NULL is allowed.
KILN_API void kiln_generator_release(kiln_generator *generator);

// Copies the request into the lowest free slot; with none, KILN_RESOURCE_EXHAUSTED. The next step reads its prompt and
// gives its first token.
KILN_API kiln_status kiln_generator_add(kiln_generator *generator, const kiln_request *request, size_t *slot,
                                        kiln_error *err);
// Ends the slot's request, if it has one. The next step says so, and frees the slot.
KILN_API void kiln_generator_cancel(kiln_generator *generator, size_t slot);

typedef enum kiln_finish {
  KILN_FINISH_NONE,
  KILN_FINISH_STOP,      // The token is a stop token.
  KILN_FINISH_LENGTH,    // The token is the last that `max_tokens` or the context allows.
  KILN_FINISH_CANCELLED, // The token is KILN_TOKEN_FAILED,
  KILN_FINISH_FAILED,    // and here too: the model's logits hold a NaN, or no finite maximum.
} kiln_finish;

// The arrays have an entry for each slot, and last until the next step.
typedef struct kiln_step {
  const int64_t *tokens;       // KILN_NO_TOKEN for a slot with no request.
  const kiln_finish *finishes; // A slot that has finished is free.
  size_t running, slots;       // Those that have not, and all.
} kiln_step;

// Gives each request its next token, and sends them to the queue. With no request it does nothing. A failure ends every
// request, and the queue is told so if it can be.
KILN_API kiln_status kiln_generator_step(kiln_generator *generator, kiln_step *out, kiln_error *err);

// ---- A list of requests, from start to end ----

// Is given each token as it comes. Any status but KILN_OK ends every request.
typedef kiln_status kiln_token_sink(void *state, size_t request, int64_t token, kiln_finish finish, kiln_error *err);

// Checks all the requests, and then runs them in order, each in the lowest slot that is free. The default here is a
// slot for each. In the queue, a slot has KILN_NO_TOKEN for a step between two requests.
KILN_API kiln_status kiln_generate(kiln_decoder *decoder, const kiln_request *requests, size_t count,
                                   const kiln_generator_options *options, kiln_token_sink *sink, void *state,
                                   kiln_error *err);

#endif
