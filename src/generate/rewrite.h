// Turns an exported decoder into a graph that keeps its keys and values in place and gives only the next token's
// logits.
//
// The inputs keep their names and order, but each past tensor becomes a cache: a buffer with `capacity` columns along
// the axis of positions. The model sees `past` of them from `first` on, and its new ones are written after those.
#ifndef KILN_GENERATE_REWRITE_H
#define KILN_GENERATE_REWRITE_H

#include "import/import.h"

// In the message of each model that Kiln cannot run as a decoder, though it may be a sound model.
#define NOT_A_DECODER "cannot generate tokens: "

enum input_role { ROLE_UNKNOWN, ROLE_TOKENS, ROLE_MASK, ROLE_POSITIONS, ROLE_CACHE, ROLE_BRANCH, ROLE_WINDOW };

// The last input is the window: no elements, and the shape [first, past, 0]. A merged model's switch has none either.
enum decoder_output {
  OUTPUT_LOGITS, // float32 [batch, vocabulary]
  OUTPUT_FACTS,  // No elements. Its shape keeps what the rewrite found, which so reaches a cached module too.
  OUTPUT_COUNT
};

enum decoder_fact {
  FACT_POSITIONS,     // The length of the table of positions, or 0.
  FACT_TAKES_PADDING, // 1 if the logits depend on both the mask and the positions.
  FACT_COUNT
};

enum input_role role_of_input(const char *name);
// The first number in a cache's name, as in "past_key_values.3.key". -1 if there is none.
long layer_of_cache(const char *name);

extern const struct rewrite decoder_rewrite;

// ---- last_position.c ----

// Of x, the last of each run of `length` elements along `axis`. Whatever works on each position by itself is done for
// those alone, back to the nodes that are `whole` (by id), since something else needs all of them.
node *keep_last_positions(kiln_graph *g, node *x, int axis, dim length, const bool *whole);

#endif
