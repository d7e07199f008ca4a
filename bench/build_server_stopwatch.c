// Stands in for one kernel inside MindSpore, and notes how long each call of the real one takes.
// KERNEL is its symbol, LIBRARY the path of its object, and TIMES the file for the seconds.
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

#define QUOTE(name) #name
#define NAME_OF(name) QUOTE(name)

enum { MOST_CALLS = 1 << 16 };

typedef void kernel_function(void **args);
kernel_function KERNEL;

static kernel_function *real;
static double seconds[MOST_CALLS];
static _Atomic size_t calls;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void KERNEL(void **args) {
  double start = now();
  real(args);
  double elapsed = now() - start;
  seconds[calls++ % MOST_CALLS] = elapsed;
}

__attribute__((constructor)) static void load(void) {
  real = (kernel_function *)dlsym(dlopen(LIBRARY, RTLD_LAZY), NAME_OF(KERNEL));
}

__attribute__((destructor)) static void save(void) {
  FILE *file = fopen(TIMES, "wb");
  if (!file) return;
  fwrite(seconds, sizeof *seconds, calls < MOST_CALLS ? calls : MOST_CALLS, file);
  fclose(file);
}
