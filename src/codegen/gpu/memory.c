// Loads, stores and index checks at a thread's points.
#include "codegen/gpu/thread.h"

static LLVMValueRef operand_at(const struct thread *t, const struct instr *in, int operand, int point) {
  return in->operands[operand] == NONE ? NULL : part_of(&t->e.values[in->operands[operand]], point);
}

static LLVMValueRef both(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) {
  return a && b ? LLVMBuildAnd(ir->builder, a, b, "") : a ? a : b;
}

// The first point at which the instruction does just what it does at this one.
static int first_twin(const struct thread *t, const struct instr *in, int point) {
  int vector_axis = t->e.schedule->vector_axis;
  bool varies_by_lane = t->at.lanes > 1 && has_axis(in->axes, vector_axis);
  for (int other = 0; other < point; other++) {
    bool same = !varies_by_lane || other % t->at.lanes == point % t->at.lanes;
    EACH_AXIS(axis, in->axes) same &= part_of(&t->at.indices[axis], other) == part_of(&t->at.indices[axis], point);
    if (same) return other;
  }
  return point;
}

static LLVMValueRef place_at(const struct thread *t, const struct instr *in, int point) {
  LLVMValueRef offset = point_offset(t, in, point), displacement = operand_at(t, in, OPERAND_DISPLACEMENT, point);
  return displacement ? size_add(&t->e.ir, offset, displacement) : offset;
}

static LLVMValueRef address_at(const struct thread *t, const struct instr *in, int point) {
  LLVMValueRef place = place_at(t, in, point);
  if (in->kind == INSTR_STORE && !(in->axes & t->e.kernel->reduced))
    place = size_add(&t->e.ir, place, t->e.partial_offset);
  return element_at(&t->e.ir, in->dtype, t->e.buffers[in->buffer], place);
}

static LLVMValueRef may_access(const struct thread *t, const struct instr *in, int point) {
  int displacement = in->operands[OPERAND_DISPLACEMENT];
  return both(&t->e.ir, operand_at(t, in, OPERAND_GUARD, point),
              displacement == NONE ? NULL : t->is_reachable[displacement]);
}

static LLVMValueRef zeros(const struct ir *ir) {
  LLVMValueRef known = LLVMGetNamedGlobal(ir->module, "zeros");
  LLVMTypeRef type = LLVMArrayType2(ir_type(ir, KILN_UINT8), GPU_ACCESS_BYTES);
  return known ? known : add_variable(ir, "zeros", LLVMConstNull(type), SPACE_GLOBAL);
}

static bool is_only_read(const struct thread *t, int buffer) {
  EACH_INSTR(i, &t->e) {
    if (instr_writes(&t->e.kernel->instrs[i]) && t->e.kernel->instrs[i].buffer == buffer) return false;
  }
  return t->entry->is_alone;
}

static int lanes_moved(const struct thread *t, const struct instr *in) {
  return in->route == ROUTE_VECTOR ? t->at.lanes : 1;
}

// A load or an index. It is one scalar if all the points agree.
static vec read_points(struct thread *t, const struct instr *in) {
  const struct ir *ir = &t->e.ir;
  vec values = {.count = 1};
  int lanes = lanes_moved(t, in);
  for (int p = 0; p < t->at.count; p++) {
    int twin = first_twin(t, in, p);
    if (twin) values.count = t->at.count;
    if (twin < p) {
      values.parts[p] = values.parts[twin];
    } else if (in->kind == INSTR_INDEX) {
      values.parts[p] = LLVMBuildTruncOrBitCast(ir->builder, place_at(t, in, p), ir_type(ir, in->dtype), "");
    } else if (p % lanes == 0) {
      LLVMValueRef address = address_at(t, in, p), guard = may_access(t, in, p);
      if (guard) address = LLVMBuildSelect(ir->builder, guard, address, zeros(ir), "");
      load_lanes(ir, in->dtype, address, lanes, is_only_read(t, in->buffer), &values.parts[p]);
    }
  }
  return values;
}

// The thread goes on with index 0, since the others may be waiting for it.
static vec check_points(struct thread *t, const struct instr *in) {
  const struct ir *ir = &t->e.ir;
  const vec *values = t->e.values;
  vec index = values[in->operands[OPERAND_VALUE]];
  vec outside = vec_compare_ints(ir, LLVMIntUGE, index, values[in->operands[OPERAND_BOUND]]);
  index = vec_select(ir, outside, vec_bits(ir, KILN_INT64, 0), index);
  if (in->operands[OPERAND_GUARD] != NONE)
    outside = vec_binary(ir, LLVMAnd, outside, values[in->operands[OPERAND_GUARD]]);
  LLVMValueRef any = outside.parts[0];
  for (int p = 1; p < outside.count; p++) any = LLVMBuildOr(ir->builder, any, outside.parts[p], "");
  struct branch faults = branch_open(ir, any);
  LLVMBuildAtomicCmpXchg(ir->builder, t->entry->fault_word, size_constant(ir, 0),
                         size_plus(ir, t->entry->faults_before, (int64_t)in->bits), LLVMAtomicOrderingMonotonic,
                         LLVMAtomicOrderingMonotonic, false);
  end_if(ir, &faults);
  return index;
}

vec compute_on_gpu(struct emitter *e, int instr) {
  struct thread *t = (struct thread *)e;
  const struct instr *in = &e->kernel->instrs[instr];
  if (in->kind == INSTR_SCAN) return scan_by_team(t, instr);
  return in->kind == INSTR_CHECK ? check_points(t, in) : read_points(t, in);
}

static void store_group(struct thread *t, const struct instr *in, int first) {
  const struct ir *ir = &t->e.ir;
  int lanes = lanes_moved(t, in);
  for (int p = first; p < first + t->at.lanes; p += lanes) {
    if (first_twin(t, in, p) < p) continue;
    LLVMValueRef values[VEC_MAX_PARTS], guard = may_access(t, in, p);
    struct branch guarded = guard ? branch_open(ir, guard) : (struct branch){0};
    LLVMValueRef address = address_at(t, in, p);
    for (int lane = 0; lane < lanes; lane++) values[lane] = operand_at(t, in, OPERAND_VALUE, p + lane);
    if (in->kind == INSTR_SCATTER) {
      LLVMValueRef old;
      load_lanes(ir, in->dtype, address, 1, false, &old);
      values[0] = combine(&t->e, in, in->dtype, vec_of(old), vec_of(operand_at(t, in, OPERAND_VALUE, p))).parts[0];
    }
    store_lanes(ir, in->dtype, address, lanes, values);
    if (guard) end_if(ir, &guarded);
  }
}

static bool is_wanted_store(const struct thread *t, int instr) {
  return t->e.wanted[instr] && instr_writes(&t->e.kernel->instrs[instr]);
}

void store_wanted(struct thread *t) {
  const struct ir *ir = &t->e.ir;
  bool any = false;
  EACH_INSTR(i, &t->e) any |= is_wanted_store(t, i);
  for (int first = 0; any && first < t->at.count; first += t->at.lanes) {
    struct branch exists = t->at.exists.count ? branch_open(ir, part_of(&t->at.exists, first)) : (struct branch){0};
    EACH_INSTR(i, &t->e) {
      if (is_wanted_store(t, i)) store_group(t, &t->e.kernel->instrs[i], first);
    }
    if (t->at.exists.count) end_if(ir, &exists);
  }
}
