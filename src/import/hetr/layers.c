// Lookups, convolutions and pooling, with their gradients. Images are [C, D, H, W, N] and filters [C, T, R, S, K].
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "import/hetr/reader.h"

enum { IMAGE_RANK = 5, MAX_WINDOW = 1 << 24 };

// ---- Lookups ----

static struct named one_hot(struct importer *im, struct op *op, const struct named *in) {
  kiln_graph *g = im->g;
  if (!op->axes->rank) return unnamed(hetr_invalid(im, "it has no axes"));
  kiln_dtype dtype = hetr_dtype(im, op);
  node *indices = graph_checked_index(g, kiln_cast(g, in[0].value, KILN_INT64), op->axes->shape[0], true);
  return unnamed(graph_one_hot(g, indices, op->axes->shape[0], 0, kiln_scalar(g, dtype, 1), kiln_scalar(g, dtype, 0)));
}

static int table_axis(struct importer *im, const struct op *lookup) {
  return (int)hetr_integer(im, hetr_scalar(lookup, "lut_axis"), "lut_axis", 0, 1);
}

static struct named look_up(struct importer *im, struct op *op, const struct named *in) {
  return unnamed(kiln_gather(im->g, in[0].value, kiln_cast(im->g, in[1].value, KILN_INT64), table_axis(im, op)));
}

// The op that has the parameters: a gradient's forward op, or else this one.
static const struct op *forward_of(const struct op *op) { return op->fprop ? op->fprop : op; }

static node *as_float(struct importer *im, const struct op *op, node *x) {
  return kiln_cast(im->g, x, hetr_dtype(im, op) == KILN_FLOAT64 ? KILN_FLOAT64 : KILN_FLOAT32);
}

static struct named table_gradient(struct importer *im, struct op *op, const struct named *in) {
  kiln_graph *g = im->g;
  if (op->axes->rank != 2) return unnamed(hetr_invalid(im, "the table must have 2 axes"));
  if (hetr_scalar(forward_of(op), "update") && !hetr_flag(forward_of(op), "update")) { // The table is frozen.
    return unnamed(graph_fill(g, hetr_dtype(im, op), 0, 2, op->axes->shape));
  }
  int axis = table_axis(im, forward_of(op));
  node *indices = kiln_cast(g, in[1].value, KILN_INT64);
  node *rows = graph_checked_index(g, indices, op->axes->shape[axis], true);
  const Hetr__Scalar *padding = hetr_scalar(forward_of(op), "pad_idx");
  if (padding) {
    node *skipped = kiln_binary(g, KILN_EQUAL, indices, hetr_number(im, padding, "pad_idx", KILN_INT64));
    rows = choose(g, skipped, kiln_integer(g, KILN_INT64, -1), rows);
  }
  int order[] = {axis, 1 - axis};
  node *delta = graph_expect_shape(g, as_float(im, op, in[0].value), 2, in[0].axes->shape);
  node *sums = graph_segment_sum(g, kiln_transpose(g, delta, order), rows, op->axes->shape[axis]);
  return as_declared(im, op, kiln_transpose(g, sums, order));
}

// ---- Windows ----

static bool check_images(struct importer *im, const struct op *op, const struct named *in) {
  bool fit = op->axes->rank == IMAGE_RANK;
  for (size_t i = 0; i < op->operands.count; i++) fit &= in[i].axes->rank == IMAGE_RANK;
  return fit || hetr_invalid(im, "its operands and its result must have %d axes", IMAGE_RANK);
}

static int64_t parameter(struct importer *im, const struct op *op, const char *map, const char *prefix, char letter,
                         int64_t low) {
  char key[8];
  snprintf(key, sizeof key, "%s%c", prefix, letter);
  return hetr_integer(im, hetr_entry(forward_of(op), map, key), key, low, MAX_WINDOW);
}

// The graph says how many windows there are, which decides the padding after the data. It may be negative.
static void fit_window(kiln_graph *g, struct window *window, dim size, dim count) {
  int64_t end = (count.constant - 1) * window->stride + graph_window_reach(g, window).constant;
  window->after = kiln_size(end - size.constant - window->before.constant);
}

// ---- Convolution ----

static struct window filter_window(struct importer *im, const struct op *op, int axis, dim taps) {
  char letter = "dhw"[axis - 1];
  return (struct window){.taps = taps,
                         .stride = parameter(im, op, "conv_params", "str_", letter, 1),
                         .dilation = parameter(im, op, "conv_params", "dil_", letter, 1),
                         .before = kiln_size(parameter(im, op, "conv_params", "pad_", letter, 0))};
}

enum { GIVES_IMAGE, GIVES_FILTER };

// The gradient of the filter is a convolution too: of the image with the delta, summed over the batch, in which stride
// and dilation change places.
static struct named convolve(struct importer *im, struct op *op, const struct named *in) {
  if (!check_images(im, op, in)) return unnamed(NULL);
  bool gives_filter = op->rule->detail == GIVES_FILTER;
  node *data = in[gives_filter].value, *filter = in[!gives_filter].value;
  int summed = gives_filter ? IMAGE_RANK - 1 : 0, kept = IMAGE_RANK - 1 - summed;
  struct convolution c = {
      .batch_axis = kept, .channel_axis = summed, .filter_out_axis = kept, .filter_in_axis = summed, .groups = 1};
  for (int axis = 1; axis < IMAGE_RANK - 1; axis++) {
    struct window w = filter_window(im, op, axis, filter->shape[axis]);
    if (gives_filter) w = (struct window){w.taps, .stride = w.dilation, .dilation = w.stride, .before = w.before};
    fit_window(im->g, &w, data->shape[axis], op->axes->shape[axis]);
    c.spatial[axis - 1].stride = w.stride;
    c.spatial[axis - 1].dilation = w.dilation;
    c.spatial[axis - 1].before = w.before;
    c.spatial[axis - 1].after = w.after;
  }
  return as_declared(im, op, graph_convolve(im->g, as_float(im, op, data), as_float(im, op, filter), &c));
}

static const int last_first[] = {4, 0, 1, 2, 3}, first_last[] = {1, 2, 3, 4, 0};

static struct named convolve_transposed(struct importer *im, struct op *op, const struct named *in) {
  kiln_graph *g = im->g;
  if (!check_images(im, op, in)) return unnamed(NULL);
  struct window windows[IMAGE_RANK - 2];
  for (int axis = 1; axis < IMAGE_RANK - 1; axis++) {
    windows[axis - 1] = filter_window(im, op, axis, in[1].axes->shape[axis]);
    fit_window(g, &windows[axis - 1], op->axes->shape[axis], in[0].axes->shape[axis]);
  }
  node *data = kiln_transpose(g, as_float(im, op, in[0].value), last_first);
  node *filter = kiln_transpose(g, as_float(im, op, in[1].value), last_first);
  return as_declared(im, op, kiln_transpose(g, graph_convolve_transposed(g, data, filter, 1, windows), first_last));
}

// ---- Pooling. Windows slide over all five axes, in steps of one element along the batch ----

struct pooling {
  bool is_max;
  struct window windows[IMAGE_RANK];
};

static bool read_pooling(struct importer *im, const struct op *op, const dim *image, const dim *pooled,
                         struct pooling *out) {
  const char *kind = hetr_text(hetr_entry(forward_of(op), "pool_params", "op"));
  out->is_max = strcmp(kind, "max") == 0;
  if (!out->is_max && strcmp(kind, "avg") != 0) {
    return graph_fail(im->g, KILN_UNIMPLEMENTED, "pooling by '%.100s' is not max or avg", kind);
  }
  for (int axis = 0; axis < IMAGE_RANK - 1; axis++) {
    out->windows[axis] =
        (struct window){.taps = kiln_size(parameter(im, op, "pool_params", "", "JTRS"[axis], 1)),
                        .stride = parameter(im, op, "pool_params", "str_", "cdhw"[axis], 1),
                        .dilation = 1,
                        .before = kiln_size(parameter(im, op, "pool_params", "pad_", "cdhw"[axis], 0))};
    fit_window(im->g, &out->windows[axis], image[axis], pooled[axis]);
  }
  out->windows[IMAGE_RANK - 1] = (struct window){.taps = kiln_size(1), .stride = 1, .dilation = 1};
  return graph_ok(im->g);
}

// The compositions expect a batch and channels in front.
static node *with_front(kiln_graph *g, node *x) { return graph_insert_axes(g, x, axes_between(0, 2)); }

static node *without_front(kiln_graph *g, node *x) { return x ? kiln_reshape(g, x, x->rank - 2, x->shape + 2) : NULL; }

static struct named pool(struct importer *im, struct op *op, const struct named *in) {
  kiln_graph *g = im->g;
  struct pooling p;
  if (!check_images(im, op, in) || !read_pooling(im, op, in[0].axes->shape, op->axes->shape, &p)) return unnamed(NULL);
  node *x = with_front(g, as_float(im, op, in[0].value));
  node *pooled = p.is_max ? graph_pool(g, KILN_MAX, x, p.windows) : graph_average_pool(g, x, p.windows, false);
  return as_declared(im, op, without_front(g, pooled));
}

// Each delta goes to the first of its window's largest elements.
static node *route_to_maxima(kiln_graph *g, node *image, node *delta, const struct window *windows) {
  if (!image) return NULL;
  node *nowhere = kiln_dim_value(g, image->count), *x = with_front(g, image);
  node *places = with_front(g, kiln_reshape(g, kiln_iota(g, image->count), IMAGE_RANK, image->shape));
  node *taps = graph_windows(g, x, windows, scalar_like(g, x, -INFINITY));
  axis_set window = axes_between(2 + IMAGE_RANK, 2 + 2 * IMAGE_RANK);
  node *is_largest = kiln_binary(g, KILN_EQUAL, taps, graph_reduce(g, KILN_MAX, taps, window, true));
  node *candidates = choose(g, kiln_binary(g, KILN_OR, is_largest, graph_is_nan(g, taps)),
                            graph_windows(g, places, windows, nowhere), nowhere);
  node *first = without_front(g, graph_reduce(g, KILN_MIN, candidates, window, false));
  first = choose(g, kiln_binary(g, KILN_EQUAL, first, nowhere), kiln_integer(g, KILN_INT64, -1), first);
  return kiln_reshape(g, graph_segment_sum(g, delta, first, image->count), IMAGE_RANK, image->shape);
}

static node *share_evenly(kiln_graph *g, const struct axes *image, node *delta, const struct window *windows) {
  if (!delta) return NULL;
  dim one = kiln_size(1), taps[2 + IMAGE_RANK] = {one, one};
  for (int axis = 0; axis < IMAGE_RANK; axis++) taps[2 + axis] = windows[axis].taps;
  node *unit = scalar_like(g, delta, 1), *ones = with_front(g, kiln_broadcast(g, unit, IMAGE_RANK, image->shape));
  node *shares = over(g, with_front(g, delta), graph_pool(g, KILN_ADD, ones, windows));
  return without_front(g,
                       graph_convolve_transposed(g, shares, kiln_broadcast(g, unit, 2 + IMAGE_RANK, taps), 1, windows));
}

static struct named pool_gradient(struct importer *im, struct op *op, const struct named *in) {
  struct pooling p;
  if (!op->fprop || op->fprop->rule->build != pool) return unnamed(hetr_invalid(im, "its 'fprop' must be a PoolingOp"));
  if (!check_images(im, op, in) || !read_pooling(im, op, op->axes->shape, in[0].axes->shape, &p)) return unnamed(NULL);
  node *image = graph_expect_shape(im->g, op->fprop->operands.items[0]->result.value, IMAGE_RANK, op->axes->shape);
  node *delta = as_float(im, op, in[0].value);
  return as_declared(im, op,
                     p.is_max ? route_to_maxima(im->g, as_float(im, op, image), delta, p.windows)
                              : share_evenly(im->g, op->axes, delta, p.windows));
}

const struct rule hetr_layer_rules[] = {
    {"OneHotOp", 1, one_hot, HAS_AXES, 0, NULL},
    {"LookupTableOp", 2, look_up, HAS_AXES, 0, NULL},
    {"update_lut", 2, table_gradient, HAS_AXES, 0, NULL},
    {"ConvolutionOp", 2, convolve, HAS_AXES, GIVES_IMAGE, NULL},
    {"DeconvDerivOp", 2, convolve, HAS_AXES, GIVES_IMAGE, NULL},
    {"update_conv", 2, convolve, HAS_AXES, GIVES_FILTER, NULL},
    {"DeconvolutionOp", 2, convolve_transposed, HAS_AXES, 0, NULL},
    {"bprop_conv", 2, convolve_transposed, HAS_AXES, 0, NULL},
    {"PoolingOp", 1, pool, HAS_AXES, 0, NULL},
    {"BpropPoolOp", 1, pool_gradient, HAS_AXES | NEEDS_FPROP, 0, NULL},
    {0},
};
