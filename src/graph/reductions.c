// Reductions, scans and contractions.
#include <string.h>

#include "graph/compose.h"
#include "graph/graph.h"
#include "graph/ops.h"

bool graph_check_combiner(kiln_graph *g, kiln_op op, const node *x) {
  if (!graph_accepts(g, x)) return false;
  const struct op_info *info = op_info(op);
  if (!info || !(info->traits & OP_COMBINES)) {
    return graph_fail(g, KILN_INVALID_ARGUMENT, "elements cannot be combined by %s",
                      info ? info->name : "an unknown operation");
  }
  return dtype_is(x->dtype, info->accepts) ||
         graph_fail(g, KILN_INVALID_ARGUMENT, "%s does not take %s", info->name, kiln_dtype_name(x->dtype));
}

// Under a view, the cast can be folded into a weight.
static node *widen_under_view(kiln_graph *g, node *x) {
  if (dtype_for_arithmetic(x->dtype) == x->dtype || x->kind != NODE_VIEW) return graph_widen(g, x);
  // Only the view knows which of a strided input's memory exists.
  const node *viewed = x->operands[0];
  if (viewed->kind == NODE_INPUT && g->inputs.items[viewed->port].port.strides) return graph_widen(g, x);
  return graph_view(g, graph_widen(g, x->operands[0]), x->rank, x->shape, x->maps);
}

// Completes a reduction or a contraction that has its kind, op, axes and operands.
static node *add_reduction(kiln_graph *g, node draft) {
  if (!graph_ok(g)) return NULL;
  node *x = draft.operands[0];
  dim shape[GRAPH_MAX_RANK], length = kiln_size(1);
  for (int i = 0; i < x->rank; i++) {
    if (has_axis(draft.axes, i)) {
      length = dim_mul(&g->dims, length, x->shape[i]);
    } else {
      shape[draft.rank++] = x->shape[i];
    }
  }
  draft.dtype = x->dtype;
  draft.shape = shape;
  if (dim_is(length, 0)) return graph_fill(g, x->dtype, op_identity(draft.op, x->dtype), draft.rank, shape);
  if (!dim_is(length, 1)) return graph_add(g, draft);
  return kiln_reshape(g, draft.kind == NODE_CONTRACT ? kiln_binary(g, KILN_MUL, x, draft.operands[1]) : x, draft.rank,
                      shape);
}

node *graph_reduce(kiln_graph *g, kiln_op op, node *x, axis_set axes, bool keep_dims) {
  if (!graph_check_combiner(g, op, x)) return NULL;
  node *wide = widen_under_view(g, x);
  node *result =
      add_reduction(g, (node){.kind = NODE_REDUCE, .op = op, .axes = axes, .operands = &wide, .operand_count = 1});
  result = kiln_cast(g, result, x->dtype);
  if (!keep_dims) return result;
  dim shape[GRAPH_MAX_RANK];
  for (int i = 0; i < x->rank; i++) shape[i] = has_axis(axes, i) ? kiln_size(1) : x->shape[i];
  return kiln_reshape(g, result, x->rank, shape);
}

kiln_value *kiln_reduce(kiln_graph *graph, kiln_op op, kiln_value *x, const int *axes, int axis_count, bool keep_dims) {
  axis_set set;
  if (!graph_accepts(graph, x) || !graph_axes(graph, axes, axis_count, x->rank, &set)) return NULL;
  return graph_reduce(graph, op, x, set, keep_dims);
}

node *graph_contract(kiln_graph *g, node *a, node *b, axis_set axes) {
  if (!graph_check_combiner(g, KILN_MUL, a) || !graph_accepts(g, b)) return NULL;
  if (a->dtype != b->dtype) {
    return graph_fail(g, KILN_INVALID_ARGUMENT, "the operands of a product differ in type: %s and %s",
                      kiln_dtype_name(a->dtype), kiln_dtype_name(b->dtype));
  }
  b = graph_expect_shape(g, b, a->rank, a->shape);
  if (!b) return NULL;
  node *operands[] = {widen_under_view(g, a), widen_under_view(g, b)};
  return add_reduction(
      g, (node){.kind = NODE_CONTRACT, .op = KILN_ADD, .axes = axes, .operands = operands, .operand_count = 2});
}

static node *reversed(kiln_graph *g, node *x, int axis) {
  if (!x) return NULL;
  return kiln_slice(g, x, axis, dim_sub(&g->dims, x->shape[axis], kiln_size(1)), x->shape[axis], -1);
}

// Moves each element one place on, with the identity in front.
static node *shifted(kiln_graph *g, kiln_op op, node *x, int axis) {
  if (!x) return NULL;
  dim before[GRAPH_MAX_RANK] = {0}, after[GRAPH_MAX_RANK] = {0};
  before[axis] = kiln_size(1);
  after[axis] = kiln_size(-1);
  return kiln_pad(g, x, before, after, graph_fill(g, x->dtype, op_identity(op, x->dtype), 0, NULL));
}

kiln_value *kiln_scan(kiln_graph *graph, kiln_op op, kiln_value *x, int axis, bool exclusive, bool reverse) {
  if (!graph_check_combiner(graph, op, x) || !graph_axis(graph, axis, x->rank, &axis)) return NULL;
  // A running sum cannot be summed in blocks, so it gets its accuracy from a wider type.
  bool sums_floats = op == KILN_ADD && dtype_is(x->dtype, TYPES_FLOAT);
  node *running = sums_floats ? kiln_cast(graph, x, KILN_FLOAT64) : widen_under_view(graph, x);
  if (reverse) running = reversed(graph, running, axis);
  if (exclusive) running = shifted(graph, op, running, axis);
  if (running && !dim_is(x->shape[axis], 1)) {
    running = graph_add(graph, (node){.kind = NODE_SCAN,
                                      .op = op,
                                      .axis = axis,
                                      .dtype = running->dtype,
                                      .rank = x->rank,
                                      .shape = x->shape,
                                      .operands = &running,
                                      .operand_count = 1});
  }
  running = kiln_cast(graph, running, x->dtype);
  return reverse ? reversed(graph, running, axis) : running;
}
