#include "codegen/sizes.h"

static LLVMValueRef checked(struct sizes *s, const char *intrinsic, LLVMValueRef a, LLVMValueRef b) {
  const struct ir *ir = s->ir;
  LLVMTypeRef type = LLVMTypeOf(a);
  LLVMValueRef pair = ir_intrinsic(ir, intrinsic, &type, 1, (LLVMValueRef[]){a, b}, 2);
  s->overflowed = LLVMBuildOr(ir->builder, s->overflowed, LLVMBuildExtractValue(ir->builder, pair, 1, ""), "");
  return LLVMBuildExtractValue(ir->builder, pair, 0, "");
}

LLVMValueRef sizes_value(struct sizes *s, dim d) {
  if (dim_is_constant(d)) return size_constant(s->ir, d.constant);
  LLVMValueRef sum = table_get(&s->known, &d, sizeof d);
  if (sum) return sum;
  if (d.constant) sum = size_constant(s->ir, d.constant);
  for (const struct dim_term *term = d.expression->terms; term != d.expression->terms + d.expression->count; term++) {
    LLVMValueRef product = term->coefficient == 1 ? NULL : size_constant(s->ir, term->coefficient);
    for (int i = 0; i < term->degree; i++) {
      product =
          product ? checked(s, "llvm.smul.with.overflow", product, s->atoms[term->atoms[i]]) : s->atoms[term->atoms[i]];
    }
    sum = sum ? checked(s, "llvm.sadd.with.overflow", sum, product) : product;
  }
  s->failed |= !table_put(&s->known, &s->dims->arena, &d, sizeof d, sum);
  return sum;
}

// As floor_quotient(). Dividing by -1 is a negation, so that nothing can trap.
static LLVMValueRef floor_divide(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = ir->builder;
  LLVMValueRef zero = size_constant(ir, 0), one = size_constant(ir, 1);
  LLVMValueRef trivial = LLVMBuildICmp(builder, LLVMIntULE, size_plus(ir, b, 1), one, "");
  LLVMValueRef divisor = LLVMBuildSelect(builder, trivial, one, b, "");
  LLVMValueRef quotient = LLVMBuildSDiv(builder, a, divisor, ""),
               rest = size_sub(ir, a, size_mul(ir, quotient, divisor));
  LLVMValueRef signs_differ = LLVMBuildICmp(builder, LLVMIntSLT, LLVMBuildXor(builder, rest, divisor, ""), zero, "");
  LLVMValueRef rounded_up = LLVMBuildAnd(builder, signs_differ, LLVMBuildIsNotNull(builder, rest, ""), "");
  quotient = size_sub(ir, quotient, LLVMBuildZExt(builder, rounded_up, LLVMTypeOf(a), ""));
  return LLVMBuildSelect(builder, trivial, size_mul(ir, a, b), quotient, "");
}

static LLVMValueRef atom_value(struct sizes *s, const struct dim_atom *atom) {
  const struct ir *ir = s->ir;
  LLVMValueRef a = sizes_value(s, atom->a), b = sizes_value(s, atom->b);
  switch (atom->kind) {
    case ATOM_SYMBOL: return load_word(ir, ir_type(ir, KILN_INT64), s->symbols, atom->number);
    case ATOM_QUOTIENT: return floor_divide(ir, a, b);
    case ATOM_MIN: return size_min(ir, a, b);
    case ATOM_MAX: return size_max(ir, a, b);
    case ATOM_BROADCAST:
      return LLVMBuildSelect(ir->builder, LLVMBuildIsNull(ir->builder, size_plus(ir, a, -1), ""), b, a, "");
    default: return s->digits[atom->number % DIM_FIRST_BLOCK_INDEX];
  }
}

static void mark_atoms(struct sizes *s, dim d) {
  for (size_t t = 0; d.expression && t < d.expression->count; t++) {
    const struct dim_term *term = &d.expression->terms[t];
    for (int i = 0; i < term->degree; i++) s->atoms[term->atoms[i]] = s->overflowed;
  }
}

static void compute_size(struct sizes *s, dim d) { sizes_value(s, d); }

static void each_size(struct sizes *s, const struct sequence *sequence, void (*visit)(struct sizes *, dim)) {
  visit(s, sequence->memory_bytes);
  for (const struct launch *launch = sequence->launches; launch != sequence->launches + sequence->count; launch++) {
    for (size_t i = 0; i < launch->buffer_count; i++) visit(s, launch->buffers[i].offset);
    for (size_t i = 0; i < launch->argument_count; i++) visit(s, launch->arguments[i]);
    visit(s, launch->units);
    visit(s, launch->band.memory_bytes);
    visit(s, launch->margin);
    each_size(s, &(struct sequence){.launches = launch->variants, .count = launch->variant_count}, visit);
  }
}

// The pool also holds atoms from schedules that were only tried, so the needed ones are marked with a placeholder
// first.
void sizes_compute(struct sizes *sizes, const struct sequence *sequence) {
  const struct dim_atom *atoms = sizes->dims->atoms.items;
  size_t count = sizes->dims->atoms.count;
  sizes->overflowed = ir_int(sizes->ir, KILN_BOOL, 0);
  sizes->atoms = ARENA_NEW(&sizes->dims->arena, LLVMValueRef, count);
  sizes->failed = !sizes->atoms;
  if (sizes->failed) return;
  each_size(sizes, sequence, mark_atoms);
  for (size_t id = count; id-- > 0;) {
    if (sizes->atoms[id]) mark_atoms(sizes, atoms[id].a);
    if (sizes->atoms[id]) mark_atoms(sizes, atoms[id].b);
  }
  for (size_t id = 0; id < count; id++) {
    if (sizes->atoms[id]) sizes->atoms[id] = atom_value(sizes, &atoms[id]);
  }
  each_size(sizes, sequence, compute_size);
}
