// Brings in a value that is contiguous along the cross axis, for vectors that run along another. A few lines of it at
// a time are computed into a strip, whose squares are then transposed in registers.
#include "codegen/emitter.h"

static int side_of(const struct schedule *s) {
  return s->lanes < KERNEL_MAX_TRANSPOSE ? s->lanes : KERNEL_MAX_TRANSPOSE;
}

void reserve_strip(struct emitter *e) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  // One vector more keeps the lines on different cache sets.
  LLVMValueRef line = size_plus(ir, size_round_up(ir, e->longest[s->cross_axis], s->lanes), s->lanes);
  e->strip.steps[s->cross_axis] = size_constant(ir, 1);
  e->strip_line = line;
  stash_reserve(e, &e->strip, KILN_FLOAT64, size_times(ir, line, side_of(s)));
}

// The same vector, which the code generator cannot see through.
static LLVMValueRef opaque(const struct ir *ir, LLVMValueRef vector) {
  LLVMTypeRef type = LLVMTypeOf(vector), element = LLVMGetElementType(type);
  return LLVMGetTypeKind(element) == LLVMIntegerTypeKind
             ? vector
             : ir_intrinsic(ir, "llvm.arithmetic.fence", &type, 1, &vector, 1);
}

// Each round swaps the off-diagonal blocks of one size.
static void transpose_square(const struct ir *ir, LLVMValueRef *rows, int side) {
  for (int size = 1; size < side; size *= 2) {
    int low[KERNEL_MAX_TRANSPOSE], high[KERNEL_MAX_TRANSPOSE];
    for (int lane = 0; lane < side; lane++) {
      low[lane] = lane & size ? side + lane - size : lane;
      high[lane] = low[lane] + size;
    }
    for (int row = 0; row < side; row++) {
      if (row & size) continue;
      LLVMValueRef upper = rows[row], lower = rows[row + size];
      rows[row] = ir_shuffle(ir, upper, lower, low, side);
      rows[row + size] = ir_shuffle(ir, upper, lower, high, side);
    }
    // LLVM would search long, and in vain, for a way to merge the rounds.
    for (int row = 0; row < side && size * 2 < side; row++) rows[row] = opaque(ir, rows[row]);
  }
}

static void fill_strip_step(struct emitter *e, void *context) {
  const int *instr = context;
  evaluate(e);
  stash_store(e, &e->strip, e->values[*instr]);
}

// Lines past the end of the range keep what they held, which only reaches lanes that do not exist.
static void fill_strip(struct emitter *e, int instr, LLVMValueRef first) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  LLVMValueRef count = size_min(ir, size_sub(ir, e->ranges[s->vector_axis].end, first), size_constant(ir, side_of(s)));
  struct scope scope = scope_open(e);
  struct loop lines = loop_open(ir, size_constant(ir, 0), count, 1, (struct carry){0});
  bind_axis(e, s->vector_axis, size_add(ir, first, lines.index));
  e->strip.shift = size_mul(ir, lines.index, e->strip_line);
  sweep(e, plain_step(s->cross_axis, s->lanes, 1), e->ranges[s->cross_axis], (struct carry){0}, fill_strip_step,
        &instr);
  loop_close(ir, &lines);
  scope_close(e, scope);
}

static void empty_strip(struct emitter *e, const struct stash *stash, LLVMValueRef first) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  int side = side_of(s);
  dim lines = e->kernel->extents[s->vector_axis], columns = e->kernel->extents[s->cross_axis];
  struct scope scope = scope_open(e);
  struct loop squares =
      loop_open(ir, e->ranges[s->cross_axis].begin, e->ranges[s->cross_axis].end, side, (struct carry){0});
  bind_axis(e, s->cross_axis, squares.index);
  bind_axis(e, s->vector_axis, first);
  LLVMValueRef rows[KERNEL_MAX_TRANSPOSE] = {0};
  for (int row = 0; row < side; row++) {
    e->strip.shift = size_times(ir, e->strip_line, row);
    bool exists = !dim_is_constant(lines) || row < lines.constant;
    rows[row] = exists ? load_vector(ir, stash->dtype, stash_address(e, &e->strip), side) : rows[0];
  }
  transpose_square(ir, rows, side);
  LLVMValueRef address = stash_address(e, stash);
  for (int row = 0; row < side && (!dim_is_constant(columns) || row < columns.constant); row++) {
    store_vector(ir, stash->dtype,
                 element_at(ir, stash->dtype, address, size_times(ir, stash->steps[s->cross_axis], row)), rows[row]);
  }
  loop_close(ir, &squares);
  scope_close(e, scope);
}

void stash_transposed(struct emitter *e, const struct stash *stash, int instr) {
  struct range range = e->ranges[e->schedule->vector_axis];
  e->strip.dtype = stash->dtype;
  want_value(e, instr);
  evaluate(e);
  struct loop strips = loop_open(&e->ir, range.begin, range.end, side_of(e->schedule), (struct carry){0});
  fill_strip(e, instr, strips.index);
  empty_strip(e, stash, strips.index);
  loop_close(&e->ir, &strips);
}
