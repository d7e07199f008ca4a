// Chooses the order in which temporaries hold their elements.
//
// A convolution runs best with its output channels in the vector lanes, so its result keeps them last, whatever order
// the graph gives. The choice flows on to whatever is computed from that result.
#include "plan/planner.h"

enum { FEWEST_CHANNELS = 8, CONVOLUTION_RANK = 4 };

static struct layout_choice axes_last(struct dim_pool *pool, const node *n, axis_set axes) {
  if (!axes) return (struct layout_choice){0};
  int first = first_axis(axes), end = last_axis(axes) + 1;
  struct layout_choice choice = {dim_product(pool, n->shape + first, end - first),
                                 dim_product(pool, n->shape + end, n->rank - end)};
  return dim_is(choice.moved, 1) || dim_is(choice.inner, 1) ? (struct layout_choice){0} : choice;
}

// The axes that a layout moves last, or none if it cuts through one.
static axis_set moved_axes(const struct planner *p, const node *n) {
  struct dim_pool *pool = &p->graph->dims;
  struct layout_choice choice = p->nodes[n->id].layout;
  if (!has_layout(choice)) return 0;
  int axis = n->rank;
  dim passed = kiln_size(1);
  while (axis > 0 && !dim_equal(passed, choice.inner)) passed = dim_mul(pool, passed, n->shape[--axis]);
  axis_set axes = 0;
  for (passed = kiln_size(1); axis > 0 && !dim_equal(passed, choice.moved); axes |= axis_bit(axis)) {
    passed = dim_mul(pool, passed, n->shape[--axis]);
  }
  return dim_equal(passed, choice.moved) ? axes : 0;
}

axis_set viewing_axes(const node *view, axis_set operand_axes) {
  axis_set axes = 0;
  for (size_t i = 0; i < node_map_count(view); i++) {
    for (int axis = 0; has_axis(operand_axes, (int)i) && axis < view->rank; axis++) {
      if (!dim_is(view->maps[i].steps[axis], 0) && !dim_is(view->shape[axis], 1)) axes |= axis_bit(axis);
    }
  }
  return axes;
}

// Renumbers axes of a reduction's operand as those of its result.
static axis_set surviving_axes(const node *n, axis_set operand_axes) {
  axis_set axes = 0;
  EACH_AXIS(axis, operand_axes & ~n->axes) axes |= axis_bit(axis - __builtin_popcount(n->axes & (axis_bit(axis) - 1)));
  return axes;
}

static struct layout_choice layout_of_contraction(const struct planner *p, const node *n) {
  for (size_t i = 0; n->rank >= CONVOLUTION_RANK && i < n->operand_count; i++) {
    const node *filter = n->operands[i];
    const node *source = filter->kind == NODE_VIEW ? without_reshape(filter->operands[0]) : NULL;
    if (!source || !(is_weight(p, source) || is_widened_weight(p, source))) continue;
    struct layout_choice choice = axes_last(&p->graph->dims, n, surviving_axes(n, viewing_axes(filter, ~(axis_set)0)));
    if (choice.moved.constant >= FEWEST_CHANNELS) return choice;
  }
  return (struct layout_choice){0};
}

static struct layout_choice layout_for(const struct planner *p, const node *n) {
  struct dim_pool *pool = &p->graph->dims;
  switch (n->kind) {
    case NODE_CONTRACT: return layout_of_contraction(p, n);
    case NODE_REDUCE: return axes_last(pool, n, surviving_axes(n, moved_axes(p, n->operands[0])));
    case NODE_VIEW:
    case NODE_PAD: return axes_last(pool, n, viewing_axes(n, moved_axes(p, n->operands[0])));
    case NODE_CONCAT: return axes_last(pool, n, moved_axes(p, n->operands[0]));
    case NODE_RESHAPE:
    case NODE_CAST:
    case NODE_MAP: break;
    default: return (struct layout_choice){0};
  }
  for (size_t i = 0; i < n->operand_count; i++) {
    if (has_layout(p->nodes[n->operands[i]->id].layout)) return p->nodes[n->operands[i]->id].layout;
  }
  return (struct layout_choice){0};
}

void choose_layouts(struct planner *p) {
  for (size_t i = 0; i < p->live.count; i++) {
    const node *n = p->live.items[i];
    if (is_weight(p, n)) continue;
    p->nodes[n->id].layout = layout_for(p, n);
    if (!moved_axes(p, n)) p->nodes[n->id].layout = (struct layout_choice){0};
  }
}

void layout_strides(const struct planner *p, const node *n, dim *strides) {
  struct dim_pool *pool = &p->graph->dims;
  axis_set moved = moved_axes(p, n);
  dim stride = kiln_size(1);
  for (int pass = 0; pass < 2; pass++) {
    for (int axis = n->rank; axis-- > 0;) {
      if (has_axis(moved, axis) == (pass == 1)) continue;
      strides[axis] = stride;
      stride = dim_mul(pool, stride, n->shape[axis]);
    }
  }
}
