// SCHEDULE_PRODUCT. For each block of depth, a unit computes its part of the right operand into scratch memory, where
// it stays in L2. A few rows of the left operand at a time then meet it in register tiles, and after the last block the
// rest of the kernel runs on those rows while they are in L1.
//
// The columns of a unit are numbered in slots of one vector, so that several column axes can share a register tile.
#include "codegen/emitter.h"

enum {
  IDLE_SHARE = 32, // Up to one row in this many may be computed in vain.
  SHORT_TILE_PREFETCH_BYTES = 8192,
};

struct product {
  struct emitter *e;
  int sum; // The reduction.
  kiln_dtype dtype;
  struct stash left, right; // The right one is [slot][depth][lane].
  struct stash *results;    // [row][slot][lane].
  LLVMValueRef slot_step;   // Of `right`.
  LLVMValueRef row_step;    // Of `results`.
  LLVMValueRef left_row_step, prefetch_offset;
  bool deep;                       // There may be more than one block of depth.
  LLVMValueRef block, rows, slots; // The current block's number, and the unit's counts.
};

static axis_set outer_depth_axes(const struct emitter *e) {
  return without_axis(e->kernel->reduced, e->schedule->depth_axis);
}

static axis_set outer_column_axes(const struct emitter *e) {
  return without_axis(e->schedule->column_axes, e->schedule->vector_axis);
}

static LLVMValueRef range_volume(const struct emitter *e, axis_set axes) {
  LLVMValueRef volume = size_constant(&e->ir, 1);
  EACH_AXIS(axis, axes) volume = size_mul(&e->ir, volume, range_length(e, axis));
  return volume;
}

// Holds the rows that are packed together along the row axis.
static struct step group_step(const struct emitter *e) {
  const struct schedule *s = e->schedule;
  int lanes = s->packed_rows <= KERNEL_MAX_TILE_ROWS ? KERNEL_MAX_TILE_ROWS : s->lanes;
  return plain_step(innermost(s->row_axes), lanes, (s->packed_rows + lanes - 1) / lanes);
}

// Lays the depth axes out with `step` elements between neighbours, and returns the elements that they take.
static LLVMValueRef lay_out_depth(const struct emitter *e, struct stash *stash, int64_t step) {
  const struct schedule *s = e->schedule;
  stash->steps[s->depth_axis] = size_constant(&e->ir, step);
  LLVMValueRef length = size_round_up(&e->ir, e->longest[s->depth_axis], s->lanes);
  return stash_lay_out(e, stash, outer_depth_axes(e), size_times(&e->ir, length, step));
}

// Lays the column axes out with `step` elements between slots, and returns the elements that whole tiles of them take.
static LLVMValueRef lay_out_columns(const struct emitter *e, struct stash *stash, LLVMValueRef step) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  LLVMValueRef lanes = size_constant(ir, s->lanes);
  stash->steps[s->vector_axis] = size_div_up(ir, step, lanes);
  LLVMValueRef row = size_mul(ir, size_div_up(ir, e->longest[s->vector_axis], lanes), step);
  return size_add(ir, stash_lay_out(e, stash, outer_column_axes(e), row), size_times(ir, step, s->parts - 1));
}

static void reserve_stashes(struct product *p) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  if (!s->right_is_packed) {
    // One vector more keeps the slots of a tile on different cache sets.
    p->slot_step = size_plus(ir, lay_out_depth(e, &p->right, s->lanes), s->lanes);
    stash_reserve(e, &p->right, p->dtype, lay_out_columns(e, &p->right, p->slot_step));
  }

  p->row_step = lay_out_columns(e, p->results, size_constant(ir, s->lanes));
  LLVMValueRef rows = size_constant(ir, 1);
  EACH_AXIS(axis, p->deep ? s->row_axes : 0) rows = size_mul(ir, rows, e->longest[axis]);
  stash_reserve(e, p->results, total_type(e, &e->kernel->instrs[p->sum]),
                size_mul(ir, size_round_up(ir, rows, s->tile_rows), p->row_step));

  if (s->left_access == LEFT_PACKED_ALONG_DEPTH) {
    p->left_row_step = size_plus(ir, lay_out_depth(e, &p->left, 1), s->lanes);
    stash_reserve(e, &p->left, p->dtype, size_times(ir, p->left_row_step, s->tile_rows));
  } else if (s->left_access == LEFT_PACKED_ALONG_ROWS) {
    p->left_row_step = size_constant(ir, 1);
    stash_reserve(e, &p->left, p->dtype, lay_out_depth(e, &p->left, (int64_t)group_step(e).length));
  }
}

static void pack_right_step(struct emitter *e, void *context) {
  const struct product *p = context;
  evaluate(e);
  stash_store(e, &p->right, e->values[e->schedule->right]);
}

// The last tile may reach past the last slot. Stale bytes there could be subnormal, and so slow.
static void clear_spare_slots(const struct product *p) {
  const struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  LLVMValueRef end = size_mul(ir, size_round_up(ir, p->slots, e->schedule->parts), p->slot_step);
  stash_fill(e, &p->right, size_mul(ir, p->slots, p->slot_step), end,
             vec_spread(ir, vec_bits(ir, p->dtype, 0), 1, e->schedule->lanes));
}

static void pack_right(struct product *p) {
  struct emitter *e = p->e;
  const struct schedule *s = e->schedule;
  clear_spare_slots(p);
  want_value(e, s->right);
  struct nest nest;
  nest_open(e, &nest, outer_column_axes(e) | outer_depth_axes(e), (struct carry){0});
  if (s->cross_axis != NONE) {
    stash_transposed(e, &p->right, s->right);
  } else {
    nest_deepen(e, &nest, s->depth_axis, e->ranges[s->depth_axis], (struct carry){0});
    sweep(e, plain_step(s->vector_axis, s->lanes, 1), e->ranges[s->vector_axis], (struct carry){0}, pack_right_step, p);
  }
  nest_close(e, &nest);
}

// Binds the row axes to the unit's row with this number. If an axis has a short tile, those outside it have tiles of
// one.
static void bind_row(struct emitter *e, LLVMValueRef row) {
  const struct ir *ir = &e->ir;
  for (axis_set axes = e->schedule->row_axes; axes;) {
    int axis = innermost(axes);
    axes = without_axis(axes, axis);
    LLVMValueRef digit = row;
    if (axes) {
      digit = LLVMBuildURem(ir->builder, row, e->longest[axis], "");
      row = LLVMBuildUDiv(ir->builder, row, e->longest[axis], "");
    }
    bind_axis(e, axis, size_add(ir, e->ranges[axis].begin, digit));
  }
}

static void pack_left_step(struct emitter *e, void *context) {
  const struct product *p = context;
  evaluate(e);
  vec value = vec_spread(&e->ir, e->values[e->schedule->left], e->step.parts, e->step.lanes);
  LLVMValueRef address = stash_address(e, &p->left);
  for (int part = 0; part < value.count; part++) {
    store_vector(&e->ir, p->dtype,
                 element_at(&e->ir, p->dtype, address, size_constant(&e->ir, (int64_t)part * e->step.lanes)),
                 value.parts[part]);
  }
}

// Rows past the end repeat the last one.
static LLVMValueRef clamped_row(const struct product *p, LLVMValueRef first, LLVMValueRef offset) {
  const struct ir *ir = &p->e->ir;
  int64_t rows;
  if (size_is_known(p->rows, &rows) && rows % p->e->schedule->tile_rows == 0) return size_add(ir, first, offset);
  return size_min(ir, size_add(ir, first, offset), size_plus(ir, p->rows, -1));
}

// These two return where the tile's first row lies in the stash.
static LLVMValueRef pack_left_along_rows(struct product *p, LLVMValueRef first_row) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  LLVMValueRef count = size_constant(ir, e->schedule->packed_rows),
               within = LLVMBuildURem(ir->builder, first_row, count, "");
  struct scope scope = scope_open(e);
  struct branch starts_group = branch_open(ir, LLVMBuildIsNull(ir->builder, within, ""));
  bind_row(e, first_row);
  struct step step = group_step(e);
  step.remaining = size_min(ir, size_sub(ir, p->rows, first_row), count);
  bind_step(e, step, e->indices[step.axis]);
  struct nest nest;
  nest_open(e, &nest, e->kernel->reduced, (struct carry){0});
  pack_left_step(e, p);
  nest_close(e, &nest);
  branch_else(ir, &starts_group);
  branch_close(ir, &starts_group, NULL, NULL);
  scope_close(e, scope);
  return within;
}

static LLVMValueRef pack_left_along_depth(struct product *p, LLVMValueRef first_row) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  struct scope scope = scope_open(e);
  struct loop rows = loop_open(ir, size_constant(ir, 0), size_constant(ir, s->tile_rows), 1, (struct carry){0});
  bind_row(e, clamped_row(p, first_row, rows.index));
  p->left.shift = size_mul(ir, rows.index, p->left_row_step);
  struct nest nest;
  nest_open(e, &nest, outer_depth_axes(e), (struct carry){0});
  sweep(e, plain_step(s->depth_axis, s->lanes, 1), e->ranges[s->depth_axis], (struct carry){0}, pack_left_step, p);
  nest_close(e, &nest);
  loop_close(ir, &rows);
  scope_close(e, scope);
  return size_constant(ir, 0);
}

// Where each row of the tile has its element at the start of the block of depth, and the steps from there.
struct left_rows {
  LLVMValueRef starts[KERNEL_MAX_TILE_ROWS], steps[KERNEL_MAX_AXES];
};

static struct left_rows find_left_rows(struct product *p, LLVMValueRef first_row) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  const struct instr *load = &e->kernel->instrs[s->left];
  bool direct = s->left_access == LEFT_DIRECT;
  want_value(e, s->left);
  LLVMValueRef shift =
      direct ? NULL
             : (s->left_access == LEFT_PACKED_ALONG_ROWS ? pack_left_along_rows : pack_left_along_depth)(p, first_row);
  struct left_rows left = {0};
  EACH_AXIS(axis, e->kernel->reduced) left.steps[axis] = direct ? size_of(e, load->steps[axis]) : p->left.steps[axis];
  for (int row = 0; row < s->tile_rows; row++) {
    struct scope scope = scope_open(e);
    if (direct) {
      bind_row(e, clamped_row(p, first_row, size_constant(ir, row)));
      EACH_AXIS(axis, e->kernel->reduced) bind_axis(e, axis, e->ranges[axis].begin);
      left.starts[row] = element_at(ir, p->dtype, e->buffers[load->buffer], affine_offset(e, load));
    } else {
      p->left.shift = size_add(ir, shift, size_times(ir, p->left_row_step, row));
      left.starts[row] = stash_address(e, &p->left);
    }
    scope_close(e, scope);
  }
  return left;
}

static vec multiply_add(struct product *p, vec a, vec b, vec sum) {
  struct ir *ir = &p->e->ir;
  if (dtype_is(p->dtype, TYPES_FLOAT)) return emit_op(ir, KILN_MULTIPLY_ADD, p->dtype, (vec[]){a, b, sum});
  return vec_binary(ir, LLVMAdd, vec_binary(ir, LLVMMul, a, b), sum);
}

// A short tile has no others to share the fetching with, and too little work to hide a whole block of it.
static void prefetch_weights(const struct product *p, kiln_dtype dtype, LLVMValueRef address, int height) {
  const struct ir *ir = &p->e->ir;
  const struct schedule *s = p->e->schedule;
  if (height == s->tile_rows) {
    prefetch_into_l2(ir, element_at(ir, dtype, address, p->prefetch_offset));
    return;
  }
  for (int at = 0; at < s->parts * s->lanes * (int)kiln_dtype_size(dtype); at += CACHE_LINE)
    prefetch_into_l2(ir, element_at(ir, KILN_UINT8, address, size_constant(ir, SHORT_TILE_PREFETCH_BYTES + at)));
}

static vec load_right(struct product *p, LLVMValueRef slot, int height) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  kiln_dtype dtype = p->dtype;
  LLVMValueRef address, part_step = p->slot_step;
  if (s->right_is_packed) {
    const struct instr *load = right_operand_source(e->kernel);
    dtype = load->dtype;
    bind_axis(e, s->vector_axis, size_add(ir, e->ranges[s->vector_axis].begin, size_times(ir, slot, s->lanes)));
    address = element_at(ir, dtype, e->buffers[load->buffer], affine_offset(e, load));
    part_step = size_constant(ir, s->lanes);
    prefetch_weights(p, dtype, address, height);
  } else {
    address = element_at(ir, dtype, stash_address(e, &p->right), size_mul(ir, slot, p->slot_step));
  }
  vec right = {.count = s->parts};
  for (int part = 0; part < s->parts; part++)
    right.parts[part] =
        load_vector(ir, dtype, element_at(ir, dtype, address, size_times(ir, part_step, part)), s->lanes);
  return emit_cast(&e->ir, right, dtype, p->dtype);
}

// Weights come from memory. While tiles of rows use one block, each fetches a share of the block that comes next: the
// next in depth, or else the first of the next unit's columns.
static LLVMValueRef prefetch_offset(const struct product *p, LLVMValueRef first_row, LLVMValueRef is_last_block) {
  const struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  const dim *steps = right_operand_source(e->kernel)->steps;
  int64_t width = (int64_t)s->parts * s->lanes;
  LLVMValueRef deeper = size_times(ir, range_volume(e, e->kernel->reduced), width);
  LLVMValueRef onward = size_mul(ir, e->longest[s->vector_axis], size_of(e, steps[s->vector_axis]));
  EACH_AXIS(axis, e->kernel->reduced)
    onward = size_sub(ir, onward, size_mul(ir, e->ranges[axis].begin, size_of(e, steps[axis])));
  LLVMValueRef share = LLVMBuildURem(ir->builder, size_div_up(ir, first_row, size_constant(ir, s->tile_rows)),
                                     size_constant(ir, s->parts), "");
  return size_add(ir, LLVMBuildSelect(ir->builder, is_last_block, onward, deeper, ""), size_times(ir, share, s->lanes));
}

// Each row of the next tile starts a new stream, which the hardware picks up late. The steps of depth take turns to
// ask.
static void prefetch_next_rows(const struct product *p, const struct left_rows *left, LLVMValueRef depth) {
  const struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  LLVMValueRef turn = LLVMBuildAnd(ir->builder, depth, size_constant(ir, KERNEL_MAX_TILE_ROWS - 1), "");
  LLVMValueRef row_step = size_of(e, e->kernel->instrs[s->left].steps[innermost(s->row_axes)]);
  LLVMValueRef offset = size_add(ir, size_mul(ir, size_plus(ir, turn, s->rows_ahead), row_step), depth);
  prefetch_into_l2(ir, element_at(ir, p->dtype, left->starts[0], offset));
}

// Rows from `height` on are left as zeros.
static void multiply_rows(struct product *p, const struct left_rows *left, LLVMValueRef slot, int height, vec *tile) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  struct carry carry = {tile, height};
  for (int row = 0; row < s->tile_rows; row++)
    tile[row] = vec_spread(ir, vec_bits(ir, p->dtype, 0), s->parts, s->lanes);
  struct nest nest;
  want_value(e, NONE);
  nest_open(e, &nest, outer_depth_axes(e), carry);
  nest_deepen(e, &nest, s->depth_axis, e->ranges[s->depth_axis], carry);
  LLVMValueRef depth = size_constant(ir, 0);
  EACH_AXIS(axis, e->kernel->reduced) {
    depth = size_add(ir, depth, size_mul(ir, size_sub(ir, e->indices[axis], e->ranges[axis].begin), left->steps[axis]));
  }
  if (s->rows_ahead && height == s->tile_rows) prefetch_next_rows(p, left, depth);
  vec right = load_right(p, slot, height);
  for (int row = 0; row < height; row++) {
    vec element = vec_of(load_vector(ir, p->dtype, element_at(ir, p->dtype, left->starts[row], depth), 1));
    tile[row] = multiply_add(p, element, right, tile[row]);
  }
  nest_close(e, &nest);
}

// The next height that is worth a loop of its own, or 0.
static int shorter_tile(const struct product *p, int height) {
  const struct emitter *e = p->e;
  dim rows = kernel_volume(e->kernel, e->schedule->row_axes);
  if (!dim_is_constant(rows)) return !e->schedule->right_is_packed || height == 1 ? 0 : height > 4 ? height / 2 : 1;
  int rest = (int)(rows.constant % height);
  return height == e->schedule->tile_rows && (height - rest) * (int64_t)IDLE_SHARE > rows.constant ? rest : 0;
}

// The last tile may have few rows, and when decoding it is the only one. It then takes a shorter loop.
static void multiply_tile(struct product *p, const struct left_rows *left, LLVMValueRef first_row, LLVMValueRef slot,
                          int height, vec *tile) {
  const struct ir *ir = &p->e->ir;
  int shorter = shorter_tile(p, height);
  if (!shorter) {
    multiply_rows(p, left, slot, height, tile);
    return;
  }
  vec whole[KERNEL_MAX_TILE_ROWS];
  LLVMValueRef remaining = size_sub(ir, p->rows, first_row);
  struct branch is_tall =
      branch_open(ir, LLVMBuildICmp(ir->builder, LLVMIntSGT, remaining, size_constant(ir, shorter), ""));
  multiply_rows(p, left, slot, height, whole);
  branch_else(ir, &is_tall);
  multiply_tile(p, left, first_row, slot, shorter, tile);
  branch_join(ir, &is_tall, whole, (struct carry){tile, p->e->schedule->tile_rows});
}

static LLVMValueRef result_row(const struct product *p, LLVMValueRef first_row, LLVMValueRef offset) {
  const struct ir *ir = &p->e->ir;
  return size_mul(ir, p->deep ? size_add(ir, first_row, offset) : offset, p->row_step);
}

static void put_tile(struct product *p, LLVMValueRef first_row, LLVMValueRef slot, const vec *tile, bool adds) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  struct scope scope = scope_open(e);
  e->step = plain_step(s->vector_axis, s->lanes, s->parts);
  for (int row = 0; row < s->tile_rows; row++) {
    p->results->shift = size_add(ir, result_row(p, first_row, size_constant(ir, row)), size_times(ir, slot, s->lanes));
    stash_store(e, p->results,
                adds ? add_to_total(e, p->sum, stash_load(e, p->results), tile[row])
                     : emit_cast(&e->ir, tile[row], p->dtype, p->results->dtype));
  }
  scope_close(e, scope);
}

static void run_epilogue(struct product *p, LLVMValueRef first_row) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  struct scope scope = scope_open(e);
  LLVMValueRef count = size_min(ir, size_sub(ir, p->rows, first_row), size_constant(ir, s->tile_rows));
  struct loop rows = loop_open(ir, size_constant(ir, 0), count, 1, (struct carry){0});
  bind_row(e, size_add(ir, first_row, rows.index));
  p->results->shift = result_row(p, first_row, rows.index);
  p->results->readable = true;
  want_phase(e, AFTER_PHASES);
  struct nest nest;
  nest_open(e, &nest, outer_column_axes(e), (struct carry){0});
  // A block of columns is a whole number of tiles, so any divisor of a tile's parts can make a step.
  struct step step = plain_step(s->vector_axis, s->lanes, s->parts % 2 ? 1 : 2);
  sweep(e, step, e->ranges[s->vector_axis], (struct carry){0}, run_wanted, NULL);
  nest_close(e, &nest);
  loop_close(ir, &rows);
  scope_close(e, scope);
}

static void run_row_tile(struct product *p, LLVMValueRef first_row, LLVMValueRef is_last_block) {
  struct emitter *e = p->e;
  const struct ir *ir = &e->ir;
  if (e->schedule->right_is_packed) p->prefetch_offset = prefetch_offset(p, first_row, is_last_block);
  struct left_rows left = find_left_rows(p, first_row);
  struct loop slots = loop_open(ir, size_constant(ir, 0), p->slots, e->schedule->parts, (struct carry){0});
  vec tile[KERNEL_MAX_TILE_ROWS];
  multiply_tile(p, &left, first_row, slots.index, e->schedule->tile_rows, tile);
  if (!p->deep) {
    put_tile(p, first_row, slots.index, tile, false);
    loop_close(ir, &slots);
    run_epilogue(p, first_row);
    return;
  }
  struct branch first = branch_open(ir, LLVMBuildIsNull(ir->builder, p->block, ""));
  put_tile(p, first_row, slots.index, tile, false);
  branch_else(ir, &first);
  put_tile(p, first_row, slots.index, tile, true);
  branch_close(ir, &first, NULL, NULL);
  loop_close(ir, &slots);
  struct branch last = branch_open(ir, is_last_block);
  run_epilogue(p, first_row);
  branch_else(ir, &last);
  branch_close(ir, &last, NULL, NULL);
}

void emit_product(struct emitter *e) {
  const struct ir *ir = &e->ir;
  const struct kernel *k = e->kernel;
  const struct schedule *s = e->schedule;
  axis_set cut_depth = kernel_cut_axes(k) & k->reduced;
  struct product p = {.e = e, .dtype = k->instrs[s->left].dtype, .deep = cut_depth != 0};
  p.sum = (int)(kernel_only_reduction(k) - k->instrs);
  p.results = &e->stashes[p.sum];
  reserve_stashes(&p);
  units_open(e);
  p.rows = range_volume(e, s->row_axes);
  p.slots = size_mul(ir, range_volume(e, outer_column_axes(e)),
                     size_div_up(ir, range_length(e, s->vector_axis), size_constant(ir, s->lanes)));

  struct nest batches;
  nest_open(e, &batches, kernel_kept_axes(k) & ~s->row_axes & ~s->column_axes, (struct carry){0});
  LLVMValueRef block_count = tile_count(e, cut_depth);
  struct scope scope = scope_open(e);
  struct loop blocks = loop_open(ir, size_constant(ir, 0), block_count, 1, (struct carry){0});
  p.block = blocks.index;
  select_tile(e, cut_depth, p.block);
  if (!s->right_is_packed) pack_right(&p);
  LLVMValueRef is_last_block = LLVMBuildICmp(ir->builder, LLVMIntEQ, size_plus(ir, p.block, 1), block_count, "");
  struct loop row_tiles = loop_open(ir, size_constant(ir, 0), p.rows, s->tile_rows, (struct carry){0});
  run_row_tile(&p, row_tiles.index, is_last_block);
  loop_close(ir, &row_tiles);
  loop_close(ir, &blocks);
  scope_close(e, scope);
  nest_close(e, &batches);
}
