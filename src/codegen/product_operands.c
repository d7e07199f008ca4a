// Brings the operands of a product to where its register tiles read them.
#include "codegen/product.h"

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

void reserve_product_stashes(struct product *p) {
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

void pack_right(struct product *p) {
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

// If an axis has a short tile, those outside it have tiles of one.
void bind_row(struct emitter *e, LLVMValueRef row) {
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
  end_if(ir, &starts_group);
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

struct left_rows find_left_rows(struct product *p, LLVMValueRef first_row) {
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
