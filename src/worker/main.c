// kiln-worker: compiles and links for the process that started it, whose socket is its standard input.
#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "build/identity.h"
#include "build/message.h"
#include "codegen/codegen.h"
#include "worker/link.h"

enum { IDLE_SECONDS = 60, KEPT_HEAP_BYTES = 32 << 20 };

struct tools {
  struct codegen *codegen;
  struct linker linker;
};

static kiln_status answer(struct tools *tools, int kind, struct span body, struct writer *reply, kiln_error *err) {
  if (kind == REQUEST_LINK) return linker_link(&tools->linker, body, reply, err);
  if (kind == REQUEST_START_LINKER) {
    linker_start(&tools->linker, body);
    return KILN_OK;
  }
  if (!tools->codegen) return kiln_no_memory(err);
  bool needs_libm = false;
  TRY(codegen_compile(tools->codegen, body, (enum job_output)kind, reply, &needs_libm, err));
  if (kind == REQUEST_OBJECT) write_bytes(reply, &needs_libm, 1);
  return writer_status(reply, err);
}

// False once the other side has hung up, or has been silent for long.
static bool serve_request(struct tools *tools, const char *program, bool is_same_build) {
  struct writer request = {0}, reply = {0};
  int kind;
  bool connected = message_receive(STDIN_FILENO, &kind, &request, clock_seconds() + IDLE_SECONDS) == KILN_OK;
  if (connected) {
    kiln_error err;
    kiln_status status = is_same_build ? answer(tools, kind, writer_span(&request), &reply, &err)
                                       : kiln_fail(&err, KILN_FAILED_PRECONDITION,
                                                   "'%s' and this program come from different builds of Kiln", program);
    struct span body = status == KILN_OK ? writer_span(&reply) : (struct span){err.message, strlen(err.message)};
    connected = message_send(STDIN_FILENO, (int)status, body, INFINITY) == KILN_OK;
  }
  writer_free(&request);
  writer_free(&reply);
  return connected;
}

int main(int argc, char **argv) {
  if (argc != 2 || argv[1][0] == '-') {
    fputs("kiln-worker is Kiln's compiler process. Kiln starts it when it needs to.\n", stderr);
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // LLVM frees all that it took after each job. Keeping that memory spares the next job its page faults.
  mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
  mallopt(M_MMAP_THRESHOLD, KEPT_HEAP_BYTES);
  struct tools tools = {.codegen = codegen_create()};
  while (serve_request(&tools, argv[0], strcmp(argv[1], build_identity) == 0)) continue;
  linker_stop(&tools.linker);
  codegen_release(tools.codegen);
  return 0;
}
