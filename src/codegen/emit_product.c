// SCHEDULE_PRODUCT. For each block of depth, a unit computes its part of the right operand into scratch memory, where
// it stays in L2. A few rows of the left operand at a time then meet it in register tiles, and after the last block the
// rest of the kernel runs on those rows while they are in L1.
//
// The columns of a unit are numbered in slots of one vector, so that several column axes can share a register tile.
#include "codegen/product.h"

enum {
  IDLE_SHARE = 32, // Up to one row in this many may be computed in vain.
  SHORT_TILE_PREFETCH_BYTES = 8192,
};

static LLVMValueRef range_volume(const struct emitter *e, axis_set axes) {
  LLVMValueRef volume = size_constant(&e->ir, 1);
  EACH_AXIS(axis, axes) volume = size_mul(&e->ir, volume, range_length(e, axis));
  return volume;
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
    tile[row] = emit_op(&e->ir, KILN_MULTIPLY_ADD, p->dtype, (vec[]){element, right, tile[row]});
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
  end_if(ir, &last);
}

void emit_product(struct emitter *e) {
  const struct ir *ir = &e->ir;
  const struct kernel *k = e->kernel;
  const struct schedule *s = e->schedule;
  axis_set cut_depth = kernel_cut_axes(k) & k->reduced;
  struct product p = {.e = e, .dtype = k->instrs[s->left].dtype, .deep = cut_depth != 0};
  p.sum = (int)(kernel_only_reduction(k) - k->instrs);
  p.results = &e->stashes[p.sum];
  reserve_product_stashes(&p);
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
