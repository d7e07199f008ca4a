// Turns divisions into multiplications, where no divisor can have a reciprocal that overflows or is subnormal. Only
// then does the product stay within 2 ulp of the quotient.
#include <math.h>

#include "graph/compose.h"
#include "plan/planner.h"

enum {
  FEWEST_REPEATS = 2,
  MOST_MOVES = 8, // Between a divisor and its division. Bounds the recursion.
};

static bool is_move(const node *n) { return n->kind == NODE_VIEW || n->kind == NODE_RESHAPE; }
static bool is_map(const node *n, kiln_op op) { return n->kind == NODE_MAP && n->op == op; }

static bool is_moderate_constant(const node *n) {
  double value = n->kind == NODE_CONSTANT ? element_to_double(n->dtype, n->bits) : 0;
  return value >= 0x1p-100 && value <= 0x1p100;
}

// A sum of exp(x - max(x)) lies between 1 and the number of its terms.
static bool is_softmax_total(kiln_graph *g, const node *n) {
  if (n->kind != NODE_REDUCE || n->op != KILN_ADD || !is_map(n->operands[0], KILN_EXP)) return false;
  const node *shifted = n->operands[0]->operands[0];
  if (!is_map(shifted, KILN_SUB)) return false;
  node *x = shifted->operands[0];
  return shifted == kiln_binary(g, KILN_SUB, x, graph_reduce(g, KILN_MAX, x, n->axes, true));
}

// A square root has half of its operand's exponent, and stays moderate when an epsilon is added or set as a floor.
static bool has_safe_reciprocal(kiln_graph *g, node *n) {
  if (is_map(n, KILN_ADD) || is_map(n, KILN_MAX)) {
    bool constant_first = is_moderate_constant(n->operands[0]);
    return is_moderate_constant(n->operands[!constant_first]) &&
           is_map(without_reshape(n->operands[constant_first]), KILN_SQRT);
  }
  return is_map(n, KILN_SQRT) || is_softmax_total(g, n);
}

// The reciprocal of a value that is repeated to give `count` elements, taken before it is repeated. Or NULL.
static node *repeated_reciprocal(kiln_graph *g, node *n, double count, int moves) {
  if (!is_move(n)) {
    bool pays = FEWEST_REPEATS * dim_estimate(&g->dims, n->count) <= count;
    return pays && has_safe_reciprocal(g, n) ? graph_reciprocal(g, n) : NULL;
  }
  if (moves == MOST_MOVES) return NULL;
  node *inner = repeated_reciprocal(g, n->operands[0], count, moves + 1), moved = *n;
  moved.operands = &inner;
  return inner ? graph_add(g, moved) : NULL;
}

// The reciprocal of a power of two, if it is a normal number of that type. The product is then the quotient. Or NULL.
static node *exact_reciprocal(kiln_graph *g, const node *n) {
  int exponent, limit = n->dtype == KILN_FLOAT16 ? 14 : 126;
  double value = element_to_double(n->dtype, n->bits);
  if (fabs(frexp(value, &exponent)) != 0.5 || exponent <= -limit || exponent >= limit) return NULL;
  return graph_fill(g, n->dtype, element_from_double(n->dtype, 1 / value), n->rank, n->shape);
}

node *replace_division(kiln_graph *g, node *n) {
  if (!n || !is_map(n, KILN_DIV) || !dtype_is(n->dtype, TYPES_FLOAT)) return n;
  node *divisor = n->operands[1], *factor = NULL;
  if (divisor->kind == NODE_CONSTANT) {
    factor = exact_reciprocal(g, divisor);
  } else if (dtype_for_arithmetic(n->dtype) == n->dtype) {
    factor = repeated_reciprocal(g, divisor, dim_estimate(&g->dims, n->count), 0);
  }
  return factor ? kiln_binary(g, KILN_MUL, n->operands[0], factor) : n;
}
