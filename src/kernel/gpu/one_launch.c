#include "kernel/gpu/one_launch.h"

#include <string.h>

enum { MAX_KERNELS = 256 };

static kiln_status read_jobs(struct span program, struct one_launch *out, struct table *by_symbol, kiln_error *err) {
  size_t count = 0;
  for (struct reader in = {.rest = program}; in.rest.size && !in.failed; read_span(&in)) count++;
  if (!(out->jobs = ARENA_NEW(&out->arena, struct job, count))) return kiln_no_memory(err);
  for (struct reader in = {.rest = program}; out->job_count < count;) {
    struct span bytes = read_span(&in);
    struct job *job = &out->jobs[out->job_count++];
    TRY(job_read(bytes, job, err));
    const char *symbol = job_symbol(bytes, &out->arena);
    if (!symbol || !table_put(by_symbol, &out->arena, symbol, strlen(symbol), &job->kernel)) return kiln_no_memory(err);
  }
  if (count && out->jobs[count - 1].kind == JOB_LAUNCH_PLAN) return KILN_OK;
  return kiln_fail(err, KILN_INTERNAL, "a program has no launch plan");
}

// Buffers that share a slot of the arena have the same location.
static bool must_follow(const struct staged_kernel *a, const struct staged_kernel *b) {
  for (const struct instr *x = a->kernel->instrs; x != a->kernel->instrs + a->kernel->instr_count; x++) {
    for (const struct instr *y = b->kernel->instrs;
         x->buffer != NONE && y != b->kernel->instrs + b->kernel->instr_count; y++) {
      if (y->buffer == NONE || !(instr_writes(x) || instr_writes(y))) continue;
      struct location here = a->launch->buffers[x->buffer], there = b->launch->buffers[y->buffer];
      if (here.entry_buffer == there.entry_buffer && dim_equal(here.offset, there.offset)) return true;
    }
  }
  return false;
}

// Keeps the kernels in order of stage.
static void add_kernel(struct one_launch *out, struct staged_kernel added) {
  for (size_t i = 0; i < out->kernel_count; i++) {
    if (out->kernels[i].stage >= added.stage && must_follow(&added, &out->kernels[i]))
      added.stage = out->kernels[i].stage + 1;
  }
  size_t at = out->kernel_count++;
  for (; at > 0 && out->kernels[at - 1].stage > added.stage; at--) out->kernels[at] = out->kernels[at - 1];
  out->kernels[at] = added;
  out->has_stages |= added.stage > 0;
}

static kiln_status number_blocks(struct one_launch *out, kiln_error *err) {
  for (size_t i = 0; i < out->kernel_count; i++) {
    struct staged_kernel *staged = &out->kernels[i];
    staged->first_block = out->blocks;
    staged->stage_start = i && staged[-1].stage == staged->stage ? staged[-1].stage_start : out->blocks;
    if (staged->launch->units.constant > INT32_MAX - out->blocks)
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "it needs more blocks than a grid can have");
    out->blocks += staged->launch->units.constant;
  }
  if (!out->blocks) out->blocks = 1;
  return KILN_OK;
}

kiln_status one_launch_arrange(struct span program, struct one_launch *out, kiln_error *err) {
  *out = (struct one_launch){0};
  struct table by_symbol = {0};
  TRY(read_jobs(program, out, &by_symbol, err));
  const struct launch_plan *plan = &out->jobs[out->job_count - 1].plan;
  const struct sequence *sequence = &plan->sequence;
  if (plan->dims->symbol_count)
    return kiln_fail(err, KILN_UNIMPLEMENTED, "its sizes are dynamic, and one launch has a fixed grid");
  if (sequence->count > MAX_KERNELS) {
    return kiln_fail(err, KILN_UNIMPLEMENTED, "it takes %zu kernels, and one launch holds %d", sequence->count,
                     MAX_KERNELS);
  }
  if (!(out->kernels = ARENA_NEW(&out->arena, struct staged_kernel, sequence->count))) return kiln_no_memory(err);
  for (const struct launch *launch = sequence->launches; launch != sequence->launches + sequence->count; launch++) {
    const struct kernel *kernel = table_get(&by_symbol, launch->symbol, strlen(launch->symbol));
    if (!kernel) return kiln_fail(err, KILN_INTERNAL, "a program lacks one of its kernels");
    if (kernel_has(kernel, INSTR_CHECK))
      return kiln_fail(err, KILN_UNIMPLEMENTED, "an index may be out of range, and one launch has no way to say so");
    if (launch->units.constant) add_kernel(out, (struct staged_kernel){.launch = launch, .kernel = kernel});
  }
  out->workspace_bytes = sequence->memory_bytes.constant + (out->has_stages ? ONE_LAUNCH_HEADER_BYTES : 0);
  return number_blocks(out, err);
}

void one_launch_free(struct one_launch *launch) {
  for (size_t i = 0; i < launch->job_count; i++) dim_pool_free(&launch->jobs[i].dims);
  arena_free(&launch->arena);
}
