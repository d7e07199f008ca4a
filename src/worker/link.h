// Links objects into a shared object, with the system's linker.
#ifndef KILN_WORKER_LINK_H
#define KILN_WORKER_LINK_H

#include <sys/types.h>

#include "base/bytes.h"
#include "base/target.h"

// A linker takes as long to start as to link. So one can be started beforehand, and waits for its script on a pipe.
// Zeroed while there is none.
struct linker {
  const struct target *target;
  bool is_native;
  pid_t pid;
  int objects, module, messages, script[2]; // Descriptors.
};

// These take the bodies of REQUEST_START_LINKER and REQUEST_LINK. If a linker does not start, it is the link that
// fails.
void linker_start(struct linker *linker, struct span request);
kiln_status linker_link(struct linker *linker, struct span request, struct writer *out, kiln_error *err);
void linker_stop(struct linker *linker);

#endif
