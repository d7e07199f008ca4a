// Elementwise ops.
#include "graph/ops.h"
#include "import/akg/op.h"

// On one operand, or on any number from left to right, rounding at each step.
static node *apply_to_all(const struct akg_op *op, kiln_op function) {
  node *result = op->operands[0].value;
  if (op_info(function)->arity == 1) return kiln_unary(op->g, function, result);
  for (size_t i = 1; i < op->operand_count; i++) result = kiln_binary(op->g, function, result, op->operands[i].value);
  return result;
}

node *akg_elementwise(struct akg_op *op) {
  if (!akg_unify(op, 0, op->operand_count, true)) return NULL;
  kiln_op function = op->rule->op;
  if (op->operands[0].value->dtype == KILN_BOOL && function == KILN_ADD) function = KILN_OR;
  if (op->operands[0].value->dtype == KILN_BOOL && function == KILN_MUL) function = KILN_AND;
  return apply_to_all(op, function);
}

node *akg_multiply(struct akg_op *op) {
  kiln_graph *g = op->g;
  const struct akg_operand *a = &op->operands[0], *b = &op->operands[1];
  if (!a->imaginary && !b->imaginary) return akg_elementwise(op);
  if (!akg_unify(op, 0, 2, true)) return NULL;
  node *a_imaginary = akg_imaginary_or_zeros(g, a), *b_imaginary = akg_imaginary_or_zeros(g, b);
  node *first = kiln_binary(g, KILN_MUL, a->value, b_imaginary);
  op->imaginary = kiln_binary(g, KILN_ADD, first, kiln_binary(g, KILN_MUL, a_imaginary, b->value));
  first = kiln_binary(g, KILN_MUL, a->value, b->value);
  return kiln_binary(g, KILN_SUB, first, kiln_binary(g, KILN_MUL, a_imaginary, b_imaginary));
}

node *akg_rounding(struct akg_op *op) {
  if (akg_integer(op, "decimals", 0) != 0) return akg_unsupported(op->g, "'decimals' must be 0");
  node *x = op->operands[0].value;
  return dtype_is(x->dtype, TYPES_FLOAT) ? kiln_unary(op->g, op->rule->op, x) : x;
}

node *akg_reciprocal(struct akg_op *op) {
  return akg_unify(op, 0, 1, true) ? graph_reciprocal(op->g, op->operands[0].value) : NULL;
}

node *akg_rsqrt(struct akg_op *op) {
  return akg_unify(op, 0, 1, true) ? graph_rsqrt(op->g, op->operands[0].value) : NULL;
}

// A truth value may be declared as a number, and is then 1 or 0.
static node *truth(struct akg_op *op, node *x) {
  op->takes_any_type = true;
  return x;
}

node *akg_compare(struct akg_op *op) {
  return akg_unify(op, 0, 2, false) ? truth(op, apply_to_all(op, op->rule->op)) : NULL;
}

node *akg_logical(struct akg_op *op) {
  for (size_t i = 0; i < op->operand_count; i++) {
    op->operands[i].value = kiln_cast(op->g, op->operands[i].value, KILN_BOOL);
  }
  return truth(op, apply_to_all(op, op->rule->op));
}

node *akg_is_nan(struct akg_op *op) { return truth(op, graph_is_nan(op->g, op->operands[0].value)); }

node *akg_is_inf(struct akg_op *op) { return truth(op, graph_is_inf(op->g, op->operands[0].value)); }

node *akg_is_finite(struct akg_op *op) { return truth(op, graph_is_finite(op->g, op->operands[0].value)); }

// Chooses between the last two operands.
static node *choose(struct akg_op *op, node *condition) {
  size_t first = op->operand_count - 2;
  if (!akg_unify(op, first, 2, true)) return NULL;
  return kiln_ternary(op->g, KILN_SELECT, condition, op->operands[first].value, op->operands[first + 1].value);
}

node *akg_select(struct akg_op *op) { return choose(op, kiln_cast(op->g, op->operands[0].value, KILN_BOOL)); }

node *akg_compare_and_select(struct akg_op *op) {
  if (!akg_unify(op, 0, 2, false)) return NULL;
  return choose(op, kiln_binary(op->g, op->rule->op, op->operands[0].value, op->operands[1].value));
}

// The declared type decides. A type's name must agree with it; the numbers of version 2 are not read.
node *akg_cast(struct akg_op *op) {
  kiln_graph *g = op->g;
  const struct akg_operand *x = &op->operands[0];
  const char *named = json_string_value(akg_attribute(op, "dst_type"));
  kiln_dtype dtype = op->result.dtype;
  bool complex;
  if (named && akg_type_from_name(named, &dtype, &complex) &&
      (dtype != op->result.dtype || complex != op->result.complex)) {
    return akg_invalid(g, "tensor '%s' is declared as %s, but 'dst_type' is %s", op->result.name,
                       akg_type_name(op->result.dtype, op->result.complex), named);
  }
  op->takes_any_type = true;
  if (op->result.complex) op->imaginary = akg_imaginary_or_zeros(g, x);
  if (!x->imaginary || op->result.dtype != KILN_BOOL) return x->value;
  node *has_real_part = kiln_cast(g, x->value, KILN_BOOL);
  return kiln_binary(g, KILN_OR, has_real_part, kiln_cast(g, x->imaginary, KILN_BOOL));
}

node *akg_zeros_like(struct akg_op *op) {
  const node *x = op->operands[0].value;
  return graph_fill(op->g, x->dtype, 0, x->rank, x->shape);
}

node *akg_complex(struct akg_op *op) {
  if (!akg_unify(op, 0, 2, true)) return NULL;
  node *real = op->operands[0].value, *imaginary = op->operands[1].value;
  if (real->dtype != KILN_FLOAT32 && real->dtype != KILN_FLOAT64) {
    return akg_unsupported(op->g, "there is no complex type with %s parts", kiln_dtype_name(real->dtype));
  }
  dim shape[GRAPH_MAX_RANK];
  int rank = 0;
  if (!graph_broadcast_shape(op->g, real, shape, &rank) || !graph_broadcast_shape(op->g, imaginary, shape, &rank)) {
    return NULL;
  }
  op->imaginary = kiln_broadcast(op->g, imaginary, rank, shape);
  return kiln_broadcast(op->g, real, rank, shape);
}

node *akg_real_part(struct akg_op *op) { return op->operands[0].value; }

node *akg_imaginary_part(struct akg_op *op) { return akg_imaginary_or_zeros(op->g, &op->operands[0]); }
