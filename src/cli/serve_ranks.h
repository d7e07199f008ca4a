// What `kiln serve` does differently under mpirun, or when a HeTr client has launched it.
#ifndef KILN_CLI_SERVE_RANKS_H
#define KILN_CLI_SERVE_RANKS_H

#include "cli/cli.h"
#include "serve/hetr/service.h"

struct rank_settings {
  struct ranks *ranks;
  kiln_context_options context;
  struct hetr_options hetr;
};

// Turns the stock server's `-tf FILE`, `-p PORT...` and `-r SEED...` into Kiln's options.
void respell_launch_arguments(int *argc, char **argv);
// Joins the other ranks, if there are any, and gives this one its own ports, threads and seed.
kiln_status serve_as_rank(const struct settings *settings, struct net_options *net, struct rank_settings *out,
                          kiln_error *err);

#endif
