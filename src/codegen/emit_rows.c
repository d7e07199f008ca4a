// SCHEDULE_ROWS: vectors run along each row, once for each phase, and running results stay in registers.
//
// Short rows would spend most of their time waiting for each phase's result. So a block of them passes through a phase
// before any begins the next, and their results are finished together, one row to a lane.
#include "codegen/emitter.h"

static void start_running(struct emitter *e) {
  const struct schedule *s = e->schedule;
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    if (is_wanted_reduction(e, i)) e->running[i] = identity_of(e, in, in->dtype, s->parts, s->lanes);
    if (in->kind == INSTR_SCAN) e->running[i] = identity_of(e, in, in->dtype, 1, s->lanes);
  }
}

// Memory would stand idle during the phases that find their rows in the cache.
static void run_step(struct emitter *e, void *context) {
  const int *phase = context;
  if (*phase == 1) prefetch_later_rows(e);
  run_wanted(e, NULL);
}

static void sweep_row(struct emitter *e, struct range range, int phase) {
  sweep(e, scheduled_step(e), range, (struct carry){e->running, e->kernel->instr_count}, run_step, &phase);
}

// Each block is summed by itself and then added to the totals, so that no float32 sum grows long.
static void sweep_row_in_blocks(struct emitter *e, int phase) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  struct range row = e->ranges[s->vector_axis];
  int64_t length = (int64_t)s->block * s->lanes * s->parts;
  evaluate(e);
  struct loop loop = loop_open(ir, row.begin, row.end, length, (struct carry){e->totals, e->kernel->instr_count});
  start_running(e);
  sweep_row(e, loop_block(ir, &loop, row.end), phase);
  EACH_INSTR(i, e) {
    if (is_wanted_reduction(e, i))
      e->totals[i] = add_to_total(e, i, e->totals[i], fold_parts(e, &e->kernel->instrs[i], e->running[i]));
  }
  loop_close(ir, &loop);
}

// Leaves one vector in `running` for each of the phase's reductions.
static void run_phase(struct emitter *e, int phase) {
  const struct kernel *k = e->kernel;
  const struct schedule *s = e->schedule;
  bool blocked = false;
  EACH_INSTR(i, e) {
    if (!s->block || !is_wanted_reduction(e, i)) continue;
    e->totals[i] = identity_of(e, &k->instrs[i], total_type(e, &k->instrs[i]), 1, s->lanes);
    blocked = true;
  }
  if (!blocked) start_running(e);
  struct nest nest;
  nest_open(e, &nest, without_axis(k->reduced, s->vector_axis),
            (struct carry){blocked ? e->totals : e->running, k->instr_count});
  if (blocked) {
    sweep_row_in_blocks(e, phase);
  } else {
    sweep_row(e, e->ranges[s->vector_axis], phase);
  }
  nest_close(e, &nest);
  EACH_INSTR(i, e) {
    const struct instr *in = &k->instrs[i];
    if (!is_wanted_reduction(e, i)) {
      e->running[i].count = 0;
    } else if (blocked) {
      e->running[i] = emit_cast(&e->ir, e->totals[i], total_type(e, in), in->dtype);
    } else {
      e->running[i] = fold_parts(e, in, e->running[i]);
    }
    e->totals[i].count = 0;
  }
  release_kept_values(e);
}

static void finish_reduction(struct emitter *e, int instr, vec rows) {
  set_value(e, instr, fold_rows(e, &e->kernel->instrs[instr], rows));
  e->running[instr].count = 0;
}

static void run_row(struct emitter *e) {
  for (int phase = 0; phase < e->kernel->phase_count; phase++) {
    want_phase(e, phase);
    run_phase(e, phase);
    EACH_INSTR(i, e) {
      if (is_wanted_reduction(e, i)) finish_reduction(e, i, e->running[i]);
    }
  }
  want_phase(e, AFTER_PHASES);
  run_wanted(e, NULL);
}

// ---- Blocks of rows ----

// Whether a value of a whole row goes through a stash: a result, or what work along the row needs of results.
static bool is_row_result(const struct kernel *k, int instr) {
  const struct instr *in = &k->instrs[instr];
  if (in->kind == INSTR_REDUCE) return true;
  if (in->phase == 0 || (in->axes & k->reduced)) return false;
  for (const struct instr *user = in + 1; user != k->instrs + k->instr_count; user++) {
    for (int o = 0; o < INSTR_OPERANDS; o++) {
      if (user->operands[o] == instr && ((user->axes & k->reduced) || user->kind == INSTR_REDUCE)) return true;
    }
  }
  return false;
}

// The stash of a reduction has room for each row's vector before it is folded.
static void reserve_row_results(struct emitter *e, int axis) {
  const struct schedule *s = e->schedule;
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    if (!is_row_result(e->kernel, i)) continue;
    e->stashes[i].steps[axis] = size_constant(&e->ir, 1);
    int64_t elements = (int64_t)s->tile_rows * (in->kind == INSTR_REDUCE ? s->lanes : 1);
    stash_reserve(e, &e->stashes[i], in->dtype, size_constant(&e->ir, elements));
  }
}

static LLVMValueRef unfolded_row(const struct emitter *e, int instr, LLVMValueRef row) {
  const struct stash *stash = &e->stashes[instr];
  return element_at(&e->ir, stash->dtype, stash_start(e, stash), size_times(&e->ir, row, e->schedule->lanes));
}

static void run_phase_on_block(struct emitter *e, int axis, int phase) {
  const struct ir *ir = &e->ir;
  struct nest rows = {.depth = 0};
  nest_deepen(e, &rows, axis, e->ranges[axis], (struct carry){0});
  run_phase(e, phase);
  EACH_INSTR(i, e) {
    if (!is_wanted_reduction(e, i)) continue;
    kiln_dtype dtype = e->stashes[i].dtype;
    store_vector(ir, dtype, unfolded_row(e, i, size_sub(ir, e->indices[axis], e->ranges[axis].begin)),
                 to_memory_form(e, dtype, e->running[i]).parts[0]);
    e->running[i].count = 0;
  }
  nest_close(e, &rows);
}

// Rows past the end of a short block keep what they held, which only reaches lanes that do not exist.
static vec load_unfolded_rows(const struct emitter *e, int instr) {
  kiln_dtype dtype = e->stashes[instr].dtype;
  vec rows = {.count = e->schedule->tile_rows};
  for (int row = 0; row < rows.count; row++) {
    rows.parts[row] =
        load_vector(&e->ir, dtype, unfolded_row(e, instr, size_constant(&e->ir, row)), e->schedule->lanes);
  }
  return from_memory_form(e, dtype, rows);
}

static void finish_phase_of_block(struct emitter *e, int axis, int phase) {
  const struct kernel *k = e->kernel;
  struct step step = plain_step(axis, e->schedule->tile_rows, 1);
  if (!tiles_divide(e, axis, step.length)) step.remaining = range_length(e, axis);
  struct scope scope = scope_open(e);
  bind_step(e, step, e->ranges[axis].begin);
  EACH_INSTR(i, e) {
    if (is_wanted_reduction(e, i)) finish_reduction(e, i, load_unfolded_rows(e, i));
  }
  if (phase == k->phase_count - 1) {
    want_phase(e, AFTER_PHASES);
    run_wanted(e, NULL);
  } else {
    EACH_INSTR(i, e) e->wanted[i] = k->instrs[i].phase == phase + 1 && is_row_result(k, i);
    evaluate(e);
    EACH_INSTR(i, e) {
      if (e->wanted[i]) stash_store(e, &e->stashes[i], e->values[i]);
      e->stashes[i].readable |= e->wanted[i];
    }
  }
  scope_close(e, scope);
}

static void run_blocks_of_rows(struct emitter *e, int axis) {
  const struct ir *ir = &e->ir;
  struct range tile = e->ranges[axis];
  int length = e->schedule->tile_rows;
  struct loop blocks = loop_open(ir, tile.begin, tile.end, length, (struct carry){0});
  e->ranges[axis] = loop_block(ir, &blocks, tile.end);
  for (int phase = 0; phase < e->kernel->phase_count; phase++) {
    want_phase(e, phase);
    run_phase_on_block(e, axis, phase);
    finish_phase_of_block(e, axis, phase);
  }
  loop_close(ir, &blocks);
}

void emit_rows(struct emitter *e) {
  axis_set kept = kernel_kept_axes(e->kernel);
  int block_axis = e->schedule->tile_rows > 1 ? innermost(kept) : NONE;
  if (block_axis != NONE) {
    e->longest[block_axis] = size_constant(&e->ir, e->schedule->tile_rows);
    reserve_row_results(e, block_axis);
  }
  reserve_kept_values(e, axis_bit(block_axis));
  units_open(e);
  want_phase(e, ALL_PHASES);
  struct nest rows;
  nest_open(e, &rows, without_axis(kept, block_axis), (struct carry){0});
  if (block_axis == NONE) {
    run_row(e);
  } else {
    run_blocks_of_rows(e, block_axis);
  }
  nest_close(e, &rows);
}
