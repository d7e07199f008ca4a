// SCHEDULE_PRODUCT on a GPU. The block's threads form a square, and each has 4 x 4 results in each quarter of the tile.
// While they multiply one slice of the depth from shared memory, the next is on its way to their registers.
#include "codegen/gpu/thread.h"

enum {
  SQUARE = GPU_PRODUCT_SIDE / GPU_PRODUCT_LANES,
  RESULTS = GPU_PRODUCT_LANES * GPU_PRODUCT_LANES,
  MAX_QUARTERS = 4,
  UNROLLED_DEPTH = 4,
  SIDES = 2,
};

// One operand. Its slice lies in shared memory depth by depth, in padded lines.
struct side {
  int instr, axis, length, line;
  axis_set axes;
  LLVMValueRef first, own; // Where the tile starts along its axes, and where in each quarter this thread's results do.
  LLVMValueRef slice;
  struct points points; // Those that this thread fetches, with the depth not yet bound.
  vec depths, places;   // Their positions within a slice.
};

struct product {
  struct thread *t;
  const struct instr *sum;
  struct side sides[SIDES];
  int quarters;
  struct points batch;
  vec state[SIDES + MAX_QUARTERS]; // What has been fetched of each operand, and then the sums.
};

static void lay_out_side(struct product *p, struct side *side, bool along_depth, int64_t offset) {
  struct thread *t = p->t;
  int fast_length = along_depth ? GPU_PRODUCT_DEPTH : GPU_PRODUCT_SIDE, lines = GPU_THREADS / fast_length;
  int count = side->length * GPU_PRODUCT_DEPTH / GPU_THREADS, per_quarter = GPU_PRODUCT_DEPTH / lines;
  LLVMValueRef slow = t->id, fast = take_digit(t, &slow, index_constant(t, fast_length));
  vec numbers = {.count = count};
  side->depths.count = side->places.count = count;
  for (int i = 0; i < count; i++) {
    LLVMValueRef depth = along_depth ? fast : index_plus(t, slow, (int64_t)(i % per_quarter) * lines);
    LLVMValueRef across = along_depth ? index_plus(t, slow, (int64_t)i * lines)
                                      : index_plus(t, fast, (int64_t)(i / per_quarter) * GPU_PRODUCT_SIDE);
    side->depths.parts[i] = depth;
    side->places.parts[i] = index_multiply_add(t, depth, side->line, across);
    numbers.parts[i] = size_add(&t->e.ir, side->first, across);
  }
  side->slice = shared_memory(t, offset, (int64_t)kiln_dtype_size(p->sum->dtype) * side->line * GPU_PRODUCT_DEPTH);
  axis_set bound = t->e.bound;
  t->at = p->batch;
  t->at.count = count;
  bind_groups(t, side->axes, side->axis, numbers, side->length);
  side->points = t->at;
  side->points.exists.count = 0; // What lies past the last row only reaches results that are not stored.
  t->e.bound = bound;
}

static void find_tile(struct product *p) {
  struct thread *t = p->t;
  const struct schedule *s = t->e.schedule;
  p->sides[0] = (struct side){s->left, s->gpu.row_axis, s->tile_rows * GPU_PRODUCT_SIDE, .axes = s->row_axes};
  p->sides[1] = (struct side){s->right, s->vector_axis, s->tile_columns * GPU_PRODUCT_SIDE, .axes = s->column_axes};
  p->quarters = s->tile_rows * s->tile_columns;
  LLVMValueRef rest = t->block, id = t->id, zero = index_constant(t, 0);
  t->at.count = t->at.lanes = 1;
  for (int i = SIDES; i-- > 0;) {
    struct side *side = &p->sides[i];
    LLVMValueRef tile = take_digit(t, &rest, index_div_up(t, group_count(t, side->axes), side->length));
    side->first = index_multiply_add(t, tile, side->length, zero);
    side->own = index_multiply_add(t, take_digit(t, &id, index_constant(t, SQUARE)), GPU_PRODUCT_LANES, zero);
    side->line = side->length + GPU_PRODUCT_LANES;
  }
  bind_groups(t, kernel_kept_axes(t->e.kernel) & ~s->row_axes & ~s->column_axes, NONE, vec_of(rest), 1);
  p->batch = t->at;
  lay_out_side(p, &p->sides[0], s->gpu.left_along_depth, 0);
  lay_out_side(p, &p->sides[1], s->gpu.right_along_depth,
               (int64_t)kiln_dtype_size(p->sum->dtype) * p->sides[0].line * GPU_PRODUCT_DEPTH);
}

// Both operands are zeros past the end of the depth.
static void fetch_slice(struct product *p, LLVMValueRef depth) {
  struct thread *t = p->t;
  struct emitter *e = &t->e;
  for (int i = 0; i < SIDES; i++) {
    const struct side *side = &p->sides[i];
    struct scope scope = scope_open(e);
    t->at = side->points;
    e->bound |= side->axes;
    vec numbers = side->depths;
    for (int k = 0; k < numbers.count; k++) {
      bool repeats = k && side->depths.parts[k] == side->depths.parts[k - 1];
      numbers.parts[k] = repeats ? numbers.parts[k - 1] : size_add(&e->ir, index_from(t, depth), numbers.parts[k]);
    }
    bind_groups(t, e->kernel->reduced, e->schedule->depth_axis, numbers, 0);
    want_value(e, side->instr);
    evaluate(e);
    vec values = where_exists(t, e->values[side->instr], vec_bits(&e->ir, p->sum->dtype, 0));
    p->state[i] = vec_spread(&e->ir, values, t->at.count, 1);
    scope_close(e, scope);
  }
}

static void publish_slice(const struct product *p) {
  const struct ir *ir = &p->t->e.ir;
  kiln_dtype dtype = p->sum->dtype;
  for (int i = 0; i < SIDES; i++) {
    const struct side *side = &p->sides[i];
    for (int k = 0; k < side->places.count; k++)
      store_lanes(ir, dtype, element_at(ir, dtype, side->slice, side->places.parts[k]), 1, &p->state[i].parts[k]);
  }
}

// This thread's elements of one quarter at one depth, each at the results that it takes part in.
static vec read_factors(const struct product *p, int which, int quarter, LLVMValueRef depth) {
  const struct thread *t = p->t;
  const struct side *side = &p->sides[which];
  kiln_dtype dtype = p->sum->dtype;
  int width = GPU_ACCESS_BYTES / (int)kiln_dtype_size(dtype);
  LLVMValueRef own[GPU_PRODUCT_LANES], start = index_multiply_add(t, depth, side->line, side->own);
  for (int i = 0; i < GPU_PRODUCT_LANES; i += width) {
    LLVMValueRef place = index_plus(t, start, (int64_t)quarter * GPU_PRODUCT_SIDE + i);
    load_lanes(&t->e.ir, dtype, element_at(&t->e.ir, dtype, side->slice, place), width, false, &own[i]);
  }
  vec factors = {.count = RESULTS};
  for (int i = 0; i < RESULTS; i++) factors.parts[i] = own[which ? i % GPU_PRODUCT_LANES : i / GPU_PRODUCT_LANES];
  return factors;
}

static void multiply_slice(struct product *p) {
  struct thread *t = p->t;
  const struct ir *ir = &t->e.ir;
  const struct schedule *s = t->e.schedule;
  vec *sums = p->state + SIDES, columns[SIDES];
  struct loop loop = loop_open(ir, size_constant(ir, 0), size_constant(ir, GPU_PRODUCT_DEPTH), UNROLLED_DEPTH,
                               (struct carry){sums, p->quarters});
  for (int k = 0; k < UNROLLED_DEPTH; k++) {
    LLVMValueRef depth = index_plus(t, index_from(t, loop.index), k);
    for (int column = 0; column < s->tile_columns; column++) columns[column] = read_factors(p, 1, column, depth);
    for (int row = 0; row < s->tile_rows; row++) {
      vec rows = read_factors(p, 0, row, depth), *sum = &sums[(ptrdiff_t)row * s->tile_columns];
      for (int column = 0; column < s->tile_columns; column++)
        sum[column] =
            emit_op(&p->t->e.ir, KILN_MULTIPLY_ADD, p->sum->dtype, (vec[]){rows, columns[column], sum[column]});
    }
  }
  loop_close(ir, &loop);
}

static void clear_sums(const struct product *p, vec *sums) {
  for (int q = 0; q < p->quarters; q++) sums[q] = identity_of(&p->t->e, p->sum, p->sum->dtype, RESULTS, 1);
}

static void multiply_range(struct product *p, struct range depths) {
  const struct ir *ir = &p->t->e.ir;
  clear_sums(p, p->state + SIDES);
  fetch_slice(p, depths.begin);
  struct loop loop =
      loop_open(ir, depths.begin, depths.end, GPU_PRODUCT_DEPTH, (struct carry){p->state, SIDES + p->quarters});
  publish_slice(p);
  barrier(ir);
  if (loop.head) fetch_slice(p, size_plus(ir, loop.index, GPU_PRODUCT_DEPTH));
  multiply_slice(p);
  barrier(ir);
  loop_close(ir, &loop);
}

// The outer loop also keeps an empty depth from being read.
static void multiply(struct product *p, vec *totals) {
  struct thread *t = p->t;
  struct emitter *e = &t->e;
  const struct ir *ir = &e->ir;
  LLVMValueRef depth = index_widen(t, group_count(t, e->kernel->reduced));
  int64_t block = e->schedule->block ? e->schedule->block : INT64_MAX / 2;
  clear_sums(p, totals);
  struct loop loop = loop_open(ir, size_constant(ir, 0), depth, block, (struct carry){totals, p->quarters});
  multiply_range(p, loop_block(ir, &loop, depth));
  for (int q = 0; q < p->quarters; q++)
    totals[q] = loop.head ? combine(e, p->sum, p->sum->dtype, totals[q], p->state[SIDES + q]) : p->state[SIDES + q];
  loop_close(ir, &loop);
}

static void finish_quarter(struct product *p, const int quarter[SIDES], vec sums) {
  struct thread *t = p->t;
  struct emitter *e = &t->e;
  struct scope scope = scope_open(e);
  t->at = p->batch;
  t->at.count = RESULTS;
  t->at.lanes = e->schedule->lanes;
  for (int i = 0; i < SIDES; i++) {
    const struct side *side = &p->sides[i];
    int lanes = i ? t->at.lanes : 1;
    LLVMValueRef own[GPU_PRODUCT_LANES];
    LLVMValueRef first =
        index_plus(t, size_add(&e->ir, side->first, side->own), (int64_t)quarter[i] * GPU_PRODUCT_SIDE);
    take_digit(t, &first, index_constant(t, lanes));
    for (int k = 0; k < GPU_PRODUCT_LANES; k++) own[k] = k % lanes ? own[k - 1] : index_plus(t, first, k / lanes);
    vec numbers = {.count = RESULTS};
    for (int k = 0; k < RESULTS; k++) numbers.parts[k] = own[i ? k % GPU_PRODUCT_LANES : k / GPU_PRODUCT_LANES];
    bind_groups(t, side->axes, side->axis, numbers, side->length / lanes);
  }
  set_value(e, (int)(p->sum - e->kernel->instrs), sums);
  want_phase(e, AFTER_PHASES);
  evaluate(e);
  store_wanted(t);
  scope_close(e, scope);
}

void gpu_emit_product(struct thread *t) {
  struct product p = {.t = t, .sum = kernel_only_reduction(t->e.kernel)};
  vec totals[MAX_QUARTERS];
  find_tile(&p);
  multiply(&p, totals);
  int columns = t->e.schedule->tile_columns;
  for (int q = 0; q < p.quarters; q++) finish_quarter(&p, (int[]){q / columns, q % columns}, totals[q]);
}
