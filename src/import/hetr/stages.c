// Cuts the graph into one stage for each round of transfers, and a last one. A stage computes only what its own sends
// need, and hands on what later ones read of that.
#include <stdio.h>
#include <stdlib.h>

#include "import/hetr/reader.h"

struct placement {
  size_t home; // The first stage that needs the node, counting from 1.
  size_t slot;
  size_t visitor; // The last stage that has come by.
  node *copy;     // In that stage's graph.
};

typedef LIST(node *) node_list;

struct cutter {
  struct importer *im;
  struct placement *placements; // By node id.
  node_list *members;           // Of each stage, in the order of their ids.
  node_list *exports;
};

// Each stage that needs one of these makes its own, since that moves no data.
static bool is_remade(const node *n) {
  return n->kind == NODE_WEIGHT || n->kind == NODE_CONSTANT || n->kind == NODE_INDEX || n->kind == NODE_VIEW ||
         n->kind == NODE_RESHAPE || n->kind == NODE_PAD || n->rank > KILN_MAX_RANK;
}

static bool is_read_in(const struct cutter *c, const node *n, size_t stage) {
  return n->kind == NODE_INPUT || (c->placements[n->id].home != stage + 1 && !is_remade(n));
}

static size_t export_from(struct cutter *c, node *n, size_t stage) {
  struct hetr_stage *maker = &c->im->program->stages.items[stage];
  size_t slot = hetr_add_slot(c->im, (struct hetr_slot){0}, n);
  if (HETR_PUSH(c->im, &c->exports[stage], n)) (void)HETR_KEEP(c->im, &maker->outputs, slot);
  return slot;
}

static size_t slot_of(struct cutter *c, node *n) {
  struct placement *p = &c->placements[n->id];
  if (p->slot == HETR_NO_SLOT) p->slot = n->kind == NODE_INPUT ? n->port : export_from(c, n, p->home - 1);
  return p->slot;
}

static void visit(struct cutter *c, node *n, size_t stage) {
  struct placement *p = &c->placements[n->id];
  if (p->visitor == stage + 1) return;
  p->visitor = stage + 1;
  if (!p->home) p->home = stage + 1;
  (void)HETR_PUSH(c->im, &c->members[stage], n);
}

// Adds a node to a stage, with all that the stage must compute for it.
static void demand(struct cutter *c, node *root, size_t stage) {
  node_list *members = &c->members[stage];
  size_t next = members->count;
  for (visit(c, root, stage); next < members->count; next++) {
    node *n = members->items[next];
    if (is_read_in(c, n, stage)) {
      slot_of(c, n);
    } else {
      for (size_t i = 0; i < n->operand_count; i++) visit(c, n->operands[i], stage);
    }
  }
}

static size_t output_of(struct cutter *c, node *n, size_t stage) {
  if (!n) return HETR_NO_SLOT;
  demand(c, n, stage);
  return export_from(c, n, stage);
}

static int compare_ids(const void *left, const void *right) {
  const node *a = *(const node *const *)left, *b = *(const node *const *)right;
  return (a->id > b->id) - (a->id < b->id);
}

static node *copy_into(struct cutter *c, size_t index, node *n) {
  struct hetr_stage *stage = &c->im->program->stages.items[index];
  kiln_graph *g = stage->graph;
  if (is_read_in(c, n, index)) {
    char name[32];
    snprintf(name, sizeof name, "%zu", stage->inputs.count);
    return HETR_KEEP(c->im, &stage->inputs, slot_of(c, n)) ? kiln_input(g, name, n->dtype, n->rank, n->shape) : NULL;
  }
  node draft = *n, **operands = ARENA_NEW(&g->arena, node *, n->operand_count);
  if (!operands) return graph_no_memory(g);
  for (size_t i = 0; i < n->operand_count; i++) operands[i] = c->placements[n->operands[i]->id].copy;
  draft.operands = operands;
  g->label = n->label;
  return graph_add(g, draft);
}

static void build_stage(struct cutter *c, size_t index) {
  node_list *members = &c->members[index];
  if (!members->count) return;
  kiln_graph *g = c->im->program->stages.items[index].graph = kiln_graph_create();
  qsort((void *)members->items, members->count, sizeof(node *), compare_ids);
  for (size_t i = 0; i < members->count && graph_ok(g); i++) {
    c->placements[members->items[i]->id].copy = copy_into(c, index, members->items[i]);
  }
  for (size_t i = 0; i < c->exports[index].count; i++) {
    kiln_output(g, "result", c->placements[c->exports[index].items[i]->id].copy);
  }
  kiln_error err;
  if (kiln_graph_status(g, &err) != KILN_OK) graph_fail(c->im->g, err.status, "%s", err.message);
}

static int compare_rounds(const void *left, const void *right) {
  const struct crossing *a = left, *b = right;
  return (a->round > b->round) - (a->round < b->round);
}

static void place_transfers(struct cutter *c) {
  struct importer *im = c->im;
  if (im->sends.count) qsort(im->sends.items, im->sends.count, sizeof *im->sends.items, compare_rounds);
  for (size_t i = 0; i < im->sends.count && graph_ok(im->g); i++) {
    const struct crossing *send = &im->sends.items[i];
    struct placement *p = &c->placements[send->value->id];
    if (p->slot == HETR_NO_SLOT && send->value->kind != NODE_INPUT && (!p->home || is_remade(send->value))) {
      p->slot = output_of(c, send->value, send->round);
    }
    struct hetr_transfer transfer = {slot_of(c, send->value), send->peer, send->label};
    (void)HETR_KEEP(im, &im->program->stages.items[send->round].sends, transfer);
  }
  for (size_t i = 0; i < im->receives.count; i++) {
    const struct crossing *receive = &im->receives.items[i];
    struct hetr_transfer transfer = {receive->value->port, receive->peer, receive->label};
    (void)HETR_KEEP(im, &im->program->stages.items[receive->round].receives, transfer);
  }
}

static void place_results(struct cutter *c, size_t last) {
  struct importer *im = c->im;
  for (size_t i = 0; i < im->results.count; i++) {
    size_t slot = output_of(c, im->results.items[i], last);
    (void)HETR_KEEP(im, &im->program->results, slot);
  }
  for (size_t i = 0; i < im->printed.count; i++)
    im->program->prints.items[i].slot = output_of(c, im->printed.items[i], last);
  for (size_t i = 0; i < im->g->inputs.count; i++) {
    const struct graph_port *port = &im->g->inputs.items[i];
    if (!port->assigned) continue;
    struct hetr_update update = {i, output_of(c, port->assigned, last)};
    (void)HETR_KEEP(im, &im->program->updates, update);
  }
}

void hetr_make_stages(struct importer *im) {
  size_t last = 0;
  for (size_t i = 0; i < im->sends.count + im->receives.count; i++) {
    size_t round = (i < im->sends.count ? im->sends.items[i] : im->receives.items[i - im->sends.count]).round;
    if (round >= last) last = round + 1;
  }
  struct cutter c = {im, ARENA_NEW(&im->scratch, struct placement, im->g->nodes.count),
                     ARENA_NEW(&im->scratch, node_list, last + 1), ARENA_NEW(&im->scratch, node_list, last + 1)};
  if (!c.placements || !c.members || !c.exports) {
    graph_no_memory(im->g);
    return;
  }
  for (size_t i = 0; i < im->g->nodes.count; i++) c.placements[i].slot = HETR_NO_SLOT;
  for (size_t i = 0; i <= last; i++) {
    if (!HETR_KEEP(im, &im->program->stages, (struct hetr_stage){0})) return;
  }
  place_transfers(&c);
  if (graph_ok(im->g)) place_results(&c, last);
  for (size_t i = 0; i <= last && graph_ok(im->g); i++) build_stage(&c, i);
}
