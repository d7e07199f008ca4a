// The graph, and the primitives from which the public builders and the importers compose everything else.
// The rules of kiln/graph.h hold here too: NULL in gives NULL out, and the graph keeps its first error.
#ifndef KILN_GRAPH_GRAPH_H
#define KILN_GRAPH_GRAPH_H

#include "base/dtype.h"
#include "base/manifest.h"
#include "kiln/graph.h"

// Compositions may use more axes than inputs and outputs have.
enum { GRAPH_MAX_RANK = 32, GRAPH_MAX_NODES = 1000000 };

typedef uint32_t axis_set; // Bit i stands for axis i.
// A negative axis is in no set.
static inline axis_set axis_bit(int axis) { return (unsigned)axis < GRAPH_MAX_RANK ? (axis_set)1 << axis : 0; }
static inline bool has_axis(axis_set set, int axis) { return set & axis_bit(axis); }

enum node_kind {
  NODE_INPUT,    // Input number `port`. A strided input is a view of one that stands for its memory.
  NODE_WEIGHT,   // The dense tensor at `data`.
  NODE_CONSTANT, // `bits` everywhere.
  NODE_INDEX,    // int64: maps[0] of the element's own index.
  NODE_MAP,      // `op` of operands of this shape.
  NODE_CAST,
  NODE_CHECK,    // Operand 0, an int64, which must lie in [0, bound). `data` may be the text of the error.
  NODE_RESHAPE,  // The same elements in the same order.
  NODE_VIEW,     // Operand 0 where its index i is maps[i] of the element's own index.
  NODE_PAD,      // A view that gives operand 1, of this shape, where an index in `axes` falls outside operand 0.
  NODE_CONCAT,   // Along `axis`.
  NODE_GATHER,   // result[p] = operand0[operand1[p], p].
  NODE_SCATTER,  // Operand 0, with operand 2 combined in by `op` at operand 1's indices along `axis`.
  NODE_APPEND,   // Operand 0, an input, once operand 1 is written into it from `bound` on along `axis`.
  NODE_REDUCE,   // `op` over `axes`, which the result lacks.
  NODE_SCAN,     // The running `op` along `axis`.
  NODE_SORT,     // Along `axis`, the indices of the elements of operand 0 that come first when ordered by `op`.
  NODE_CONTRACT, // The sum over `axes` of the product of two operands of one shape.
};

// offset + the sum over a node's axes of steps[axis] * index[axis].
struct affine {
  dim offset;
  const dim *steps;
};

// Nodes never change, and equal ones are built once. Operands have smaller ids than their users.
struct kiln_value {
  enum node_kind kind;
  kiln_dtype dtype;
  int rank;
  const dim *shape;
  dim count; // Of elements.
  struct kiln_value *const *operands;
  size_t operand_count;

  kiln_op op;
  int axis;
  axis_set axes;
  uint64_t bits;
  size_t port;
  const void *data;
  const struct affine *maps;
  dim bound;

  size_t id;
  const char *label; // May be NULL.
  const kiln_graph *graph;
};
typedef struct kiln_value node;

size_t node_map_count(const node *n);

struct graph_port {
  struct port port;
  node *value;    // NULL for a fake output.
  node *assigned; // For an input: what a call leaves in it, or NULL.
};

struct belonging {
  void (*release)(void *state);
  void *state;
};

struct kiln_graph {
  struct arena arena;
  struct dim_pool dims;
  LIST(node *) nodes;
  LIST(struct graph_port) inputs, outputs;
  LIST(struct requirement) requirements;
  LIST(struct belonging) belongings;
  struct table known_nodes, known_requirements, input_names;
  const char *label;
  size_t planned_nodes; // Those that the planner added, which the limit does not count.
  kiln_error error;     // The first one, once its status is not KILN_OK.
};

// ---- graph.c ----

// Records an error under the current label, unless there is one already. Returns NULL.
node *graph_fail(kiln_graph *g, kiln_status status, const char *format, ...) PRINTF_LIKE(3, 4);
node *graph_no_memory(kiln_graph *g);
// False if `g` is NULL or has failed.
bool graph_ok(kiln_graph *g);
// False unless the graph is sound and `x` is one of its values. Builders start with this.
bool graph_accepts(kiln_graph *g, const node *x);
// Adds a copy of `draft`, or finds its equal. Fills in count, id, label and graph.
node *graph_add(kiln_graph *g, node draft);
// Refuses an unknown type, too many axes, a negative size and too many elements. False if the graph has failed.
bool graph_check_shape(kiln_graph *g, kiln_dtype dtype, int rank, const dim *shape);
// Text for messages. It lives as long as the graph.
const char *graph_shape_text(kiln_graph *g, const dim *shape, int rank);
const char *graph_dim_text(kiln_graph *g, dim d);
// Demands margin >= 0, or a == b: now if that can be decided, else at each call. False if the graph has failed.
bool graph_require(kiln_graph *g, dim margin, const char *format, ...) PRINTF_LIKE(3, 4);
bool graph_require_equal(kiln_graph *g, dim a, dim b, const char *format, ...) PRINTF_LIKE(4, 5);
// Resolves a negative axis, or fails the graph.
bool graph_axis(kiln_graph *g, int64_t axis, int rank, int *out);
// Resolves a list of distinct axes, or fails the graph.
bool graph_axes(kiln_graph *g, const int *axes, int count, int rank, axis_set *out);

// ---- ports.c ----

// A dense constant whose bytes are borrowed for as long as the graph and its program live. They need no alignment.
node *graph_weight(kiln_graph *g, kiln_dtype dtype, int rank, const dim *shape, const void *data);
// Writes `part` into the caller's buffer of the dense `input`, from `start` on along `axis`, and gives the input as it
// is then. It must be the input's only use, and only views may read the result. A call that fails later has written.
node *graph_append(kiln_graph *g, node *input, node *part, int axis, dim start);
// Has `release` called on `state` when the graph ends, or at once if this fails.
bool graph_own(kiln_graph *g, void (*release)(void *state), void *state);
void graph_fake_output(kiln_graph *g, const char *name, kiln_dtype dtype, int rank, const dim *shape);

// Refuses a graph that has failed, or whose symbols a call could not determine.
kiln_status graph_check_complete(kiln_graph *g, kiln_error *err);

// ---- elementwise.c ----

node *graph_fill(kiln_graph *g, kiln_dtype dtype, uint64_t bits, int rank, const dim *shape);
// Each element's index along `axis`, as an int64.
node *graph_index(kiln_graph *g, int rank, const dim *shape, int axis);
// Widens `shape`, of *rank axes, to what it and x broadcast to. Two different symbolic sizes may turn out equal, or
// either may be 1; anything else refuses the call.
bool graph_broadcast_shape(kiln_graph *g, const node *x, dim shape[GRAPH_MAX_RANK], int *rank);

// ---- views.c ----

// maps[i] gives index i of x from the result's index. The caller vouches that it stays in range, even in a call that
// empties an axis along which the view only repeats: kernels read what is repeated before they loop over the repeats.
node *graph_view(kiln_graph *g, node *x, int rank, const dim *shape, const struct affine *maps);
// The view in which axis i of x runs along axis places[i] of `shape`, or stays at 0 where places[i] is -1. It repeats
// along the other axes. Sizes must agree.
node *graph_place(kiln_graph *g, node *x, int rank, const dim *shape, const int *places);
// x, which must have this shape: now if that can be decided, else at each call.
node *graph_expect_shape(kiln_graph *g, node *x, int rank, const dim *shape);

// ---- reductions.c ----

// 16-bit floats accumulate in a wider type and round once, here and in scans and scatters.
node *graph_reduce(kiln_graph *g, kiln_op op, node *x, axis_set axes, bool keep_dims);
// The sum over `axes` of a * b, which have one shape and type; use graph_place() to get there. The result has the type
// of the arithmetic (float32 for 16-bit floats) and the remaining axes in their order.
node *graph_contract(kiln_graph *g, node *a, node *b, axis_set axes);

// Fails the graph unless `op` can combine elements of x's type.
bool graph_check_combiner(kiln_graph *g, kiln_op op, const node *x);

// ---- indexing.c ----

// Integer `indices` as int64 in [0, size). Any other value fails the call; with `wrap`, -size to -1 count from the end.
node *graph_checked_index(kiln_graph *g, node *indices, dim size, bool wrap);
// int64 zeros, whose use fails the call with the static `message` if any element of the bool `condition` is true.
node *graph_forbid(kiln_graph *g, node *condition, const char *message);
// result[p] = x[indices[p], p]: x has one more axis than `indices`, in front. Indices must be int64 and in range.
node *graph_gather(kiln_graph *g, node *x, node *indices);
// x, with updates[p] combined by `op` into the element at p with its index along `axis` replaced by indices[p], in
// order. `indices` and `updates` have x's shape except along `axis`. Indices must be int64 and in range.
node *graph_scatter(kiln_graph *g, kiln_op op, node *x, node *indices, node *updates, int axis);
// The int64 indices of the `count` largest or smallest elements along `axis`, in that order. Equal elements keep their
// order, and NaN is larger than any number.
node *graph_top_indices(kiln_graph *g, node *x, int axis, dim count, bool largest);

#endif
