// Chooses a token from logits.
#ifndef KILN_GENERATE_SAMPLING_H
#define KILN_GENERATE_SAMPLING_H

#include "kiln/generate.h"

struct candidate {
  float score;
  int32_t token;
};

// Draws the request's token `number`. `room` holds `count` candidates. KILN_TOKEN_FAILED if a logit is NaN or the
// largest is not finite. Of equal logits the first counts as the likelier.
int64_t sample_token(const float *logits, size_t count, const kiln_request *request, uint64_t number,
                     struct candidate *room);

#endif
