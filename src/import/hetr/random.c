// Random numbers with no state: each is a hash of the run's seed, the op and the element's place.
#include <math.h>
#include <string.h>

#include "import/hetr/reader.h"

static node *with_bits(kiln_graph *g, kiln_op op, node *x, uint64_t bits) {
  return kiln_binary(g, op, x, graph_fill(g, KILN_UINT64, bits, 0, NULL));
}

// Number `position` of the SplitMix64 sequence that starts from `seed`.
static node *split_mix(kiln_graph *g, node *seed, node *position) {
  node *x = plus(g, seed, with_bits(g, KILN_MUL, position, UINT64_C(0x9e3779b97f4a7c15)));
  x = with_bits(g, KILN_MUL, kiln_binary(g, KILN_XOR, x, with_bits(g, KILN_SHIFT_RIGHT, x, 30)),
                UINT64_C(0xbf58476d1ce4e5b9));
  x = with_bits(g, KILN_MUL, kiln_binary(g, KILN_XOR, x, with_bits(g, KILN_SHIFT_RIGHT, x, 27)),
                UINT64_C(0x94d049bb133111eb));
  return kiln_binary(g, KILN_XOR, x, with_bits(g, KILN_SHIFT_RIGHT, x, 31));
}

// In [0, 1). An op has two independent streams.
static node *uniform(struct importer *im, const struct op *op, int stream, kiln_dtype dtype) {
  kiln_graph *g = im->g;
  if (!im->seed) im->seed = hetr_add_input(im, (struct hetr_slot){.kind = HETR_SLOT_SEED}, KILN_UINT64, 0, NULL);
  node *seed = split_mix(g, im->seed, kiln_integer(g, KILN_UINT64, 2 * (int64_t)op->serial + stream));
  node *places = kiln_cast(g, kiln_iota(g, dim_product(&g->dims, op->axes->shape, op->axes->rank)), KILN_UINT64);
  int digits = dtype == KILN_FLOAT64 ? 53 : 24;
  node *bits = with_bits(g, KILN_SHIFT_RIGHT, split_mix(g, seed, places), 64 - digits);
  node *fractions = scaled_by(g, kiln_cast(g, bits, dtype), ldexp(1, -digits));
  return kiln_reshape(g, fractions, op->axes->rank, op->axes->shape);
}

// By the transform of Box and Muller.
static node *normal(struct importer *im, const struct op *op, kiln_dtype dtype) {
  kiln_graph *g = im->g;
  node *logarithm = kiln_unary(g, KILN_LOG, minus(g, kiln_scalar(g, dtype, 1), uniform(im, op, 0, dtype)));
  node *angle = scaled_by(g, uniform(im, op, 1, dtype), 2 * M_PI);
  return times(g, kiln_unary(g, KILN_SQRT, scaled_by(g, logarithm, -2)), kiln_unary(g, KILN_COS, angle));
}

static node *parameter(struct importer *im, const struct op *op, const char *key, kiln_dtype dtype) {
  return hetr_number(im, hetr_entry(op, "params", key), key, dtype);
}

struct named hetr_random(struct importer *im, struct op *op, const struct named *in) {
  (void)in;
  kiln_graph *g = im->g;
  kiln_dtype declared = hetr_dtype(im, op), dtype = declared == KILN_FLOAT64 ? KILN_FLOAT64 : KILN_FLOAT32;
  const char *distribution = hetr_text(hetr_scalar(op, "distribution"));
  node *offset, *spread;
  if (strcmp(distribution, "uniform") == 0) {
    offset = parameter(im, op, "low", dtype);
    spread = times(g, minus(g, parameter(im, op, "high", dtype), offset), uniform(im, op, 0, dtype));
  } else if (strcmp(distribution, "normal") == 0) {
    offset = parameter(im, op, "loc", dtype);
    spread = times(g, parameter(im, op, "scale", dtype), normal(im, op, dtype));
  } else {
    return unnamed(
        graph_fail(g, KILN_UNIMPLEMENTED, "the distribution '%.100s' is not uniform or normal", distribution));
  }
  return unnamed(kiln_cast(g, plus(g, offset, spread), declared));
}
