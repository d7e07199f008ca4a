// Gives buffers to the stored nodes and lists the stores that fill them.
#include "plan/planner.h"

int add_buffer(struct planner *p, struct buffer buffer) {
  if (LIST_PUSH(&p->arena, &p->buffers, buffer)) return (int)p->buffers.count - 1;
  graph_no_memory(p->graph);
  return NONE;
}

int buffer_of(struct planner *p, node *n) {
  if (n->kind == NODE_APPEND) n = n->operands[0];
  if (n->kind == NODE_INPUT) return (int)n->port;
  struct buffer fresh = {
      .kind = is_weight(p, n) ? BUFFER_WEIGHT : BUFFER_TEMPORARY, .dtype = n->dtype, .count = n->count};
  if (fresh.kind == BUFFER_WEIGHT) fresh.origin = n;
  int *buffer = &p->nodes[n->id].buffer;
  if (*buffer == NONE) *buffer = add_buffer(p, fresh);
  return *buffer;
}

// Any position can find an element in a buffer that is in row-major order. False if the node is in one already.
static bool store_plainly(struct node_plan *plan) {
  if (plan->stored && !has_layout(plan->layout)) return false;
  plan->stored = true;
  plan->layout = (struct layout_choice){0};
  return true;
}

// Lowers the root on trial, and stores each node that stands in the way. Those come earlier, so their turn is to come.
static bool add_root(struct planner *p, struct root root) {
  struct arena scratch = {0};
  struct lowered lowered;
  while (graph_ok(p->graph) && !lower_roots(p, &root, 1, &scratch, &lowered)) {
    if (!lowered.blocker || !store_plainly(&p->nodes[lowered.blocker->id])) {
      graph_fail(p->graph, KILN_UNIMPLEMENTED, "%s: its indexing is too complex for a kernel",
                 root.value->label ? root.value->label : "a node");
    }
  }
  arena_free(&scratch);
  return graph_ok(p->graph) && (LIST_PUSH(&p->arena, &p->roots, root) || graph_no_memory(p->graph));
}

// A concatenation's parts end where it does. What is appended starts at its bound.
static bool add_part_roots(struct planner *p, const node *concat, int buffer) {
  struct dim_pool *pool = &p->graph->dims;
  dim *strides = ARENA_NEW(&p->arena, dim, concat->rank);
  if (!strides) return graph_no_memory(p->graph);
  layout_strides(p, concat, strides);
  bool appends = concat->kind == NODE_APPEND;
  dim start = concat->shape[concat->axis];
  for (size_t i = concat->operand_count; i-- > appends;) {
    node *part = concat->operands[i];
    start = appends ? concat->bound : dim_sub(pool, start, part->shape[concat->axis]);
    if (!add_root(p, (struct root){ROOT_COPY, part, buffer, dim_mul(pool, start, strides[concat->axis]), strides, 0}))
      return false;
  }
  return true;
}

static bool add_node_roots(struct planner *p, node *n) {
  int buffer = buffer_of(p, n);
  if (n->kind == NODE_CONCAT || n->kind == NODE_APPEND) return add_part_roots(p, n, buffer);
  if (n->kind != NODE_SCATTER) return add_root(p, (struct root){.kind = ROOT_COMPUTE, .value = n, .buffer = buffer});
  return add_root(p, (struct root){.kind = ROOT_SCATTER, .value = n, .buffer = buffer}) &&
         add_root(p, (struct root){.kind = ROOT_COPY, .value = n->operands[0], .buffer = buffer});
}

static bool add_port_buffers(struct planner *p) {
  for (size_t i = 0; i < p->port_count; i++) {
    const struct port *port = &p->ports[i];
    struct buffer buffer = {.kind = i < p->input_count ? BUFFER_INPUT : BUFFER_OUTPUT, .dtype = port->dtype};
    buffer.count = dim_product(&p->graph->dims, port->shape, port->rank);
    if (add_buffer(p, buffer) == NONE) return false;
    if (buffer.kind == BUFFER_INPUT || !p->results[i]) continue;
    // An output is computed where it is wanted, unless another output has the same node.
    struct node_plan *plan = &p->nodes[without_reshape(p->results[i])->id];
    if (!plan->stored || plan->buffer != NONE) continue;
    // A convolution gains more by its own order than a transposing copy costs.
    if (has_layout(plan->layout) && without_reshape(p->results[i])->kind == NODE_CONTRACT) continue;
    plan->buffer = (int)i;
    store_plainly(plan);
  }
  return true;
}

static bool add_copy_to_port(struct planner *p, size_t result) {
  node *value = p->results[result];
  if (!value || p->nodes[without_reshape(value)->id].buffer == (int)result) return true;
  return add_root(
      p, (struct root){.kind = ROOT_COPY, .value = value, .buffer = (int)result, .strides = p->ports[result].strides});
}

// Roots are made last first. Variables change after all else, since every read must see their old contents.
bool make_roots(struct planner *p) {
  if (!add_port_buffers(p)) return false;
  size_t inputs = p->input_count;
  for (size_t i = inputs; i-- > 0;) {
    if (!add_copy_to_port(p, i)) return false;
  }
  for (size_t i = p->port_count; i-- > inputs;) {
    if (!add_copy_to_port(p, i)) return false;
  }
  for (size_t i = p->live.count; i-- > 0;) {
    if (p->nodes[p->live.items[i]->id].stored && !add_node_roots(p, p->live.items[i])) return false;
  }
  for (size_t i = 0; i < p->roots.count / 2; i++) {
    struct root *front = &p->roots.items[i], *back = &p->roots.items[p->roots.count - 1 - i], swapped = *front;
    *front = *back;
    *back = swapped;
  }
  return true;
}
