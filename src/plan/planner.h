// What the passes of the planner share. planner.c runs them in the order below.
//
// Some nodes are chosen to be stored in buffers. Each store is a root: lowering it computes the node from buffers, with
// every node between them inlined. Roots then join into groups, and each group becomes a kernel.
//
// A pass that fails leaves its error in the graph and returns false.
#ifndef KILN_PLAN_PLANNER_H
#define KILN_PLAN_PLANNER_H

#include "kernel/schedule.h"
#include "plan/plan.h"

typedef LIST(int) int_list;

enum buffer_kind { BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_WEIGHT, BUFFER_TEMPORARY, BUFFER_IN_BAND };

struct buffer {
  enum buffer_kind kind;
  kiln_dtype dtype;
  dim count;
  node *origin;              // Of a weight: a NODE_WEIGHT, or what folding computes.
  int_list writers, readers; // Roots.
  bool unneeded;             // A temporary that only its own kernel reads.
  struct location location;
};

enum root_kind {
  ROOT_COMPUTE, // Fills the node's own buffer.
  ROOT_COPY,    // Puts a value somewhere else: in an output, a variable or part of a concatenation.
  ROOT_SCATTER, // Combines a scatter's updates into its buffer.
};

struct root {
  enum root_kind kind;
  node *value;
  int buffer;
  dim offset;
  const dim *strides; // NULL for dense.
  int group;
};

// Element (outer * moved + m) * inner + i lies at (outer * inner + i) * moved + m. Zeroed for row-major order.
struct layout_choice {
  dim moved, inner;
};

struct node_plan {
  bool folded, stored;
  struct layout_choice layout;
  int buffer; // NONE until it has one.
};

// Consecutive steps that run together, block by block.
struct band {
  int step_count, digit_count;
  const dim *counts; // The radices of a block's number.
  dim rows;          // That the blocks share out.
  dim scratch_bytes;
};

// The same kernel on another schedule, for the calls in which the margin is not negative.
struct variant {
  struct kernel kernel;
  dim margin;
};

// One kernel launch.
struct step {
  struct kernel kernel;
  LIST(struct variant) variants; // The first that suits a call runs in the kernel's place.
  double cycles;
  const int *buffers;        // Once the kernel numbers its own buffers: the planner's number for each.
  const node *const *checks; // For each of its fault numbers.
  size_t check_count;
  const struct band *band;     // May be NULL.
  struct step_summary summary; // For the first step of a band, of all of it.
};

struct planner {
  kiln_graph *graph;
  const struct plan_options *options;
  struct arena arena;

  bool folds; // This plan computes the weights of another.

  struct port *ports; // The inputs, then the outputs.
  node **results;     // For each port, the value that a call leaves in it, or NULL.
  size_t input_count, port_count;
  LIST(node *) live;           // In order of id.
  const int *uses;             // By id: how often live nodes and results use each node.
  struct node_plan *nodes;     // By id.
  LIST(struct buffer) buffers; // The inputs, the outputs, then the rest.
  LIST(struct root) roots;     // In an order in which they could run one by one.
  LIST(int_list) groups;       // Of roots, in running order.
  LIST(struct step) steps;
  dim arena_bytes;
  int_list weights; // The buffers that some step reads.
  size_t weight_bytes;
};

static inline node *without_reshape(node *n) { return n->kind == NODE_RESHAPE ? n->operands[0] : n; }
static inline bool is_weight(const struct planner *p, const node *n) {
  return n->kind == NODE_WEIGHT || p->nodes[n->id].folded;
}
// Whether no step computes it.
static inline bool is_source(const struct planner *p, const node *n) {
  return n->operand_count == 0 || is_weight(p, n);
}
static inline bool has_layout(struct layout_choice layout) { return !dim_is(layout.moved, 0); }

// ---- The passes ----

bool simplify(struct planner *p);
bool choose_folded_nodes(struct planner *p);
void choose_layouts(struct planner *p);
bool choose_stored_nodes(struct planner *p);
bool make_roots(struct planner *p);
bool fuse_roots(struct planner *p);
bool make_steps(struct planner *p);
bool form_bands(struct planner *p);
bool finish_steps(struct planner *p);
bool place_buffers(struct planner *p);
kiln_status tune_steps(struct planner *p, kiln_error *err); // Its failure is not the graph's.

// ---- planner.c ----

// Each runs the passes: for the graph's ports, or to compute constant values. The caller frees p->arena in any case.
kiln_status planner_run(struct planner *p, kiln_error *err);
kiln_status planner_run_folding(struct planner *p, node *const *values, size_t count, kiln_error *err);
// Fills p->live and p->uses.
bool find_live_nodes(struct planner *p);

// ---- divisions.c ----

// A node with n's value, to within the rules for divisions. NULL in gives NULL out.
node *replace_division(kiln_graph *g, node *n);

// ---- few_rows.c ----

// For a step whose kernel numbers its own buffers.
bool add_few_row_variants(struct planner *p, struct step *step);

// ---- narrow.c ----

// A node with n's value, which is n unless it is a weight. NULL in gives NULL out.
node *narrow_weight(const struct planner *p, node *n);
// Whether it is a cast that kernels should do for themselves, though it could be folded.
bool is_widened_weight(const struct planner *p, const node *n);

// ---- tied.c ----

// A node with the value of `fresh`, which is what `n` has been rebuilt as. NULL in gives NULL out.
node *share_tied_table(struct planner *p, const node *n, node *fresh);

// ---- regroup.c ----

// A node with n's value, which is n unless it reduces or contracts. NULL in gives NULL out.
node *regroup_reduction(kiln_graph *g, const struct target *target, node *n);
// A node with x's value that is sure to be stored.
node *stored_copy(kiln_graph *g, node *x);

// ---- layout.c, pack.c, memory.c and summary.c ----

// The axes of a view that move along these axes of its operand.
axis_set viewing_axes(const node *view, axis_set operand_axes);
void layout_strides(const struct planner *p, const node *n, dim *strides);
// [batch][panel][depth][width], of a matrix with `batch_rank` batch axes, then those of its depth, then its columns.
node *cut_into_panels(kiln_graph *g, node *matrix, int batch_rank, int64_t width);
// Makes a product that is scheduled for a packed right operand read one.
bool pack_weight(struct planner *p, struct kernel *k);
dim aligned_bytes(struct dim_pool *pool, const struct buffer *buffer);
// Such as "add_sum_sub_mul".
const char *kernel_name(struct planner *p, const struct kernel *k);
// For a kernel that still numbers buffers as the planner does.
struct step_summary summarise(struct planner *p, const struct kernel *k);

// ---- roots.c ----

int add_buffer(struct planner *p, struct buffer buffer); // NONE on failure.
// The buffer that holds an input, a weight or a stored node. NONE on failure.
int buffer_of(struct planner *p, node *n);

// ---- lower.c ----

struct lowered {
  struct kernel kernel; // Its instructions number buffers as the planner does.
  LIST(const node *) checks;
  // After a failure: the node whose axes cut across the kernel's, which has to be stored. NULL if the roots do not fit
  // one box.
  node *blocker;
};

// Lowers roots, given in running order, to one analysed kernel in `arena`.
bool lower_roots(struct planner *p, const struct root *roots, size_t count, struct arena *arena, struct lowered *out);
// The same for roots given by number.
bool lower_group(struct planner *p, int_list group, struct arena *arena, struct lowered *out);

#endif
