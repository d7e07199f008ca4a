// Ops that only choose elements. They keep their operand's type, and most can be written through.
#include "import/hetr/reader.h"
#include "kiln/numpy.h"

static struct named arrange(struct importer *im, struct op *op, const struct named *in) {
  return unnamed(hetr_arrange(im, in[0], op->axes));
}

static node *write_arranged(struct importer *im, struct op *op, struct named whole, node *part) {
  struct axes own = {0}; // The view's axes, less those that it added.
  for (int i = 0; i < op->axes->rank; i++) {
    if (hetr_find_axis(whole.axes, op->axes->at[i]) >= 0) {
      own.at[own.rank] = op->axes->at[i];
      own.shape[own.rank++] = op->axes->shape[i];
    } else if (!dim_is(op->axes->shape[i], 1)) {
      return hetr_invalid(im, "it writes through a broadcast along '%.100s'", op->axes->at[i]->name);
    }
  }
  return hetr_arrange(im, (struct named){kiln_reshape(im->g, part, own.rank, own.shape), &own}, whole.axes);
}

static node *reverse_axes(kiln_graph *g, node *x) {
  if (!x) return NULL;
  int order[KILN_MAX_RANK];
  for (int i = 0; i < x->rank; i++) order[i] = x->rank - 1 - i;
  return kiln_transpose(g, x, order);
}

static struct named transpose(struct importer *im, struct op *op, const struct named *in) {
  (void)op;
  return unnamed(reverse_axes(im->g, in[0].value));
}

static node *write_transposed(struct importer *im, struct op *op, struct named whole, node *part) {
  (void)op, (void)whole;
  return reverse_axes(im->g, part);
}

static struct named rename_axes(struct importer *im, struct op *op, const struct named *in) {
  (void)im, (void)op;
  return unnamed(in[0].value);
}

static struct named reshape(struct importer *im, struct op *op, const struct named *in) {
  return unnamed(kiln_reshape(im->g, in[0].value, op->axes->rank, op->axes->shape));
}

static node *write_reshaped(struct importer *im, struct op *op, struct named whole, node *part) {
  (void)op;
  return kiln_reshape(im->g, part, whole.axes->rank, whole.axes->shape);
}

static struct named identity(struct importer *im, struct op *op, const struct named *in) {
  (void)im, (void)op;
  return in[0];
}

static struct named print(struct importer *im, struct op *op, const struct named *in) {
  struct hetr_print line = {HETR_NO_SLOT,
                            arena_printf(&im->program->arena, "%.200s", hetr_text(hetr_scalar(op, "prefix")))};
  if (!line.prefix) graph_no_memory(im->g);
  return HETR_KEEP(im, &im->program->prints, line) && HETR_PUSH(im, &im->printed, in[0].value) ? in[0] : unnamed(NULL);
}

// ---- Slices ----

static bool read_subscripts(struct importer *im, const struct op *op, int rank, struct subscript *out) {
  Hetr__Scalar *const *items;
  size_t count = hetr_list(op, "slices", &items);
  if (count != (size_t)rank) return hetr_invalid(im, "it has %zu slices for %d axes", count, rank);
  for (int i = 0; i < rank; i++) {
    if (items[i]->value_case != HETR__SCALAR__VALUE_SLICE_VAL) {
      out[i] = (struct subscript){SUBSCRIPT_INDEX, .start = hetr_integer(im, items[i], "slices", INT32_MIN, INT32_MAX)};
      continue;
    }
    const Hetr__Slice *slice = items[i]->slice_val;
    out[i] = (struct subscript){.has_start = slice->start != NULL,
                                .has_stop = slice->stop != NULL,
                                .start = slice->start ? slice->start->value : 0,
                                .stop = slice->stop ? slice->stop->value : 0,
                                .step = slice->step ? slice->step->value : 1};
  }
  return graph_ok(im->g);
}

static struct named slice(struct importer *im, struct op *op, const struct named *in) {
  struct subscript entries[KILN_MAX_RANK];
  int rank = in[0].axes->rank;
  return unnamed(read_subscripts(im, op, rank, entries) ? graph_subscript(im->g, in[0].value, entries, rank) : NULL);
}

bool hetr_slice_box(struct importer *im, const struct op *op, const struct axes *whole, struct box *out) {
  struct subscript entries[KILN_MAX_RANK];
  if (!read_subscripts(im, op, whole->rank, entries)) return false;
  for (int i = 0; i < whole->rank; i++) {
    struct subscript entry = entries[i];
    if (entry.kind == SUBSCRIPT_INDEX) {
      entry = (struct subscript){.has_start = true, .has_stop = entry.start != -1, entry.start, entry.start + 1, 1};
    }
    int64_t ahead = entry.step < 0 ? INT64_MIN : INT64_MAX;
    kiln_slice_range(im->g, whole->shape[i], kiln_size(entry.has_start ? entry.start : ~ahead),
                     kiln_size(entry.has_stop ? entry.stop : ahead), entry.step, &out->first[i], &out->count[i]);
    out->step[i] = out->count[i].constant > 1 ? entry.step : 1;
  }
  return graph_ok(im->g);
}

// Narrows the whole one axis at a time, then puts the part back in the opposite order.
static node *write_sliced(struct importer *im, struct op *op, struct named whole, node *part) {
  struct box box;
  int rank = whole.axes->rank;
  if (!hetr_slice_box(im, op, whole.axes, &box)) return NULL;
  node *narrowed[KILN_MAX_RANK + 1] = {whole.value};
  for (int i = 0; i < rank; i++) {
    narrowed[i + 1] = kiln_slice(im->g, narrowed[i], i, box.first[i], box.count[i], box.step[i]);
  }
  part = kiln_reshape(im->g, part, rank, box.count);
  for (int i = rank; i-- > 0;) {
    if (narrowed[i + 1] != narrowed[i])
      part = kiln_slice_update(im->g, narrowed[i], part, i, box.first[i], box.step[i]);
  }
  return part;
}

const struct rule hetr_view_rules[] = {
    {"BroadcastOp", 1, arrange, HAS_AXES, 0, write_arranged},
    {"ExpandDims", 1, arrange, HAS_AXES, 0, write_arranged},
    {"ReorderAxes", 1, arrange, HAS_AXES, 0, write_arranged},
    {"ContiguousOp", 1, arrange, HAS_AXES, 0, NULL},
    {"GatherWrapperOp", 1, arrange, HAS_AXES, 0, NULL},
    {"ResultOp", 1, arrange, HAS_AXES, 0, NULL},
    {"Transpose", 1, transpose, HAS_AXES, 0, write_transposed},
    {"AxesCastOp", 1, rename_axes, HAS_AXES, 0, write_reshaped},
    {"RoleCastOp", 1, rename_axes, HAS_AXES, 0, write_reshaped},
    {"MapRolesOp", 1, rename_axes, HAS_AXES, 0, write_reshaped},
    {"Flatten", 1, reshape, HAS_AXES, 0, write_reshaped},
    {"Unflatten", 1, reshape, HAS_AXES, 0, write_reshaped},
    {"TensorSliceOp", 1, slice, HAS_AXES | SLICES, 0, write_sliced},
    {"StopGradient", 1, identity, 0, 0, NULL},
    {"PrintOp", 1, print, 0, 0, NULL},
    {0},
};
