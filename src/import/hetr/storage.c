// Constants, variables and temporaries. A write changes no memory: it gives the storage a new value.
#include <stdio.h>
#include <stdlib.h>

#include "import/hetr/reader.h"
#include "kiln/numpy.h"

enum { MAX_WRITTEN_VIEWS = 64 }; // Each write goes through them all again.

// A write to a range of one axis.
struct slab {
  int64_t first;
  node *value;
};

struct storage {
  const struct axes *axes;
  node *input; // NULL unless it outlasts a run.
  node *contents;
  bool is_constant;
  // Writes that `contents` lacks, in order. The client expands each concatenation into these, and laying them over one
  // another would cost their number times the whole size.
  LIST(struct slab) slabs;
  int slab_axis;
};

size_t hetr_add_slot(struct importer *im, struct hetr_slot slot, const node *value) {
  if (!value) return HETR_NO_SLOT;
  slot.type = (kiln_tensor){.dtype = value->dtype, .rank = value->rank};
  for (int axis = 0; axis < value->rank; axis++) slot.type.shape[axis] = value->shape[axis].constant;
  return HETR_KEEP(im, &im->program->slots, slot) ? im->program->slots.count - 1 : HETR_NO_SLOT;
}

node *hetr_add_input(struct importer *im, struct hetr_slot slot, kiln_dtype dtype, int rank, const dim *shape) {
  char name[32];
  snprintf(name, sizeof name, "%zu", im->program->slots.count);
  node *input = kiln_input(im->g, name, dtype, rank, shape);
  return hetr_add_slot(im, slot, input) == HETR_NO_SLOT ? NULL : input;
}

// ---- Declaring ----

static kiln_tensor initial_value(struct importer *im, const struct op *op) {
  const Hetr__Attribute *given = hetr_attribute(op, "initial_value");
  kiln_tensor value = {0};
  kiln_error err = {0};
  if (!given) return value;
  if (given->value_case == HETR__ATTRIBUTE__VALUE_TENSOR) {
    hetr_read_tensor(given->tensor, &value, &err);
  } else if (given->value_case == HETR__ATTRIBUTE__VALUE_SCALAR) {
    hetr_read_scalar(given->scalar, &value, &err);
  } else {
    error_set(&err, KILN_INVALID_ARGUMENT, "it is not a tensor");
  }
  if (err.status != KILN_OK) graph_fail(im->g, err.status, "its 'initial_value': %s", err.message);
  return value;
}

static struct storage *declare(struct importer *im, struct op *op, bool fed) {
  if (op->storage) return op->storage;
  kiln_graph *g = im->g;
  const struct axes *axes = hetr_axes(im, op, "_axes");
  kiln_dtype dtype = hetr_dtype(im, op);
  kiln_tensor initial = initial_value(im, op);
  struct storage *storage = ARENA_NEW(&im->scratch, struct storage, 1);
  if (!storage) graph_no_memory(g);
  if (!storage || !axes || !graph_ok(g)) return NULL;
  *storage = (struct storage){.axes = axes, .is_constant = !fed && hetr_flag(op, "_is_constant")};
  if (fed || (!storage->is_constant && hetr_flag(op, "_is_persistent"))) {
    struct hetr_slot slot = {.kind = hetr_flag(op, "_is_placeholder") ? HETR_SLOT_PLACEHOLDER : HETR_SLOT_VARIABLE,
                             .name = arena_printf(&im->program->arena, "%.200s", op->message->name),
                             .uuid = op->uuid,
                             .initial = initial};
    if (!slot.name) graph_no_memory(g);
    storage->contents = storage->input = hetr_add_input(im, slot, dtype, axes->rank, axes->shape);
    if (!HETR_PUSH(im, &im->stored, op)) return NULL;
  } else {
    node *value = initial.data ? kiln_cast(g, hetr_constant(im, &initial), dtype) : kiln_scalar(g, dtype, 0);
    storage->contents = kiln_broadcast(g, value, axes->rank, axes->shape);
  }
  return op->storage = storage->contents ? storage : NULL;
}

static op_builder first_contents;

void hetr_declare_feeds(struct importer *im) {
  for (size_t i = 0; i < im->placeholders.count; i++) {
    struct op *op = im->placeholders.items[i];
    if (op->tensor) op = op->tensor;
    hetr_label(im, op);
    if (!op->rule || op->rule->build != first_contents) hetr_invalid(im, "placeholder %zu is not storage", i);
    const struct storage *storage = graph_ok(im->g) ? declare(im, op, true) : NULL;
    if (!storage || !HETR_KEEP(im, &im->program->feeds, storage->input->port)) return;
  }
}

// ---- Reading ----

static int compare_slabs(const void *left, const void *right) {
  const struct slab *a = left, *b = right;
  return (a->first > b->first) - (a->first < b->first);
}

// The slabs joined, with the old contents in the gaps. NULL if two overlap.
static node *join_slabs(struct importer *im, const struct storage *s) {
  size_t count = s->slabs.count, part_count = 0;
  struct slab *slabs = arena_copy(&im->scratch, s->slabs.items, count, sizeof *slabs);
  node **parts = ARENA_NEW(&im->scratch, node *, 2 * count + 1);
  if (!slabs || !parts) return graph_no_memory(im->g);
  qsort(slabs, count, sizeof *slabs, compare_slabs);
  int64_t end = 0;
  for (size_t i = 0; i <= count; i++) {
    int64_t next = i < count ? slabs[i].first : s->axes->shape[s->slab_axis].constant;
    if (next < end) return NULL;
    parts[part_count++] = kiln_slice(im->g, s->contents, s->slab_axis, kiln_size(end), kiln_size(next - end), 1);
    if (i == count) break;
    parts[part_count++] = slabs[i].value;
    end = next + slabs[i].value->shape[s->slab_axis].constant;
  }
  return kiln_concat(im->g, parts, part_count, s->slab_axis);
}

static struct named contents_of(struct importer *im, struct storage *s) {
  node *joined = s->slabs.count ? join_slabs(im, s) : NULL;
  if (joined) s->contents = joined;
  for (size_t i = 0; !joined && i < s->slabs.count; i++) {
    const struct slab *slab = &s->slabs.items[i];
    s->contents = kiln_slice_update(im->g, s->contents, slab->value, s->slab_axis, kiln_size(slab->first), 1);
  }
  s->slabs.count = 0;
  return (struct named){s->contents, s->axes};
}

static struct named first_contents(struct importer *im, struct op *op, const struct named *in) {
  (void)in;
  struct storage *storage = declare(im, op, false);
  return storage ? contents_of(im, storage) : unnamed(NULL);
}

static struct named value_of_tensor(struct importer *im, struct op *op, const struct named *in) {
  (void)in;
  if (!op->tensor) return unnamed(hetr_invalid(im, "it has no '_tensor'"));
  return op->tensor->storage ? contents_of(im, op->tensor->storage) : op->tensor->result;
}

static struct named nothing(struct importer *im, struct op *op, const struct named *in) {
  (void)im, (void)op, (void)in;
  return unnamed(NULL);
}

static struct named sequence(struct importer *im, struct op *op, const struct named *in) {
  return op->tensor ? value_of_tensor(im, op, in) : unnamed(NULL);
}

enum { CONCATENATES, STACKS };

// The direct form, for a client that has not expanded the op.
static struct named join(struct importer *im, struct op *op, const struct named *in) {
  if (op->tensor) return value_of_tensor(im, op, in);
  struct axes *axes = hetr_copy_axes(im, hetr_axes(im, op, "_axes"));
  node **parts = ARENA_NEW(&im->scratch, node *, op->items.count);
  if (!axes || !parts) return unnamed(graph_no_memory(im->g));
  bool stacks = op->rule->detail == STACKS;
  Hetr__Scalar *const *along;
  if (!stacks && hetr_list(op, "axis_list", &along) != op->items.count) {
    return unnamed(hetr_invalid(im, "its 'axis_list' must have an axis for each operand"));
  }
  int place = stacks ? (int)hetr_integer(im, hetr_scalar(op, "pos"), "pos", 0, axes->rank - 1) : -1;
  for (size_t i = 0; i < op->items.count && graph_ok(im->g); i++) {
    struct named x = op->items.items[i]->result;
    bool has_axis_given = !stacks && x.value && along[i]->value_case == HETR__SCALAR__VALUE_AXIS;
    int own = has_axis_given ? hetr_find_axis(x.axes, along[i]->axis) : -1;
    if (!x.value || (!stacks && own < 0)) return unnamed(hetr_invalid(im, "operand %zu cannot be joined", i));
    if (place < 0) place = own;
    if (place >= axes->rank) return unnamed(hetr_invalid(im, "its result has too few axes"));
    if (!stacks) axes->at[place] = x.axes->at[own];
    axes->shape[place] = stacks ? kiln_size(1) : x.axes->shape[own];
    parts[i] = kiln_cast(im->g, hetr_arrange(im, x, axes), hetr_dtype(im, op));
  }
  return unnamed(kiln_concat(im->g, parts, op->items.count, place));
}

// ---- Writing ----

// True if the slice is a range of one axis, and the write has been noted.
static bool add_slab(struct importer *im, struct storage *s, const struct op *slice, node *value) {
  struct box box;
  if (!hetr_slice_box(im, slice, s->axes, &box)) return false;
  int axis = -1;
  for (int i = 0; i < s->axes->rank; i++) {
    if (box.step[i] == 1 && dim_equal(box.count[i], s->axes->shape[i])) continue;
    if (box.step[i] != 1 || axis >= 0) return false;
    axis = i;
  }
  if (axis < 0 || !(value = kiln_reshape(im->g, value, s->axes->rank, box.count))) return false;
  if (axis != s->slab_axis) contents_of(im, s);
  s->slab_axis = axis;
  return HETR_PUSH(im, &s->slabs, (struct slab){box.first[axis].constant, value});
}

// Whether the op's value is that of its `_tensor`.
static bool is_alias(const struct op *op) {
  op_builder *build = op->rule->build;
  return op->tensor && (build == value_of_tensor || build == sequence || build == join);
}

// `value` has the shape of `destination`, which is storage under some views.
static void write_through(struct importer *im, struct op *destination, node *value) {
  op_list views = {0};
  struct op *op = destination;
  for (int depth = 0; !op->storage; op = is_alias(op) ? op->tensor : op->operands.items[0]) {
    if (depth++ > MAX_WRITTEN_VIEWS) {
      graph_fail(im->g, KILN_RESOURCE_EXHAUSTED, "its destination is past the limit of %d views", MAX_WRITTEN_VIEWS);
    }
    if (!is_alias(op) && !op->rule->write) hetr_invalid(im, "its destination is not storage or a view of it");
    if (!graph_ok(im->g) || (!is_alias(op) && !HETR_PUSH(im, &views, op))) return;
  }
  struct storage *s = op->storage;
  if (s->is_constant) hetr_invalid(im, "its destination is a constant");
  value = kiln_cast(im->g, value, destination->result.value->dtype);
  if (views.count == 1 && views.items[0]->rule->traits & SLICES && add_slab(im, s, views.items[0], value)) return;

  // What each view's operand holds now, since other writes may have come since the destination was read.
  struct named *wholes = ARENA_NEW(&im->scratch, struct named, views.count + 1);
  if (!wholes) graph_no_memory(im->g);
  if (!wholes || !value) return;
  wholes[views.count] = contents_of(im, s);
  for (size_t i = views.count; i-- > 0 && graph_ok(im->g);) {
    struct op *view = views.items[i];
    wholes[i] = (struct named){view->rule->build(im, view, &wholes[i + 1]).value, view->axes};
  }
  for (size_t i = 0; i < views.count && graph_ok(im->g); i++) {
    value = views.items[i]->rule->write(im, views.items[i], wholes[i + 1], value);
  }
  s->contents = value;
}

// The pieces of a concatenation keep their own names for the joined axis, so names that differ go by position.
static struct named assign(struct importer *im, struct op *op, const struct named *in) {
  const struct axes *axes = in[0].axes;
  bool by_name = true;
  for (int i = 0; i < in[1].axes->rank; i++) by_name &= hetr_find_axis(axes, in[1].axes->at[i]) >= 0;
  write_through(
      im, op->operands.items[0],
      by_name ? hetr_arrange(im, in[1], axes) : graph_expect_shape(im->g, in[1].value, axes->rank, axes->shape));
  return unnamed(NULL);
}

static struct named fill(struct importer *im, struct op *op, const struct named *in) {
  node *scalar = hetr_number(im, hetr_scalar(op, "scalar"), "scalar", in[0].value->dtype);
  write_through(im, op->operands.items[0], kiln_broadcast(im->g, scalar, in[0].axes->rank, in[0].axes->shape));
  return unnamed(NULL);
}

void hetr_assign_variables(struct importer *im) {
  for (size_t i = 0; i < im->stored.count; i++) {
    struct storage *s = im->stored.items[i]->storage;
    node *contents = contents_of(im, s).value;
    if (contents != s->input) kiln_assign(im->g, s->input, contents);
  }
}

const struct rule hetr_storage_rules[] = {
    {"AssignableTensorOp", 0, first_contents, 0, 0, NULL},
    {"TensorValueOp", 0, value_of_tensor, 0, 0, NULL},
    {"AssignOp", 2, assign, WRITES, 0, NULL},
    {"Fill", 1, fill, WRITES, 0, NULL},
    {"ParallelOp", 0, nothing, 0, 0, NULL},
    {"SequentialOp", 0, sequence, 0, 0, NULL},
    {"ConcatOp", 0, join, 0, CONCATENATES, NULL},
    {"StackOp", 0, join, 0, STACKS, NULL},
    {"UnsliceOp", 0, value_of_tensor, 0, 0, NULL},
    {"SoftmaxOp", 0, value_of_tensor, 0, 0, NULL},
    {"SigmoidOp", 0, value_of_tensor, 0, 0, NULL},
    {"CrossEntropyMultiOp", 0, value_of_tensor, 0, 0, NULL},
    {"CrossEntropyBinaryInnerOp", 0, value_of_tensor, 0, 0, NULL},
    {0},
};
