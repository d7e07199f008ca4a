// Which points of the box a thread works on.
#include "codegen/gpu/thread.h"

LLVMValueRef index_constant(const struct thread *t, int64_t value) { return ir_int(&t->e.ir, t->index_type, value); }

LLVMValueRef index_from(const struct thread *t, LLVMValueRef integer) {
  return LLVMBuildIntCast2(t->e.ir.builder, integer, ir_type(&t->e.ir, t->index_type), true, "");
}

LLVMValueRef index_widen(const struct thread *t, LLVMValueRef index) {
  return LLVMBuildSExtOrBitCast(t->e.ir.builder, index, ir_type(&t->e.ir, KILN_INT64), "");
}

static LLVMValueRef index_of(const struct thread *t, dim d) { return index_from(t, size_of(&t->e, d)); }

// No index wraps. Saying so lets LLVM turn the constant part of an offset into an instruction's displacement.
static LLVMValueRef add_indices(const struct thread *t, LLVMValueRef a, LLVMValueRef b) {
  return LLVMIsNull(a) ? b : LLVMIsNull(b) ? a : LLVMBuildNSWAdd(t->e.ir.builder, a, b, "");
}

LLVMValueRef index_plus(const struct thread *t, LLVMValueRef a, int64_t b) {
  return add_indices(t, a, index_constant(t, b));
}

LLVMValueRef index_multiply_add(const struct thread *t, LLVMValueRef a, int64_t factor, LLVMValueRef b) {
  return add_indices(t, size_mul(&t->e.ir, a, index_constant(t, factor)), b);
}

LLVMValueRef index_div_up(const struct thread *t, LLVMValueRef a, int64_t b) {
  return LLVMBuildUDiv(t->e.ir.builder, index_plus(t, a, b - 1), index_constant(t, b), "");
}

LLVMValueRef take_digit(const struct thread *t, LLVMValueRef *number, LLVMValueRef radix) {
  const struct ir *ir = &t->e.ir;
  LLVMValueRef whole = *number;
  if (radix == index_constant(t, 1) || LLVMIsNull(radix)) return index_constant(t, 0);
  *number = LLVMBuildUDiv(ir->builder, whole, radix, "");
  return LLVMBuildSub(ir->builder, whole, size_mul(ir, *number, radix), "");
}

static int lanes_along(const struct thread *t, int axis) {
  return axis == t->e.schedule->vector_axis ? t->at.lanes : 1;
}

static LLVMValueRef groups_along(const struct thread *t, int axis) {
  LLVMValueRef extent = index_of(t, t->e.kernel->extents[axis]);
  take_digit(t, &extent, index_constant(t, lanes_along(t, axis)));
  return extent;
}

LLVMValueRef group_count(const struct thread *t, axis_set axes) {
  LLVMValueRef count = index_constant(t, 1);
  EACH_AXIS(axis, axes) count = size_mul(&t->e.ir, count, groups_along(t, axis));
  return count;
}

vec spaced_numbers(const struct thread *t, LLVMValueRef first, int64_t distance) {
  vec numbers = {.count = t->at.count == t->at.lanes ? 1 : t->at.count};
  for (int p = 0; p < numbers.count; p++)
    numbers.parts[p] = p % t->at.lanes ? numbers.parts[p - 1] : index_plus(t, first, p / t->at.lanes * distance);
  return numbers;
}

static void find_indices(struct thread *t, axis_set axes, int fastest, LLVMValueRef number, int point) {
  for (int axis = fastest; axes; axis = last_axis(axes)) {
    axes = without_axis(axes, axis);
    LLVMValueRef digit = axes ? take_digit(t, &number, groups_along(t, axis)) : number;
    t->at.indices[axis].parts[point] = index_multiply_add(t, digit, lanes_along(t, axis), index_constant(t, 0));
  }
}

static int first_equal_part(const vec *v, int point) {
  int first = 0;
  while (v->parts[first] != v->parts[point]) first++;
  return first;
}

void bind_groups(struct thread *t, axis_set axes, int fastest, vec numbers, int64_t granule) {
  const struct ir *ir = &t->e.ir;
  LLVMValueRef limit = group_count(t, axes);
  int64_t known;
  bool all_exist = granule == 1 || (granule && size_is_known(limit, &known) && known % granule == 0);
  if (fastest == NONE || !has_axis(axes, fastest)) fastest = last_axis(axes);
  vec exists = {.count = numbers.count};
  for (int p = 0; p < numbers.count; p++) {
    int same = first_equal_part(&numbers, p);
    LLVMValueRef number = numbers.parts[p];
    if (same < p) {
      exists.parts[p] = exists.parts[same];
      EACH_AXIS(axis, axes) t->at.indices[axis].parts[p] = t->at.indices[axis].parts[same];
      continue;
    }
    if (!all_exist) {
      exists.parts[p] = LLVMBuildICmp(ir->builder, LLVMIntSLT, number, limit, "");
      number = LLVMBuildSelect(ir->builder, exists.parts[p], number, index_plus(t, limit, -1), "");
    }
    find_indices(t, axes, fastest, number, p);
  }
  EACH_AXIS(axis, axes) t->at.indices[axis].count = numbers.count;
  t->e.bound |= axes;
  if (!all_exist) t->at.exists = t->at.exists.count ? vec_binary(ir, LLVMAnd, t->at.exists, exists) : exists;
}

LLVMValueRef point_offset(const struct thread *t, const struct instr *in, int point) {
  const struct ir *ir = &t->e.ir;
  LLVMValueRef offset = index_constant(t, 0), fixed = size_of(&t->e, in->offset);
  EACH_AXIS(axis, t->e.bound) {
    LLVMValueRef step = size_of(&t->e, in->steps[axis]);
    offset = add_indices(t, offset, size_mul(ir, part_of(&t->at.indices[axis], point), index_from(t, step)));
    fixed = size_add(ir, fixed, size_times(ir, step, point % lanes_along(t, axis)));
  }
  return size_add(ir, index_widen(t, offset), fixed);
}

vec where_exists(const struct thread *t, vec value, vec otherwise) {
  return t->at.exists.count ? vec_select(&t->e.ir, t->at.exists, value, otherwise) : value;
}
