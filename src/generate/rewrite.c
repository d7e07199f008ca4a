#include "generate/rewrite.h"

#include <stdlib.h>
#include <string.h>

static const char window_name[] = "window of the caches";

enum input_role role_of_input(const char *name) {
  static const char *const names[] = {[ROLE_TOKENS] = "input_ids",
                                      [ROLE_MASK] = "attention_mask",
                                      [ROLE_POSITIONS] = "position_ids",
                                      [ROLE_BRANCH] = "use_cache_branch",
                                      [ROLE_WINDOW] = window_name};
  for (size_t role = 0; role < COUNT_OF(names); role++) {
    if (names[role] && strcmp(name, names[role]) == 0) return (enum input_role)role;
  }
  return strncmp(name, "past", strlen("past")) == 0 && layer_of_cache(name) >= 0 ? ROLE_CACHE : ROLE_UNKNOWN;
}

long layer_of_cache(const char *name) {
  name += strcspn(name, "0123456789");
  return *name ? strtol(name, NULL, 10) : -1;
}

struct sizes {
  dim batch, sequence, first, past, capacity, total;
};

static struct sizes sizes_of(kiln_graph *g) {
  struct sizes s = {.batch = kiln_symbol(g, "batch")};
  s.sequence = kiln_symbol(g, "sequence");
  s.first = kiln_symbol(g, "first");
  s.past = kiln_symbol(g, "past");
  s.capacity = kiln_symbol(g, "capacity");
  s.total = kiln_dim_add(g, s.past, s.sequence);
  return s;
}

// ---- Inputs ----

static node *refuse_input(kiln_graph *g, const struct declared_port *port, const char *demand) {
  return graph_fail(g, KILN_UNIMPLEMENTED, NOT_A_DECODER "input '%.200s' must %s", port->name, demand);
}

// The generator gives int64, whatever the model takes.
static node *make_rows(kiln_graph *g, const struct declared_port *port, dim batch, dim columns) {
  if (port->rank != 2 || port->shape[0] >= 0 || port->shape[1] >= 0)
    return refuse_input(g, port, "have two dynamic axes");
  return kiln_cast(g, kiln_input(g, port->name, KILN_INT64, 2, (dim[]){batch, columns}), port->dtype);
}

static node *make_cache(kiln_graph *g, const struct declared_port *port, const struct sizes *s) {
  dim shape[KILN_MAX_RANK] = {s->batch};
  int positions = 0, dynamic = 0;
  for (int axis = 1; axis < port->rank; axis++) {
    if (port->shape[axis] < 0) positions = axis;
    dynamic += port->shape[axis] <= 0;
    shape[axis] = port->shape[axis] < 0 ? s->capacity : kiln_size(port->shape[axis]);
  }
  if (!positions || dynamic != 1 || port->shape[0] >= 0)
    return refuse_input(g, port, "have two dynamic axes: the first, for the batch, and one for the past");
  return kiln_slice(g, kiln_input(g, port->name, port->dtype, port->rank, shape), positions, s->first, s->past, 1);
}

// A merged model always takes its branch with a past, which is empty at first.
static node *choose_past_branch(kiln_graph *g, const struct declared_port *port) {
  kiln_input(g, port->name, KILN_BOOL, 1, (dim[]){kiln_size(0)});
  return kiln_reshape(g, kiln_integer(g, KILN_BOOL, 1), 1, (dim[]){kiln_size(1)});
}

static bool has_role(const struct declared_port *ports, size_t count, enum input_role role) {
  for (size_t i = 0; i < count; i++) {
    if (role_of_input(ports[i].name) == role) return true;
  }
  return false;
}

static node *make_input(kiln_graph *g, const struct declared_port *ports, size_t count, size_t number) {
  if (number == 0 && !(has_role(ports, count, ROLE_TOKENS) && has_role(ports, count, ROLE_CACHE))) {
    return graph_fail(g, KILN_INVALID_ARGUMENT,
                      NOT_A_DECODER
                      "the model needs the inputs 'input_ids' and 'past_key_values.N.*'; "
                      "Optimum writes them for the task text-generation-with-past");
  }
  const struct declared_port *port = &ports[number];
  struct sizes s = sizes_of(g);
  switch (role_of_input(port->name)) {
    case ROLE_TOKENS:
    case ROLE_POSITIONS: return make_rows(g, port, s.batch, s.sequence);
    case ROLE_MASK: return make_rows(g, port, s.batch, s.total);
    case ROLE_CACHE: return make_cache(g, port, &s);
    case ROLE_BRANCH: return choose_past_branch(g, port);
    default: return graph_fail(g, KILN_UNIMPLEMENTED, NOT_A_DECODER "input '%.200s' is unknown", port->name);
  }
}

// ---- The graph ----

struct rewriter {
  kiln_graph *g;
  struct sizes sizes;
  node **replacements; // By id, for the nodes of the model. NULL where one stays.
  const bool *live;    // By id: those that the logits depend on.
  LIST(node *) appends;
};

static node *replaced(const struct rewriter *r, node *n) { return r->replacements[n->id] ? r->replacements[n->id] : n; }

static const char *name_of(const node *input) { return input->graph->inputs.items[input->port].port.name; }

static bool is_cache(const node *n) { return n->kind == NODE_INPUT && role_of_input(name_of(n)) == ROLE_CACHE; }

// The cache that `n` extends by the new positions, or NULL.
static node *cache_extended_by(const struct rewriter *r, const node *n) {
  if (n->kind != NODE_CONCAT || n->operand_count != 2 || n->operands[0]->kind != NODE_VIEW) return NULL;
  const struct sizes *s = &r->sizes;
  node *cache = n->operands[0]->operands[0];
  if (!is_cache(cache) || !dim_equal(n->shape[n->axis], s->total)) return NULL;
  return n->operands[0] == kiln_slice(r->g, cache, n->axis, s->first, s->past, 1) ? cache : NULL;
}

static node *append_in_place(struct rewriter *r, const node *concat, node *cache) {
  kiln_graph *g = r->g;
  const struct sizes *s = &r->sizes;
  if (g->inputs.items[cache->port].port.assigned)
    return graph_fail(g, KILN_UNIMPLEMENTED, NOT_A_DECODER "input '%s' is extended twice", name_of(cache));
  node *extended =
      graph_append(g, cache, replaced(r, concat->operands[1]), concat->axis, kiln_dim_add(g, s->first, s->past));
  if (!LIST_PUSH(&g->arena, &r->appends, extended)) return graph_no_memory(g);
  return kiln_slice(g, extended, concat->axis, s->first, s->total, 1);
}

static node *rebuild(struct rewriter *r, node *n) {
  node *cache = cache_extended_by(r, n);
  if (cache) return append_in_place(r, n, cache);
  size_t changed = 0;
  while (changed < n->operand_count && !r->replacements[n->operands[changed]->id]) changed++;
  if (changed == n->operand_count) return NULL;
  if (n->kind == NODE_VIEW) return graph_view(r->g, replaced(r, n->operands[0]), n->rank, n->shape, n->maps);
  if (n->kind == NODE_RESHAPE) return kiln_reshape(r->g, replaced(r, n->operands[0]), n->rank, n->shape);
  node **operands = ARENA_NEW(&r->g->arena, node *, n->operand_count), draft = *n;
  if (!operands) return graph_no_memory(r->g);
  for (size_t i = 0; i < n->operand_count; i++) operands[i] = replaced(r, n->operands[i]);
  draft.operands = operands;
  return graph_add(r->g, draft);
}

// Marks, by id, these nodes and all that they are computed from.
static bool *mark_ancestors(kiln_graph *g, node *const *nodes, size_t count) {
  bool *marks = ARENA_NEW(&g->arena, bool, g->nodes.count);
  if (!marks) graph_no_memory(g);
  if (!marks || !graph_ok(g)) return NULL;
  for (size_t i = 0; i < count; i++) marks[nodes[i]->id] = true;
  for (size_t id = g->nodes.count; id-- > 0;) {
    const node *n = g->nodes.items[id];
    for (size_t i = 0; marks[id] && i < n->operand_count; i++) marks[n->operands[i]->id] = true;
  }
  return marks;
}

static node *find_logits(kiln_graph *g, const struct sizes *s) {
  for (size_t i = 0; i < g->outputs.count; i++) {
    node *x = g->outputs.items[i].value;
    if (strcmp(g->outputs.items[i].port.name, "logits") != 0) continue;
    if (x->rank == 3 && dim_equal(x->shape[0], s->batch) && x->shape[2].constant > 0 && dim_is_constant(x->shape[2]))
      return x;
    return graph_fail(g, KILN_UNIMPLEMENTED,
                      NOT_A_DECODER "output 'logits' must be [batch, sequence, vocabulary], but is %s",
                      graph_shape_text(g, x->shape, x->rank));
  }
  return graph_fail(g, KILN_INVALID_ARGUMENT, NOT_A_DECODER "the model needs the output 'logits'");
}

// What the model would be given as its next past must be just what the cache then holds.
static void check_presents(const struct rewriter *r) {
  kiln_graph *g = r->g;
  bool *presented = ARENA_NEW(&g->arena, bool, g->inputs.count);
  if (!presented) graph_no_memory(g);
  for (size_t i = 0; presented && i < g->outputs.count; i++) {
    const node *present = g->outputs.items[i].value, *cache = cache_extended_by(r, present);
    if (cache && r->live[present->id]) presented[cache->port] = true;
  }
  for (size_t i = 0; presented && i < g->inputs.count; i++) {
    const struct graph_port *input = &g->inputs.items[i];
    if (!is_cache(input->value) || presented[i]) continue;
    graph_fail(g, KILN_UNIMPLEMENTED, NOT_A_DECODER "the model does not read and return Concat('%s', new)",
               input->port.name);
  }
}

// Exporters may keep an input that the model ignores.
static bool heeds(const struct rewriter *r, enum input_role role) {
  for (size_t i = 0; i < r->g->inputs.count; i++) {
    const struct graph_port *input = &r->g->inputs.items[i];
    if (role_of_input(input->port.name) == role) return r->live[input->value->id];
  }
  return false;
}

static bool passes_on_index(const node *n) {
  return n->kind == NODE_CAST || n->kind == NODE_RESHAPE || n->kind == NODE_VIEW ||
         (n->kind == NODE_MAP && n->op == KILN_SELECT);
}

// The least bound that the positions themselves are checked against, or 0.
static int64_t find_position_limit(kiln_graph *g) {
  int64_t limit = 0;
  for (size_t id = 0; id < g->nodes.count; id++) {
    const node *check = g->nodes.items[id], *index = check;
    if (check->kind != NODE_CHECK || !dim_is_constant(check->bound)) continue;
    do index = index->operands[index->operand_count - 1];
    while (passes_on_index(index));
    if (index->kind != NODE_INPUT || role_of_input(name_of(index)) != ROLE_POSITIONS) continue;
    if (!limit || check->bound.constant < limit) limit = check->bound.constant;
  }
  return limit;
}

static node *rebuild_logits(struct rewriter *r) {
  kiln_graph *g = r->g;
  node *logits = find_logits(g, &r->sizes);
  r->live = mark_ancestors(g, &logits, 1);
  if (!r->live) return NULL;
  size_t count = g->nodes.count;
  r->replacements = ARENA_NEW(&g->arena, node *, count);
  if (!r->replacements) return graph_no_memory(g);
  for (size_t id = 0; id < count && graph_ok(g); id++) {
    g->label = g->nodes.items[id]->label;
    if (r->live[id]) r->replacements[id] = rebuild(r, g->nodes.items[id]);
  }
  g->label = NULL;
  if (graph_ok(g)) check_presents(r);
  return replaced(r, logits);
}

static void finish(kiln_graph *g) {
  g->label = NULL;
  struct rewriter r = {g, .sizes = sizes_of(g)};
  const struct sizes *s = &r.sizes;
  dim facts[FACT_COUNT + 1] = {[FACT_POSITIONS] = kiln_size(find_position_limit(g))};
  node *logits = rebuild_logits(&r);
  const bool *whole = mark_ancestors(g, r.appends.items, r.appends.count);
  if (!whole) return;
  facts[FACT_TAKES_PADDING] = kiln_size(heeds(&r, ROLE_MASK) && heeds(&r, ROLE_POSITIONS));
  graph_require(g, dim_sub(&g->dims, s->sequence, kiln_size(1)), "there must be a token");
  logits = keep_last_positions(g, logits, 1, logits->shape[1], whole);
  if (!logits) return;
  g->outputs.count = 0;
  kiln_output(g, "logits", kiln_cast(g, kiln_reshape(g, logits, 2, (dim[]){s->batch, logits->shape[2]}), KILN_FLOAT32));
  kiln_output(g, "facts", graph_fill(g, KILN_BOOL, 0, COUNT_OF(facts), facts));
  kiln_input(g, window_name, KILN_BOOL, 3, (dim[]){s->first, s->past, kiln_size(0)});
}

const struct rewrite decoder_rewrite = {"decoder", make_input, finish};
