#include "base/gpu_code.h"
#include "codegen/gpu/gpu.h"

static bool add_launch(struct gpu_code *code, const struct launch *launch, size_t step) {
  size_t count = launch->buffer_count + launch->argument_count;
  struct gpu_parameter *next = ARENA_NEW(&code->dims->arena, struct gpu_parameter, count);
  if (!next) return false;
  code->launches[code->launch_count++] = (struct gpu_launch){
      launch->symbol, launch->units, next, count, launch->faults_before, step, .margin = launch->margin};
  for (const struct location *at = launch->buffers; at != launch->buffers + launch->buffer_count; at++)
    *next++ = (struct gpu_parameter){at->entry_buffer == IN_ARENA ? GPU_IN_ARENA : at->entry_buffer, at->offset};
  for (size_t i = 0; i < launch->argument_count; i++)
    *next++ = (struct gpu_parameter){GPU_PLAIN_VALUE, launch->arguments[i]};
  return true;
}

kiln_status gpu_write_plan(const struct launch_plan *plan, struct writer *out, kiln_error *err) {
  const struct sequence *sequence = &plan->sequence;
  size_t count = sequence->count;
  for (size_t step = 0; step < sequence->count; step++) count += sequence->launches[step].variant_count;
  struct gpu_code code = {plan->dims, sequence->memory_bytes,
                          .launches = ARENA_NEW(&plan->dims->arena, struct gpu_launch, count)};
  if (!code.launches) return kiln_no_memory(err);
  for (size_t step = 0; step < sequence->count; step++) {
    const struct launch *launch = &sequence->launches[step];
    for (size_t i = 0; i <= launch->variant_count; i++) {
      if (!add_launch(&code, i < launch->variant_count ? &launch->variants[i] : launch, step))
        return kiln_no_memory(err);
    }
  }
  gpu_plan_write(out, &code);
  return writer_status(out, err);
}
