// Sorts a whole row with a bitonic network on vectors. Every comparison puts the lesser entry first, so the row can end
// with any vector, as if the greatest entries followed.
#include "codegen/sort.h"

// A float32 that is widened leaves this many bits free, and a narrow integer more.
enum { INDEX_BITS = 29 };

// A vector of entries is a vec of one part, with each index in the low bits of its key; or of keys and then indices.
static int words_of(const struct sorter *s) {
  const struct kernel *k = s->e->kernel;
  dim length = kernel_volume(k, k->reduced);
  bool has_room = kiln_dtype_size(k->instrs[s->sort->operands[OPERAND_VALUE]].dtype) <= 4;
  return has_room && dim_is_constant(length) && length.constant < 1 << INDEX_BITS ? 1 : 2;
}

static LLVMValueRef vector_count(const struct emitter *e) {
  dim length = e->kernel->extents[e->schedule->vector_axis];
  return size_div_up(&e->ir, size_of(e, length), size_constant(&e->ir, e->schedule->lanes));
}

LLVMValueRef network_size(const struct sorter *s) {
  return size_times(&s->e->ir, vector_count(s->e), (int64_t)words_of(s) * s->e->schedule->lanes);
}

static LLVMValueRef word_at(const struct sorter *s, LLVMValueRef vector, int word) {
  const struct ir *ir = &s->e->ir;
  LLVMValueRef number = size_plus(ir, size_times(ir, vector, words_of(s)), word);
  return element_at(ir, KILN_INT64, stash_start(s->e, &s->entries), size_times(ir, number, s->e->schedule->lanes));
}

static vec get(const struct sorter *s, LLVMValueRef vector) {
  vec entries = {.count = words_of(s)};
  for (int word = 0; word < entries.count; word++)
    entries.parts[word] = load_vector(&s->e->ir, KILN_INT64, word_at(s, vector, word), s->e->schedule->lanes);
  return entries;
}

static void put(const struct sorter *s, LLVMValueRef vector, vec entries) {
  for (int word = 0; word < entries.count; word++)
    store_vector(&s->e->ir, KILN_INT64, word_at(s, vector, word), entries.parts[word]);
}

static LLVMValueRef is_less(const struct ir *ir, vec a, vec b) {
  vec less = vec_compare_ints(ir, LLVMIntSLT, a, b);
  if (a.count == 1) return less.parts[0];
  LLVMValueRef tied = LLVMBuildICmp(ir->builder, LLVMIntEQ, a.parts[0], b.parts[0], "");
  return LLVMBuildSelect(ir->builder, tied, less.parts[1], less.parts[0], "");
}

static vec choose(const struct ir *ir, LLVMValueRef condition, vec a, vec b) {
  return vec_select(ir, (vec){a.count, {condition, condition}}, a, b);
}

// Lane i takes the entry of lane i ^ distance.
static vec partners(const struct ir *ir, vec entries, int distance) {
  int picks[KERNEL_MAX_LANES], lanes = vec_lanes(&entries);
  for (int lane = 0; lane < lanes; lane++) picks[lane] = lane ^ distance;
  for (int word = 0; word < entries.count; word++)
    entries.parts[word] = ir_shuffle(ir, entries.parts[word], NULL, picks, lanes);
  return entries;
}

static vec order_lanes(const struct ir *ir, vec entries, int distance) {
  int picks[KERNEL_MAX_LANES], lanes = vec_lanes(&entries);
  vec others = partners(ir, entries, distance);
  LLVMValueRef swaps = is_less(ir, others, entries);
  vec lesser = choose(ir, swaps, others, entries), greater = choose(ir, swaps, entries, others);
  for (int lane = 0; lane < lanes; lane++) picks[lane] = lane < (lane ^ distance) ? lane : lanes + lane;
  for (int word = 0; word < entries.count; word++)
    entries.parts[word] = ir_shuffle(ir, lesser.parts[word], greater.parts[word], picks, lanes);
  return entries;
}

// Sorts each bitonic run of this length.
static vec merge_lanes(const struct ir *ir, vec entries, int length) {
  for (int distance = length / 2; distance > 0; distance /= 2) entries = order_lanes(ir, entries, distance);
  return entries;
}

static void enter_step(struct emitter *e, void *context) {
  const struct sorter *s = context;
  const struct ir *ir = &e->ir;
  int axis = e->step.axis, lanes = e->step.lanes;
  evaluate(e);
  struct instr place = instr_blank(INSTR_INDEX, KILN_INT64);
  dim steps[KERNEL_MAX_AXES] = {0};
  steps[axis] = kiln_size(1);
  place.steps = steps;
  place.axes = axis_bit(axis);
  vec index = emit_index(e, &place), highest = vec_bits(ir, KILN_INT64, INT64_MAX);
  vec key = vec_spread(ir, vec_binary(ir, LLVMXor, sort_key(s), vec_bits(ir, KILN_INT64, UINT64_MAX)), 1, lanes);
  vec entries = {2, {key.parts[0], index.parts[0]}};
  if (words_of(s) == 1) {
    bool is_float = dtype_is(e->kernel->instrs[s->sort->operands[OPERAND_VALUE]].dtype, TYPES_FLOAT);
    key = vec_binary(ir, is_float ? LLVMAnd : LLVMShl, key,
                     vec_bits(ir, KILN_INT64, is_float ? UINT64_MAX << INDEX_BITS : INDEX_BITS));
    entries = vec_binary(ir, LLVMOr, key, index);
  }
  LLVMValueRef exists = lane_mask(e, layout_of(e, place.axes), 0);
  if (exists) entries = choose(ir, exists, entries, vec_spread(ir, highest, entries.count, lanes));
  for (int length = 2; length <= lanes; length *= 2)
    entries = merge_lanes(ir, order_lanes(ir, entries, length - 1), length / 2);
  put(s, size_div_up(ir, e->indices[axis], size_constant(ir, lanes)), entries);
}

// Orders each vector that has bit `level` in its number with one before it: the one without that bit, or its mirror
// image in the run that both belong to.
static void order_vectors(const struct sorter *s, LLVMValueRef level, bool mirrored) {
  const struct ir *ir = &s->e->ir;
  LLVMBuilderRef builder = ir->builder;
  LLVMValueRef zero = size_constant(ir, 0), bit = LLVMBuildShl(builder, size_constant(ir, 1), level, "");
  LLVMValueRef run = size_plus(ir, size_times(ir, bit, 2), -1), count = vector_count(s->e);
  LLVMValueRef rest = LLVMBuildAnd(builder, count, run, "");
  LLVMValueRef pair_count = size_add(ir, LLVMBuildLShr(builder, size_sub(ir, count, rest), size_constant(ir, 1), ""),
                                     size_max(ir, size_sub(ir, rest, bit), zero));
  struct loop pairs = loop_open(ir, zero, pair_count, 1, (struct carry){0});
  LLVMValueRef runs_before = LLVMBuildAnd(builder, pairs.index, size_sub(ir, zero, bit), "");
  LLVMValueRef second = size_add(ir, size_add(ir, pairs.index, runs_before), bit);
  LLVMValueRef first = LLVMBuildXor(builder, second, mirrored ? run : bit, "");
  // The mirrored lanes need not be turned back, since a bitonic run stays one.
  vec a = get(s, first), b = mirrored ? partners(ir, get(s, second), s->e->schedule->lanes - 1) : get(s, second);
  LLVMValueRef swaps = is_less(ir, b, a);
  put(s, first, choose(ir, swaps, b, a));
  put(s, second, choose(ir, swaps, a, b));
  loop_close(ir, &pairs);
}

// Joins sorted runs of 2^level vectors in pairs.
static void merge_runs(const struct sorter *s, LLVMValueRef level) {
  const struct ir *ir = &s->e->ir;
  LLVMValueRef zero = size_constant(ir, 0);
  order_vectors(s, level, true);
  struct loop lower = loop_open(ir, zero, level, 1, (struct carry){0});
  order_vectors(s, size_sub(ir, size_plus(ir, level, -1), lower.index), false);
  loop_close(ir, &lower);
  struct loop vectors = loop_open(ir, zero, vector_count(s->e), 1, (struct carry){0});
  put(s, vectors.index, merge_lanes(ir, get(s, vectors.index), s->e->schedule->lanes));
  loop_close(ir, &vectors);
}

static void store_indices(const struct sorter *s) {
  const struct ir *ir = &s->e->ir;
  LLVMValueRef lanes = size_constant(ir, s->e->schedule->lanes);
  struct loop ranks = loop_open(ir, size_constant(ir, 0), s->count, 1, (struct carry){0});
  LLVMValueRef words = word_at(s, LLVMBuildUDiv(ir->builder, ranks.index, lanes, ""), words_of(s) - 1);
  LLVMValueRef index = load_vector(
      ir, KILN_INT64, element_at(ir, KILN_INT64, words, LLVMBuildURem(ir->builder, ranks.index, lanes, "")), 1);
  if (words_of(s) == 1) index = LLVMBuildAnd(ir->builder, index, size_constant(ir, (1 << INDEX_BITS) - 1), "");
  store_sorted_index(s, ranks.index, index);
  loop_close(ir, &ranks);
}

void sort_by_network(struct sorter *s) {
  struct emitter *e = s->e;
  const struct ir *ir = &e->ir;
  sweep(e, scheduled_step(e), e->ranges[e->schedule->vector_axis], (struct carry){0}, enter_step, s);
  LLVMTypeRef type = ir_type(ir, KILN_INT64);
  LLVMValueRef last = size_plus(ir, vector_count(e), -1); // A row is not empty, since it gives some index.
  LLVMValueRef unused_bits =
      ir_intrinsic(ir, "llvm.ctlz", &type, 1, (LLVMValueRef[]){last, ir_int(ir, KILN_BOOL, 0)}, 2);
  struct loop levels =
      loop_open(ir, size_constant(ir, 0), size_sub(ir, size_constant(ir, 64), unused_bits), 1, (struct carry){0});
  merge_runs(s, levels.index);
  loop_close(ir, &levels);
  store_indices(s);
}
