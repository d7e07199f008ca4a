// The model's inputs and outputs: as declared, and as the facts of a call fix them.
#include <string.h>

#include "import/onnx/op.h"

// The text of a size that has no name, and so is tied to no other.
static const char unnamed[] = "?";

static const char *size_text(struct arena *arena, const Onnx__Size *size) {
  if (size->has_value && size->value >= 0) return arena_printf(arena, "%" PRId64, size->value);
  bool is_number = strspn(size->name, "-0123456789") == strlen(size->name);
  return is_number || onnx_find_word("? * None unk", size->name) >= 0 ? unnamed : arena_string(arena, size->name);
}

static const char *other_kind(const Onnx__Type *type) {
  if (!type) return NULL;
  if (type->has_sequence) return "sequences";
  if (type->has_map) return "maps";
  if (type->has_sparse) return "sparse tensors";
  return type->has_maybe ? "optional values" : NULL;
}

bool onnx_declares_type(const Onnx__Value *value) {
  return value->type && value->type->tensor && value->type->tensor->element;
}

static bool declare(struct onnx_reader *r, const char *role, const Onnx__Value *value, struct declared_port *port) {
  kiln_graph *g = r->g;
  g->label = arena_printf(&g->arena, "%s '%.200s'", role, value->name);
  *port = (struct declared_port){arena_string(&r->out->arena, value->name), .rank = -1};
  if (!port->name) return graph_no_memory(g);
  if (other_kind(value->type)) return onnx_unsupported(g, "%s are not supported", other_kind(value->type));
  const Onnx__TensorType *tensor = value->type ? value->type->tensor : NULL;
  if (tensor && tensor->element && !onnx_dtype(g, tensor->element, &port->dtype)) return false;
  if (!tensor || !tensor->shape) return true;
  if (!onnx_check_axis_count(g, tensor->shape->n_sizes)) return false;
  port->rank = (int)tensor->shape->n_sizes;
  for (int axis = 0; axis < port->rank; axis++) {
    const Onnx__Size *size = tensor->shape->sizes[axis];
    port->shape[axis] = size->has_value && size->value >= 0 ? size->value : -1;
    port->shape_text[axis] = size_text(&r->out->arena, size);
    if (!port->shape_text[axis]) return graph_no_memory(g);
  }
  return true;
}

bool onnx_declare_ports(struct onnx_reader *r) {
  const Onnx__Graph *graph = r->model->graph;
  struct imported *out = r->out;
  out->inputs = ARENA_NEW(&out->arena, struct declared_port, graph->n_inputs);
  out->needs = ARENA_NEW(&out->arena, struct input_need, graph->n_inputs);
  out->outputs = ARENA_NEW(&out->arena, struct declared_port, graph->n_outputs);
  if (!out->inputs || !out->needs || !out->outputs) return graph_no_memory(r->g);
  if (!graph->n_outputs) return onnx_invalid(r->g, "the graph has no outputs");

  // Older models list their weights among the inputs.
  struct table weights = {0};
  for (size_t i = 0; i < graph->n_initializers; i++) {
    const char *name = graph->initializers[i]->name;
    if (!table_put(&weights, &r->arena, name, strlen(name), r)) return graph_no_memory(r->g);
  }
  for (size_t i = 0; i < graph->n_inputs; i++) {
    if (table_get(&weights, graph->inputs[i]->name, strlen(graph->inputs[i]->name))) continue;
    struct declared_port *port = &out->inputs[out->input_count];
    if (!declare(r, "input", graph->inputs[i], port)) return false;
    if (!onnx_declares_type(graph->inputs[i])) return onnx_invalid(r->g, "its type is not declared");
    if (r->fixed) out->needs[out->input_count] = r->fixed->needs[out->input_count];
    out->input_count++;
  }
  for (; out->output_count < graph->n_outputs; out->output_count++) {
    if (!declare(r, "output", graph->outputs[out->output_count], &out->outputs[out->output_count])) return false;
  }
  r->g->label = NULL;
  return true;
}

// ---- Inputs ----

// The named sizes of the inputs.
struct size_names {
  struct onnx_reader *reader;
  struct table fixed;    // Of pointers to the sizes that the call gives them.
  struct table declared; // Those that are the whole of some input's size.
};

static bool is_named(const struct declared_port *port, int axis) {
  return axis < port->rank && port->shape[axis] < 0 && port->shape_text[axis] != unnamed;
}

static bool check_given(kiln_graph *g, const struct declared_port *port, const kiln_tensor *given) {
  if (given->dtype != port->dtype) {
    const char *found = kiln_dtype_name(given->dtype);
    return onnx_invalid(g, "input '%s' must be %s, but is %s", port->name, kiln_dtype_name(port->dtype),
                        found ? found : "of no known type");
  }
  if (given->rank < 0 || given->rank > KILN_MAX_RANK || (port->rank >= 0 && given->rank != port->rank)) {
    return onnx_invalid(g, "input '%s' cannot have rank %d", port->name, given->rank);
  }
  for (int axis = 0; axis < port->rank; axis++) {
    if (port->shape[axis] < 0 || port->shape[axis] == given->shape[axis]) continue;
    return onnx_invalid(g, "axis %d of input '%s' must have size %" PRId64 ", but has %" PRId64, axis, port->name,
                        port->shape[axis], given->shape[axis]);
  }
  return true;
}

static bool note_names(struct size_names *names, size_t input) {
  struct onnx_reader *r = names->reader;
  const struct declared_port *port = &r->out->inputs[input];
  const struct input_need *need = &r->out->needs[input];
  if (needs_anything(need) && !check_given(r->g, port, &r->fixed->inputs[input])) return false;
  for (int axis = 0; axis < port->rank; axis++) {
    if (!is_named(port, axis)) continue;
    const char *name = port->shape_text[axis];
    bool noted = table_put(&names->declared, &r->arena, name, strlen(name), r);
    if (noted && needs_size(need, axis) && !table_get(&names->fixed, name, strlen(name))) {
      noted = table_put(&names->fixed, &r->arena, name, strlen(name), (void *)&r->fixed->inputs[input].shape[axis]);
    }
    if (!noted) return graph_no_memory(r->g);
  }
  return true;
}

static dim named_size(const struct size_names *names, const char *name) {
  const int64_t *fixed = table_get(&names->fixed, name, strlen(name));
  return fixed ? kiln_size(*fixed) : kiln_symbol(names->reader->g, name);
}

// Names are free text. One that is a sum of other names, such as "past + sequence", is taken at its word. Nothing else
// is: exporters write "past + 1" on masks of any length.
static dim size_from_text(const struct size_names *names, const char *text) {
  kiln_graph *g = names->reader->g;
  char *terms = arena_string(&names->reader->arena, text), *rest = NULL;
  if (!terms) graph_no_memory(g);
  if (!terms || !strchr(text, '+')) return named_size(names, text);
  dim sum = kiln_size(0);
  int count = 0;
  for (char *term = strtok_r(terms, "+", &rest); term; term = strtok_r(NULL, "+", &rest), count++) {
    term += strspn(term, " ");
    size_t length = strlen(term);
    while (length && term[length - 1] == ' ') term[--length] = 0;
    if (!table_get(&names->declared, term, length)) return named_size(names, text);
    sum = kiln_dim_add(g, sum, named_size(names, term));
  }
  return count > 1 ? sum : named_size(names, text);
}

static dim input_size(const struct size_names *names, size_t input, int axis) {
  struct onnx_reader *r = names->reader;
  const struct declared_port *port = &r->out->inputs[input];
  if (is_named(port, axis)) return size_from_text(names, port->shape_text[axis]);
  if (axis < port->rank && port->shape[axis] >= 0) return kiln_size(port->shape[axis]);
  if (needs_size(&r->out->needs[input], axis)) return kiln_size(r->fixed->inputs[input].shape[axis]);
  const char *name = arena_printf(&r->arena, "%s.shape[%d]", port->name, axis);
  if (!name) graph_no_memory(r->g);
  return kiln_symbol(r->g, name);
}

static node *fixed_values(kiln_graph *g, const char *name, const kiln_tensor *given, const node *input) {
  dim shape[KILN_MAX_RANK];
  for (int axis = 0; axis < given->rank; axis++) shape[axis] = kiln_size(given->shape[axis]);
  if (!graph_expect_shape(g, (node *)input, given->rank, shape)) return NULL;
  int64_t count = dim_product(&g->dims, shape, given->rank).constant;
  if (count > IMPORT_MAX_FIXED_ELEMENTS) {
    return onnx_unsupported(g,
                            "shapes depend on the values of input '%s', which may therefore have at most %d elements",
                            name, IMPORT_MAX_FIXED_ELEMENTS);
  }
  if (count && !given->data) return onnx_invalid(g, "shapes depend on the values of input '%s', which has none", name);
  size_t size = kiln_dtype_size(given->dtype);
  char *dense = arena_zeroed(&g->arena, count, size);
  if (!dense) return graph_no_memory(g);
  for (int64_t i = 0; i < count; i++) {
    int64_t offset = given->strides ? 0 : i;
    for (int64_t axis = given->rank - 1, rest = i; given->strides && axis >= 0; rest /= given->shape[axis--]) {
      offset += rest % given->shape[axis] * given->strides[axis];
    }
    memcpy(dense + i * size, (const char *)given->data + offset * (int64_t)size, size);
  }
  return graph_weight(g, given->dtype, given->rank, shape, dense);
}

static bool add_input(const struct size_names *names, struct onnx_scope *scope, size_t input) {
  struct onnx_reader *r = names->reader;
  const struct declared_port *port = &r->out->inputs[input];
  if (r->rewrite) {
    node *made = r->rewrite->make_input(r->g, r->out->inputs, r->out->input_count, input);
    return onnx_define(r, scope, port->name, made);
  }
  int rank = port->rank >= 0 ? port->rank : r->fixed->inputs[input].rank;
  dim shape[KILN_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) shape[axis] = input_size(names, input, axis);
  node *value = kiln_input(r->g, port->name, port->dtype, rank, shape);
  if (value && r->out->needs[input].values) value = fixed_values(r->g, port->name, &r->fixed->inputs[input], value);
  return onnx_define(r, scope, port->name, value);
}

bool onnx_add_inputs(struct onnx_reader *r, struct onnx_scope *scope) {
  struct imported *out = r->out;
  bool lacks_rank = false;
  for (size_t i = 0; i < out->input_count; i++) {
    if (out->inputs[i].rank >= 0 || out->needs[i].rank) continue;
    out->needs[i].rank = lacks_rank = true;
  }
  if (lacks_rank) onnx_stop_for_needs(r);
  struct size_names names = {.reader = r};
  for (size_t i = 0; i < out->input_count && graph_ok(r->g); i++) note_names(&names, i);
  for (size_t i = 0; i < out->input_count && graph_ok(r->g); i++) add_input(&names, scope, i);
  return graph_ok(r->g);
}

// ---- Outputs ----

// Exporters declare scalars carelessly, and invent the names of sizes, so only plain contradictions count.
static bool contradicts(const struct declared_port *port, const node *value) {
  if (port->rank <= 0 || dim_is(value->count, 1)) return false;
  if (port->rank != value->rank) return true;
  for (int axis = 0; axis < port->rank; axis++) {
    dim size = value->shape[axis];
    if (port->shape[axis] >= 0 && dim_is_constant(size) && size.constant != port->shape[axis]) return true;
  }
  return false;
}

static void check_output(struct onnx_reader *r, const struct declared_port *port, const node *value) {
  kiln_graph *g = r->g;
  if (onnx_declares_type(r->model->graph->outputs[port - r->out->outputs]) && port->dtype != value->dtype) {
    onnx_invalid(g, "output '%s' is declared as %s, but the graph gives %s", port->name, kiln_dtype_name(port->dtype),
                 kiln_dtype_name(value->dtype));
  } else if (!r->fixed && contradicts(port, value)) {
    struct writer text = {0};
    for (int axis = 0; axis < port->rank; axis++) write_text(&text, "%s%s", axis ? ", " : "", port->shape_text[axis]);
    onnx_invalid(g, "output '%s' is declared with shape [%s], but the graph gives %s", port->name,
                 text.failed ? "?" : text.data, graph_shape_text(g, value->shape, value->rank));
    writer_free(&text);
  }
}

bool onnx_add_outputs(struct onnx_reader *r, const struct onnx_scope *scope) {
  for (size_t i = 0; i < r->out->output_count; i++) {
    const struct declared_port *port = &r->out->outputs[i];
    node *value = onnx_look_up(r, scope, port->name);
    if (!value) return false;
    check_output(r, port, value);
    kiln_output(r->g, port->name, value);
  }
  return graph_ok(r->g);
}
