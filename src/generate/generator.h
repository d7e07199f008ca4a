#ifndef KILN_GENERATE_GENERATOR_H
#define KILN_GENERATE_GENERATOR_H

#include "kiln/generate.h"

// While requests wait for a slot, the queue's reader is not told that all have stopped.
void generator_set_waiting(kiln_generator *generator, bool waiting);
// Has a request that was just added sit out the next step.
void generator_defer(kiln_generator *generator, size_t slot);

#endif
