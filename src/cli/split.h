// `kiln run --split`: rank 0 reads the inputs and deals out their rows, and every rank computes its own.
#ifndef KILN_CLI_SPLIT_H
#define KILN_CLI_SPLIT_H

#include "cli/call.h"
#include "ranks/ranks.h"

// On rank 0, in place of call_run().
kiln_status split_lead(struct ranks *ranks, struct call *call, const struct settings *settings, kiln_error *err);
// All that the other ranks do, until rank 0 leaves. It reports their errors.
void split_follow(struct ranks *ranks, kiln_context *context, const struct settings *settings);

#endif
