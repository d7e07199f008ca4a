// What the library and kiln-worker say to each other over a stream socket: a request, then its reply.
#ifndef KILN_BUILD_MESSAGE_H
#define KILN_BUILD_MESSAGE_H

#include "kernel/job.h"

// A request's code is one of these. A reply's is a kiln_status, and the body of a failure is its message.
enum request_kind {
  // The body is a job. The reply is text, or an object file followed by one byte: whether it needs libm.
  REQUEST_OBJECT = JOB_TO_OBJECT,
  REQUEST_LLVM = JOB_TO_LLVM,
  REQUEST_ASSEMBLY = JOB_TO_ASSEMBLY,
  // The body is a target's name, and then as spans the replies to REQUEST_OBJECT. The reply is a shared object.
  REQUEST_LINK = -1,
  // The body is a target's name, and the reply is empty. It makes this worker's next link quicker.
  REQUEST_START_LINKER = -2,
};

// Each gives KILN_OK, KILN_DEADLINE_EXCEEDED once clock_seconds() passes `deadline`, KILN_UNAVAILABLE if the other side
// is gone, or KILN_RESOURCE_EXHAUSTED. Neither raises SIGPIPE.
kiln_status message_send(int socket, int code, struct span body, double deadline);
kiln_status message_receive(int socket, int *code, struct writer *body, double deadline); // Appends to `body`.

// A timeout for poll().
int milliseconds_until(double deadline);

#endif
