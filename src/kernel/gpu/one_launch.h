// Runs all the kernels of a program in one launch, for a host that makes only one.
//
// Each kernel gets a range of the grid's blocks. Kernels that share no written memory form a stage. With more than one
// stage, a block draws its number from a counter when it starts, and waits until the earlier stages are done. All that
// it waits for has then started already, so this holds in any order of blocks and on a GPU of any size.
#ifndef KILN_KERNEL_GPU_ONE_LAUNCH_H
#define KILN_KERNEL_GPU_ONE_LAUNCH_H

#include "kernel/job.h"

// With several stages, the workspace starts with a word that leads to the counters. The arena follows.
enum { ONE_LAUNCH_HEADER_BYTES = 256 };

struct staged_kernel {
  const struct launch *launch;
  const struct kernel *kernel;
  int64_t first_block, stage_start; // The second is its stage's first block.
  int stage;
};

struct one_launch {
  struct arena arena;
  struct job *jobs; // The last is the launch plan.
  size_t job_count;
  struct staged_kernel *kernels; // In the order of their blocks.
  size_t kernel_count;
  bool has_stages;
  int64_t blocks, workspace_bytes;
};

// `program` holds each of a program's jobs, as write_span() gives it, and must outlive the result. Fails if one launch
// cannot do the work. The caller ends *out with one_launch_free() in any case.
kiln_status one_launch_arrange(struct span program, struct one_launch *out, kiln_error *err);
void one_launch_free(struct one_launch *launch);

#endif
