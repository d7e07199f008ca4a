// Loops over a kernel's axes.
#include "codegen/emitter.h"

struct scope scope_open(const struct emitter *e) { return (struct scope){e->bound, e->step, e->known_count}; }

void scope_close(struct emitter *e, struct scope scope) {
  e->bound = scope.bound;
  e->step = scope.step;
  while (e->known_count > scope.known_count) e->values[e->known[--e->known_count]].count = 0;
}

void bind_axis(struct emitter *e, int axis, LLVMValueRef index) {
  e->indices[axis] = index;
  e->bound |= axis_bit(axis);
}

void bind_step(struct emitter *e, struct step step, LLVMValueRef index) {
  e->step = step;
  bind_axis(e, step.axis, index);
  EACH_AXIS(axis, step.packed_axes) bind_axis(e, axis, size_constant(&e->ir, 0));
}

void nest_deepen(struct emitter *e, struct nest *nest, int axis, struct range range, struct carry carry) {
  evaluate(e);
  nest->scopes[nest->depth] = scope_open(e);
  struct loop *loop = &nest->loops[nest->depth++];
  // A tile of a symbolic reduced axis may be empty.
  bool single = dim_is(e->schedule->tiles[axis], 1) &&
                (!has_axis(e->kernel->reduced, axis) || dim_is_constant(e->kernel->extents[axis]));
  *loop = single ? (struct loop){.index = range.begin} : loop_open(&e->ir, range.begin, range.end, 1, carry);
  prefetch_gathered_rows(e, axis, loop->index);
  bind_axis(e, axis, loop->index);
}

void nest_open(struct emitter *e, struct nest *nest, axis_set axes, struct carry carry) {
  nest->depth = 0;
  EACH_AXIS(axis, axes) nest_deepen(e, nest, axis, e->ranges[axis], carry);
}

void nest_close(struct emitter *e, struct nest *nest) {
  while (nest->depth > 0) {
    loop_close(&e->ir, &nest->loops[--nest->depth]);
    scope_close(e, nest->scopes[nest->depth]);
  }
}

struct step plain_step(int axis, int lanes, int parts) {
  return (struct step){
      .axis = axis, .lanes = lanes, .parts = parts, .group = 1, .length = lanes * parts, .active = lanes * parts};
}

struct step scheduled_step(const struct emitter *e) {
  const struct schedule *s = e->schedule;
  struct step step = plain_step(s->vector_axis, s->lanes, s->parts);
  step.packed_axes = s->packed_axes;
  step.group = s->group;
  step.active = step.length /= s->group;
  return step;
}

// Runs steps from `begin` while they start before `limit`, and returns where it stopped.
static LLVMValueRef run_steps(struct emitter *e, struct step step, struct range starts, LLVMValueRef masked_end,
                              struct carry carry, step_body *body, void *context) {
  struct scope scope = scope_open(e);
  struct loop loop = loop_open(&e->ir, starts.begin, starts.end, step.length, carry);
  if (masked_end) step.remaining = size_sub(&e->ir, masked_end, loop.index);
  bind_step(e, step, loop.index);
  body(e, context);
  loop_close(&e->ir, &loop);
  scope_close(e, scope);
  return loop.index;
}

void sweep_from(struct emitter *e, struct step step, struct range range, LLVMValueRef start, step_body *body) {
  struct step masked = plain_step(step.axis, step.lanes, 1);
  struct carry none = {0};
  run_steps(e, masked, (struct range){range.begin, start}, start, none, body, NULL);
  start =
      run_steps(e, step, (struct range){start, size_plus(&e->ir, range.end, 1 - step.length)}, NULL, none, body, NULL);
  run_steps(e, masked, (struct range){start, range.end}, range.end, none, body, NULL);
}

void sweep(struct emitter *e, struct step step, struct range range, struct carry carry, step_body *body,
           void *context) {
  const struct ir *ir = &e->ir;
  dim extent = e->kernel->extents[step.axis];
  evaluate(e);
  LLVMValueRef rest = range.begin;
  if (!dim_is_constant(extent) || extent.constant >= step.length) {
    rest =
        run_steps(e, step, (struct range){rest, size_plus(ir, range.end, 1 - step.length)}, NULL, carry, body, context);
  }
  if (step.length == 1) return;
  if (!dim_is_constant(extent) && step.group % step.lanes == 0 && step.packed_axes) {
    step.parts /= step.length;
    step.active = step.length = 1;
    run_steps(e, step, (struct range){rest, range.end}, NULL, carry, body, context);
  } else if (!dim_is_constant(extent)) {
    if (!step.packed_axes) step = plain_step(step.axis, step.lanes, 1);
    run_steps(e, step, (struct range){rest, range.end}, range.end, carry, body, context);
  } else if (extent.constant % step.length) {
    step.active = (int)(extent.constant % step.length);
    step.parts = (step.active * step.group + step.lanes - 1) / step.lanes;
    // Only the last tile has a remainder, so this runs once or not at all.
    if (LLVMIsAConstantInt(range.end)) rest = size_constant(ir, extent.constant - step.active);
    run_steps(e, step, (struct range){rest, range.end}, NULL, carry, body, context);
  }
}
