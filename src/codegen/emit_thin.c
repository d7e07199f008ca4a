// SCHEDULE_THIN. A register tile of results shares its loads, straight from the operands. Each block of depth adds the
// tile to the unit's totals in scratch memory, and the rest of the kernel runs on those at the end.
#include "codegen/emitter.h"

struct thin {
  struct emitter *e;
  int sum; // The reduction.
  int row_axis, column_axis;
  bool deep;          // There may be more than one block of depth.
  struct range block; // Of depth.
  LLVMValueRef first_row, rows[KERNEL_MAX_PARTS], columns[KERNEL_MAX_PARTS];
  vec tile[KERNEL_MAX_PARTS]; // Row after row.
  struct carry carry;
};

static struct loop open_tiles(const struct emitter *e, int axis, int length) {
  const struct ir *ir = &e->ir;
  struct range range = axis == NONE ? (struct range){size_constant(ir, 0), size_constant(ir, 1)} : e->ranges[axis];
  return loop_open(ir, range.begin, range.end, length, (struct carry){0});
}

static struct loop open_blocks(struct thin *t) {
  const struct emitter *e = t->e;
  int axis = innermost(e->kernel->reduced);
  t->block = e->ranges[axis];
  if (!t->deep) return (struct loop){.index = t->block.begin};
  struct loop loop = open_tiles(e, axis, e->schedule->block);
  t->block = loop_block(&e->ir, &loop, t->block.end);
  return loop;
}

// Indices past the end repeat the last one.
static void list_indices(const struct emitter *e, int axis, LLVMValueRef first, int count, LLVMValueRef *indices) {
  const struct ir *ir = &e->ir;
  for (int i = 0; axis != NONE && i < count; i++) {
    indices[i] = size_plus(ir, first, i);
    if (i && !tiles_divide(e, axis, count))
      indices[i] = size_min(ir, indices[i], size_plus(ir, e->ranges[axis].end, -1));
  }
}

static void start_tile(struct thin *t, LLVMValueRef first_row, int parts) {
  const struct emitter *e = t->e;
  const struct instr *sum = &e->kernel->instrs[t->sum];
  t->first_row = first_row;
  list_indices(e, t->row_axis, first_row, e->schedule->tile_rows, t->rows);
  for (int i = 0; i < t->carry.count; i++) t->tile[i] = identity_of(e, sum, sum->dtype, parts, e->schedule->lanes);
}

// LLVM merges what several rows load alike.
static void add_terms(struct emitter *e, void *context) {
  struct thin *t = context;
  const struct schedule *s = e->schedule;
  evaluate(e);
  for (int i = 0; i < t->carry.count; i++) {
    struct scope scope = scope_open(e);
    if (t->row_axis != NONE) bind_axis(e, t->row_axis, t->rows[i / s->tile_columns]);
    if (s->vector_axis != t->column_axis) bind_axis(e, t->column_axis, t->columns[i % s->tile_columns]);
    e->running[t->sum] = t->tile[i];
    run_wanted(e, NULL);
    t->tile[i] = e->running[t->sum];
    scope_close(e, scope);
  }
}

// For the current step along the columns.
static void add_to_totals(struct thin *t, int row, vec sums) {
  struct emitter *e = t->e;
  const struct stash *totals = &e->stashes[t->sum];
  struct scope scope = scope_open(e);
  if (t->row_axis != NONE) bind_axis(e, t->row_axis, size_plus(&e->ir, t->first_row, row));
  stash_store(e, totals, t->deep ? add_to_total(e, t->sum, stash_load(e, totals), sums) : sums);
  scope_close(e, scope);
}

// ---- Vectors along the depth ----

static void run_dot_tile(struct thin *t, LLVMValueRef first_row, LLVMValueRef first_column) {
  struct emitter *e = t->e;
  const struct schedule *s = e->schedule;
  start_tile(t, first_row, 1);
  list_indices(e, t->column_axis, first_column, s->tile_columns, t->columns);
  struct scope scope = scope_open(e);
  sweep(e, scheduled_step(e), t->block, t->carry, add_terms, t);
  vec sums = {.count = t->carry.count};
  for (int i = 0; i < sums.count; i++) sums.parts[i] = t->tile[i].parts[0];
  sums = fold_rows(e, &e->kernel->instrs[t->sum], sums);
  bind_step(e, plain_step(t->column_axis, s->tile_columns, 1), first_column);
  for (int row = 0; row < s->tile_rows; row++)
    add_to_totals(t, row, lanes_from(&e->ir, sums.parts[0], NULL, row * s->tile_columns, 1, s->tile_columns));
  scope_close(e, scope);
}

// The larger operand is read once, and each block of it stays in L1 while the other passes.
static void run_dots(struct thin *t) {
  struct emitter *e = t->e;
  const struct schedule *s = e->schedule;
  int axes[] = {t->row_axis, t->column_axis}, lengths[] = {s->tile_rows, s->tile_columns};
  struct loop loops[2];
  int outer = s->columns_outside;
  loops[outer] = open_tiles(e, axes[outer], lengths[outer]);
  struct loop blocks = open_blocks(t);
  loops[!outer] = open_tiles(e, axes[!outer], lengths[!outer]);
  run_dot_tile(t, loops[0].index, loops[1].index);
  loop_close(&e->ir, &loops[!outer]);
  loop_close(&e->ir, &blocks);
  loop_close(&e->ir, &loops[outer]);
}

// ---- Vectors along the columns ----

static void run_column_tile(struct emitter *e, void *context) {
  struct thin *t = context;
  start_tile(t, t->first_row, e->step.parts);
  struct nest depth = {.depth = 0};
  nest_deepen(e, &depth, innermost(e->kernel->reduced), t->block, t->carry);
  add_terms(e, t);
  nest_close(e, &depth);
  for (int row = 0; row < t->carry.count; row++) add_to_totals(t, row, t->tile[row]);
}

static void run_columns(struct thin *t) {
  struct emitter *e = t->e;
  struct loop blocks = open_blocks(t), rows = open_tiles(e, t->row_axis, e->schedule->tile_rows);
  struct scope scope = scope_open(e);
  t->first_row = rows.index;
  sweep(e, scheduled_step(e), e->ranges[t->column_axis], (struct carry){0}, run_column_tile, t);
  scope_close(e, scope);
  loop_close(&e->ir, &rows);
  loop_close(&e->ir, &blocks);
}

// Returns how many elements they have.
static LLVMValueRef reserve_totals(const struct thin *t, int lanes) {
  struct emitter *e = t->e;
  const struct ir *ir = &e->ir;
  struct stash *totals = &e->stashes[t->sum];
  LLVMValueRef count = size_round_up(ir, e->longest[t->column_axis], lanes);
  totals->steps[t->column_axis] = size_constant(ir, 1);
  if (t->row_axis != NONE) {
    totals->steps[t->row_axis] = count;
    count = size_mul(ir, count, size_round_up(ir, e->longest[t->row_axis], e->schedule->tile_rows));
  }
  stash_reserve(e, totals, total_type(e, &e->kernel->instrs[t->sum]), count);
  return count;
}

void emit_thin(struct emitter *e) {
  const struct kernel *k = e->kernel;
  const struct schedule *s = e->schedule;
  dim depth = s->tiles[innermost(k->reduced)];
  struct thin t = {.e = e,
                   .sum = (int)(kernel_only_reduction(k) - k->instrs),
                   .row_axis = last_axis(s->row_axes),
                   .column_axis = innermost(s->column_axes),
                   .deep = !dim_is_constant(depth) || depth.constant > s->block || s->wide_sums};
  t.carry = (struct carry){t.tile, s->tile_rows * s->tile_columns};
  struct stash *totals = &e->stashes[t.sum];
  int lanes = thin_result_lanes(k);
  LLVMValueRef total_count = reserve_totals(&t, lanes);
  units_open(e);

  struct nest batches, rows;
  want_phase(e, 0);
  nest_open(e, &batches, kernel_kept_axes(k) & ~s->row_axes & ~s->column_axes, (struct carry){0});
  if (t.deep)
    stash_fill(e, totals, size_constant(&e->ir, 0), total_count,
               identity_of(e, &k->instrs[t.sum], totals->dtype, 1, lanes));
  (s->vector_axis == t.column_axis ? run_columns : run_dots)(&t);
  e->running[t.sum].count = 0;
  totals->readable = true;
  want_phase(e, AFTER_PHASES);
  nest_open(e, &rows, s->row_axes, (struct carry){0});
  sweep(e, plain_step(t.column_axis, lanes, 1), e->ranges[t.column_axis], (struct carry){0}, run_wanted, NULL);
  nest_close(e, &rows);
  nest_close(e, &batches);
}
