// A job is the canonical bytes of one scheduled kernel or one launch plan, with its target. It holds no names from the
// model and decides the object file completely, so it is both what a worker compiles and the key in the cache.
#ifndef KILN_KERNEL_JOB_H
#define KILN_KERNEL_JOB_H

#include "base/bytes.h"
#include "base/manifest.h"
#include "kernel/kernel.h"

enum job_kind { JOB_KERNEL, JOB_LAUNCH_PLAN, JOB_ADAPTER, JOB_KIND_COUNT };

// What a job is compiled to.
enum job_output { JOB_TO_OBJECT, JOB_TO_LLVM, JOB_TO_ASSEMBLY };

// A kernel is a module_task whose frame is an array of 64-bit words: the host, the buffers, then the arguments.
// The arguments are the kernel's symbolic sizes, so the job does not depend on what they are called or made of.
typedef LIST(dim) argument_list;

enum { IN_ARENA = -1, IN_BAND_SCRATCH = -2 };

// Where a kernel's buffer lies: `offset` bytes into one of the entry's buffers, or into one of the two above.
struct location {
  int entry_buffer;
  dim offset;
};

// Launches that run in turn, and the memory that lasts while they do: the arena, or a band's scratch memory.
struct sequence {
  dim memory_bytes;
  const struct launch *launches;
  size_t count;
};

// A kernel; or with no symbol a band, each of whose units runs a sequence of kernels on one thread. A band's arguments
// are the radices of its unit numbers, least significant first, and block index i in its sequence stands for digit i.
struct launch {
  const char *symbol;
  const struct location *buffers;
  size_t buffer_count;
  const dim *arguments;
  size_t argument_count;
  dim units;
  int faults_before; // Added to the kernel's own fault numbers.
  struct sequence band;
  // For a kernel: the first of its variants whose margin is not negative runs in its place.
  const struct launch *variants;
  size_t variant_count;
  dim margin;
};

struct launch_plan {
  const struct target *target;
  struct dim_pool *dims;
  struct sequence sequence;
};

// The ways in which MindSpore calls a kernel.
enum adapter_abi { ADAPTER_AKG, ADAPTER_V2_STATIC, ADAPTER_V2_DYNAMIC };

// A function with one of those conventions that runs the module which it is linked with. Unlike other jobs, it has
// names.
struct adapter {
  const struct target *target;
  enum adapter_abi abi;
  const char *symbol;
  struct span manifest, weights;
  struct span program; // On a GPU nothing is linked, so it holds the jobs, as kernel/gpu/one_launch.h takes them.
};

void job_write_adapter(struct writer *out, const struct adapter *adapter);
void job_write_kernel(struct writer *out, const struct kernel *kernel, struct arena *arena, argument_list *arguments);
void job_write_launch_plan(struct writer *out, const struct launch_plan *plan);
// The name of a kernel's function, made from its job. NULL when memory runs out.
const char *job_symbol(struct span job, struct arena *arena);

struct job {
  enum job_kind kind;
  const struct target *target;
  struct dim_pool dims; // Holds all the rest. A kernel's argument i is symbol i.
  struct kernel kernel;
  struct launch_plan plan;
  struct adapter adapter;
  struct manifest manifest; // The adapter's.
};

// The caller frees out->dims, even after a failure. `bytes` must outlive the job.
kiln_status job_read(struct span bytes, struct job *out, kiln_error *err);

#endif
