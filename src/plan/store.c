// Chooses the nodes that go through memory: those that cannot be inlined into their users, and those that would then be
// computed more than once. Fusion later removes the stores that turn out to stay within one kernel.
#include <math.h>

#include "plan/planner.h"

enum {
  CHEAP_COST = 6, // Instructions that may be repeated rather than stored.
  CHEAP_SCALAR_COST = 96,
  MEMORY_COST = 22,
  UNCACHED_ELEMENTS = 1 << 20,
  HOISTED_REPEATS = 64, // A value that stays the same for this many elements in a row is computed outside their loop.
  MAX_INLINED_DEPTH = 128, // Bounds the recursion in lowering.
  MAX_INLINED_NODES = KERNEL_MAX_FUSED_INSTRS / 2,
  MAX_INLINED_CONCAT = 4,
  MANY = -1,
};

struct facts {
  // From its operands:
  double cost; // Of computing it from stored nodes, with shared operands counted each time.
  int streams; // The tensors of about its own size that this reads.
  int depth;
  bool follows_product; // Elementwise work that is the only use of a product, where it costs next to nothing.
  // From its users:
  int path; // 0 before any user; MANY; or one number for all nodes that one root needs at the same positions.
  size_t root;
  bool repeated, feeds_product;
  int inlined; // For a stored node: how many nodes it has taken in.
};

static double size_of(const struct planner *p, const node *n) { return dim_estimate(&p->graph->dims, n->count); }

static bool expands(const struct planner *p, const node *n) {
  return n->kind == NODE_VIEW && size_of(p, n) > 1.5 * size_of(p, n->operands[0]);
}

// A view, cast or not, may stand for far more elements than memory holds.
static bool is_virtual(const struct planner *p, const node *n) {
  return n->kind == NODE_VIEW || (n->kind == NODE_CAST && expands(p, n->operands[0]));
}

static bool moves_only(const struct planner *p, const node *n) { return is_virtual(p, n) || n->kind == NODE_RESHAPE; }

static bool is_elementwise(const node *n) {
  return n->kind == NODE_MAP || n->kind == NODE_CAST || n->kind == NODE_RESHAPE;
}

static bool is_cheap(const node *n, const struct facts *f) {
  return dim_is(n->count, 1) ? f->cost <= CHEAP_SCALAR_COST
                             : f->cost <= CHEAP_COST && f->streams <= 1 && !f->follows_product;
}

static bool must_be_stored(const struct planner *p, const node *n) {
  switch (n->kind) {
    case NODE_REDUCE:
    case NODE_CONTRACT:
    case NODE_SCAN:
    case NODE_SORT:
    case NODE_APPEND:
    case NODE_SCATTER: return true;
    case NODE_CAST: return n->dtype == n->operands[0]->dtype || (p->options->unfused && !moves_only(p, n));
    case NODE_CONCAT: return n->operand_count > MAX_INLINED_CONCAT || p->options->unfused;
    default: return p->options->unfused && !moves_only(p, n);
  }
}

static void learn_from_operands(struct planner *p, const node *n, struct facts *facts) {
  struct facts *f = &facts[n->id];
  f->streams = n->kind == NODE_INPUT || is_weight(p, n);
  if (is_source(p, n)) return;
  // If anything with two operands were free, the paths through cheap nodes could double at each step.
  if (n->kind == NODE_MAP) f->cost = fmax(1, op_info(n->op)->cost);
  if (n->kind == NODE_CAST || n->kind == NODE_CHECK) f->cost = 1;
  if (n->kind == NODE_PAD || n->kind == NODE_CONCAT || n->kind == NODE_GATHER) f->cost = CHEAP_COST + 1;
  for (size_t i = 0; i < n->operand_count; i++) {
    const node *operand = n->operands[i];
    const struct facts *known = &facts[operand->id];
    if (i > 0 && operand == n->operands[i - 1]) continue;
    // What a view repeats is hoisted or stored, unless it is cheap.
    f->cost += expands(p, n) && (dim_is(operand->count, 1) || !is_cheap(operand, known)) ? 0 : known->cost;
    f->streams = (int)fmin(2, f->streams + (expands(p, n) ? 0 : known->streams));
    f->follows_product |= known->follows_product && p->uses[operand->id] == 1 && is_elementwise(n);
    if (known->depth >= f->depth) f->depth = known->depth + 1;
  }
  p->nodes[n->id].stored |= must_be_stored(p, n) || (f->depth > MAX_INLINED_DEPTH && !is_virtual(p, n));
  if (p->nodes[n->id].stored) *f = (struct facts){.streams = 1, .follows_product = n->kind == NODE_CONTRACT};
}

// Whether the view repeats each element along its last axes for long enough that the repeats cost nothing.
static bool is_hoisted(const struct planner *p, const node *view) {
  double repeats = 1;
  for (int axis = view->rank; axis-- > 0;) {
    for (size_t i = 0; i < node_map_count(view); i++) {
      if (!dim_is(view->maps[i].steps[axis], 0) && !dim_is(view->shape[axis], 1)) return repeats >= HOISTED_REPEATS;
    }
    repeats *= dim_estimate(&p->graph->dims, view->shape[axis]);
  }
  return true;
}

static bool repeats_operand(const struct planner *p, const node *n, const node *operand) {
  if (n->kind == NODE_CONTRACT) return expands(p, operand);
  if (n->kind == NODE_CONCAT) return !p->nodes[n->id].stored; // Inlined, it computes each part at every position.
  return expands(p, n) && !is_hoisted(p, n);
}

static bool keeps_position(const node *n, size_t operand) {
  switch (n->kind) {
    case NODE_VIEW:
    case NODE_CONCAT:
    case NODE_APPEND:
    case NODE_SCATTER: return false;
    case NODE_PAD:
    case NODE_GATHER: return operand == 1;
    default: return true;
  }
}

static void claim(struct facts *f, int path, size_t root, bool repeated) {
  f->path = f->path == 0 || f->path == path ? path : MANY;
  f->root = root;
  f->repeated |= repeated;
}

// Computing a large value twice can take less than writing it out and reading it back.
static bool is_cheaper_than_memory(const struct planner *p, const node *n, const struct facts *f) {
  return !f->repeated && p->uses[n->id] <= 2 && size_of(p, n) >= UNCACHED_ELEMENTS && f->cost <= MEMORY_COST &&
         f->streams <= 1 && !f->follows_product;
}

// With channels in the lanes, the edges of a pooling window cost one test for many elements.
static bool is_cheap_padding(const struct planner *p, const node *n, const struct facts *f) {
  return n->kind == NODE_PAD && has_layout(p->nodes[n->id].layout) && !f->feeds_product && p->uses[n->id] == 1;
}

static void decide(struct planner *p, const node *n, struct facts *facts, int *paths) {
  struct facts *f = &facts[n->id];
  bool *stored = &p->nodes[n->id].stored;
  if (is_source(p, n)) return;
  if (!*stored && !moves_only(p, n) && !is_cheap(n, f) && !is_cheaper_than_memory(p, n, f) &&
      !is_cheap_padding(p, n, f)) {
    *stored = f->path == MANY || f->repeated || ++facts[f->root].inlined > MAX_INLINED_NODES;
  }
  if (*stored) *f = (struct facts){.path = ++*paths, .root = n->id};
  for (size_t i = 0; i < n->operand_count; i++) {
    int path = f->path == MANY || keeps_position(n, i) ? f->path : ++*paths;
    facts[n->operands[i]->id].feeds_product |= f->feeds_product || n->kind == NODE_CONTRACT;
    claim(&facts[n->operands[i]->id], path, f->root, f->repeated || repeats_operand(p, n, n->operands[i]));
  }
}

bool choose_stored_nodes(struct planner *p) {
  struct facts *facts = ARENA_NEW(&p->arena, struct facts, p->graph->nodes.count);
  if (!facts) return graph_no_memory(p->graph);
  for (size_t i = 0; i < p->port_count; i++) {
    const node *result = p->results[i] ? without_reshape(p->results[i]) : NULL;
    if (result && !is_source(p, result)) p->nodes[result->id].stored = true;
  }
  for (size_t i = 0; i < p->live.count; i++) learn_from_operands(p, p->live.items[i], facts);
  int paths = 0;
  for (size_t i = p->live.count; i-- > 0;) decide(p, p->live.items[i], facts, &paths);
  return true;
}
