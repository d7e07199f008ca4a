#include "cli/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/target.h"
#include "runtime/cuda_driver.h"

enum exit_status choose_device(struct settings *settings) {
  const char *device = settings->device;
  const struct target *target;
  if (!device) return EXIT_OK;
  char *end = NULL;
  long number = strncmp(device, "cuda:", strlen("cuda:")) == 0 ? strtol(device + strlen("cuda:"), &end, 10) : 0;
  bool is_gpu = end ? end[-1] != ':' && !*end && number >= 0 && number < CUDA_MAX_DEVICES : strcmp(device, "cuda") == 0;
  if (!is_gpu && strcmp(device, "cpu") != 0)
    return usage_error(settings->command, "--device: expected cpu, cuda or cuda:N, got '%s'", device);
  if (settings->compile.target && target_find(settings->compile.target, &target, NULL) == KILN_OK &&
      target_is_gpu(target) != is_gpu)
    return usage_error(settings->command, "--device %s cannot run code for %s", device, target->name);
  if (!is_gpu) return EXIT_OK;
  kiln_error err;
  const char *usual;
  kiln_status status = cuda_usual_target((int)number, &usual, &err);
  if (status == KILN_OK && !settings->compile.target) settings->compile.target = usual;
  kiln_cuda_choose_device((int)number);
  return conclude(status, &err);
}
