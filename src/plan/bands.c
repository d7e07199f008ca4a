// Runs a batched product and the kernels that take up its rows one block of rows at a time, on one thread, so that what
// passes between them stays in that thread's cache and never exists whole. Attention is the common case.
//
// The rows are numbered by digits: a few for the batch, and last the product's own rows, which are cut into blocks.
// Each kernel loses its leading axes to the band, and finds its block through offsets that depend on the digits.
#include <math.h>
#include <string.h>

#include "plan/planner.h"

enum {
  MAX_STEPS = 6,
  MAX_DIGITS = 8,
  BLOCK_VECTORS = 8 << 10, // Of one temporary. Processors with wider vectors have larger caches.
  FEWEST_BLOCK_ROWS = 48,  // Each block packs the products' right operands again.
  MOST_BLOCK_ROWS = 256,
  BLOCK_GRANULE = 24, // A multiple of every register tile's height that matters.
  FEWEST_UNITS = 4,
  FEWEST_CYCLES = 4 * UNIT_CYCLES,
};

struct chain {
  size_t steps[MAX_STEPS];
  int links[MAX_STEPS]; // The temporary that each step hands to the next.
  int count;
  dim rows;
  dim weights[MAX_DIGITS + 1]; // The place values of the digits, from 1 up to `rows`.
  int digit_count;
};

// The first kept axes, which together count the rows. Empty if none do.
static axis_set leading_axes(const struct kernel *k, dim rows) {
  axis_set axes = 0;
  EACH_AXIS(axis, kernel_kept_axes(k)) {
    axes |= axis_bit(axis);
    if (dim_equal(kernel_volume(k, axes), rows)) return axes;
  }
  return 0;
}

// The rows that one step along a leading axis passes.
static dim weight_of(const struct kernel *k, axis_set leading, int axis) {
  return kernel_volume(k, leading & axes_after(axis));
}

static bool add_digit_boundary(struct dim_pool *pool, struct chain *c, dim weight) {
  dim quotient;
  int below = 0;
  while (below < c->digit_count && dim_divides(pool, weight, c->weights[below + 1], &quotient)) below++;
  if (dim_equal(weight, c->weights[below])) return true;
  if (below == c->digit_count || c->digit_count == MAX_DIGITS ||
      !dim_divides(pool, c->weights[below + 1], weight, &quotient))
    return false;
  memmove(&c->weights[below + 2], &c->weights[below + 1], (size_t)(c->digit_count++ - below) * sizeof weight);
  c->weights[below + 1] = weight;
  return true;
}

// Whether the kernel touches the buffer only within the current row of it.
static bool stays_in_row(const struct planner *p, const struct kernel *k, dim rows, int buffer) {
  axis_set leading = leading_axes(k, rows);
  dim length;
  if (!leading || !dim_divides(k->dims, p->buffers.items[buffer].count, rows, &length)) return false;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->buffer != buffer) continue;
    if (in->operands[OPERAND_DISPLACEMENT] != NONE || in->operands[OPERAND_GUARD] != NONE) return false;
    EACH_AXIS(axis, leading) {
      if (!dim_equal(in->steps[axis], dim_mul(k->dims, weight_of(k, leading, axis), length))) return false;
    }
  }
  return true;
}

// The one buffer that a kernel writes, if that is a temporary; else NONE.
static int only_result(const struct planner *p, const struct kernel *k) {
  int result = NONE;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (instr_writes(in) && (result != NONE || in->kind != INSTR_STORE)) return NONE;
    if (instr_writes(in)) result = in->buffer;
  }
  const struct buffer *buffer = result == NONE ? NULL : &p->buffers.items[result];
  return buffer && buffer->kind == BUFFER_TEMPORARY && buffer->writers.count == 1 ? result : NONE;
}

static bool touches(const struct kernel *k, int buffer) {
  for (int i = 0; i < k->instr_count; i++) {
    if (k->instrs[i].buffer == buffer) return true;
  }
  return false;
}

static bool writes_only_fresh_results(const struct kernel *k) {
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (instr_writes(in) && (in->in_place || in->kind != INSTR_STORE)) return false;
  }
  return true;
}

// The only later step that reads the buffer, provided that the chain so far may wait until just before it. Else 0.
static size_t only_reader(const struct planner *p, size_t writer, int buffer) {
  size_t reader = 0;
  for (size_t s = writer + 1; s < p->steps.count; s++) {
    const struct step *step = &p->steps.items[s];
    if (!reader && !writes_only_fresh_results(&step->kernel)) return 0;
    if (!touches(&step->kernel, buffer)) continue;
    if (reader || step->band) return 0;
    reader = s;
  }
  return reader;
}

static struct step_summary summarise_chain(struct planner *p, const struct chain *c) {
  struct step_summary total = summarise(p, &p->steps.items[c->steps[0]].kernel);
  for (int i = 1; i < c->count; i++) {
    struct step_summary next = summarise(p, &p->steps.items[c->steps[i]].kernel);
    const char *name = arena_printf(&p->arena, "%s+%s", total.name, next.name);
    total = (struct step_summary){name ? name : total.name, dim_add(&p->graph->dims, total.bytes, next.bytes),
                                  dim_add(&p->graph->dims, total.flops, next.flops)};
  }
  return total;
}

static bool add_to_chain(const struct planner *p, struct chain *c, size_t step) {
  const struct kernel *k = &p->steps.items[step].kernel;
  axis_set leading = leading_axes(k, c->rows);
  struct chain longer = *c;
  EACH_AXIS(axis, leading) {
    if (!add_digit_boundary(k->dims, &longer, weight_of(k, leading, axis))) return false;
  }
  longer.steps[longer.count++] = step;
  *c = longer;
  return leading != 0;
}

static bool is_batched_product(const struct kernel *k) {
  const struct schedule *s = &k->schedule;
  return s->kind == SCHEDULE_PRODUCT && (kernel_kept_axes(k) & ~s->row_axes & ~s->column_axes);
}

static bool find_chain(const struct planner *p, size_t first, struct chain *c) {
  const struct kernel *k = &p->steps.items[first].kernel;
  if (p->steps.items[first].band || !is_batched_product(k) || p->steps.items[first].cycles < FEWEST_CYCLES)
    return false;
  dim rows = kernel_volume(k, without_axis(kernel_kept_axes(k), k->schedule.vector_axis));
  *c = (struct chain){.rows = rows, .weights = {kiln_size(1), rows}, .digit_count = 1};
  if (!has_axis(k->schedule.row_axes, innermost(leading_axes(k, rows))) || !add_to_chain(p, c, first)) return false;
  while (c->count < MAX_STEPS) {
    size_t last = c->steps[c->count - 1];
    int link = only_result(p, k);
    size_t next = link == NONE || !stays_in_row(p, k, rows, link) ? 0 : only_reader(p, last, link);
    if (!next) break;
    k = &p->steps.items[next].kernel;
    // A product with a weight would read all of it again for each block.
    if (k->schedule.kind == SCHEDULE_PRODUCT && !is_batched_product(k)) break;
    c->links[c->count - 1] = link;
    if (!stays_in_row(p, k, rows, link) || !add_to_chain(p, c, next)) break;
  }
  return c->count > 1;
}

static dim digit_extent(struct dim_pool *pool, const struct chain *c, int digit) {
  return dim_div(pool, c->weights[digit + 1], c->weights[digit]);
}

static int64_t choose_block_rows(const struct planner *p, const struct chain *c) {
  struct dim_pool *pool = &p->graph->dims;
  const struct buffer *link = &p->buffers.items[c->links[0]];
  double row_bytes =
      dim_estimate(pool, link->count) / dim_estimate(pool, c->rows) * (double)kiln_dtype_size(link->dtype);
  double block_bytes = (double)BLOCK_VECTORS * p->options->target->vector_bytes;
  double most = fmax(FEWEST_BLOCK_ROWS, fmin(block_bytes / row_bytes, MOST_BLOCK_ROWS));
  if (!dim_is_constant(c->weights[1])) return (int64_t)most;
  double rows = (double)c->weights[1].constant, even = ceil(rows / ceil(rows / most));
  return (int64_t)(fmod(rows, even) == 0 ? even : fmin(rows, ceil(even / BLOCK_GRANULE) * BLOCK_GRANULE));
}

static bool is_link(const struct chain *c, int buffer) {
  for (int i = 0; i < c->count - 1; i++) {
    if (c->links[i] == buffer) return true;
  }
  return false;
}

// Digit 0 counts blocks, and the others rows.
static void narrow_to_block(const struct chain *c, struct kernel *k, dim block, dim block_rows) {
  struct dim_pool *pool = k->dims;
  axis_set leading = leading_axes(k, c->rows);
  for (struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    for (int d = 0; in->steps && !is_link(c, in->buffer) && d < c->digit_count; d++) {
      dim multiple;
      axis_set rest = leading;
      while (!dim_divides(pool, c->weights[d], weight_of(k, leading, first_axis(rest)), &multiple) &&
             (rest & (rest - 1)))
        rest &= rest - 1;
      dim index = dim_mul(pool, dim_index(pool, DIM_FIRST_BLOCK_INDEX + d), d == 0 ? block : kiln_size(1));
      in->offset =
          dim_add(pool, in->offset, dim_mul(pool, in->steps[first_axis(rest)], dim_mul(pool, index, multiple)));
    }
  }
  k->extents[innermost(leading)] = block_rows;
  for (axis_set rest = without_axis(leading, innermost(leading)); rest; rest = without_axis(rest, innermost(rest))) {
    kernel_remove_axis(k, innermost(rest));
  }
  k->on_one_thread = true;
  kernel_analyse(k);
  schedule_kernel(k);
}

// The chain's earlier steps move down to its last one.
static void gather_steps(struct planner *p, const struct chain *c) {
  size_t end = c->steps[c->count - 1];
  for (int i = c->count - 1; i-- > 0;) {
    struct step *from = &p->steps.items[c->steps[i]], moved = *from;
    memmove(from, from + 1, (--end - c->steps[i]) * sizeof moved);
    p->steps.items[end] = moved;
  }
}

static bool make_band(struct planner *p, const struct chain *c, int64_t block_length) {
  struct dim_pool *pool = &p->graph->dims;
  struct band *band = ARENA_NEW(&p->arena, struct band, 1);
  dim *counts = ARENA_NEW(&p->arena, dim, c->digit_count);
  if (!band || !counts) return graph_no_memory(p->graph);
  dim block = kiln_size(block_length), rows = c->weights[1];
  *band = (struct band){.step_count = c->count, .counts = counts, .digit_count = c->digit_count, .rows = rows};
  for (int d = 0; d < c->digit_count; d++)
    counts[d] = d == 0 ? dim_div_up(pool, rows, block) : digit_extent(pool, c, d);
  bool even = dim_is_constant(rows) && rows.constant % block_length == 0;
  dim block_rows =
      even ? block
           : dim_min(pool, dim_sub(pool, rows, dim_mul(pool, dim_index(pool, DIM_FIRST_BLOCK_INDEX), block)), block);
  for (int i = 0; i < c->count - 1; i++) {
    struct buffer *link = &p->buffers.items[c->links[i]];
    link->kind = BUFFER_IN_BAND;
    link->count = dim_mul(pool, dim_div(pool, link->count, c->rows), dim_min(pool, rows, block));
    link->location = (struct location){IN_BAND_SCRATCH, band->scratch_bytes};
    band->scratch_bytes = dim_add(pool, band->scratch_bytes, aligned_bytes(pool, link));
  }
  p->steps.items[c->steps[0]].summary = summarise_chain(p, c);
  for (int i = 0; i < c->count; i++) {
    p->steps.items[c->steps[i]].band = band;
    narrow_to_block(c, &p->steps.items[c->steps[i]].kernel, block, block_rows);
  }
  gather_steps(p, c);
  return graph_ok(p->graph);
}

bool form_bands(struct planner *p) {
  struct dim_pool *pool = &p->graph->dims;
  for (size_t s = 0; s < p->steps.count && !p->options->unfused && !target_is_gpu(p->options->target);) {
    struct chain c;
    int64_t block = find_chain(p, s, &c) ? choose_block_rows(p, &c) : 0;
    double rows = block ? dim_estimate(pool, c.weights[1]) : 0;
    if (!block || ceil(rows / (double)block) * dim_estimate(pool, c.rows) / rows < FEWEST_UNITS) {
      s++;
    } else if (!make_band(p, &c, block)) {
      return false;
    }
  }
  return true;
}
