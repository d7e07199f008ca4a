// Rewrites the graph into one that computes the same sooner.
#include "plan/planner.h"

static bool is_product(const node *n) { return n->kind == NODE_MAP && n->op == KILN_MUL; }

// Which operand of `n` to contract into it, or NONE. A product with other uses stays, or they would see another value.
// So do both in a*b - c*d, which must be 0 when they are equal.
static int product_to_contract(const node *n, node *const *rebuilt, const int *uses) {
  if (n->kind != NODE_MAP || (n->op != KILN_ADD && n->op != KILN_SUB)) return NONE;
  if (n->dtype != KILN_FLOAT32 && n->dtype != KILN_FLOAT64) return NONE;
  int side = is_product(rebuilt[n->operands[1]->id]);
  if (side == is_product(rebuilt[n->operands[0]->id])) return NONE;
  return uses[n->operands[side]->id] == 1 ? side : NONE;
}

static node *rebuild(struct planner *p, node *n, node *const *rebuilt) {
  kiln_graph *g = p->graph;
  int side = product_to_contract(n, rebuilt, p->uses);
  if (side != NONE) {
    const node *product = rebuilt[n->operands[side]->id];
    node *a = product->operands[0], *b = product->operands[1];
    node *c = rebuilt[n->operands[!side]->id];
    if (n->op == KILN_SUB && side == 0) c = kiln_unary(g, KILN_NEG, c);
    if (n->op == KILN_SUB && side == 1) a = kiln_unary(g, KILN_NEG, a);
    return kiln_ternary(g, KILN_MULTIPLY_ADD, a, b, c);
  }
  bool changed = false;
  for (size_t i = 0; i < n->operand_count; i++) changed |= rebuilt[n->operands[i]->id] != n->operands[i];
  if (!changed) return n;
  node **operands = ARENA_NEW(&p->arena, node *, n->operand_count);
  if (!operands) return graph_no_memory(g);
  for (size_t i = 0; i < n->operand_count; i++) operands[i] = rebuilt[n->operands[i]->id];
  node draft = *n;
  draft.operands = operands;
  return graph_add(g, draft);
}

bool simplify(struct planner *p) {
  kiln_graph *g = p->graph;
  if (!find_live_nodes(p)) return false;
  node **rebuilt = ARENA_NEW(&p->arena, node *, g->nodes.count);
  if (!rebuilt) return graph_no_memory(g);
  for (size_t i = 0; i < p->live.count; i++) {
    node *n = p->live.items[i];
    g->label = n->label;
    node *fresh = narrow_weight(p, replace_division(g, share_tied_table(p, n, rebuild(p, n, rebuilt))));
    rebuilt[n->id] = regroup_reduction(g, p->options->target, fresh);
    if (!rebuilt[n->id]) return false;
  }
  for (size_t i = 0; i < p->port_count; i++) {
    if (p->results[i]) p->results[i] = rebuilt[p->results[i]->id];
    // A variable's new value passes through a buffer of its own, since it may be another variable's old one.
    if (p->results[i] && i < p->input_count && without_reshape(p->results[i])->kind == NODE_INPUT)
      p->results[i] = stored_copy(g, p->results[i]);
  }
  return graph_ok(g);
}
