// SCHEDULE_ROWS and SCHEDULE_COLUMNS on a GPU. A team takes a row in steps, and each member keeps running results of
// its own. They meet through shuffles within a warp, and through shared memory between warps, always in the same order.
#include <string.h>

#include "codegen/gpu/thread.h"

enum { BLOCK_STEPS = 32 }; // Are summed on their own, before they join a wider total.

struct team {
  struct thread *t;
  int size, spacing;         // Its members lie `spacing` threads apart.
  int results;               // That each member has for a reduction: one for each lane, if lanes are rows.
  LLVMValueRef member, seat; // The seat numbers the team within its block.
  LLVMValueRef piece, pieces;
  struct points row; // With just the kept axes bound.
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `i`.
#define EACH_WANTED_REDUCTION(i, e) \
  EACH_INSTR(i, e)                  \
    if ((e)->wanted[i] && (e)->kernel->instrs[i].kind == INSTR_REDUCE)

static struct team take_seat(struct thread *t) {
  struct emitter *e = &t->e;
  const struct schedule *s = e->schedule;
  axis_set kept = kernel_kept_axes(e->kernel), cut = kernel_cut_axes(e->kernel);
  bool across = s->kind == SCHEDULE_COLUMNS;
  int seats = GPU_THREADS / s->gpu.team;
  struct team team = {t, s->gpu.team, across ? seats : 1, across ? s->lanes : 1, .piece = t->block};
  LLVMValueRef slow = t->id, fast = take_digit(t, &slow, index_constant(t, across ? seats : team.size));
  team.member = team.size == 1 ? index_constant(t, 0) : across ? slow : fast;
  team.seat = seats == 1 ? index_constant(t, 0) : across ? fast : slow;
  LLVMValueRef block = cut ? take_digit(t, &team.piece, index_div_up(t, group_count(t, kept), seats)) : t->block;
  if (!cut) team.piece = index_constant(t, 0);
  team.pieces = index_from(t, tile_count(e, cut));
  e->partial_offset = size_mul(&e->ir, index_widen(t, team.piece), size_of(e, s->partial_step));
  bind_groups(t, kept, s->vector_axis, vec_of(index_multiply_add(t, block, seats, team.seat)), seats);
  team.row = t->at;
  return team;
}

static int64_t groups_in_step(const struct team *team) { return (int64_t)team->size * team->t->e.schedule->parts; }

static void bind_row_step(const struct team *team, LLVMValueRef step) {
  struct thread *t = team->t;
  int64_t length = groups_in_step(team);
  t->at = team->row;
  vec numbers = spaced_numbers(t, index_multiply_add(t, step, length, team->member), team->size);
  bind_groups(t, t->e.kernel->reduced, t->e.schedule->vector_axis, numbers, length);
}

// ---- Running results ----

static vec fresh_results(const struct team *team, const struct instr *in, kiln_dtype dtype) {
  return identity_of(&team->t->e, in, dtype, team->results, 1);
}

static void add_terms(const struct team *team, int instr) {
  struct thread *t = team->t;
  struct emitter *e = &t->e;
  const struct instr *in = &e->kernel->instrs[instr];
  vec terms = where_exists(t, e->values[in->operands[OPERAND_VALUE]], identity_of(e, in, in->dtype, 1, 1));
  vec folded = {.count = team->results};
  for (int result = 0; result < team->results; result++) {
    vec own = {.count = t->at.count / team->results};
    for (int i = 0; i < own.count; i++) own.parts[i] = part_of(&terms, i * team->results + result);
    folded.parts[result] = fold_parts(e, in, own).parts[0];
  }
  e->running[instr] = combine(e, in, in->dtype, e->running[instr], folded);
}

static void run_step(const struct team *team) {
  struct emitter *e = &team->t->e;
  evaluate(e);
  EACH_WANTED_REDUCTION(i, e) add_terms(team, i);
  store_wanted(team->t);
}

static vec join_within_warp(const struct team *team, const struct instr *in, vec own) {
  struct emitter *e = &team->t->e;
  for (int distance = team->spacing; distance < team->spacing * team->size && distance < GPU_WARP; distance *= 2) {
    vec other = own;
    for (int i = 0; i < own.count; i++) other.parts[i] = shuffle_across(&e->ir, own.parts[i], distance);
    own = combine(e, in, in->dtype, own, other);
  }
  return own;
}

// Shared memory has one value for each result, each warp of a team, and each seat.
static vec join_warps(const struct team *team, const struct instr *in, vec own) {
  struct thread *t = team->t;
  const struct ir *ir = &t->e.ir;
  int in_warp = team->spacing < GPU_WARP ? GPU_WARP / team->spacing : 1, warps = team->size / in_warp;
  if (warps <= 1) return own;
  int64_t seats = GPU_THREADS / team->size, each = warps * seats;
  LLVMValueRef start = shared_memory(t, 0, own.count * each * (int64_t)kiln_dtype_size(in->dtype));
  LLVMValueRef warp = team->member, rank = take_digit(t, &warp, index_constant(t, in_warp));
  struct branch leads = branch_open(ir, LLVMBuildIsNull(ir->builder, rank, ""));
  for (int i = 0; i < own.count; i++) {
    LLVMValueRef place = index_plus(t, index_multiply_add(t, warp, seats, team->seat), i * each);
    store_lanes(ir, in->dtype, element_at(ir, in->dtype, start, place), 1, &own.parts[i]);
  }
  end_if(ir, &leads);
  barrier(ir);
  for (int i = 0; i < own.count; i++) {
    vec all = {.count = warps};
    for (int w = 0; w < warps; w++) {
      LLVMValueRef place = index_plus(t, team->seat, i * each + w * seats);
      load_lanes(ir, in->dtype, element_at(ir, in->dtype, start, place), 1, false, &all.parts[w]);
    }
    own.parts[i] = fold_parts(&t->e, in, all).parts[0];
  }
  barrier(ir); // The next reduction takes the same memory.
  return own;
}

// Gives every member the whole row's result, at each of its points.
static vec finish_reduction(const struct team *team, int instr) {
  struct emitter *e = &team->t->e;
  const struct instr *in = &e->kernel->instrs[instr];
  vec result = join_warps(team, in, join_within_warp(team, in, e->running[instr]));
  e->running[instr].count = 0;
  if (result.count == 1) return result;
  for (; result.count < team->row.count; result.count++)
    result.parts[result.count] = result.parts[result.count - team->results];
  return result;
}

vec scan_by_team(struct thread *t, int instr) {
  struct emitter *e = &t->e;
  const struct ir *ir = &e->ir;
  const struct instr *in = &e->kernel->instrs[instr];
  vec x = e->values[in->operands[OPERAND_VALUE]];
  if (!e->kernel->reduced) return x;
  int size = e->schedule->gpu.team;
  LLVMValueRef rest = t->id, member = take_digit(t, &rest, index_constant(t, size));
  x = vec_spread(ir, x, t->at.count, 1);
  for (int distance = 1; distance < size; distance *= 2) {
    vec earlier = x;
    for (int p = 0; p < x.count; p++) earlier.parts[p] = shuffle_up(ir, x.parts[p], distance, size);
    vec has_earlier = vec_compare_ints(ir, LLVMIntSGE, vec_of(member), vec_of(index_constant(t, distance)));
    x = vec_select(ir, has_earlier, combine(e, in, in->dtype, earlier, x), x);
  }
  for (int p = 0; p < x.count; p++) {
    x.parts[p] = combine(e, in, in->dtype, e->running[instr], vec_of(x.parts[p])).parts[0];
    e->running[instr] = vec_of(size > 1 ? shuffle_from(ir, x.parts[p], size - 1, size) : x.parts[p]);
  }
  return x;
}

// ---- Rows that each phase reads again ----

// The pieces of a row take its steps in turn.
static void run_steps(const struct team *team, struct range range) {
  struct thread *t = team->t;
  struct emitter *e = &t->e;
  struct scope scope = scope_open(e);
  struct loop loop = loop_open(&e->ir, range.begin, range.end, 1, (struct carry){e->running, e->kernel->instr_count});
  bind_row_step(team, size_add(&e->ir, size_mul(&e->ir, index_from(t, loop.index), team->pieces), team->piece));
  run_step(team);
  loop_close(&e->ir, &loop);
  scope_close(e, scope);
  t->at = team->row;
}

static void run_blocks(const struct team *team, LLVMValueRef steps) {
  struct emitter *e = &team->t->e;
  const struct ir *ir = &e->ir;
  const struct instr *instrs = e->kernel->instrs;
  EACH_WANTED_REDUCTION(i, e) e->totals[i] = fresh_results(team, &instrs[i], total_type(e, &instrs[i]));
  struct loop loop =
      loop_open(ir, size_constant(ir, 0), steps, BLOCK_STEPS, (struct carry){e->totals, e->kernel->instr_count});
  run_steps(team, loop_block(ir, &loop, steps));
  EACH_WANTED_REDUCTION(i, e) e->totals[i] = add_to_total(e, i, e->totals[i], e->running[i]);
  loop_close(ir, &loop);
  EACH_WANTED_REDUCTION(i, e) {
    e->running[i] = emit_cast(&e->ir, e->totals[i], total_type(e, &instrs[i]), instrs[i].dtype);
    e->totals[i].count = 0;
  }
}

static void run_phase(const struct team *team) {
  struct thread *t = team->t;
  struct emitter *e = &t->e;
  const struct ir *ir = &e->ir;
  LLVMValueRef all = index_div_up(t, group_count(t, e->kernel->reduced), groups_in_step(team));
  LLVMValueRef pieces = index_widen(t, team->pieces);
  LLVMValueRef steps = size_div_up(ir, index_widen(t, size_sub(ir, all, team->piece)), pieces);
  int64_t most;
  bool is_long = !size_is_known(size_div_up(ir, index_widen(t, all), pieces), &most) || most > BLOCK_STEPS;
  bool has_sums = false;
  evaluate(e);
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    bool reduces = e->wanted[i] && in->kind == INSTR_REDUCE;
    if (reduces || in->kind == INSTR_SCAN) e->running[i] = fresh_results(team, in, in->dtype);
    has_sums |= reduces && sums_floats(in);
  }
  if (has_sums && is_long) {
    run_blocks(team, steps);
  } else {
    run_steps(team, (struct range){size_constant(ir, 0), steps});
  }
  EACH_WANTED_REDUCTION(i, e) set_value(e, i, finish_reduction(team, i));
}

// ---- Rows that stay in registers. Each step has values of its own, which last through all the phases ----

static void enter_held_step(struct emitter *e, int step) {
  e->values = ((struct thread *)e)->held_values[step];
  e->known_count = 0; // No scope closes from here on.
}

static void run_held_phases(const struct team *team) {
  struct thread *t = team->t;
  struct emitter *e = &t->e;
  const struct instr *instrs = e->kernel->instrs;
  int steps = e->schedule->gpu.held_steps;
  struct points points[GPU_MAX_HELD_STEPS];
  want_phase(e, ALL_PHASES);
  evaluate(e);
  for (int step = 0; step < steps; step++) {
    memcpy(t->held_values[step], e->values, e->kernel->instr_count * sizeof *e->values);
    bind_row_step(team, index_constant(t, step));
    points[step] = t->at;
  }
  for (int phase = 0; phase < e->kernel->phase_count; phase++) {
    want_phase(e, phase);
    EACH_WANTED_REDUCTION(i, e) e->running[i] = fresh_results(team, &instrs[i], instrs[i].dtype);
    for (int step = 0; step < steps; step++) {
      enter_held_step(e, step);
      t->at = points[step];
      run_step(team);
    }
    EACH_WANTED_REDUCTION(i, e) {
      vec result = finish_reduction(team, i);
      for (int step = 0; step < steps; step++) t->held_values[step][i] = result;
    }
  }
  enter_held_step(e, 0);
  e->bound = kernel_kept_axes(e->kernel);
  t->at = team->row;
}

static void store_results(const struct team *team) {
  struct emitter *e = &team->t->e;
  bool any = false, replaces = false;
  want_phase(e, AFTER_PHASES);
  EACH_INSTR(i, e) {
    any |= e->wanted[i];
    replaces |= e->wanted[i] && e->kernel->instrs[i].in_place;
  }
  if (!any) return;
  if (replaces && team->size > 1) barrier(&e->ir); // The other members may still have to read the old value.
  struct branch leads = branch_open(&e->ir, LLVMBuildIsNull(e->ir.builder, team->member, ""));
  evaluate(e);
  store_wanted(team->t);
  end_if(&e->ir, &leads);
}

void gpu_emit_teams(struct thread *t) {
  struct team team = take_seat(t);
  if (t->e.schedule->gpu.held_steps) run_held_phases(&team);
  for (int phase = 0; !t->e.schedule->gpu.held_steps && phase < t->e.kernel->phase_count; phase++) {
    want_phase(&t->e, phase);
    run_phase(&team);
  }
  store_results(&team);
}
