// Reductions and scans within and between vectors.
#include "codegen/emitter.h"

kiln_dtype total_type(const struct emitter *e, const struct instr *in) {
  return e->schedule->wide_sums && sums_floats(in) ? KILN_FLOAT64 : in->dtype;
}

vec identity_of(const struct emitter *e, const struct instr *in, kiln_dtype dtype, int parts, int lanes) {
  // A scan passes its first element on as it is, and only -0 leaves -0 alone.
  vec scalar = in->kind == INSTR_SCAN && sums_floats(in) ? vec_number(&e->ir, dtype, -0.0)
                                                         : vec_bits(&e->ir, dtype, op_identity(in->op, dtype));
  return vec_spread(&e->ir, scalar, parts, lanes);
}

vec combine(struct emitter *e, const struct instr *in, kiln_dtype dtype, vec a, vec b) {
  return emit_op(&e->ir, in->op, dtype, (vec[]){a, b});
}

vec add_to_total(struct emitter *e, int instr, vec total, vec block) {
  const struct instr *in = &e->kernel->instrs[instr];
  return combine(e, in, total_type(e, in), total, emit_cast(&e->ir, block, in->dtype, total_type(e, in)));
}

// `fresh` in the lanes that exist, and `otherwise` in the rest.
static vec where_active(const struct emitter *e, vec fresh, vec otherwise) {
  struct layout layout = layout_of(e, kernel_axes(e->kernel));
  for (int part = 0; part < layout.parts; part++) {
    LLVMValueRef mask = lane_mask(e, layout, part);
    if (mask) fresh.parts[part] = LLVMBuildSelect(e->ir.builder, mask, fresh.parts[part], otherwise.parts[part], "");
  }
  return fresh;
}

static vec whole_operand(const struct emitter *e, int instr) {
  return value_for(e, instr, kernel_axes(e->kernel), true);
}

static vec padded_operand(const struct emitter *e, const struct instr *in) {
  return where_active(e, whole_operand(e, in->operands[OPERAND_VALUE]),
                      identity_of(e, in, in->dtype, e->step.parts, e->step.lanes));
}

// The step at the end of a row may have fewer parts than the running state.
static vec running_parts(const struct emitter *e, int instr) {
  vec running = e->running[instr];
  running.count = e->step.parts;
  return running;
}

static void update_running(struct emitter *e, int instr, const vec *updated) {
  for (int part = 0; part < updated->count; part++) e->running[instr].parts[part] = updated->parts[part];
}

void accumulate(struct emitter *e, int instr) {
  const struct instr *in = &e->kernel->instrs[instr], *term = &e->kernel->instrs[in->operands[OPERAND_VALUE]];
  vec old = running_parts(e, instr), updated;
  if (sums_floats(in) && term->kind == INSTR_MAP && term->op == KILN_MUL && term->uses == 1) {
    vec operands[] = {whole_operand(e, term->operands[0]), whole_operand(e, term->operands[1]), old};
    updated = emit_op(&e->ir, KILN_MULTIPLY_ADD, in->dtype, operands);
  } else {
    updated = combine(e, in, in->dtype, old, whole_operand(e, in->operands[OPERAND_VALUE]));
  }
  if (has_axis(e->kernel->reduced, e->step.axis)) updated = where_active(e, updated, old);
  update_running(e, instr, &updated);
}

vec fold_parts(struct emitter *e, const struct instr *in, vec parts) {
  while (parts.count > 1) {
    vec low = parts, high = {.count = parts.count / 2};
    low.count = high.count;
    parts.count -= high.count;
    for (int i = 0; i < high.count; i++) high.parts[i] = parts.parts[parts.count + i];
    low = combine(e, in, in->dtype, low, high);
    for (int i = 0; i < low.count; i++) parts.parts[i] = low.parts[i];
  }
  return parts;
}

// Leaves one part for each row.
static vec fold_each_row(struct emitter *e, const struct instr *in, vec rows, int parts_per_row) {
  vec folded = {.count = rows.count / parts_per_row};
  for (int row = 0; row < folded.count; row++) {
    vec parts = {.count = parts_per_row};
    for (int i = 0; i < parts_per_row; i++) parts.parts[i] = rows.parts[row * parts_per_row + i];
    folded.parts[row] = fold_parts(e, in, parts).parts[0];
  }
  return folded;
}

// Halves each row, and with that the number of parts, or the width of the only one. A row that may straddle two pairs
// of parts is folded by neighbouring lanes; any other by its halves, which takes cheaper shuffles.
static vec halve_rows(struct emitter *e, const struct instr *in, vec rows, int length) {
  bool alone = rows.count == 1;
  int lanes = vec_lanes(&rows) / (alone ? 2 : 1), run = length & (length - 1) ? 1 : length / 2;
  vec sides[2] = {{.count = (rows.count + 1) / 2}, {.count = (rows.count + 1) / 2}};
  for (int side = 0; side < 2; side++) {
    int picks[KERNEL_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) picks[lane] = (lane / run * 2 + side) * run + lane % run;
    for (int i = 0; i < rows.count; i += 2) {
      sides[side].parts[i / 2] = ir_shuffle(&e->ir, rows.parts[i], alone ? NULL : rows.parts[i + 1], picks, lanes);
    }
  }
  return combine(e, in, in->dtype, sides[0], sides[1]);
}

vec fold_rows(struct emitter *e, const struct instr *in, vec rows) {
  for (int length = vec_lanes(&rows); length > 1; length /= 2) rows = halve_rows(e, in, rows, length);
  return rows;
}

static vec fold_columns(struct emitter *e, const struct instr *in, vec rows, int length) {
  vec columns = {.count = length};
  for (int column = 0; column < length; column++) {
    int picks[KERNEL_MAX_LANES];
    for (int row = 0; row < e->step.length; row++) picks[row] = row * length + column;
    columns.parts[column] = pick_lanes(&e->ir, rows.parts, picks, e->step.length);
  }
  return fold_parts(e, in, columns);
}

// A row's terms meet in the same order however many rows share the step.
vec reduce_within_step(struct emitter *e, const struct instr *in) {
  int length = e->step.group, lanes = e->step.lanes;
  bool whole_parts = length % lanes == 0;
  vec rows = whole_parts ? padded_operand(e, in) : whole_operand(e, in->operands[OPERAND_VALUE]);
  while (rows.count * lanes < e->step.length * length) rows.parts[rows.count++] = rows.parts[0];
  if (whole_parts) {
    rows = fold_each_row(e, in, rows, length / lanes);
    length = lanes;
  }
  for (; length % 2 == 0 && (rows.count == 1 || rows.count % 2 == 0); length /= 2)
    rows = halve_rows(e, in, rows, length);
  if (length > 1) rows = fold_columns(e, in, rows, length);
  // Every other way of summing starts from +0, so a row of -0 gives +0.
  return sums_floats(in) ? combine(e, in, in->dtype, rows, vec_number(&e->ir, in->dtype, 0)) : rows;
}

static vec scan_along_lanes(struct emitter *e, int instr) {
  const struct ir *ir = &e->ir;
  const struct instr *in = &e->kernel->instrs[instr];
  int lanes = e->step.lanes;
  vec x = padded_operand(e, in), identity = identity_of(e, in, in->dtype, 1, lanes);
  for (int distance = 1; distance < lanes; distance *= 2) {
    vec earlier = x;
    for (int part = 0; part < x.count; part++) {
      earlier.parts[part] = lanes_from(ir, identity.parts[0], x.parts[part], lanes - distance, 1, lanes).parts[0];
    }
    x = combine(e, in, in->dtype, earlier, x);
  }
  for (int part = 0; part < x.count; part++) {
    vec before = e->running[instr];
    e->running[instr] = combine(e, in, in->dtype, before, lanes_from(ir, x.parts[part], NULL, lanes - 1, 0, lanes));
    x.parts[part] = combine(e, in, in->dtype, before, vec_of(x.parts[part])).parts[0];
  }
  return x;
}

vec emit_scan(struct emitter *e, int instr) {
  const struct instr *in = &e->kernel->instrs[instr];
  if (has_axis(e->kernel->reduced, e->step.axis)) return scan_along_lanes(e, instr);
  vec updated = combine(e, in, in->dtype, running_parts(e, instr), whole_operand(e, in->operands[OPERAND_VALUE]));
  update_running(e, instr, &updated);
  return updated;
}
