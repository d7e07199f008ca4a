// Elementwise ops, reductions and products. Each result has the type that its op declares.
#include "import/hetr/reader.h"

static bool needs_float64(kiln_dtype dtype) { return dtype != KILN_FLOAT32 && kiln_dtype_size(dtype) >= 4; }

// A type that holds every operand as well as the result. With `exact`, integers stay integers.
static kiln_dtype working_type(struct importer *im, const struct op *op, const struct named *in, bool exact) {
  bool wide = needs_float64(hetr_dtype(im, op));
  for (size_t i = 0; i < op->operands.count; i++) {
    wide |= needs_float64(in[i].value->dtype);
    exact &= dtype_is(in[i].value->dtype, TYPES_INTEGER);
  }
  if (exact) return KILN_INT64;
  return wide ? KILN_FLOAT64 : KILN_FLOAT32;
}

static bool gives_integers(struct importer *im, const struct op *op) {
  return dtype_is(hetr_dtype(im, op), TYPES_INTEGER);
}

static node *operand_as(struct importer *im, struct named x, kiln_dtype dtype, const struct axes *axes) {
  return hetr_arrange(im, (struct named){kiln_cast(im->g, x.value, dtype), x.axes}, axes);
}

// ---- Elementwise ----

static struct named map_in(struct importer *im, const struct op *op, const struct named *in, bool exact) {
  kiln_dtype dtype = working_type(im, op, in, exact);
  kiln_op what = (kiln_op)op->rule->detail;
  node *x = operand_as(im, in[0], dtype, op->axes);
  if (op->operands.count == 1) return as_declared(im, op, kiln_unary(im->g, what, x));
  return as_declared(im, op, kiln_binary(im->g, what, x, operand_as(im, in[1], dtype, op->axes)));
}

static struct named map_numbers(struct importer *im, struct op *op, const struct named *in) {
  return map_in(im, op, in, gives_integers(im, op));
}

static struct named map_reals(struct importer *im, struct op *op, const struct named *in) {
  return map_in(im, op, in, false);
}

static struct named compare(struct importer *im, struct op *op, const struct named *in) {
  return map_in(im, op, in, true);
}

static struct named square(struct importer *im, struct op *op, const struct named *in) {
  node *x = operand_as(im, in[0], working_type(im, op, in, gives_integers(im, op)), op->axes);
  return as_declared(im, op, times(im->g, x, x));
}

static struct named reciprocal(struct importer *im, struct op *op, const struct named *in) {
  return as_declared(im, op, graph_reciprocal(im->g, operand_as(im, in[0], working_type(im, op, in, false), op->axes)));
}

static struct named sigmoid(struct importer *im, struct op *op, const struct named *in) {
  return as_declared(im, op, graph_sigmoid(im->g, operand_as(im, in[0], working_type(im, op, in, false), op->axes)));
}

// ---- Reductions ----

static void append_axes(struct axes *list, const struct axes *from, axis_set which) {
  for (int i = 0; i < from->rank; i++) {
    if (!has_axis(which, i)) continue;
    list->at[list->rank] = from->at[i];
    list->shape[list->rank++] = from->shape[i];
  }
}

static axis_set reduced_axes(struct importer *im, const struct op *op, struct named x) {
  return hetr_axis_set(im, x.axes, hetr_axes(im, op, "reduction_axes"));
}

// `value` has the axes of x that are not in `reduced`.
static struct named remainder_of(struct importer *im, const struct op *op, node *value, struct named x,
                                 axis_set reduced) {
  struct axes kept = {0};
  append_axes(&kept, x.axes, ~reduced);
  return as_declared(im, op, hetr_arrange(im, (struct named){value, &kept}, op->axes));
}

static struct named reduce(struct importer *im, struct op *op, const struct named *in) {
  axis_set axes = reduced_axes(im, op, in[0]);
  node *x = kiln_cast(im->g, in[0].value, working_type(im, op, in, gives_integers(im, op)));
  return remainder_of(im, op, graph_reduce(im->g, (kiln_op)op->rule->detail, x, axes, false), in[0], axes);
}

// Over several axes, the index is into their flattening.
static struct named arg_reduce(struct importer *im, struct op *op, const struct named *in) {
  axis_set axes = reduced_axes(im, op, in[0]);
  struct axes order = {0};
  append_axes(&order, in[0].axes, ~axes);
  int kept = order.rank;
  append_axes(&order, in[0].axes, axes);
  node *rows = graph_merge_axes(im->g, hetr_arrange(im, in[0], &order), kept, order.rank);
  return remainder_of(im, op, kiln_arg_reduce(im->g, (kiln_op)op->rule->detail, rows, -1, false, false), in[0], axes);
}

static struct named tensor_size(struct importer *im, struct op *op, const struct named *in) {
  (void)in;
  const struct axes *axes = hetr_axes(im, op, "reduction_axes");
  if (!axes) return unnamed(NULL);
  return as_declared(im, op, kiln_dim_value(im->g, dim_product(&im->g->dims, axes->shape, axes->rank)));
}

// Sums over the axes that the result lacks.
static struct named dot(struct importer *im, struct op *op, const struct named *in) {
  if (hetr_attribute(op, "bias")) return unnamed(graph_fail(im->g, KILN_UNIMPLEMENTED, "its 'bias' must be null"));
  struct axes all = *op->axes;
  for (int i = 0; i < in[0].axes->rank; i++) {
    if (hetr_find_axis(&all, in[0].axes->at[i]) >= 0) continue;
    if (all.rank == KILN_MAX_RANK) {
      return unnamed(graph_fail(im->g, KILN_RESOURCE_EXHAUSTED, "it is past the limit of %d axes", KILN_MAX_RANK));
    }
    append_axes(&all, in[0].axes, axis_bit(i));
  }
  kiln_dtype dtype = working_type(im, op, in, gives_integers(im, op));
  node *x = operand_as(im, in[0], dtype, &all), *y = operand_as(im, in[1], dtype, &all);
  return as_declared(im, op, graph_contract(im->g, x, y, axes_between(op->axes->rank, all.rank)));
}

const struct rule hetr_arithmetic_rules[] = {
    {"NegativeOp", 1, map_numbers, HAS_AXES, KILN_NEG, NULL},
    {"AbsoluteOp", 1, map_numbers, HAS_AXES, KILN_ABS, NULL},
    {"SignOp", 1, map_numbers, HAS_AXES, KILN_SIGN, NULL},
    {"SquareOp", 1, square, HAS_AXES, 0, NULL},
    {"ReciprocalOp", 1, reciprocal, HAS_AXES, 0, NULL},
    {"SigmoidAtomicOp", 1, sigmoid, HAS_AXES, 0, NULL},
    {"SqrtOp", 1, map_reals, HAS_AXES, KILN_SQRT, NULL},
    {"ExpOp", 1, map_reals, HAS_AXES, KILN_EXP, NULL},
    {"LogOp", 1, map_reals, HAS_AXES, KILN_LOG, NULL},
    {"SinOp", 1, map_reals, HAS_AXES, KILN_SIN, NULL},
    {"CosOp", 1, map_reals, HAS_AXES, KILN_COS, NULL},
    {"TanhOp", 1, map_reals, HAS_AXES, KILN_TANH, NULL},
    {"Add", 2, map_numbers, HAS_AXES, KILN_ADD, NULL},
    {"Subtract", 2, map_numbers, HAS_AXES, KILN_SUB, NULL},
    {"Multiply", 2, map_numbers, HAS_AXES, KILN_MUL, NULL},
    {"Divide", 2, map_reals, HAS_AXES, KILN_DIV, NULL},
    {"FloorDivide", 2, map_numbers, HAS_AXES, KILN_FLOOR_DIV, NULL},
    {"Mod", 2, map_numbers, HAS_AXES, KILN_MOD, NULL},
    {"Power", 2, map_numbers, HAS_AXES, KILN_POW, NULL},
    {"Maximum", 2, map_numbers, HAS_AXES, KILN_MAX, NULL},
    {"Minimum", 2, map_numbers, HAS_AXES, KILN_MIN, NULL},
    {"Equal", 2, compare, HAS_AXES, KILN_EQUAL, NULL},
    {"NotEqual", 2, compare, HAS_AXES, KILN_NOT_EQUAL, NULL},
    {"Greater", 2, compare, HAS_AXES, KILN_GREATER, NULL},
    {"GreaterEqual", 2, compare, HAS_AXES, KILN_GREATER_EQUAL, NULL},
    {"Less", 2, compare, HAS_AXES, KILN_LESS, NULL},
    {"LessEqual", 2, compare, HAS_AXES, KILN_LESS_EQUAL, NULL},
    {"Sum", 1, reduce, HAS_AXES, KILN_ADD, NULL},
    {"Prod", 1, reduce, HAS_AXES, KILN_MUL, NULL},
    {"Max", 1, reduce, HAS_AXES, KILN_MAX, NULL},
    {"Min", 1, reduce, HAS_AXES, KILN_MIN, NULL},
    {"Argmax", 1, arg_reduce, HAS_AXES, KILN_MAX, NULL},
    {"Argmin", 1, arg_reduce, HAS_AXES, KILN_MIN, NULL},
    {"TensorSizeOp", 1, tensor_size, HAS_AXES, 0, NULL},
    {"DotOp", 2, dot, HAS_AXES, 0, NULL},
    {"RngOp", 1, hetr_random, HAS_AXES, 0, NULL},
    {0},
};
