// Interval arithmetic on a kernel's places. Doubles hold every size that could be allocated, and cannot wrap.
#include "kernel/reach.h"

#include <math.h>

enum { MAX_INDEX_LIMIT = 4096 };

struct interval {
  double low, high;
};

static const double largest_place = 0x1p48;
static const struct interval unbounded = {-INFINITY, INFINITY};

static bool is_bounded(struct interval x) { return x.low > -largest_place && x.high < largest_place; }

static struct interval sum_of(struct interval a, struct interval b) {
  return is_bounded(a) && is_bounded(b) ? (struct interval){a.low + b.low, a.high + b.high} : unbounded;
}

static struct interval product_of(struct interval a, struct interval b) {
  if (!is_bounded(a) || !is_bounded(b)) return unbounded;
  double w = a.low * b.low, x = a.low * b.high, y = a.high * b.low, z = a.high * b.high;
  return (struct interval){fmin(fmin(w, x), fmin(y, z)), fmax(fmax(w, x), fmax(y, z))};
}

static struct interval exactly(dim d, const int64_t *atoms) {
  int64_t value;
  return dim_evaluate(d, atoms, &value) ? (struct interval){(double)value, (double)value} : unbounded;
}

static struct interval below(struct interval count) { return (struct interval){0, count.high - 1}; }

static struct interval place_of(const struct kernel *k, const struct instr *in, const struct interval *values,
                                const int64_t *atoms) {
  const struct schedule *s = &k->schedule;
  struct interval place = exactly(in->offset, atoms);
  EACH_AXIS(axis, kernel_axes(k)) {
    struct interval index = below(exactly(k->extents[axis], atoms));
    if (s->right_is_packed && in == right_operand_source(k) && axis == s->vector_axis) {
      // The place is that of a panel's first column, and the whole panel is read.
      double width = s->parts * s->lanes;
      index.high = floor(index.high / width) * width;
      place.high += width - 1;
    }
    place = sum_of(place, product_of(index, exactly(in->steps[axis], atoms)));
  }
  if (in->kind == INSTR_STORE && !(in->axes & k->reduced)) {
    struct interval piece = {0, 0};
    EACH_AXIS(axis, kernel_unit_axes(k) & k->reduced) {
      piece.high = (piece.high + 1) * ceil(exactly(k->extents[axis], atoms).high / exactly(s->tiles[axis], atoms).high);
      piece.high--;
    }
    place = sum_of(place, product_of(piece, exactly(s->partial_step, atoms)));
  }
  int displacement = in->operands[OPERAND_DISPLACEMENT];
  return displacement == NONE ? place : sum_of(place, values[displacement]);
}

// Displacements are sums of multiples of indices, which this kernel or an earlier one has checked.
static struct interval value_of(const struct kernel *k, const struct instr *in, const struct interval *values,
                                const int64_t *atoms) {
  if (in->dtype != KILN_INT64) return unbounded;
  if (in->kind == INSTR_CONSTANT) return exactly(kiln_size((int64_t)in->bits), atoms);
  if (in->kind == INSTR_INDEX) return place_of(k, in, values, atoms);
  if (in->kind == INSTR_LOAD) return (struct interval){0, MAX_INDEX_LIMIT - 1};
  if (in->kind == INSTR_CHECK) return below(values[in->operands[OPERAND_BOUND]]);
  if (in->kind != INSTR_MAP || (in->op != KILN_ADD && in->op != KILN_MUL)) return unbounded;
  return (in->op == KILN_ADD ? sum_of : product_of)(values[in->operands[0]], values[in->operands[1]]);
}

static bool add_access(const struct instr *in, struct interval place, struct reach *reach) {
  if (!is_bounded(place)) return false;
  int64_t size = (int64_t)kiln_dtype_size(in->dtype);
  int64_t begin = (int64_t)place.low * size, end = ((int64_t)place.high + 1) * size;
  if (!reach->read && !reach->written) *reach = (struct reach){in->dtype, begin, end, false, false};
  if (begin < reach->begin) reach->begin = begin;
  if (end > reach->end) reach->end = end;
  reach->read |= in->kind == INSTR_LOAD || in->kind == INSTR_SCATTER;
  reach->written |= instr_writes(in);
  return reach->dtype == in->dtype;
}

bool kernel_reach(const struct kernel *k, const int64_t *atoms, struct arena *arena, struct reach *buffers,
                  int64_t *index_limit) {
  struct interval *values = ARENA_NEW(arena, struct interval, k->instr_count);
  if (!values) return false;
  EACH_AXIS(axis, kernel_axes(k)) {
    if (exactly(k->extents[axis], atoms).low < 1) return false;
  }
  for (int b = 0; b < k->buffer_count; b++) buffers[b] = (struct reach){0};
  double limit = MAX_INDEX_LIMIT;
  for (int i = 0; i < k->instr_count; i++) {
    const struct instr *in = &k->instrs[i];
    values[i] = value_of(k, in, values, atoms);
    if (in->kind == INSTR_CHECK) limit = fmin(limit, values[in->operands[OPERAND_BOUND]].low);
    if (in->kind == INSTR_SORT) {
      // Only a call's requirements keep the count within the row.
      struct interval count = values[in->operands[OPERAND_COUNT]];
      if (count.low < 1 || count.high > exactly(k->extents[innermost(k->reduced)], atoms).low) return false;
    }
    if (in->buffer != NONE && !add_access(in, place_of(k, in, values, atoms), &buffers[in->buffer])) return false;
  }
  *index_limit = (int64_t)fmax(limit, 0);
  return limit >= 1;
}
