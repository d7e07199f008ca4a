// Chooses the nodes that are computed once, when the module is built: those that depend on weights alone.
#include <math.h>

#include "plan/planner.h"

// A result that is no larger than this, or than twice what it is made from, does not count as an expanded broadcast.
enum { SMALL_RESULT = 4096 };

struct origin {
  bool varies;     // With the inputs, or can fail.
  double elements; // Of the weights beneath it.
};

static struct origin origin_of(const struct planner *p, const node *n, const struct origin *origins) {
  struct origin origin = {n->kind == NODE_INPUT || n->kind == NODE_CHECK || !dim_is_constant(n->count), 0};
  for (size_t i = 0; i < node_map_count(n); i++) {
    origin.varies |= !dim_is_constant(n->maps[i].offset);
    for (int axis = 0; axis < n->rank; axis++) origin.varies |= !dim_is_constant(n->maps[i].steps[axis]);
  }
  for (size_t i = 0; i < n->operand_count; i++) {
    origin.varies |= origins[n->operands[i]->id].varies;
    origin.elements += origins[n->operands[i]->id].elements;
  }
  double count = dim_estimate(&p->graph->dims, n->count);
  origin.elements = n->kind == NODE_WEIGHT ? count : fmin(origin.elements, count);
  return origin;
}

bool choose_folded_nodes(struct planner *p) {
  struct origin *origins = ARENA_NEW(&p->arena, struct origin, p->graph->nodes.count);
  if (!origins) return graph_no_memory(p->graph);
  for (size_t i = 0; i < p->live.count; i++) {
    const node *n = p->live.items[i];
    struct origin origin = origins[n->id] = origin_of(p, n, origins);
    if (origin.varies || origin.elements == 0 || n->kind == NODE_VIEW || n->kind == NODE_RESHAPE) continue;
    p->nodes[n->id].folded = n->kind != NODE_WEIGHT && !is_widened_weight(p, n) &&
                             (double)n->count.constant <= fmax(2 * origin.elements, SMALL_RESULT);
  }
  return find_live_nodes(p);
}
