// MindSpore's kernel build server. docs/mindspore.md has the protocol.
#ifndef KILN_SERVE_MINDSPORE_SERVER_H
#define KILN_SERVE_MINDSPORE_SERVER_H

#include "kiln/base.h"

// Answers the requests on one descriptor on the other, until the client is done or breaks the protocol. Takes over
// both. The name of `script`, MindSpore's own server, says which client this is. If the file exists, `python` runs it
// for the kernels that only it can build.
kiln_status mindspore_serve(int requests, int replies, const char *script, const char *python, kiln_error *err);

#endif
