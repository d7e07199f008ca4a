// Futhark's server protocol: commands and replies are lines of text, and values travel through files.
#ifndef KILN_SERVE_FUTHARK_SERVER_H
#define KILN_SERVE_FUTHARK_SERVER_H

#include <stdio.h>

#include "kiln/module.h"

struct futhark_entry {
  const char *name; // One printable word, which no other entry has.
  const kiln_module *module;
};

struct futhark_service {
  kiln_context *context;
  const struct futhark_entry *entries;
  size_t entry_count;
  int commands_fd, replies_fd;
  size_t memory_limit; // On the variables. 0 for half of what the process may use.
  bool profile;        // Collect an event for each kernel launch.
  FILE *log;           // If not NULL, gets each command with its outcome.
};

// Serves until the commands end or nobody reads the replies. Fails only if those two files do.
kiln_status futhark_serve(const struct futhark_service *service, kiln_error *err);

#endif
