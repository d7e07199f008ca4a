// Keeps a tied embedding once: a table that is looked up and also multiplied by is read from the product's packed copy.
#include <string.h>

#include "plan/planner.h"

enum { FEWEST_ELEMENTS = 4096, FEWEST_ROWS = 128, BLOCK = 32 };

// A weight whose element for an entry and a feature is at entry * entry_step + feature * feature_step.
struct table_view {
  node *weight;
  int64_t entries, features, entry_step, feature_step;
};

// How far a view moves in its operand's memory along an axis. -1 unless that is fixed, and the view starts at 0.
static int64_t step_along(const node *view, int axis) {
  int64_t step = 0;
  for (size_t i = 0; i < node_map_count(view); i++) {
    if (!dim_is(view->maps[i].offset, 0) || !dim_is_constant(view->maps[i].steps[axis])) return -1;
    step = step * view->operands[0]->shape[i].constant + view->maps[i].steps[axis].constant;
  }
  return step;
}

// Whether the view does no more than repeat a whole matrix of weights, or its transpose, along its other axes.
static bool views_table(const node *view, int entry_axis, int feature_axis, struct table_view *out) {
  if (view->kind != NODE_VIEW || entry_axis < 0 || entry_axis == feature_axis) return false;
  node *weight = without_reshape(view->operands[0]);
  if (weight->kind != NODE_WEIGHT || weight->count.constant < FEWEST_ELEMENTS) return false;
  for (int axis = 0; axis < view->rank; axis++) {
    bool moves = axis == entry_axis || axis == feature_axis;
    if (moves ? !dim_is_constant(view->shape[axis]) : step_along(view, axis) != 0) return false;
  }
  *out = (struct table_view){weight, view->shape[entry_axis].constant, view->shape[feature_axis].constant,
                             step_along(view, entry_axis), step_along(view, feature_axis)};
  bool by_entry = out->feature_step == 1 && out->entry_step == out->features;
  bool by_feature = out->entry_step == 1 && out->feature_step == out->entries;
  return (by_entry || by_feature) && out->entries * out->features == weight->count.constant;
}

static const char *element(const struct table_view *t, int64_t entry, int64_t feature, size_t size) {
  return (const char *)t->weight->data + (size_t)(entry * t->entry_step + feature * t->feature_step) * size;
}

static inline bool have_same_elements(const struct table_view *a, const struct table_view *b, size_t size) {
  // In blocks, since one of them is likely to be read across its rows.
  for (int64_t first = 0; first < a->entries; first += BLOCK) {
    for (int64_t feature = 0; feature < a->features; feature++) {
      for (int64_t entry = first; entry < first + BLOCK && entry < a->entries; entry++) {
        if (memcmp(element(a, entry, feature, size), element(b, entry, feature, size), size) != 0) return false;
      }
    }
  }
  return true;
}

static bool are_tied(const struct table_view *a, const struct table_view *b) {
  if (a->weight->dtype != b->weight->dtype || a->entries != b->entries || a->features != b->features) return false;
  if (a->weight == b->weight && a->entry_step == b->entry_step) return true;
  return a->weight->dtype == KILN_FLOAT32 ? have_same_elements(a, b, sizeof(float))
                                          : have_same_elements(a, b, kiln_dtype_size(a->weight->dtype));
}

// Returns the width of the panels in which a product will read the table, or 0 if there is no such product.
static int64_t find_product(const struct planner *p, const struct table_view *table, struct table_view *out) {
  for (size_t i = p->live.count; i-- > 0;) {
    const node *n = p->live.items[i];
    if (n->kind != NODE_CONTRACT || __builtin_popcount(n->axes) != 1) continue;
    const node *right = n->operands[1]->kind == NODE_CAST ? n->operands[1]->operands[0] : n->operands[1];
    int depth = first_axis(n->axes), columns = right->rank - 1 - (depth == right->rank - 1);
    double rows = dim_estimate(&p->graph->dims, n->count) / (double)table->entries;
    if (rows >= FEWEST_ROWS && views_table(right, columns, depth, out) && are_tied(table, out))
      return product_panel_width(p->options->target, n->dtype, rows, table->entries);
  }
  return 0;
}

node *share_tied_table(struct planner *p, const node *n, node *fresh) {
  struct table_view table, factor;
  if (!fresh || n->kind != NODE_GATHER || !views_table(n->operands[0], 0, n->rank, &table)) return fresh;
  int64_t width = find_product(p, &table, &factor);
  if (!width) return fresh;

  // The very nodes that packing builds.
  kiln_graph *g = p->graph;
  node *stored = narrow_weight(p, factor.weight);
  if (stored && stored != factor.weight) stored = stored->operands[0];
  dim shape[GRAPH_MAX_RANK] = {kiln_size(table.features), kiln_size(table.entries)};
  dim steps[GRAPH_MAX_RANK] = {kiln_size(factor.feature_step), kiln_size(factor.entry_step)};
  node *matrix =
      graph_view(g, kiln_reshape(g, stored, 1, &factor.weight->count), 2, shape, &(struct affine){.steps = steps});
  node *panels = stored_copy(g, cut_into_panels(g, matrix, 0, width));
  if (!panels) return NULL;

  // An entry's features lie `width` apart in its panel.
  node *entry = fresh->operands[1], *panel = kiln_binary(g, KILN_DIV, entry, kiln_integer(g, KILN_INT64, width));
  int64_t rest_of_panel = (table.features - 1) * width;
  node *start =
      kiln_binary(g, KILN_ADD, entry, kiln_binary(g, KILN_MUL, panel, kiln_integer(g, KILN_INT64, rest_of_panel)));
  memcpy(shape, n->operands[0]->shape, (size_t)(n->rank + 1) * sizeof *shape);
  memset(steps, 0, sizeof steps);
  shape[0] = kiln_size(panels->count.constant - rest_of_panel);
  steps[0] = kiln_size(1);
  steps[n->rank] = kiln_size(width);
  node *source =
      graph_view(g, kiln_reshape(g, panels, 1, &panels->count), n->rank + 1, shape, &(struct affine){.steps = steps});
  return kiln_cast(g, graph_gather(g, source, start), n->dtype);
}
