// A merged export has one branch for prompts and one for single steps, and Kiln compiles only the second. That was
// traced with one token, so it may lack the causal mask that several need. A trial tells.
#include <math.h>

#include "generate/batch.h"

enum { TRIAL_TOKENS = 4, TRIAL_CHUNK = 2 };

// Of the spread of the logits. Rounding moves them far less than this, and a missing mask far more.
static const float tolerance = 1e-3F;

// On success the caller ends *logits with kiln_buffer_release().
static kiln_status read_trial_prompt(const kiln_decoder *decoder, int64_t chunk, float **logits, kiln_error *err) {
  int64_t prompt[TRIAL_TOKENS];
  for (int64_t i = 0; i < TRIAL_TOKENS; i++) prompt[i] = (i + 1) * decoder->info.vocabulary / (TRIAL_TOKENS + 1);
  struct batch batch;
  kiln_status status = batch_open(&batch, decoder, err);
  if (status == KILN_OK) status = batch_advance(&batch, 1, TRIAL_TOKENS, err);
  if (status == KILN_OK) batch_add_row(&batch, TRIAL_TOKENS);
  *logits = NULL;
  for (int64_t done = 0; done < TRIAL_TOKENS && status == KILN_OK; done += chunk) {
    kiln_buffer_release(*logits);
    *logits = NULL;
    struct stretch stretch = {0, 1, chunk, TRIAL_TOKENS - done - chunk, prompt + done};
    status = batch_fill(&batch, stretch, (struct watcher){0}, logits, err);
  }
  batch_close(&batch);
  return status;
}

static bool agree(const float *expected, const float *found, int64_t count) {
  float least = INFINITY, most = -INFINITY;
  for (int64_t i = 0; i < count; i++) {
    least = fminf(least, expected[i]);
    most = fmaxf(most, expected[i]);
  }
  int64_t i = 0;
  while (i < count && fabsf(found[i] - expected[i]) <= tolerance * (most - least)) i++;
  return i == count && isfinite(most - least);
}

kiln_status try_merged_decoder(kiln_decoder *decoder, kiln_error *err) {
  float *singly, *in_chunks;
  TRY(read_trial_prompt(decoder, 1, &singly, err));
  bool takes_chunks = read_trial_prompt(decoder, TRIAL_CHUNK, &in_chunks, NULL) == KILN_OK;
  decoder->takes_chunks = takes_chunks && agree(singly, in_chunks, decoder->info.vocabulary);
  kiln_buffer_release(singly);
  kiln_buffer_release(in_chunks);
  return KILN_OK;
}
