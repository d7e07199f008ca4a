// What the parts of the HeTr importer share. Errors go into the graph, as with its builders.
#ifndef KILN_IMPORT_HETR_READER_H
#define KILN_IMPORT_HETR_READER_H

#include "graph/compose_layers.h"
#include "graph/formula.h"
#include "import/hetr/hetr.h"

struct axes {
  int rank;
  const Hetr__Axis *at[KILN_MAX_RANK];
  dim shape[KILN_MAX_RANK];
};

// A value whose axes have names. Both are NULL if there is none.
struct named {
  node *value;
  const struct axes *axes;
};

typedef LIST(struct op *) op_list;

struct op {
  struct span uuid;
  const Hetr__Op *message; // NULL if only edges name it.
  const struct rule *rule; // NULL if its type is unknown.
  op_list operands, prerequisites, items;
  struct op *replacement, *tensor, *fprop, *sender, *receiver;

  // Set by hetr_order().
  enum { UNSEEN, OPEN, CLOSED } state;
  bool runs_here;
  size_t round;  // The longest chain of transfers that leads to it, on any rank.
  size_t writes; // And of writes.
  size_t serial;

  const struct axes *axes; // As declared, or NULL.
  struct named result;
  struct named delivered; // For a send: what this rank has received of it.
  struct storage *storage;
};

// A transfer, in terms of the whole graph.
struct crossing {
  node *value; // For a receive, an input.
  int peer;
  uint64_t label;
  size_t round;
};

struct importer {
  kiln_graph *g;
  struct hetr_program *program; // Its first slots are the graph's inputs.
  int rank, rank_count;
  struct arena scratch;
  struct table ops;
  op_list returns, placeholders, order, stored;
  LIST(struct crossing) sends, receives;
  LIST(node *) results, printed;
  node *seed;
};

enum rule_trait {
  HAS_AXES = 1,     // It must declare its result's axes.
  WRITES = 2,       // To storage.
  SENDS = 4,        // It runs only on the ranks that send.
  RECEIVES = 8,     // What its `_send_node` sends.
  ALL_REDUCES = 16, // In two rounds.
  NEEDS_FPROP = 32, // The operands of that op, besides its attributes.
  SLICES = 64,
};

// `in` holds the operands' values. A result with no axes has the op's own.
typedef struct named op_builder(struct importer *im, struct op *op, const struct named *in);
// For a view: its operand, which held `whole`, once `part` has been written through it.
typedef node *op_writer(struct importer *im, struct op *op, struct named whole, node *part);

struct rule {
  const char *type;
  size_t operand_count;
  op_builder *build;
  unsigned traits;
  int detail; // For the builder.
  op_writer *write;
};

enum { MAX_OPERANDS = 2 };

// Each ends with a rule that has no type.
extern const struct rule hetr_arithmetic_rules[], hetr_view_rules[], hetr_layer_rules[], hetr_storage_rules[],
    hetr_transfer_rules[];

#define hetr_invalid(im, ...) graph_fail((im)->g, KILN_INVALID_ARGUMENT, __VA_ARGS__)
#define HETR_PUSH(im, list, ...) (LIST_PUSH(&(im)->scratch, list, __VA_ARGS__) || graph_no_memory((im)->g))
#define HETR_KEEP(im, list, ...) (LIST_PUSH(&(im)->program->arena, list, __VA_ARGS__) || graph_no_memory((im)->g))

static inline struct named unnamed(node *value) { return (struct named){value, NULL}; }

// ---- edges.c ----

// Joins the upload's ops by their edges, and lists the returns and placeholders.
bool hetr_link(struct importer *im, const struct hetr_upload *upload);
// Has errors name this op.
void hetr_label(struct importer *im, const struct op *op);

// ---- order.c ----

// Lists the ops that this rank runs, in the order in which they take effect.
bool hetr_order(struct importer *im);

// ---- attributes.c ----

// These are NULL if the attribute is absent or null.
const Hetr__Attribute *hetr_attribute(const struct op *op, const char *key);
const Hetr__Scalar *hetr_scalar(const struct op *op, const char *key);
const Hetr__Scalar *hetr_entry(const struct op *op, const char *map, const char *key);
const char *hetr_text(const Hetr__Scalar *scalar);
bool hetr_flag(const struct op *op, const char *key);
// The items of a list, or a lone scalar as a list of one.
size_t hetr_list(const struct op *op, const char *key, Hetr__Scalar *const **out);
// Each fails the graph if the scalar, which `what` names, is absent or unfit.
int64_t hetr_integer(struct importer *im, const Hetr__Scalar *scalar, const char *what, int64_t low, int64_t high);
node *hetr_number(struct importer *im, const Hetr__Scalar *scalar, const char *what, kiln_dtype dtype);
// A tensor or a scalar, as a constant.
node *hetr_constant(struct importer *im, const kiln_tensor *literal);
kiln_dtype hetr_dtype(struct importer *im, const struct op *op);

static inline struct named as_declared(struct importer *im, const struct op *op, node *value) {
  return unnamed(kiln_cast(im->g, value, hetr_dtype(im, op)));
}

// ---- axes.c ----

// Fails the graph if the attribute is absent.
const struct axes *hetr_axes(struct importer *im, const struct op *op, const char *key);
struct axes *hetr_copy_axes(struct importer *im, const struct axes *axes);
// Its place, or -1.
int hetr_find_axis(const struct axes *axes, const Hetr__Axis *axis);
// The places in `axes` of those in `wanted`, which must all be there.
axis_set hetr_axis_set(struct importer *im, const struct axes *axes, const struct axes *wanted);
// x with its axes where `axes` has them, repeated along the others.
node *hetr_arrange(struct importer *im, struct named x, const struct axes *axes);

// ---- views.c ----

struct box {
  dim first[KILN_MAX_RANK], count[KILN_MAX_RANK];
  int64_t step[KILN_MAX_RANK];
};

// The elements that a slice op takes from an operand with these axes.
bool hetr_slice_box(struct importer *im, const struct op *op, const struct axes *whole, struct box *out);

// ---- storage.c ----

// A new input of the graph, and the slot of the same number.
node *hetr_add_input(struct importer *im, struct hetr_slot slot, kiln_dtype dtype, int rank, const dim *shape);
// Appends a slot with the type of `value`, or gives HETR_NO_SLOT and fails the graph.
size_t hetr_add_slot(struct importer *im, struct hetr_slot slot, const node *value);
void hetr_declare_feeds(struct importer *im);
// Assigns to each variable what has been written to it.
void hetr_assign_variables(struct importer *im);

// ---- transfers.c ----

// Whether this rank is one of those that a send op sends from.
bool hetr_sends_here(struct importer *im, struct op *send);

// ---- random.c ----

op_builder hetr_random;

// ---- stages.c ----

// Cuts the graph at its transfers.
void hetr_make_stages(struct importer *im);

#endif
