// MatMul, BatchMatMul and Conv2D.
#include <string.h>

#include "import/akg/op.h"
#include "import/json.h"

// A sum that was kept wide is rounded to any declared type of its kind.
static void allow_rounding(struct akg_op *op) {
  op->takes_any_type |= dtype_is(op->operands[0].value->dtype, TYPES_FLOAT) == dtype_is(op->result.dtype, TYPES_FLOAT);
}

// ---- pack_b: b holds the [K, N] matrix as panels of columns, one after another ----

static int64_t panel_width(const struct akg_op *op) {
  static const struct {
    const char *feature;
    int64_t width;
  } panels[] = {{"sse", 12}, {"neon", 12}, {"avx", 24}, {"avx2", 24}, {"avx512", 48}};
  const json_t *target = json_object_get(op->reader->kernel, "target_info");
  const char *feature = json_string_value(json_object_get(target, "feature"));
  for (size_t i = 0; i < COUNT_OF(panels); i++) {
    if (strcmp(panels[i].feature, feature && *feature ? feature : "avx") == 0) return panels[i].width;
  }
  akg_unsupported(op->g, "the layout of 'pack_b' is not known for the feature '%s'", feature);
  return 1;
}

// a times `count` panels of `width` columns, which start at column `first`.
static node *multiply_panels(kiln_graph *g, node *a, const char *a_axes, node *packed, dim depth, dim first, dim count,
                             dim width) {
  struct dim_pool *pool = &g->dims;
  dim shape[GRAPH_MAX_RANK] = {count, depth, width}, steps[] = {dim_mul(pool, depth, width), width, kiln_size(1)};
  node *panels = graph_view(g, packed, 3, shape, &(struct affine){dim_mul(pool, first, depth), steps});
  node *product = graph_einsum(g, a, a_axes, panels, "pkn", "mpn");
  if (!product) return NULL;
  int rank = product->rank - 1;
  memcpy(shape, product->shape, rank * sizeof *shape);
  shape[rank - 1] = dim_mul(pool, count, width);
  return kiln_reshape(g, product, rank, shape);
}

static node *multiply_packed(const struct akg_op *op, bool transpose_a, bool transpose_b) {
  kiln_graph *g = op->g;
  node *a = op->operands[0].value, *b = op->operands[1].value;
  if (b->rank != 2) return akg_unsupported(g, "'pack_b' needs a b of rank 2, but it has rank %d", b->rank);
  dim depth = b->shape[transpose_b], columns = b->shape[!transpose_b], width = kiln_size(panel_width(op));
  dim full = dim_div(&g->dims, columns, width), covered = dim_mul(&g->dims, full, width);
  node *packed = kiln_reshape(g, b, 1, &b->count), *parts[2];
  const char *a_axes = transpose_a ? "km" : "mk";
  parts[0] = multiply_panels(g, a, a_axes, packed, depth, kiln_size(0), full, width);
  parts[1] = multiply_panels(g, a, a_axes, packed, depth, covered, kiln_size(1), dim_sub(&g->dims, columns, covered));
  return kiln_concat(g, parts, COUNT_OF(parts), -1);
}

// ---- FRACTAL_NZ: the product runs over tiles, so that nothing is unpacked ----

static bool is_fractal(const struct akg_op *op, size_t operand) {
  const char *format = akg_text(op, operand ? "right_format" : "left_format");
  if (!format && op->operands[operand].value->rank >= 4) format = akg_text(op, "pri_format");
  return format ? strcmp(format, "FRACTAL_NZ") == 0 : op->operands[operand].fractal;
}

static node *in_tiles(const struct akg_op *op, size_t operand) {
  node *x = op->operands[operand].value;
  if (!is_fractal(op, operand)) return akg_to_fractal(op->g, x, 0, false);
  if (x->rank >= 4 && dim_is(x->shape[x->rank - 1], AKG_TILE) && dim_is(x->shape[x->rank - 2], AKG_TILE)) return x;
  return akg_invalid(op->g, "FRACTAL_NZ tensor '%s' has shape %s, not [..., N1, M1, 16, 16]",
                     op->operands[operand].name, graph_shape_text(op->g, x->shape, x->rank));
}

static node *multiply_tiles(struct akg_op *op, bool transpose_a, bool transpose_b) {
  node *a = in_tiles(op, 0), *b = in_tiles(op, 1);
  // Capitals count tiles.
  const char *a_axes = transpose_a ? "MKkm" : "KMmk", *b_axes = transpose_b ? "KNnk" : "NKkn";
  if (op->result.fractal) return graph_einsum(op->g, a, a_axes, b, b_axes, "NMmn");
  return akg_merge_tiles(op, graph_einsum(op->g, a, a_axes, b, b_axes, "MmNn"));
}

static node *multiply(struct akg_op *op) {
  bool transpose_a = akg_flag(op, "transpose_a"), transpose_b = akg_flag(op, "transpose_b");
  bool tiled = is_fractal(op, 0) || is_fractal(op, 1) || op->result.fractal;
  if (akg_flag(op, "pack_b") && json_says(op->reader->kernel, "process", "cpu")) {
    if (tiled) return akg_unsupported(op->g, "'pack_b' is not supported with FRACTAL_NZ");
    return multiply_packed(op, transpose_a, transpose_b);
  }
  if (tiled) return multiply_tiles(op, transpose_a, transpose_b);
  return graph_einsum(op->g, op->operands[0].value, transpose_a ? "km" : "mk", op->operands[1].value,
                      transpose_b ? "nk" : "kn", "mn");
}

node *akg_matmul(struct akg_op *op) {
  kiln_graph *g = op->g;
  if (!akg_unify(op, 0, 2, false)) return NULL;
  allow_rounding(op);
  node *product = multiply(op);
  if (!product || op->operand_count == 2) return product;
  node *bias = kiln_cast(g, op->operands[2].value, product->dtype);
  if (op->result.fractal && !op->operands[2].fractal) bias = akg_to_fractal(g, bias, 0, true);
  return kiln_binary(g, KILN_ADD, product, kiln_broadcast(g, bias, product->rank, product->shape));
}

// ---- Conv2D ----

// The entry for height (0) or width (1), which come last.
static int64_t spatial_entry(const struct akg_op *op, const char *name, int i) {
  struct akg_integers list = akg_integers(op, name);
  if (list.count < 2) return list.count ? list.at[0] : 1;
  return list.at[list.count - 2 + i];
}

// The data is NHWC and the filter OHWC, whatever the 'format' attribute says.
node *akg_conv2d(struct akg_op *op) {
  if (!akg_unify(op, 0, 2, false)) return NULL;
  allow_rounding(op);
  node *data = op->operands[0].value, *filter = op->operands[1].value;
  if (data->rank != 4 || filter->rank != 4) {
    return akg_unsupported(op->g, "only NHWC data and an OHWC filter are supported, but their ranks are %d and %d",
                           data->rank, filter->rank);
  }
  struct akg_integers pads = akg_integers(op, "pad_list"); // Left, right, top, bottom.
  if (pads.count && pads.count != 4) return akg_invalid(op->g, "attribute 'pad_list' must have 4 entries");
  struct convolution convolution = {.channel_axis = 3, .filter_in_axis = 3, .groups = 1};
  int64_t groups = akg_integer(op, "group", akg_integer(op, "groups", 1));
  if (!dim_equal(data->shape[3], filter->shape[3])) convolution.groups = groups;
  for (int i = 0; i < 2; i++) {
    convolution.spatial[i].stride = spatial_entry(op, "stride", i);
    convolution.spatial[i].dilation = spatial_entry(op, "dilation", i);
    convolution.spatial[i].before = kiln_size(pads.at[2 - 2 * i]);
    convolution.spatial[i].after = kiln_size(pads.at[3 - 2 * i]);
  }
  return graph_convolve(op->g, data, filter, &convolution);
}
