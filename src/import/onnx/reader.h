// The state of reading one ONNX model. Errors go to the graph, and functions then give NULL or false.
#ifndef KILN_IMPORT_ONNX_READER_H
#define KILN_IMPORT_ONNX_READER_H

#include <inttypes.h>

#include "graph/compose_layers.h"
#include "import/import.h"
#include "import/protobuf.h"
#include "onnx.pb-c.h"

enum { ONNX_NEWEST_OPSET = 26 };

#define onnx_invalid(g, ...) graph_fail(g, KILN_INVALID_ARGUMENT, __VA_ARGS__)
#define onnx_unsupported(g, ...) graph_fail(g, KILN_UNIMPLEMENTED, __VA_ARGS__)

// One element of a value that is known before any call.
struct known {
  dim size;        // An integer or a bool. For a float it is 0, unless it is symbolic.
  double real;     // A constant float.
  int64_t divisor; // A symbolic float is size / divisor.
  dim excess;      // For a symbolic float: above 0 at the calls in which it, or a step on its way, is rounded.
};

struct onnx_reader {
  kiln_graph *g;
  struct arena arena;

  const Onnx__Model *model;
  int64_t opset;                    // Of the default domain; 0 if the model does not import it.
  struct table functions;           // Of struct onnx_function, by full name.
  struct table files;               // Of struct external_file, by location.
  LIST(const struct known *) known; // By node id: its elements, or NULL.

  const struct rewrite *rewrite;
  const struct specialisation *fixed;
  struct imported *out;
  bool needs_more; // The graph's error only stands for out->needs having grown.
};

struct onnx_function {
  const Onnx__Function *definition;
  enum { FUNCTION_UNSEEN, FUNCTION_ENTERED, FUNCTION_SURVEYED } state;
  size_t node_count; // With its own calls expanded.
};

// The names that the nodes of one graph or function can see.
struct onnx_scope {
  const struct onnx_scope *outer;
  struct table values;
  int64_t opset;
  int depth;
  const struct table *arguments; // Inside a function: the attributes of its call, by name.
};

// ---- model.c ----

// The result points into `bytes`, and has a graph.
kiln_status onnx_decode(struct span bytes, struct arena *arena, const Onnx__Model **out, kiln_error *err);

// ---- survey.c ----

// Finds the model's opset and functions, and refuses at once all the ops in it that are not supported.
bool onnx_survey(struct onnx_reader *r);
bool onnx_is_default_domain(const char *domain);
bool onnx_check_depth(kiln_graph *g, int depth);
int64_t onnx_function_opset(const struct onnx_reader *r, const Onnx__Function *function);
struct onnx_function *onnx_find_function(struct onnx_reader *r, const Onnx__Node *call);

// ---- ports.c ----

bool onnx_declares_type(const Onnx__Value *value);
// Fills in the declared ports of r->out.
bool onnx_declare_ports(struct onnx_reader *r);
bool onnx_add_inputs(struct onnx_reader *r, struct onnx_scope *scope);
bool onnx_add_outputs(struct onnx_reader *r, const struct onnx_scope *scope);

// ---- body.c ----

bool onnx_define(struct onnx_reader *r, struct onnx_scope *scope, const char *name, node *value);
node *onnx_look_up(struct onnx_reader *r, const struct onnx_scope *scope, const char *name);
// Builds the initializers and the nodes.
bool onnx_run_graph(struct onnx_reader *r, struct onnx_scope *scope, const Onnx__Graph *graph);

// ---- tensors.c ----

// The element type with this number in the standard.
bool onnx_dtype(kiln_graph *g, int64_t number, kiln_dtype *out);
bool onnx_check_axis_count(kiln_graph *g, size_t rank);
node *onnx_tensor(struct onnx_reader *r, const Onnx__Tensor *tensor);

// ---- external.c ----

// The `size` bytes of a tensor that is kept in another file. They live as long as the graph.
void onnx_index_files(struct onnx_reader *r, const struct model *model);
const void *onnx_external_data(struct onnx_reader *r, const Onnx__Tensor *tensor, size_t size);

// ---- known.c ----

// The most elements of a computed value that are worked out here.
enum { ONNX_MAX_KNOWN = IMPORT_MAX_FIXED_ELEMENTS };

// Element `index` of x, in row-major order, if it follows from constants and sizes.
bool onnx_known(struct onnx_reader *r, const node *x, int64_t index, struct known *out);
// Whether the elements of x would be known if its operands' were, and its sizes were constants.
bool onnx_could_know(const node *x);
// x, or the constant or the size that it is known to be.
node *onnx_fold(struct onnx_reader *r, node *x);

// ---- known_ops.c ----

bool onnx_knows_op(kiln_op op);
struct known onnx_known_from_bits(kiln_dtype dtype, uint64_t bits);
uint64_t onnx_known_to_bits(kiln_dtype dtype, struct known constant);
// `dtype` is that of the operands. These are false where the result has no expression.
bool onnx_known_apply(kiln_graph *g, kiln_op op, kiln_dtype dtype, const struct known *operands, struct known *out);
bool onnx_known_cast(kiln_graph *g, kiln_dtype from, kiln_dtype to, struct known *element);

// ---- known_floats.c ----

// An operation on floats of which one is symbolic.
bool onnx_known_fractions(kiln_graph *g, kiln_op op, kiln_dtype dtype, const struct known *operands, struct known *out);
// Notes that the symbolic x is now held in a float of this type.
void onnx_hold_in_float(kiln_graph *g, kiln_dtype dtype, struct known *x);
// Refuses the calls in which x is not what its expression says. For a float that is about to decide something.
void onnx_require_exact(kiln_graph *g, struct known *x);

// ---- needs.c: these stop the import, to ask for facts of a call or to refuse ----

// Asks for whatever would make the elements of x constants. `role` says what they decide.
void onnx_need_value(struct onnx_reader *r, const node *x, const char *role);
// True if the size is a constant. Otherwise asks for the inputs' sizes that it depends on.
bool onnx_need_size(struct onnx_reader *r, dim size);
void onnx_stop_for_needs(struct onnx_reader *r);

#endif
