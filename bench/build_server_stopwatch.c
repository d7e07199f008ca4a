// Stands in for one kernel inside MindSpore. AKG's and Kiln's take turns by the clock, and each call is timed.
// KERNEL is the symbol, AKG and KILN are the objects' paths, TURN is in seconds, and CALLS is the file for the results.
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

#define QUOTE(name) #name
#define NAME_OF(name) QUOTE(name)

enum { MOST_CALLS = 1 << 16, COMPILER_COUNT = 2 };

typedef void kernel_function(void **args);
kernel_function KERNEL;

static kernel_function *kernels[COMPILER_COUNT];
static struct call {
  double compiler, seconds;
} calls[MOST_CALLS];
static _Atomic size_t call_count;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void KERNEL(void **args) {
  long compiler = (long)(now() / TURN) % COMPILER_COUNT;
  double start = now();
  kernels[compiler](args);
  double seconds = now() - start;
  calls[call_count++ % MOST_CALLS] = (struct call){(double)compiler, seconds};
}

__attribute__((constructor)) static void load(void) {
  const char *paths[] = {AKG, KILN};
  for (int i = 0; i < COMPILER_COUNT; i++)
    kernels[i] = (kernel_function *)dlsym(dlopen(paths[i], RTLD_LAZY), NAME_OF(KERNEL));
}

__attribute__((destructor)) static void save(void) {
  FILE *file = fopen(CALLS, "wb");
  if (!file) return;
  fwrite(calls, sizeof *calls, call_count < MOST_CALLS ? call_count : MOST_CALLS, file);
  fclose(file);
}
