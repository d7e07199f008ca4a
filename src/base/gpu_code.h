// The code of a module for a GPU. Modules on disk depend on this form.
//
// It is a series of spans. Each but the last is the PTX of one kernel, and the last is the plan. Each ends in a zero
// byte.
//
// A kernel's parameters are its buffers, its arguments, the address of the fault word, and the number of faults that
// earlier launches can report; each has 64 bits. A kernel that finds an index out of range puts its number in the word
// unless one is there, and a kernel that finds an earlier launch's number there does nothing.
#ifndef KILN_BASE_GPU_CODE_H
#define KILN_BASE_GPU_CODE_H

#include "base/dim.h"

enum { GPU_MAX_PARAMETERS = 512, GPU_FAULT_PARAMETERS = 2 };

// One of the entry's buffers plus `value` bytes; or with these for the buffer, the arena plus that, or just the value.
enum { GPU_IN_ARENA = -1, GPU_PLAIN_VALUE = -2 };

struct gpu_parameter {
  int buffer;
  dim value;
};

// A step is a launch, or several that suit different sizes: the first whose margin is not negative runs.
struct gpu_launch {
  const char *symbol;
  dim blocks;
  struct gpu_parameter *parameters;
  size_t parameter_count;
  int faults_before;
  size_t step;
  dim margin;
  size_t kernel; // When read: its number.
};

struct gpu_kernel {
  const char *symbol, *ptx;
};

struct gpu_code {
  struct dim_pool *dims;
  dim arena_bytes;
  struct gpu_launch *launches;
  size_t launch_count;
  LIST(struct gpu_kernel) kernels;
};

// Writes the plan alone.
void gpu_plan_write(struct writer *out, const struct gpu_code *code);
// The result lives in `dims`, an empty pool, and points into `bytes`. The entry has `buffer_count` buffers.
kiln_status gpu_code_read(struct span bytes, size_t buffer_count, struct dim_pool *dims, struct gpu_code *out,
                          kiln_error *err);

#endif
