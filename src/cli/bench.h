// What 'kiln bench' measures, and how it reports that.
#ifndef KILN_CLI_BENCH_H
#define KILN_CLI_BENCH_H

#include "cli/call.h"

struct interval {
  double start, seconds;
};

struct kernel_result {
  kiln_step_profile last; // From the last call, with a name that outlasts the module.
  double seconds;         // The median.
  double bytes_per_second_limit;
};

struct model_result {
  const char *path, *target;
  const char *error;            // If not NULL, nothing but the path is valid.
  bool is_on_gpu, was_compiled; // False for a .kiln module.
  struct interval compile, load, last_call;
  size_t calls; // 0 if it was only compiled.
  double run_seconds;
  struct kernel_result *kernels;
  size_t kernel_count;
};

struct bench_results {
  double start;
  int threads;
  double flops_limit; // 0 until something has run.
  struct model_result *models;
  size_t model_count;
};

// ---- bench_calls.c ----

// Calls for about `seconds`, and fills in the run time and the kernels' times.
kiln_status time_calls(struct call *call, double seconds, struct model_result *result, kiln_error *err);
double median_of(double *samples, size_t count); // Sorts them.

// ---- bench_report.c ----

void print_model_result(const struct bench_results *results, const struct model_result *model);
void print_results_as_json(const struct bench_results *results);
// In the Trace Event format, which Perfetto reads.
kiln_status write_trace(const struct bench_results *results, const char *path, kiln_error *err);

#endif
