#include <limits.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "serve/mindspore/server.h"

enum operand { FD_IN, FD_OUT, SCRIPT, PYTHON, OPERAND_COUNT };
enum { DESCRIPTOR_COUNT = 2 };

static enum exit_status serve(const struct settings *settings) {
  const string_list *operands = &settings->operands;
  if (operands->count < DESCRIPTOR_COUNT) return usage_error(settings->command, "missing FD_OUT");
  if (operands->count > OPERAND_COUNT)
    return usage_error(settings->command, "unexpected argument '%s'", operands->items[OPERAND_COUNT]);
  int descriptors[DESCRIPTOR_COUNT];
  for (size_t i = 0; i < DESCRIPTOR_COUNT; i++) {
    char *end;
    long number = strtol(operands->items[i], &end, 10);
    if (*end || end == operands->items[i] || number < 0 || number > INT_MAX)
      return usage_error(settings->command, "expected the number of a descriptor, got '%s'", operands->items[i]);
    descriptors[i] = (int)number;
  }
  const char *script = operands->count > SCRIPT ? operands->items[SCRIPT] : "kernel_build_server_akg.py";
  const char *python = operands->count > PYTHON ? operands->items[PYTHON] : "python3";
  kiln_error err;
  return conclude(mindspore_serve(descriptors[FD_IN], descriptors[FD_OUT], script, python, &err), &err);
}

const struct command build_server_command = {
    .name = "build-server",
    .synopsis = "FD_IN FD_OUT [SCRIPT [PYTHON]]",
    .summary = "Build kernels for MindSpore, in place of its own server",
    .description =
        "Speaks the protocol of MindSpore's kernel build server on two open descriptors.\n"
        "SCRIPT is the server that it stands for: kernel_build_server_akg.py (the default) or\n"
        "kernel_build_server_akg_v2.py. If that file exists, PYTHON runs it for Custom and sparse ops.\n"
        "'python -m kiln.mindspore' sets all this up.",
    .first_operand = "FD_IN",
    .takes_more_operands = true,
    .run = serve,
};
