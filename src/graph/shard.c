#include "graph/shard.h"

#include "graph/compose_layers.h"
#include "graph/formula.h"

// Where a node has its rows: `axis` is [outer, rows, inner]. It is -1 if the node does not depend on the split inputs.
struct place {
  int axis;
  int64_t outer, inner;
};

static const struct place nowhere = {-1, 0, 0};

struct twin {
  bool live;
  struct place place;
  node *value; // In the shard: only its rows, if it has a place.
};

struct sharder {
  kiln_graph *g;
  const struct shard_request *request;
  int64_t *atoms;
  struct twin *twins; // By id.
};

static int64_t size_of(const struct sharder *s, dim size) {
  int64_t value = 0;
  if (!dim_evaluate(size, s->atoms, &value)) graph_fail(s->g, KILN_RESOURCE_EXHAUSTED, "a size overflows 64 bits");
  return value;
}

static int64_t product_of(const struct sharder *s, const node *n, int first, int end) {
  int64_t product = 1;
  for (int axis = first; axis < end; axis++) product *= size_of(s, n->shape[axis]);
  return product;
}

static struct place place_of(const struct sharder *s, const node *n) { return s->twins[n->id].place; }

static struct place refuse(const struct sharder *s, const char *reason) {
  graph_fail(s->g, KILN_INVALID_ARGUMENT, "it mixes the rows of the split inputs: %s", reason);
  return nowhere;
}

// ---- Following the rows ----

static struct place through_reshape(const struct sharder *s, const node *n, struct place from) {
  int64_t before = product_of(s, n->operands[0], 0, from.axis) * from.outer, rows = s->request->rows;
  for (int axis = 0; axis < n->rank; axis++) {
    int64_t size = size_of(s, n->shape[axis]);
    if (size % (before * rows) == 0) return (struct place){axis, before, size / (before * rows)};
    if (before % size != 0) break;
    before /= size;
  }
  return refuse(s, "its new shape cuts across them");
}

// Whether stepping along `axis` of a view runs through all the rows of its operand in order, and no other axis leaves
// the row.
static bool runs_through_rows(const struct sharder *s, const node *n, struct place from, int axis) {
  const struct affine *map = &n->maps[from.axis];
  int64_t size = size_of(s, n->shape[axis]), step = size_of(s, map->steps[axis]);
  int64_t lowest = size_of(s, map->offset), highest = lowest;
  for (int other = 0; other < n->rank; other++) {
    int64_t reach = other == axis ? 0 : size_of(s, map->steps[other]) * (size_of(s, n->shape[other]) - 1);
    *(reach < 0 ? &lowest : &highest) += reach;
  }
  for (int i = 0; i < n->operands[0]->rank; i++) {
    if (i != from.axis && size_of(s, n->maps[i].steps[axis])) return false;
  }
  return lowest >= 0 && highest < step && from.inner % step == 0 &&
         size == from.outer * s->request->rows * (from.inner / step);
}

static struct place through_view(const struct sharder *s, const node *n, struct place from) {
  for (int axis = 0; axis < n->rank; axis++) {
    if (!runs_through_rows(s, n, from, axis)) continue;
    return (struct place){axis, from.outer, from.inner / size_of(s, n->maps[from.axis].steps[axis])};
  }
  return refuse(s, "it selects, shifts or reorders them");
}

// The operands from `first` on have the same axes, and must agree.
static struct place shared_place(const struct sharder *s, const node *n, size_t first, struct place found) {
  for (size_t i = first; i < n->operand_count; i++) {
    struct place own = place_of(s, n->operands[i]);
    if (own.axis < 0) continue;
    if (found.axis >= 0 && (own.axis != found.axis || own.outer != found.outer)) {
      return refuse(s, "it pairs each with the others");
    }
    found = own;
  }
  return found;
}

static struct place follow(const struct sharder *s, const node *n) {
  if (n->kind == NODE_INPUT) return s->request->is_split[n->port] ? (struct place){0, 1, 1} : nowhere;
  if (!n->operand_count || !size_of(s, n->count)) return nowhere;
  struct place place = place_of(s, n->operands[0]);
  switch (n->kind) {
    case NODE_RESHAPE: return place.axis < 0 ? nowhere : through_reshape(s, n, place);
    case NODE_VIEW: return place.axis < 0 ? nowhere : through_view(s, n, place);
    case NODE_PAD:
      if (place.axis >= 0) return shared_place(s, n, 1, through_view(s, n, place));
      return place_of(s, n->operands[1]).axis < 0 ? nowhere : refuse(s, "it pads with them");
    case NODE_GATHER:
      if (place.axis == 0) return refuse(s, "it picks among them by index");
      if (place.axis > 0) place.axis--;
      return shared_place(s, n, 1, place);
    case NODE_REDUCE:
    case NODE_CONTRACT:
      place = shared_place(s, n, 1, place);
      if (has_axis(n->axes, place.axis)) return refuse(s, "it reduces over them");
      if (place.axis > 0) place.axis -= __builtin_popcount(n->axes & axes_between(0, place.axis));
      return place;
    case NODE_CONCAT:
    case NODE_SCATTER:
    case NODE_SCAN:
    case NODE_SORT:
      place = shared_place(s, n, 1, place);
      return place.axis == n->axis ? refuse(s, "it works along their axis") : place;
    default: return shared_place(s, n, 1, place);
  }
}

// ---- Building the shard ----

static void shard_shape(const struct sharder *s, const node *n, struct place place, dim *out) {
  for (int axis = 0; axis < n->rank; axis++) {
    out[axis] =
        kiln_size(axis == place.axis ? place.outer * s->request->count * place.inner : size_of(s, n->shape[axis]));
  }
}

// An operand as a user with its rows at `wanted` needs it. One that has every row is cut down to the shard's.
static node *operand_at(const struct sharder *s, const node *operand, struct place wanted) {
  const struct twin *twin = &s->twins[operand->id];
  node *x = twin->value;
  if (wanted.axis < 0 || twin->place.axis >= 0 || !x) return x;
  dim first = kiln_size(s->request->first * wanted.inner), count = kiln_size(s->request->count * wanted.inner);
  if (wanted.outer == 1) return kiln_slice(s->g, x, wanted.axis, first, count, 1);
  x = kiln_slice(s->g, graph_split_axis(s->g, x, wanted.axis, kiln_size(wanted.outer)), wanted.axis + 1, first, count,
                 1);
  return graph_merge_axes(s->g, x, wanted.axis, wanted.axis + 2);
}

// Where operand `index` would have the rows that `n` has at `place`.
static struct place place_in_operand(const node *n, size_t index, struct place place) {
  if (place.axis < 0) return place;
  if (n->kind == NODE_GATHER && index == 0) place.axis++;
  for (int axis = 0; (n->kind == NODE_REDUCE || n->kind == NODE_CONTRACT) && axis <= place.axis; axis++) {
    place.axis += has_axis(n->axes, axis);
  }
  return place;
}

// Known sizes allow shortcuts that the rest of the compiler counts on, so the builders that take them are used.
static node *add(kiln_graph *g, node draft) {
  node *x = draft.operand_count ? draft.operands[0] : NULL, *const *operands = draft.operands;
  switch (draft.kind) {
    case NODE_RESHAPE: return kiln_reshape(g, x, draft.rank, draft.shape);
    case NODE_VIEW: return graph_view(g, x, draft.rank, draft.shape, draft.maps);
    case NODE_PAD: return x && dim_is(x->count, 0) ? operands[1] : graph_add(g, draft);
    case NODE_CONCAT: return kiln_concat(g, operands, draft.operand_count, draft.axis);
    case NODE_REDUCE: return graph_reduce(g, draft.op, x, draft.axes, false);
    case NODE_CONTRACT: return graph_contract(g, x, operands[1], draft.axes);
    case NODE_SCATTER: return graph_scatter(g, draft.op, x, operands[1], operands[2], draft.axis);
    case NODE_SORT: return graph_top_indices(g, x, draft.axis, draft.shape[draft.axis], draft.op == KILN_GREATER);
    case NODE_SCAN: return dim_is(draft.shape[draft.axis], 1) ? x : graph_add(g, draft);
    default: return graph_add(g, draft);
  }
}

static node *remake(const struct sharder *s, const node *n, struct place place) {
  dim shape[GRAPH_MAX_RANK], steps[GRAPH_MAX_RANK][GRAPH_MAX_RANK];
  struct affine maps[GRAPH_MAX_RANK];
  shard_shape(s, n, place, shape);
  if (!size_of(s, n->count)) return graph_fill(s->g, n->dtype, 0, n->rank, shape);
  node **operands = ARENA_NEW(&s->g->arena, node *, n->operand_count);
  if (!operands) return graph_no_memory(s->g);
  for (size_t i = 0; i < n->operand_count; i++)
    operands[i] = operand_at(s, n->operands[i], place_in_operand(n, i, place));
  for (size_t i = 0; i < node_map_count(n); i++) {
    for (int axis = 0; axis < n->rank; axis++) steps[i][axis] = kiln_size(size_of(s, n->maps[i].steps[axis]));
    maps[i] = (struct affine){kiln_size(size_of(s, n->maps[i].offset)), steps[i]};
  }
  node draft = *n;
  draft.shape = shape;
  draft.operands = operands;
  draft.maps = maps;
  draft.bound = kiln_size(size_of(s, n->bound));
  return add(s->g, draft);
}

static bool bind_sizes(struct sharder *s, const kiln_graph *whole) {
  int64_t *symbols = ARENA_NEW(&s->g->arena, int64_t, whole->dims.symbol_count);
  s->atoms = ARENA_NEW(&s->g->arena, int64_t, whole->dims.atoms.count);
  if (!symbols || !s->atoms) return graph_no_memory(s->g);
  for (size_t i = 0; i < whole->inputs.count; i++) {
    const struct port *port = &whole->inputs.items[i].port;
    if (port->strides) return graph_fail(s->g, KILN_UNIMPLEMENTED, "input '%s' is strided", port->name);
    for (int axis = 0; axis < port->rank; axis++) {
      int symbol = dim_as_symbol(&whole->dims, port->shape[axis]);
      if (symbol >= 0) symbols[symbol] = s->request->inputs[i].shape[axis];
    }
  }
  return dim_bind(&whole->dims, symbols, s->atoms) ||
         graph_fail(s->g, KILN_RESOURCE_EXHAUSTED, "a size overflows 64 bits");
}

static void remake_live_nodes(struct sharder *s, const kiln_graph *whole) {
  for (size_t i = 0; i < whole->outputs.count; i++) {
    if (whole->outputs.items[i].value) s->twins[whole->outputs.items[i].value->id].live = true;
  }
  for (size_t i = 0; i < whole->inputs.count; i++) {
    const struct graph_port *input = &whole->inputs.items[i];
    struct twin *twin = &s->twins[input->value->id];
    dim shape[KILN_MAX_RANK];
    shard_shape(s, input->value, twin->place = follow(s, input->value), shape);
    twin->value = kiln_input(s->g, input->port.name, input->port.dtype, input->port.rank, shape);
    if (input->assigned) s->twins[input->assigned->id].live = true;
  }
  for (size_t id = whole->nodes.count; id-- > 0;) {
    const node *n = whole->nodes.items[id];
    for (size_t i = 0; s->twins[id].live && i < n->operand_count; i++) s->twins[n->operands[i]->id].live = true;
  }
  for (size_t id = 0; id < whole->nodes.count && graph_ok(s->g); id++) {
    const node *n = whole->nodes.items[id];
    if (!s->twins[id].live || n->kind == NODE_INPUT) continue;
    s->g->label = n->label;
    s->twins[id].place = follow(s, n);
    if (graph_ok(s->g)) s->twins[id].value = remake(s, n, s->twins[id].place);
  }
}

// `result` is NULL for a fake output.
static void add_result(const struct sharder *s, const char *name, const node *result, struct row_layout *layouts) {
  if (!result) {
    graph_fake_output(s->g, name, KILN_BOOL, 0, NULL);
    return;
  }
  struct place place = place_of(s, result);
  if (place.axis >= 0) {
    layouts[s->g->outputs.count] =
        (struct row_layout){product_of(s, result, 0, place.axis) * place.outer,
                            place.inner * product_of(s, result, place.axis + 1, result->rank)};
  }
  kiln_output(s->g, name, s->twins[result->id].value);
}

kiln_status graph_shard(const kiln_graph *whole, const struct shard_request *request, struct shard *out,
                        kiln_error *err) {
  *out = (struct shard){kiln_graph_create(), NULL};
  if (!out->graph) return kiln_no_memory(err);
  struct sharder s = {out->graph, request, .twins = ARENA_NEW(&out->graph->arena, struct twin, whole->nodes.count)};
  out->layouts = ARENA_NEW(&s.g->arena, struct row_layout, whole->outputs.count + whole->inputs.count);
  if (!s.twins || !out->layouts) return kiln_no_memory(err);
  if (bind_sizes(&s, whole)) remake_live_nodes(&s, whole);
  for (size_t i = 0; i < whole->outputs.count && graph_ok(s.g); i++) {
    add_result(&s, whole->outputs.items[i].port.name, whole->outputs.items[i].value, out->layouts);
  }
  for (size_t i = 0; i < whole->inputs.count && graph_ok(s.g); i++) {
    const struct graph_port *input = &whole->inputs.items[i];
    if (input->assigned) add_result(&s, input->port.name, input->assigned, out->layouts);
  }
  return kiln_graph_status(s.g, err);
}
