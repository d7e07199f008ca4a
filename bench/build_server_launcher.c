// Times a kernel under callbacks like MindSpore's: OpenMP threads, malloc and free.
#include <omp.h>
#include <stdlib.h>

enum { CALLS_PER_READING = 32 };

typedef int task_function(int task_id, int task_count, void *state);

static int launch(task_function *task, void *state, int requested) {
  (void)requested;
#pragma omp parallel
  task(omp_get_thread_num(), omp_get_num_threads(), state);
  return 0;
}

// Seconds for one call. args[0] is left for the table.
double time_kernel(void (*kernel)(void **), void **args, double seconds) {
  void *table[] = {(void *)launch, (void *)malloc, (void *)free, NULL};
  args[0] = (void *)table;
  kernel(args);
  long calls = 0;
  double start = omp_get_wtime(), elapsed;
  do {
    for (int i = 0; i < CALLS_PER_READING; i++, calls++) kernel(args);
  } while ((elapsed = omp_get_wtime() - start) < seconds);
  args[0] = NULL;
  return elapsed / (double)calls;
}
