// Asks for memory that the hardware would not foresee.
#include "codegen/emitter.h"

enum { GATHERS_AHEAD = 16, GATHERED_LINES = 24 };

void prefetch_into_l2(const struct ir *ir, LLVMValueRef address) {
  LLVMTypeRef type = pointer_type(ir);
  LLVMValueRef for_reading = ir_int(ir, KILN_INT32, 0), locality = ir_int(ir, KILN_INT32, 2),
               of_data = ir_int(ir, KILN_INT32, 1);
  ir_intrinsic(ir, "llvm.prefetch", &type, 1, (LLVMValueRef[]){address, for_reading, locality, of_data}, 4);
}

static int64_t line_length(const struct instr *in) { return CACHE_LINE / (int64_t)kiln_dtype_size(in->dtype); }

static void prefetch_run(const struct emitter *e, const struct instr *in, LLVMValueRef shift, int64_t length) {
  const struct ir *ir = &e->ir;
  LLVMValueRef first = element_at(ir, in->dtype, e->buffers[in->buffer], size_add(ir, affine_offset(e, in), shift));
  for (int64_t at = 0; at < length; at += line_length(in))
    prefetch_into_l2(ir, element_at(ir, in->dtype, first, size_constant(ir, at)));
}

void prefetch_later_rows(struct emitter *e) {
  const struct kernel *k = e->kernel;
  int axis = last_axis(kernel_kept_axes(k));
  for (const struct instr *in = k->instrs; e->schedule->rows_ahead && in != k->instrs + k->instr_count; in++) {
    if (!is_plain_access(in) || in->in_place || !has_axis(in->axes, axis) || !dim_is(in->steps[e->step.axis], 1))
      continue;
    if (!may_stream(e, in))
      prefetch_run(e, in, size_times(&e->ir, size_of(e, in->steps[axis]), e->schedule->rows_ahead), e->step.active);
  }
}

// Whether a load reads a run along the vector axis, at a place that `axis` is the last to decide.
static bool gathers_rows(const struct emitter *e, const struct instr *in, int axis) {
  int displacement = in->operands[OPERAND_DISPLACEMENT];
  if (in->kind != INSTR_LOAD || displacement == NONE || !dim_is(in->steps[e->schedule->vector_axis], 1)) return false;
  const struct instr *place = &e->kernel->instrs[displacement];
  return place->phase == 0 && (place->axes & ~e->bound) == axis_bit(axis) &&
         !has_axis(place->axes, e->schedule->vector_axis);
}

void prefetch_gathered_rows(struct emitter *e, int axis, LLVMValueRef index) {
  const struct ir *ir = &e->ir;
  const struct kernel *k = e->kernel;
  if (!e->schedule->is_large || e->step.axis != NONE || kernel_has(k, INSTR_SCAN) || e->schedule->vector_axis == NONE)
    return;
  EACH_INSTR(i, e) {
    const struct instr *in = &k->instrs[i];
    if (!e->needed[i] || !gathers_rows(e, in, axis)) continue;
    dim row = k->extents[e->schedule->vector_axis];
    if (dim_is_constant(row) && row.constant <= line_length(in) && k->phase_count == 1)
      continue; // They overlap by themselves.
    struct scope scope = scope_open(e);
    bind_axis(e, axis,
              size_min(ir, size_plus(ir, index, GATHERS_AHEAD), size_plus(ir, size_of(e, k->extents[axis]), -1)));
    int64_t length = GATHERED_LINES * line_length(in);
    if (dim_is_constant(row) && row.constant < length) length = row.constant + line_length(in) / 2;
    prefetch_run(e, in, value_now(e, in->operands[OPERAND_DISPLACEMENT]).parts[0], length);
    scope_close(e, scope);
  }
}
