// Lowers and schedules each group for good.
#include "plan/planner.h"

bool make_steps(struct planner *p) {
  for (size_t i = 0; i < p->groups.count; i++) {
    struct lowered lowered;
    if (!lower_group(p, p->groups.items[i], &p->arena, &lowered)) {
      return graph_fail(p->graph, KILN_INTERNAL, "a group cannot be lowered");
    }
    if (lowered.kernel.instr_count == 0) continue;
    struct step step = {lowered.kernel, .checks = lowered.checks.items, .check_count = lowered.checks.count};
    step.cycles = schedule_kernel(&step.kernel);
    if (!LIST_PUSH(&p->arena, &p->steps, step)) return graph_no_memory(p->graph);
  }
  return true;
}

static bool add_finished_step(struct planner *p, struct step step) {
  if (!step.band) step.summary = summarise(p, &step.kernel);
  if (step.kernel.schedule.right_is_packed && !pack_weight(p, &step.kernel)) return false;
  int *buffers = ARENA_NEW(&p->arena, int, step.kernel.instr_count);
  if (!buffers) return graph_no_memory(p->graph);
  kernel_number_buffers(&step.kernel, buffers);
  step.buffers = buffers;
  if (!add_few_row_variants(p, &step)) return false;
  return LIST_PUSH(&p->arena, &p->steps, step) || graph_no_memory(p->graph);
}

static bool add_split_steps(struct planner *p, struct step step) {
  struct kernel *k = &step.kernel;
  struct step finish = step;
  dim count;
  if (!kernel_split(k, (int)p->buffers.count, &p->arena, &finish.kernel, &count)) return graph_no_memory(p->graph);
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    struct buffer partial = {.kind = BUFFER_TEMPORARY, .dtype = in->dtype, .count = count};
    if (in->kind == INSTR_REDUCE && add_buffer(p, partial) == NONE) return false;
  }
  return add_finished_step(p, step) && add_finished_step(p, finish);
}

bool finish_steps(struct planner *p) {
  const struct step *steps = p->steps.items;
  size_t count = p->steps.count;
  p->steps = (__typeof__(p->steps)){0};
  for (size_t i = 0; i < count; i++) {
    if (!(kernel_needs_split(&steps[i].kernel) ? add_split_steps : add_finished_step)(p, steps[i])) return false;
  }
  return graph_ok(p->graph);
}
