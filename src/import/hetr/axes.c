// Axes, which are known by their names.
#include <string.h>

#include "import/hetr/reader.h"

struct axes *hetr_copy_axes(struct importer *im, const struct axes *axes) {
  struct axes *copy = axes ? arena_copy(&im->scratch, axes, 1, sizeof *axes) : NULL;
  if (!copy) graph_no_memory(im->g);
  return copy;
}

static bool append(struct importer *im, struct axes *axes, const Hetr__Axis *axis) {
  if (axes->rank == KILN_MAX_RANK) {
    return graph_fail(im->g, KILN_RESOURCE_EXHAUSTED, "it is past the limit of %d axes", KILN_MAX_RANK);
  }
  if (axis->length < 0) return hetr_invalid(im, "axis '%.100s' has the length %d", axis->name, axis->length);
  if (hetr_find_axis(axes, axis) >= 0) return hetr_invalid(im, "it has two axes named '%.100s'", axis->name);
  axes->at[axes->rank] = axis;
  axes->shape[axes->rank++] = kiln_size(axis->length);
  return true;
}

const struct axes *hetr_axes(struct importer *im, const struct op *op, const char *key) {
  const Hetr__Attribute *value = hetr_attribute(op, key);
  struct axes axes = {0};
  if (!value) hetr_invalid(im, "it has no '%s'", key);
  if (value && value->value_case == HETR__ATTRIBUTE__VALUE_AXES) {
    for (size_t i = 0; i < value->axes->n_axes && append(im, &axes, value->axes->axes[i]);) i++;
  }
  Hetr__Scalar *const *items;
  for (size_t i = 0, count = hetr_list(op, key, &items); i < count && graph_ok(im->g); i++) {
    if (items[i]->value_case == HETR__SCALAR__VALUE_AXIS) {
      append(im, &axes, items[i]->axis);
    } else {
      hetr_invalid(im, "its '%s' must hold axes", key);
    }
  }
  return graph_ok(im->g) ? hetr_copy_axes(im, &axes) : NULL;
}

// Each flattening makes up a name, so flattened axes also match by their parts.
static bool same_axis(const Hetr__Axis *a, const Hetr__Axis *b) {
  if (strcmp(a->name, b->name) == 0) return true;
  const Hetr__Axes *parts = a->flattened_axes, *others = b->flattened_axes;
  bool same = parts && others && parts->n_axes && parts->n_axes == others->n_axes;
  for (size_t i = 0; same && i < parts->n_axes; i++) same = same_axis(parts->axes[i], others->axes[i]);
  return same;
}

int hetr_find_axis(const struct axes *axes, const Hetr__Axis *axis) {
  for (int i = 0; i < axes->rank; i++) {
    if (same_axis(axes->at[i], axis)) return i;
  }
  return -1;
}

axis_set hetr_axis_set(struct importer *im, const struct axes *axes, const struct axes *wanted) {
  axis_set set = 0;
  for (int i = 0; wanted && i < wanted->rank; i++) {
    int place = hetr_find_axis(axes, wanted->at[i]);
    if (place < 0) hetr_invalid(im, "its operand has no axis '%.100s'", wanted->at[i]->name);
    set |= axis_bit(place);
  }
  return set;
}

node *hetr_arrange(struct importer *im, struct named x, const struct axes *axes) {
  if (!x.value || !axes) return NULL;
  int places[KILN_MAX_RANK];
  axis_set taken = 0;
  for (int i = 0; i < x.axes->rank; i++) {
    const Hetr__Axis *axis = x.axes->at[i];
    places[i] = hetr_find_axis(axes, axis);
    if (places[i] < 0 || has_axis(taken, places[i])) {
      return hetr_invalid(im, "its result has no place for axis '%.100s' of an operand", axis->name);
    }
    if (!dim_equal(x.axes->shape[i], axes->shape[places[i]])) {
      return hetr_invalid(im, "axis '%.100s' has length %s, but %s in an operand", axis->name,
                          graph_dim_text(im->g, axes->shape[places[i]]), graph_dim_text(im->g, x.axes->shape[i]));
    }
    taken |= axis_bit(places[i]);
  }
  return graph_place(im->g, x.value, axes->rank, axes->shape, places);
}
