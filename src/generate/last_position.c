// Moves "take the last position" from the logits back toward the inputs.
#include <string.h>

#include "generate/rewrite.h"

enum { MAX_DEPTH = 256, NO_AXIS = -1 };

struct pruner {
  kiln_graph *g;
  dim length;
  const bool *whole;
  struct table done; // By node and axis.
};

static node *prune(struct pruner *p, node *n, int axis, int depth);

static dim count_after(const struct pruner *p, const node *n, int axis) {
  return dim_product(&p->g->dims, n->shape + axis + 1, n->rank - axis - 1);
}

// Each of these finds the operand's axis whose last positions give those of n's `axis`.

static int axis_before_reshape(const struct pruner *p, const node *n, int axis) {
  const node *x = n->operands[0];
  for (int i = 0; i < x->rank; i++) {
    if (dim_equal(count_after(p, x, i), count_after(p, n, axis)) &&
        dim_divides(&p->g->dims, x->shape[i], p->length, &(dim){0}))
      return i;
  }
  return NO_AXIS;
}

static int axis_before_view(const node *n, int axis) {
  const node *x = n->operands[0];
  int found = NO_AXIS;
  for (int i = 0; i < x->rank; i++) {
    if (dim_is(n->maps[i].steps[axis], 0)) continue;
    if (found != NO_AXIS || !dim_is(n->maps[i].offset, 0) || !dim_equal(x->shape[i], n->shape[axis])) return NO_AXIS;
    for (int k = 0; k < n->rank; k++) {
      if (!dim_is(n->maps[i].steps[k], k == axis)) return NO_AXIS;
    }
    found = i;
  }
  return found;
}

static int axis_before_reduction(const node *n, int axis) {
  int i = 0;
  while (has_axis(n->axes, i) || axis-- > 0) i++;
  return i;
}

static int operands_axis(const struct pruner *p, const node *n, int axis) {
  switch (n->kind) {
    case NODE_MAP:
    case NODE_CAST: return axis;
    case NODE_CONCAT: return axis == n->axis ? NO_AXIS : axis;
    case NODE_RESHAPE: return axis_before_reshape(p, n, axis);
    case NODE_VIEW: return axis_before_view(n, axis);
    case NODE_REDUCE:
    case NODE_CONTRACT: return axis_before_reduction(n, axis);
    default: return NO_AXIS;
  }
}

static node *take_last(const struct pruner *p, node *n, int axis, const dim *shape) {
  dim(*steps)[GRAPH_MAX_RANK] = arena_zeroed(&p->g->arena, n->rank, sizeof *steps);
  if (!steps) return graph_no_memory(p->g);
  struct affine maps[GRAPH_MAX_RANK];
  for (int i = 0; i < n->rank; i++) {
    maps[i] = (struct affine){.steps = steps[i]};
    steps[i][i] = i == axis && !dim_is(shape[i], 1) ? p->length : kiln_size(1);
  }
  maps[axis].offset = dim_sub(&p->g->dims, p->length, kiln_size(1));
  return graph_view(p->g, n, n->rank, shape, maps);
}

static node *prune_anew(struct pruner *p, node *n, int axis, int depth) {
  kiln_graph *g = p->g;
  dim *shape = arena_copy(&g->arena, n->shape, n->rank, sizeof *shape);
  node **operands = ARENA_NEW(&g->arena, node *, n->operand_count);
  if (!shape || !operands) return graph_no_memory(g);
  dim_divides(&g->dims, n->shape[axis], p->length, &shape[axis]);
  int inner = p->whole[n->id] || depth == MAX_DEPTH ? NO_AXIS : operands_axis(p, n, axis);
  if (inner == NO_AXIS) return take_last(p, n, axis, shape);
  for (size_t i = 0; i < n->operand_count; i++) operands[i] = prune(p, n->operands[i], inner, depth + 1);
  g->label = n->label;
  if (n->kind == NODE_RESHAPE) return kiln_reshape(g, operands[0], n->rank, shape);
  if (n->kind == NODE_VIEW) return graph_view(g, operands[0], n->rank, shape, n->maps);
  node draft = *n;
  draft.shape = shape;
  draft.operands = operands;
  return graph_add(g, draft);
}

static node *prune(struct pruner *p, node *n, int axis, int depth) {
  size_t key = n->id * GRAPH_MAX_RANK + (size_t)axis;
  node *pruned = table_get(&p->done, &key, sizeof key);
  if (pruned || !graph_ok(p->g)) return pruned;
  pruned = prune_anew(p, n, axis, depth);
  return !pruned || table_put(&p->done, &p->g->arena, &key, sizeof key, pruned) ? pruned : graph_no_memory(p->g);
}

node *keep_last_positions(kiln_graph *g, node *x, int axis, dim length, const bool *whole) {
  node *last = dim_is(length, 1) ? x : prune(&(struct pruner){g, length, .whole = whole}, x, axis, 0);
  g->label = NULL;
  return last;
}
