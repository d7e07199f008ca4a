#ifndef KILN_CLI_DEVICE_H
#define KILN_CLI_DEVICE_H

#include "cli/cli.h"

// Acts on --device: opens the GPU that it names, if any, and gives the settings a target for it. Says why if it cannot.
enum exit_status choose_device(struct settings *settings);

#endif
