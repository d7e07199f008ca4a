// Emits a kernel's instructions where the loops around them allow.
#include "codegen/emitter.h"

void want_value(struct emitter *e, int instr) {
  EACH_INSTR(i, e) e->wanted[i] = i == instr;
}

void want_phase(struct emitter *e, int phase) {
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    if (in->kind == INSTR_REDUCE) {
      e->wanted[i] = phase >= 0 && in->phase == phase + 1;
    } else {
      e->wanted[i] = instr_writes(in) &&
                     (phase == ALL_PHASES || phase == (in->axes & e->kernel->reduced ? in->phase : AFTER_PHASES));
    }
  }
}

bool is_wanted_reduction(const struct emitter *e, int instr) {
  return e->wanted[instr] && e->kernel->instrs[instr].kind == INSTR_REDUCE;
}

void set_value(struct emitter *e, int instr, vec value) {
  e->values[instr] = value;
  e->known[e->known_count++] = instr;
}

static vec emit_check(struct emitter *e, const struct instr *in) {
  const struct ir *ir = &e->ir;
  vec index = value_for(e, in->operands[OPERAND_VALUE], in->axes, true);
  vec outside = vec_compare_ints(ir, LLVMIntUGE, index, e->values[in->operands[OPERAND_BOUND]]);
  if (in->operands[OPERAND_GUARD] != NONE)
    outside = vec_binary(ir, LLVMAnd, outside, value_for(e, in->operands[OPERAND_GUARD], in->axes, false));
  struct layout layout = layout_of(e, in->axes);
  LLVMValueRef any = NULL;
  for (int part = 0; part < outside.count; part++) {
    LLVMValueRef mask = layout.parts ? lane_mask(e, layout, part) : NULL;
    LLVMValueRef found =
        mask ? LLVMBuildSelect(ir->builder, mask, outside.parts[part], LLVMConstNull(LLVMTypeOf(mask)), "")
             : outside.parts[part];
    any = any ? LLVMBuildOr(ir->builder, any, found, "") : found;
  }
  any = LLVMBuildBitCast(ir->builder, any, LLVMIntTypeInContext(ir->context, layout.lanes), "");
  exit_if(ir, &e->exit, LLVMBuildIsNotNull(ir->builder, any, ""), ir_int(ir, KILN_INT32, (int64_t)in->bits));
  return index;
}

static vec emit_map(struct emitter *e, const struct instr *in) {
  vec operands[INSTR_OPERANDS];
  int arity = op_info(in->op)->arity;
  for (int o = 0; o < arity; o++) operands[o] = value_for(e, in->operands[o], in->axes, false);
  return emit_op(&e->ir, in->op, e->kernel->instrs[in->operands[arity - 1]].dtype, operands);
}

static vec compute(struct emitter *e, int instr) {
  const struct instr *in = &e->kernel->instrs[instr];
  int operand = in->operands[OPERAND_VALUE];
  if (e->compute_on_device && (in->steps || in->kind == INSTR_CHECK || in->kind == INSTR_SCAN))
    return e->compute_on_device(e, instr);
  switch (in->kind) {
    case INSTR_INDEX: return emit_index(e, in);
    case INSTR_LOAD: return emit_load(e, in);
    case INSTR_MAP: return emit_map(e, in);
    case INSTR_CAST: return emit_cast(&e->ir, e->values[operand], e->kernel->instrs[operand].dtype, in->dtype);
    case INSTR_CHECK: return emit_check(e, in);
    case INSTR_REDUCE: return reduce_within_step(e, in);
    case INSTR_SCAN: return emit_scan(e, instr);
    default: return vec_bits(&e->ir, in->dtype, in->bits);
  }
}

static bool can_compute(const struct emitter *e, const struct instr *in) {
  if (instr_writes(in)) return false;
  if (in->kind == INSTR_REDUCE && (e->schedule->kind != SCHEDULE_SWEEP || e->bound != kernel_axes(e->kernel)))
    return false;
  for (int o = 0; o < INSTR_OPERANDS; o++) {
    if (in->operands[o] != NONE && !e->values[in->operands[o]].count) return false;
  }
  return true;
}

void evaluate(struct emitter *e) {
  const struct instr *instrs = e->kernel->instrs;
  EACH_INSTR(i, e) e->needed[i] = e->wanted[i];
  for (int i = e->kernel->instr_count; i-- > 0;) {
    if (!e->needed[i] || e->values[i].count || e->stashes[i].readable) continue;
    for (int o = 0; o < INSTR_OPERANDS; o++) {
      if (instrs[i].operands[o] != NONE) e->needed[instrs[i].operands[o]] = true;
    }
  }
  EACH_INSTR(i, e) {
    struct stash *stash = &e->stashes[i];
    if (!e->needed[i] || e->values[i].count || (instrs[i].axes & ~e->bound)) continue;
    if (stash->readable) {
      set_value(e, i, emit_cast(&e->ir, stash_load(e, stash), stash->dtype, instrs[i].dtype));
    } else if (can_compute(e, &instrs[i])) {
      set_value(e, i, compute(e, i));
      if (instrs[i].route != ROUTE_KEPT) continue;
      stash_store(e, stash, e->values[i]);
      stash->written = true;
    }
  }
}

vec value_now(struct emitter *e, int instr) {
  const struct instr *in = &e->kernel->instrs[instr];
  if (e->values[instr].count) return e->values[instr];
  for (int o = 0; o < INSTR_OPERANDS; o++) {
    if (in->operands[o] != NONE) value_now(e, in->operands[o]);
  }
  set_value(e, instr, compute(e, instr));
  return e->values[instr];
}

void run_wanted(struct emitter *e, void *unused) {
  (void)unused;
  evaluate(e);
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    if (is_wanted_reduction(e, i)) accumulate(e, i);
    if (e->wanted[i] && instr_writes(in)) emit_store(e, in);
  }
}
