// Runs a list of requests to their ends.
#include "base/error.h"
#include "generate/generator.h"

static kiln_status run_all(kiln_generator *generator, const kiln_generator_options *options,
                           const kiln_request *requests, size_t count, kiln_token_sink *sink, void *state,
                           kiln_error *err) {
  size_t request_in[KILN_QUEUE_SLOTS] = {0}, next = 0, slots = options->slots;
  for (kiln_step step = {0}; step.running || next < count;) {
    for (size_t slot; step.running < slots && next < count; step.running++) {
      TRY(kiln_generator_add(generator, &requests[next], &slot, err));
      request_in[slot] = next++;
      // A queue's reader knows a request only by its slot, so a step with no token there parts one from the next.
      if (options->tokens && step.finishes && step.finishes[slot]) generator_defer(generator, slot);
    }
    generator_set_waiting(generator, next < count);
    TRY(kiln_generator_step(generator, &step, err));
    for (size_t slot = 0; slot < slots; slot++) {
      if (step.finishes[slot] == KILN_FINISH_FAILED)
        return kiln_fail(err, KILN_OUT_OF_RANGE, "prompt %zu: the model's logits are not finite", request_in[slot]);
      if (step.tokens[slot] != KILN_NO_TOKEN)
        TRY(sink(state, request_in[slot], step.tokens[slot], step.finishes[slot], err));
    }
  }
  return KILN_OK;
}

// A reader of the queue must not wait for requests that have been given up.
static void give_up(kiln_generator *generator, size_t slots) {
  for (size_t slot = 0; slot < slots; slot++) kiln_generator_cancel(generator, slot);
  generator_set_waiting(generator, false);
  kiln_generator_step(generator, &(kiln_step){0}, NULL);
}

kiln_status kiln_generate(kiln_decoder *decoder, const kiln_request *requests, size_t count,
                          const kiln_generator_options *options, kiln_token_sink *sink, void *state, kiln_error *err) {
  TRY(kiln_decoder_check(decoder, requests, count, err));
  kiln_generator_options chosen = options ? *options : (kiln_generator_options){0};
  if (!chosen.slots) chosen.slots = count < KILN_QUEUE_SLOTS ? count : KILN_QUEUE_SLOTS;
  kiln_generator *generator;
  TRY(kiln_generator_create(decoder, &chosen, &generator, err));
  kiln_status status = run_all(generator, &chosen, requests, count, sink, state, err);
  if (status != KILN_OK) give_up(generator, chosen.slots);
  kiln_generator_release(generator);
  return status;
}
