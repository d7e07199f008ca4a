#include "graph/graph.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

kiln_graph *kiln_graph_create(void) { return calloc(1, sizeof(kiln_graph)); }

void kiln_graph_release(kiln_graph *graph) {
  if (!graph) return;
  for (size_t i = graph->belongings.count; i-- > 0;)
    graph->belongings.items[i].release(graph->belongings.items[i].state);
  arena_free(&graph->arena);
  dim_pool_free(&graph->dims);
  free(graph);
}

kiln_status kiln_graph_status(const kiln_graph *graph, kiln_error *err) {
  if (!graph) return kiln_no_memory(err);
  if (graph->error.status == KILN_OK) return dim_pool_status(&graph->dims, err);
  if (err) *err = graph->error;
  return graph->error.status;
}

static void describe(const kiln_graph *g, kiln_error *out, kiln_status status, const char *format, va_list args)
    PRINTF_LIKE(4, 0);

static void describe(const kiln_graph *g, kiln_error *out, kiln_status status, const char *format, va_list args) {
  error_vset(out, status, format, args);
  if (g->label) error_prefix(out, "%s", g->label);
}

// A size that failed reads as 0, so whatever follows from it is not the cause.
bool graph_ok(kiln_graph *g) {
  if (!g || g->error.status != KILN_OK) return false;
  if (dim_pool_status(&g->dims, &g->error) == KILN_OK) return true;
  if (g->label) error_prefix(&g->error, "%s", g->label);
  return false;
}

node *graph_fail(kiln_graph *g, kiln_status status, const char *format, ...) {
  if (!graph_ok(g)) return NULL;
  va_list args;
  va_start(args, format);
  describe(g, &g->error, status, format, args);
  va_end(args);
  return NULL;
}

node *graph_no_memory(kiln_graph *g) { return graph_fail(g, KILN_RESOURCE_EXHAUSTED, "out of memory"); }

bool graph_accepts(kiln_graph *g, const node *x) {
  if (x && x->graph == g) return graph_ok(g);
  graph_fail(g, KILN_INVALID_ARGUMENT, x ? "an operand belongs to another graph" : "an operand is NULL");
  return false;
}

void kiln_graph_label(kiln_graph *graph, const char *label) {
  if (!graph_ok(graph)) return;
  graph->label = label ? arena_string(&graph->arena, label) : NULL;
  if (label && !graph->label) graph_no_memory(graph);
}

kiln_dim kiln_symbol(kiln_graph *graph, const char *name) {
  if (!name) graph_fail(graph, KILN_INVALID_ARGUMENT, "a symbol's name is NULL");
  return name && graph_ok(graph) ? dim_symbol(&graph->dims, name) : kiln_size(0);
}

kiln_dim kiln_dim_add(kiln_graph *graph, kiln_dim a, kiln_dim b) {
  return graph_ok(graph) ? dim_add(&graph->dims, a, b) : kiln_size(0);
}

kiln_dim kiln_dim_mul(kiln_graph *graph, kiln_dim a, kiln_dim b) {
  return graph_ok(graph) ? dim_mul(&graph->dims, a, b) : kiln_size(0);
}

kiln_dim kiln_dim_div(kiln_graph *graph, kiln_dim a, kiln_dim b) {
  return graph_ok(graph) ? dim_div(&graph->dims, a, b) : kiln_size(0);
}

kiln_dtype kiln_value_dtype(const kiln_value *value) { return value->dtype; }

int kiln_value_rank(const kiln_value *value) { return value->rank; }

kiln_dim kiln_value_dim(const kiln_value *value, int axis) {
  if (axis < -value->rank || axis >= value->rank) return kiln_size(0);
  return value->shape[axis < 0 ? axis + value->rank : axis];
}

static const char *keep_text(kiln_graph *g, struct writer *text) {
  const char *kept = text->failed ? NULL : arena_string(&g->arena, text->data);
  writer_free(text);
  return kept ? kept : "?";
}

const char *graph_shape_text(kiln_graph *g, const dim *shape, int rank) {
  struct writer text = {0};
  shape_print(&text, &g->dims, shape, rank);
  return keep_text(g, &text);
}

const char *graph_dim_text(kiln_graph *g, dim d) {
  struct writer text = {0};
  dim_print(&text, &g->dims, d);
  return keep_text(g, &text);
}

static void require(kiln_graph *g, dim margin, const char *format, va_list args) PRINTF_LIKE(3, 0);

static void require(kiln_graph *g, dim margin, const char *format, va_list args) {
  if (!graph_ok(g) || dim_is_nonnegative(&g->dims, margin)) return;
  if (table_get(&g->known_requirements, &margin, sizeof margin)) return;
  kiln_error refusal;
  describe(g, &refusal, KILN_INVALID_ARGUMENT, format, args);
  if (dim_is_constant(margin)) {
    g->error = refusal;
    return;
  }
  char *message = arena_string(&g->arena, refusal.message);
  if (!message || !LIST_PUSH(&g->arena, &g->requirements, (struct requirement){margin, message}) ||
      !table_put(&g->known_requirements, &g->arena, &margin, sizeof margin, message)) {
    graph_no_memory(g);
  }
}

bool graph_require(kiln_graph *g, dim margin, const char *format, ...) {
  va_list args;
  va_start(args, format);
  require(g, margin, format, args);
  va_end(args);
  return graph_ok(g);
}

bool graph_require_equal(kiln_graph *g, dim a, dim b, const char *format, ...) {
  for (int side = 0; side < 2 && graph_ok(g); side++) {
    va_list args;
    va_start(args, format);
    require(g, side ? dim_sub(&g->dims, a, b) : dim_sub(&g->dims, b, a), format, args);
    va_end(args);
  }
  return graph_ok(g);
}

bool graph_axis(kiln_graph *g, int64_t axis, int rank, int *out) {
  bool inside = axis >= -rank && axis < rank;
  *out = inside ? (int)(axis < 0 ? axis + rank : axis) : 0;
  if (!inside) graph_fail(g, KILN_INVALID_ARGUMENT, "axis %" PRId64 " is outside rank %d", axis, rank);
  return inside;
}

bool graph_axes(kiln_graph *g, const int *axes, int count, int rank, axis_set *out) {
  *out = 0;
  if (count < 0 || (count && !axes)) return graph_fail(g, KILN_INVALID_ARGUMENT, "the list of axes is missing");
  for (int i = 0; i < count; i++) {
    int axis;
    if (!graph_axis(g, axes[i], rank, &axis)) return false;
    if (has_axis(*out, axis)) return graph_fail(g, KILN_INVALID_ARGUMENT, "axis %d is given twice", axis);
    *out |= axis_bit(axis);
  }
  return true;
}

bool graph_check_shape(kiln_graph *g, kiln_dtype dtype, int rank, const dim *shape) {
  if (!graph_ok(g)) return false;
  if (!kiln_dtype_name(dtype)) return graph_fail(g, KILN_INVALID_ARGUMENT, "%d is not an element type", (int)dtype);
  if (rank < 0 || (rank && !shape)) return graph_fail(g, KILN_INVALID_ARGUMENT, "the shape is missing");
  if (rank > GRAPH_MAX_RANK) {
    return graph_fail(g, KILN_RESOURCE_EXHAUSTED, "rank %d is past the limit of %d", rank, KILN_MAX_RANK);
  }
  int64_t bytes = sizeof(double); // Any value may be widened on its way.
  for (int i = 0; i < rank; i++) {
    if (!dim_is_nonnegative(&g->dims, shape[i]) &&
        !graph_require(g, shape[i], "shape %s has a negative size", graph_shape_text(g, shape, rank))) {
      return false;
    }
    if (dim_is_constant(shape[i]) && shape[i].constant && __builtin_mul_overflow(bytes, shape[i].constant, &bytes)) {
      return graph_fail(g, KILN_RESOURCE_EXHAUSTED, "shape %s has too many elements: its size overflows 64 bits",
                        graph_shape_text(g, shape, rank));
    }
  }
  return true;
}

size_t node_map_count(const node *n) {
  if (n->kind == NODE_INDEX) return 1;
  return n->kind == NODE_VIEW || n->kind == NODE_PAD ? (size_t)n->operands[0]->rank : 0;
}

static void write_identity(struct writer *key, const node *n) {
  uint64_t fields[] = {n->kind, n->dtype, n->rank, n->operand_count, n->op,
                       n->axis, n->axes,  n->bits, n->port,          (uintptr_t)n->data};
  for (size_t i = 0; i < COUNT_OF(fields); i++) write_int(key, (int64_t)fields[i]);
  if (n->kind == NODE_CHECK || n->kind == NODE_APPEND) write_bytes(key, &n->bound, sizeof n->bound);
  write_bytes(key, n->shape, n->rank * sizeof(dim));
  for (size_t i = 0; i < n->operand_count; i++) write_int(key, (int64_t)n->operands[i]->id);
  for (size_t i = 0; i < node_map_count(n); i++) {
    write_bytes(key, &n->maps[i].offset, sizeof(dim));
    write_bytes(key, n->maps[i].steps, n->rank * sizeof(dim));
  }
}

static node *copy_node(struct arena *arena, const node *draft) {
  node *n = arena_copy(arena, draft, 1, sizeof *n);
  struct affine *maps = arena_copy(arena, draft->maps, node_map_count(draft), sizeof *maps);
  if (!n || !maps) return NULL;
  for (size_t i = 0; i < node_map_count(draft); i++) {
    maps[i].steps = arena_copy(arena, maps[i].steps, draft->rank, sizeof(dim));
    if (!maps[i].steps) return NULL;
  }
  n->maps = maps;
  n->shape = arena_copy(arena, draft->shape, draft->rank, sizeof(dim));
  n->operands = (node **)arena_copy(arena, (const void *)draft->operands, draft->operand_count, sizeof(node *));
  return n->shape && n->operands ? n : NULL;
}

static node *add_new(kiln_graph *g, node draft, struct span key) {
  if (g->nodes.count >= GRAPH_MAX_NODES + g->planned_nodes) {
    return graph_fail(g, KILN_RESOURCE_EXHAUSTED, "the graph is past the limit of %d nodes", GRAPH_MAX_NODES);
  }
  draft.count = dim_product(&g->dims, draft.shape, draft.rank);
  draft.id = g->nodes.count;
  draft.label = g->label;
  draft.graph = g;
  node *n = copy_node(&g->arena, &draft);
  if (!n || !LIST_PUSH(&g->arena, &g->nodes, n) || !table_put(&g->known_nodes, &g->arena, key.data, key.size, n)) {
    return graph_no_memory(g);
  }
  return graph_ok(g) ? n : NULL;
}

node *graph_add(kiln_graph *g, node draft) {
  for (size_t i = 0; i < draft.operand_count; i++) {
    if (!graph_accepts(g, draft.operands[i])) return NULL;
  }
  if (!graph_check_shape(g, draft.dtype, draft.rank, draft.shape)) return NULL;
  // Nothing that is known to be empty needs computing.
  for (int i = 0; i < draft.rank && draft.kind != NODE_INPUT; i++) {
    if (!dim_is(draft.shape[i], 0)) continue;
    draft = (node){.kind = NODE_CONSTANT, .dtype = draft.dtype, .rank = draft.rank, .shape = draft.shape};
  }
  struct writer key = {0};
  write_identity(&key, &draft);
  node *n = key.failed ? graph_no_memory(g) : table_get(&g->known_nodes, key.data, key.size);
  if (!n && !key.failed) n = add_new(g, draft, writer_span(&key));
  writer_free(&key);
  return n;
}
