// Rewrites reductions and contractions whose shape would leave lanes or threads idle.
#include "plan/planner.h"

enum {
  FEW_RESULTS = 128 * 128,
  DEEP_PRODUCT = 8192,
  PIECES = 16,
  SHORT_RUN = 256,
  MANY_RUNS = 16,
  CACHED_ELEMENTS = 128 << 10,
  FEWEST_REUSES = 6, // Of an operand that is transposed first.
};

// Whether each operand repeats along some axis. If not, the contraction is a plain reduction, which its kernel can cut.
static bool is_matrix_product(const node *n) {
  for (int i = 0; i < 2; i++) {
    const node *operand = n->operands[i];
    if (operand->kind != NODE_VIEW || operand->count.constant < 2 * operand->operands[0]->count.constant) return false;
  }
  return true;
}

// The contraction over `count` pieces of `length` along an axis, from `start` on. They become a new first axis.
static node *contract_pieces(kiln_graph *g, const node *n, int axis, int64_t start, int64_t count, int64_t length) {
  node *operands[2];
  int rank = n->operands[0]->rank;
  dim shape[GRAPH_MAX_RANK + 1] = {kiln_size(count)}, steps[GRAPH_MAX_RANK][GRAPH_MAX_RANK + 1] = {0};
  struct affine maps[GRAPH_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    shape[i + 1] = i == axis ? kiln_size(length) : n->operands[0]->shape[i];
    steps[i][0] = kiln_size(i == axis ? length : 0);
    steps[i][i + 1] = kiln_size(1);
    maps[i] = (struct affine){kiln_size(i == axis ? start : 0), steps[i]};
  }
  for (int i = 0; i < 2; i++) operands[i] = graph_view(g, n->operands[i], rank + 1, shape, maps);
  return graph_contract(g, operands[0], operands[1], n->axes << 1);
}

// A deep product with few results would leave threads idle, so it is summed from pieces of its depth.
static node *cut_deep_product(kiln_graph *g, node *n) {
  if (!n || n->kind != NODE_CONTRACT || !dim_is_constant(n->count) || n->operands[0]->rank == GRAPH_MAX_RANK) return n;
  int axis = first_axis(n->axes);
  dim depth = n->operands[0]->shape[axis];
  if (n->count.constant > FEW_RESULTS || !dim_is_constant(depth) || depth.constant < DEEP_PRODUCT ||
      !is_matrix_product(n))
    return n;
  int64_t count = PIECES;
  while (count > PIECES / 2 && depth.constant % count) count--;
  int64_t length = depth.constant / count, rest = depth.constant % count;
  node *sum = graph_reduce(g, KILN_ADD, contract_pieces(g, n, axis, 0, count, length), axis_bit(0), false);
  if (!rest) return sum;
  return kiln_binary(g, KILN_ADD, sum,
                     kiln_reshape(g, contract_pieces(g, n, axis, count * length, 1, rest), n->rank, n->shape));
}

// Reducing short runs that lie far apart wastes lanes and cache lines. The outer axes go first, across whole rows.
static node *reduce_outer_axes_first(kiln_graph *g, node *n) {
  if (!n || n->kind != NODE_REDUCE) return n;
  node *x = n->operands[0];
  axis_set outer = n->axes;
  int axis = x->rank - 1, inner_count = 0;
  double run = 1, runs = 1;
  for (; axis >= 0 && (has_axis(outer, axis) || dim_is(x->shape[axis], 1)); axis--, inner_count++) {
    run *= dim_estimate(&g->dims, x->shape[axis]);
    outer = without_axis(outer, axis);
  }
  EACH_AXIS(i, outer) runs *= dim_estimate(&g->dims, x->shape[i]);
  if (run == 1 || run >= SHORT_RUN || runs < MANY_RUNS || dim_estimate(&g->dims, x->count) < CACHED_ELEMENTS) return n;
  x = graph_reduce(g, n->op, x, outer, false);
  if (!x) return NULL;
  axis_set inner = (axis_set)(((UINT64_C(1) << inner_count) - 1) << (x->rank - inner_count));
  return kiln_reshape(g, graph_reduce(g, n->op, x, inner, false), n->rank, n->shape);
}

node *stored_copy(kiln_graph *g, node *x) {
  if (!x) return NULL;
  return graph_add(g, (node){.kind = NODE_CAST,
                             .dtype = x->dtype,
                             .rank = x->rank,
                             .shape = x->shape,
                             .operands = &x,
                             .operand_count = 1});
}

// The same view, of a copy that has the axes `summed` last.
static node *with_summed_axes_last(kiln_graph *g, node *view, axis_set summed) {
  dim shape[GRAPH_MAX_RANK], steps[GRAPH_MAX_RANK][GRAPH_MAX_RANK];
  struct affine maps[GRAPH_MAX_RANK];
  int places[GRAPH_MAX_RANK], rank = 0;
  axis_set moving = viewing_axes(view, ~(axis_set)0);
  EACH_AXIS(axis, moving & ~summed) places[rank++] = axis;
  EACH_AXIS(axis, moving & summed) places[rank++] = axis;
  for (int i = 0; i < rank; i++) shape[i] = view->shape[places[i]];
  for (size_t m = 0; m < node_map_count(view); m++) {
    for (int i = 0; i < rank; i++) steps[m][i] = view->maps[m].steps[places[i]];
    maps[m] = (struct affine){view->maps[m].offset, steps[m]};
  }
  return graph_place(g, stored_copy(g, graph_view(g, view->operands[0], rank, shape, maps)), view->rank, view->shape,
                     places);
}

// Whether the last axis of what an operand views is summed over.
static bool runs_along_depth(const node *operand, axis_set summed) {
  const node *source = operand->operands[0];
  return source->rank == 0 || (viewing_axes(operand, axis_bit(source->rank - 1)) & summed);
}

// Columns that would leave many lanes idle are better served by dot products, which want both operands to run along the
// depth.
static node *transpose_thin_operand(kiln_graph *g, const struct target *target, node *n) {
  if (!n || n->kind != NODE_CONTRACT || n->rank < 2 || n->operands[0]->kind != NODE_VIEW ||
      n->operands[1]->kind != NODE_VIEW)
    return n;
  node *right = n->operands[1], *source = right->operands[0];
  dim columns = n->shape[n->rank - 1];
  int64_t lanes = target->vector_bytes / (int64_t)kiln_dtype_size(n->dtype);
  double reuse = dim_estimate(&g->dims, right->count) / dim_estimate(&g->dims, source->count);
  double depth = dim_estimate(&g->dims, right->count) / dim_estimate(&g->dims, n->count);
  if (!dim_is_constant(columns) || columns.constant < 2 || 4 * columns.constant > 3 * lanes) return n;
  if (reuse < FEWEST_REUSES || depth < (double)lanes || runs_along_depth(right, n->axes) ||
      !runs_along_depth(n->operands[0], n->axes))
    return n;
  return graph_contract(g, n->operands[0], with_summed_axes_last(g, right, n->axes), n->axes);
}

node *regroup_reduction(kiln_graph *g, const struct target *target, node *n) {
  return reduce_outer_axes_first(g, cut_deep_product(g, transpose_thin_operand(g, target, n)));
}
