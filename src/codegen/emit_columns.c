// SCHEDULE_COLUMNS: each lane belongs to another row. Memory is still read in order, a few of its lines side by side,
// because the running results of a whole tile wait in scratch memory between blocks.
#include "codegen/emitter.h"

static bool has_running_result(const struct emitter *e, int instr) {
  return e->kernel->instrs[instr].kind == INSTR_SCAN || is_wanted_reduction(e, instr);
}

static void open_inner_axes(struct emitter *e, struct nest *nest) {
  nest_open(e, nest, without_axis(column_tile_axes(e->kernel), e->schedule->vector_axis), (struct carry){0});
}

static void sweep_tile(struct emitter *e, struct step step, step_body *body, void *context) {
  struct nest nest;
  open_inner_axes(e, &nest);
  sweep(e, step, e->ranges[step.axis], (struct carry){0}, body, context);
  nest_close(e, &nest);
}

static void clear_totals(struct emitter *e) {
  const struct schedule *s = e->schedule;
  struct nest nest;
  open_inner_axes(e, &nest);
  struct scope scope = scope_open(e);
  struct range range = e->ranges[s->vector_axis];
  struct loop loop = loop_open(&e->ir, range.begin, range.end, s->lanes, (struct carry){0});
  bind_step(e, plain_step(s->vector_axis, s->lanes, 1), loop.index);
  EACH_INSTR(i, e) {
    if (has_running_result(e, i))
      stash_store(e, &e->stashes[i], identity_of(e, &e->kernel->instrs[i], e->stashes[i].dtype, 1, s->lanes));
  }
  loop_close(&e->ir, &loop);
  scope_close(e, scope);
  nest_close(e, &nest);
}

static void run_block(struct emitter *e, void *context) {
  const struct range *block = context;
  const struct kernel *k = e->kernel;
  EACH_INSTR(i, e) {
    const struct instr *in = &k->instrs[i];
    if (!has_running_result(e, i)) continue;
    e->running[i] = in->kind == INSTR_SCAN ? stash_load(e, &e->stashes[i])
                                           : identity_of(e, in, in->dtype, e->step.parts, e->step.lanes);
  }
  struct nest nest = {.depth = 0};
  nest_deepen(e, &nest, innermost(k->reduced), *block, (struct carry){e->running, k->instr_count});
  run_wanted(e, NULL);
  nest_close(e, &nest);
  EACH_INSTR(i, e) {
    if (!has_running_result(e, i)) continue;
    const struct stash *stash = &e->stashes[i];
    stash_store(
        e, stash,
        k->instrs[i].kind == INSTR_SCAN ? e->running[i] : add_to_total(e, i, stash_load(e, stash), e->running[i]));
    e->running[i].count = 0;
  }
}

static void run_phase(struct emitter *e, int phase) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  int axis = innermost(e->kernel->reduced);
  want_phase(e, phase);
  clear_totals(e);
  struct nest nest;
  nest_open(e, &nest, without_axis(e->kernel->reduced, axis), (struct carry){0});
  evaluate(e);
  struct range rows = e->ranges[axis];
  struct loop blocks = loop_open(ir, rows.begin, rows.end, s->block, (struct carry){0});
  struct range block = loop_block(ir, &blocks, rows.end);
  sweep_tile(e, scheduled_step(e), run_block, &block);
  loop_close(ir, &blocks);
  nest_close(e, &nest);
  EACH_INSTR(i, e) e->stashes[i].written |= is_wanted_reduction(e, i);
  release_kept_values(e);
}

// Rows so short that one step can take them through all phases, with their running results in registers.
static void run_short_rows(struct emitter *e, void *unused) {
  const struct kernel *k = e->kernel;
  EACH_INSTR(i, e) e->stashes[i].written = e->stashes[i].readable = false;
  for (int phase = 0; phase < k->phase_count; phase++) {
    want_phase(e, phase);
    EACH_INSTR(i, e) {
      if (has_running_result(e, i))
        e->running[i] = identity_of(e, &k->instrs[i], k->instrs[i].dtype, e->step.parts, e->step.lanes);
    }
    struct nest nest;
    nest_open(e, &nest, k->reduced, (struct carry){e->running, k->instr_count});
    run_wanted(e, NULL);
    nest_close(e, &nest);
    EACH_INSTR(i, e) {
      if (is_wanted_reduction(e, i)) set_value(e, i, e->running[i]);
      e->running[i].count = 0;
    }
    release_kept_values(e);
  }
  want_phase(e, AFTER_PHASES);
  run_wanted(e, unused);
}

void emit_columns(struct emitter *e) {
  const struct kernel *k = e->kernel;
  int axis = e->schedule->vector_axis;
  axis_set inner = column_tile_axes(k);
  bool stores_results = false;
  EACH_INSTR(i, e) {
    const struct instr *in = &k->instrs[i];
    if (e->schedule->block && (in->kind == INSTR_REDUCE || in->kind == INSTR_SCAN))
      stash_reserve_tile(e, &e->stashes[i], total_type(e, in), inner);
    stores_results |= instr_writes(in) && !(in->axes & k->reduced);
  }
  reserve_kept_values(e, inner);
  units_open(e);
  want_phase(e, ALL_PHASES);
  struct nest tiles;
  nest_open(e, &tiles, kernel_kept_axes(k) & ~inner, (struct carry){0});
  if (!e->schedule->block) {
    sweep_tile(e, scheduled_step(e), run_short_rows, NULL);
    nest_close(e, &tiles);
    return;
  }
  for (int phase = 0; phase < k->phase_count; phase++) run_phase(e, phase);
  want_phase(e, AFTER_PHASES);
  if (stores_results) sweep_tile(e, plain_step(axis, e->schedule->lanes, 1), run_wanted, NULL);
  nest_close(e, &tiles);
}
