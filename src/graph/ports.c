// Inputs, outputs, variables and weights.
#include <stdio.h>
#include <string.h>

#include "graph/graph.h"

static bool make_port(kiln_graph *g, const char *role, const char *name, kiln_dtype dtype, int rank, const dim *shape,
                      struct port *out) {
  if (!name) return graph_fail(g, KILN_INVALID_ARGUMENT, "an %s's name is NULL", role);
  const char *outer_label = g->label;
  g->label = arena_printf(&g->arena, "%s '%s'", role, name);
  if (rank > KILN_MAX_RANK) {
    graph_fail(g, KILN_RESOURCE_EXHAUSTED, "rank %d is past the limit of %d", rank, KILN_MAX_RANK);
  }
  bool sound = graph_check_shape(g, dtype, rank, shape);
  g->label = outer_label;
  if (!sound) return false;
  *out = (struct port){.name = arena_string(&g->arena, name), .dtype = dtype, .rank = rank};
  out->shape = arena_copy(&g->arena, shape, rank, sizeof *shape);
  return (out->name && out->shape) || graph_no_memory(g);
}

static node *view_with_strides(kiln_graph *g, struct port *port, size_t number) {
  dim *strides = ARENA_NEW(&g->arena, dim, port->rank);
  if (!strides) return graph_no_memory(g);
  for (int i = 0; i < port->rank - 1; i++) {
    const char *name = arena_printf(&g->arena, "stride %d of '%s'", i, port->name);
    if (!name) return graph_no_memory(g);
    strides[i] = dim_symbol(&g->dims, name);
  }
  strides[port->rank - 1] = kiln_size(1);
  port->strides = strides;
  // The memory's length is not known. Its size here is unlike any other, so that no view of it passes for the whole.
  dim span = dim_mul(&g->dims, dim_add(&g->dims, port->shape[0], kiln_size(1)), strides[0]);
  node *memory =
      graph_add(g, (node){.kind = NODE_INPUT, .dtype = port->dtype, .rank = 1, .shape = &span, .port = number});
  return graph_view(g, memory, port->rank, port->shape, &(struct affine){.steps = strides});
}

static node *add_input(kiln_graph *g, const char *name, kiln_dtype dtype, int rank, const dim *shape, bool strided) {
  struct graph_port input = {0};
  if (!graph_ok(g) || !make_port(g, "input", name, dtype, rank, shape, &input.port)) return NULL;
  if (table_get(&g->input_names, name, strlen(name))) {
    return graph_fail(g, KILN_INVALID_ARGUMENT, "two inputs are named '%s'", name);
  }
  node dense = {.kind = NODE_INPUT, .dtype = dtype, .rank = rank, .shape = shape, .port = g->inputs.count};
  input.value = graph_add(g, dense);
  if (input.value && strided && rank > 1 && !dim_is(input.value->count, 0) && !dim_is(input.value->count, 1)) {
    input.value = view_with_strides(g, &input.port, dense.port);
  }
  if (!input.value) return NULL;
  if (!LIST_PUSH(&g->arena, &g->inputs, input) ||
      !table_put(&g->input_names, &g->arena, name, strlen(name), input.value)) {
    return graph_no_memory(g);
  }
  return input.value;
}

kiln_value *kiln_input(kiln_graph *graph, const char *name, kiln_dtype dtype, int rank, const kiln_dim *shape) {
  return add_input(graph, name, dtype, rank, shape, false);
}

kiln_value *kiln_strided_input(kiln_graph *graph, const char *name, kiln_dtype dtype, int rank, const kiln_dim *shape) {
  return add_input(graph, name, dtype, rank, shape, true);
}

static void add_output(kiln_graph *g, const char *name, kiln_dtype dtype, int rank, const dim *shape, node *value) {
  struct graph_port output = {.value = value};
  if (!graph_ok(g) || !make_port(g, "output", name, dtype, rank, shape, &output.port)) return;
  output.port.fake = !value;
  if (!LIST_PUSH(&g->arena, &g->outputs, output)) graph_no_memory(g);
}

void kiln_output(kiln_graph *graph, const char *name, kiln_value *value) {
  if (graph_accepts(graph, value)) add_output(graph, name, value->dtype, value->rank, value->shape, value);
}

void graph_fake_output(kiln_graph *g, const char *name, kiln_dtype dtype, int rank, const dim *shape) {
  add_output(g, name, dtype, rank, shape, NULL);
}

void kiln_assign(kiln_graph *graph, kiln_value *input, kiln_value *value) {
  if (!graph_accepts(graph, input) || !graph_accepts(graph, value)) return;
  const node *memory = input->kind == NODE_VIEW ? input->operands[0] : input;
  struct graph_port *port = memory->kind == NODE_INPUT ? &graph->inputs.items[memory->port] : NULL;
  if (!port || port->value != input) {
    graph_fail(graph, KILN_INVALID_ARGUMENT, "only an input can be assigned to");
  } else if (value->dtype != input->dtype) {
    graph_fail(graph, KILN_INVALID_ARGUMENT, "input '%s' is %s, but the value assigned to it is %s", port->port.name,
               kiln_dtype_name(input->dtype), kiln_dtype_name(value->dtype));
  } else {
    port->assigned = graph_expect_shape(graph, value, input->rank, input->shape);
    port->port.assigned = true;
  }
}

node *graph_append(kiln_graph *g, node *input, node *part, int axis, dim start) {
  if (!graph_accepts(g, part)) return NULL;
  const node *place = kiln_slice(g, input, axis, start, kiln_value_dim(part, axis), 1);
  if (!place) return NULL;
  g->inputs.items[input->port].port.assigned = true;
  return graph_add(g, (node){.kind = NODE_APPEND,
                             .dtype = input->dtype,
                             .rank = input->rank,
                             .shape = input->shape,
                             .axis = axis,
                             .bound = start,
                             .operands = (node *[]){input, graph_expect_shape(g, part, place->rank, place->shape)},
                             .operand_count = 2});
}

node *graph_weight(kiln_graph *g, kiln_dtype dtype, int rank, const dim *shape, const void *data) {
  if (!graph_check_shape(g, dtype, rank, shape)) return NULL;
  if (!dim_is(dim_product(&g->dims, shape, rank), 1)) {
    return graph_add(g, (node){.kind = NODE_WEIGHT, .dtype = dtype, .rank = rank, .shape = shape, .data = data});
  }
  uint64_t bits = 0;
  memcpy(&bits, data, kiln_dtype_size(dtype));
  return graph_fill(g, dtype, dtype == KILN_BOOL ? bits != 0 : bits, rank, shape);
}

bool graph_own(kiln_graph *g, void (*release)(void *state), void *state) {
  if (g && LIST_PUSH(&g->arena, &g->belongings, (struct belonging){release, state})) return true;
  release(state);
  return graph_no_memory(g);
}

kiln_value *kiln_constant(kiln_graph *graph, const kiln_tensor *tensor) {
  if (!tensor || tensor->strides || tensor->rank < 0 || tensor->rank > KILN_MAX_RANK) {
    return graph_fail(graph, KILN_INVALID_ARGUMENT, "a constant must be a dense tensor of rank %d or less",
                      KILN_MAX_RANK);
  }
  dim shape[KILN_MAX_RANK];
  for (int i = 0; i < tensor->rank; i++) shape[i] = kiln_size(tensor->shape[i]);
  if (!graph_check_shape(graph, tensor->dtype, tensor->rank, shape)) return NULL;
  size_t count = (size_t)dim_product(&graph->dims, shape, tensor->rank).constant;
  if (count && !tensor->data) return graph_fail(graph, KILN_INVALID_ARGUMENT, "a constant's data is NULL");
  const void *data = arena_copy(&graph->arena, tensor->data, count, kiln_dtype_size(tensor->dtype));
  return data ? graph_weight(graph, tensor->dtype, tensor->rank, shape, data) : graph_no_memory(graph);
}

kiln_status graph_check_complete(kiln_graph *g, kiln_error *err) {
  TRY(kiln_graph_status(g, err));
  bool *bound = ARENA_NEW(&g->arena, bool, g->dims.symbol_count + 1);
  if (!bound) return kiln_no_memory(err);
  for (size_t i = 0; i < g->inputs.count; i++) {
    const struct port *port = &g->inputs.items[i].port;
    for (int axis = 0; axis < port->rank; axis++) {
      bound[1 + dim_as_symbol(&g->dims, port->shape[axis])] = true;
      if (port->strides) bound[1 + dim_as_symbol(&g->dims, port->strides[axis])] = true;
    }
  }
  for (size_t i = 0; i < g->dims.atoms.count; i++) {
    const struct dim_atom *atom = &g->dims.atoms.items[i];
    if (atom->kind != ATOM_SYMBOL || bound[1 + atom->number]) continue;
    return kiln_fail(err, KILN_INVALID_ARGUMENT,
                     "symbol '%s' is not the size of any input's axis, so no call could set it", atom->name);
  }
  return KILN_OK;
}
