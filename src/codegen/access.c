// Loads and stores. None touches memory outside the span of the elements that it is asked for.
#include <string.h>

#include "codegen/emitter.h"

enum { ZERO_BYTES = KERNEL_MAX_PARTS * KERNEL_MAX_LANES * 2, MASKED_PREFETCH_BYTES = 2048 };

// One load or store in the current step.
struct access {
  const struct instr *in;
  struct layout layout;
  LLVMValueRef base; // Of the first lane.
  dim steps[KERNEL_MAX_AXES];
  vec displacement, guard; // With no parts unless they vary within the step.
};

// The places of one part's lanes.
struct pattern {
  enum { PATTERN_CONTIGUOUS, PATTERN_NEAR, PATTERN_SCATTERED } kind;
  LLVMValueRef lowest; // Unless scattered: the address that the offsets count from.
  int offsets[KERNEL_MAX_LANES], count, span;
};

vec to_memory_form(const struct emitter *e, kiln_dtype dtype, vec value) {
  return dtype == KILN_BOOL ? vec_convert(&e->ir, LLVMZExt, value, KILN_UINT8) : value;
}

vec from_memory_form(const struct emitter *e, kiln_dtype dtype, vec stored) {
  return dtype == KILN_BOOL ? vec_compare_ints(&e->ir, LLVMIntNE, stored, vec_bits(&e->ir, KILN_UINT8, 0)) : stored;
}

LLVMValueRef load_vector(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, int lanes) {
  LLVMValueRef load = LLVMBuildLoad2(ir->builder, ir_lanes_of(memory_type(ir, dtype), lanes), address, "");
  LLVMSetAlignment(load, kiln_dtype_size(dtype));
  return load;
}

LLVMValueRef store_vector(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, LLVMValueRef value) {
  LLVMValueRef store = LLVMBuildStore(ir->builder, value, address);
  LLVMSetAlignment(store, kiln_dtype_size(dtype));
  return store;
}

// `addresses` is one pointer or a vector of them.
static LLVMValueRef masked_access(const struct ir *ir, kiln_dtype dtype, LLVMValueRef addresses, int lanes,
                                  LLVMValueRef mask, LLVMValueRef stored) {
  LLVMTypeRef types[] = {ir_lanes_of(memory_type(ir, dtype), lanes), LLVMTypeOf(addresses)};
  LLVMValueRef alignment = ir_int(ir, KILN_INT32, (int64_t)kiln_dtype_size(dtype));
  bool scattered = ir_lane_count(addresses) > 1;
  if (!mask) mask = LLVMConstAllOnes(ir_lanes_of(ir_type(ir, KILN_BOOL), lanes));
  if (stored) {
    return ir_intrinsic(ir, scattered ? "llvm.masked.scatter" : "llvm.masked.store", types, 2,
                        (LLVMValueRef[]){stored, addresses, alignment, mask}, 4);
  }
  return ir_intrinsic(ir, scattered ? "llvm.masked.gather" : "llvm.masked.load", types, 2,
                      (LLVMValueRef[]){addresses, alignment, mask, LLVMConstNull(types[0])}, 4);
}

LLVMValueRef affine_offset(const struct emitter *e, const struct instr *in) {
  LLVMValueRef offset = size_of(e, in->offset);
  EACH_AXIS(axis, e->bound)
    offset = size_add(&e->ir, offset, size_mul(&e->ir, e->indices[axis], size_of(e, in->steps[axis])));
  return offset;
}

static vec optional_operand(const struct emitter *e, const struct instr *in, int operand) {
  return in->operands[operand] == NONE ? (vec){0} : value_for(e, in->operands[operand], in->axes, false);
}

static bool is_scalar(const vec *v) { return v->count && vec_lanes(v) == 1; }

// Leaves `base` as an offset.
static struct access describe_place(const struct emitter *e, const struct instr *in) {
  struct access a = {.in = in,
                     .layout = layout_of(e, in->axes),
                     .base = affine_offset(e, in),
                     .displacement = optional_operand(e, in, OPERAND_DISPLACEMENT),
                     .guard = optional_operand(e, in, OPERAND_GUARD)};
  EACH_AXIS(axis, step_axes(&e->step)) a.steps[axis] = in->steps[axis];
  if (is_scalar(&a.displacement)) {
    a.base = size_add(&e->ir, a.base, a.displacement.parts[0]);
    a.displacement.count = 0;
  }
  return a;
}

static struct access describe_access(const struct emitter *e, const struct instr *in) {
  struct access a = describe_place(e, in);
  if (in->kind == INSTR_STORE && !(in->axes & e->kernel->reduced)) a.base = size_add(&e->ir, a.base, e->partial_offset);
  a.base = element_at(&e->ir, in->dtype, e->buffers[in->buffer], a.base);
  return a;
}

static LLVMValueRef offsets_of(const struct emitter *e, const struct access *a, int part) {
  LLVMValueRef offsets = lane_offsets(e, a->layout, part, a->steps);
  return a->displacement.count ? LLVMBuildAdd(e->ir.builder, offsets, a->displacement.parts[part], "") : offsets;
}

vec emit_index(struct emitter *e, const struct instr *in) {
  struct access a = describe_place(e, in);
  vec base = vec_convert(&e->ir, LLVMTrunc, vec_of(a.base), in->dtype);
  if (!a.layout.parts) return base;
  vec offsets = {.count = a.layout.parts};
  for (int part = 0; part < offsets.count; part++) offsets.parts[part] = offsets_of(e, &a, part);
  return vec_binary(&e->ir, LLVMAdd, vec_convert(&e->ir, LLVMTrunc, offsets, in->dtype), base);
}

// Whether all the step's lanes lie end to end.
static bool is_dense(const struct emitter *e, const struct access *a) {
  int64_t step = 1;
  for (axis_set axes = a->layout.group > 1 ? e->step.packed_axes : 0; axes;
       axes = without_axis(axes, innermost(axes))) {
    if (!dim_is(a->steps[innermost(axes)], step)) return false;
    step *= e->kernel->extents[innermost(axes)].constant;
  }
  return !a->displacement.count && step == a->layout.group &&
         (e->step.length == 1 || dim_is(a->steps[e->step.axis], step));
}

// Only such a step can leave neighbouring lanes near each other, and its multiples cannot overflow.
static bool is_short(dim step) {
  enum { FARTHEST = KERNEL_MAX_SHUFFLED_VECTORS * KERNEL_MAX_LANES };
  return dim_is_constant(step) && step.constant > -FARTHEST && step.constant < FARTHEST;
}

static struct pattern pattern_of(const struct emitter *e, const struct access *a, int part) {
  const struct ir *ir = &e->ir;
  struct pattern pattern = {.kind = PATTERN_SCATTERED, .count = active_lanes(e, a->layout, part)};
  if (a->displacement.count) return pattern;
  int64_t offsets[KERNEL_MAX_LANES] = {0}, lowest = 0, highest = 0;
  LLVMValueRef first = size_constant(ir, 0);
  EACH_AXIS(axis, step_axes(&e->step)) {
    int start = lane_index(e, a->layout, part, 0, axis);
    first = size_add(ir, first, size_times(ir, size_of(e, a->steps[axis]), start));
    for (int lane = 1; lane < pattern.count; lane++) {
      int distance = lane_index(e, a->layout, part, lane, axis) - start;
      if (distance && !is_short(a->steps[axis])) return pattern;
      offsets[lane] += distance * a->steps[axis].constant;
    }
  }
  bool contiguous = true;
  for (int lane = 0; lane < pattern.count; lane++) {
    lowest = offsets[lane] < lowest ? offsets[lane] : lowest;
    highest = offsets[lane] > highest ? offsets[lane] : highest;
    contiguous &= offsets[lane] == lane;
  }
  // Moving whole vectors is safe only between lanes that are known to exist.
  int vectors = pattern.count / 2 < KERNEL_MAX_SHUFFLED_VECTORS ? (pattern.count + 1) / 2 : KERNEL_MAX_SHUFFLED_VECTORS;
  if (!contiguous && (a->guard.count || e->step.remaining || highest - lowest >= (int64_t)vectors * a->layout.lanes))
    return pattern;
  pattern.kind = contiguous ? PATTERN_CONTIGUOUS : PATTERN_NEAR;
  pattern.lowest = element_at(ir, a->in->dtype, a->base, size_plus(ir, first, lowest));
  pattern.span = (int)(highest - lowest + 1);
  for (int lane = 0; lane < pattern.count; lane++) pattern.offsets[lane] = (int)(offsets[lane] - lowest);
  return pattern;
}

// Covers the span with whole vectors, of which the last overlaps the one before, and picks the lanes from them.
static LLVMValueRef load_near(const struct ir *ir, kiln_dtype dtype, const struct pattern *pattern, int lanes) {
  int width = lanes;
  while (width > 1 && width > pattern->span) width /= 2;
  int count = (pattern->span + width - 1) / width, last_start = pattern->span - width;
  LLVMValueRef sources[KERNEL_MAX_SHUFFLED_VECTORS] = {0};
  for (int i = 0; i < count; i++) {
    LLVMValueRef start = size_constant(ir, i < count - 1 ? i * width : last_start);
    sources[i] = load_vector(ir, dtype, element_at(ir, dtype, pattern->lowest, start), width);
  }
  if (width == 1) return ir_splat(ir, sources[0], lanes);
  int picks[KERNEL_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++) {
    int at = pattern->offsets[lane];
    picks[lane] = at < (count - 1) * width ? at : (count - 1) * width + at - last_start;
  }
  return pick_lanes(ir, sources, picks, lanes);
}

static LLVMValueRef mask_of(const struct emitter *e, const struct access *a, int part) {
  LLVMValueRef mask = lane_mask(e, a->layout, part);
  if (!a->guard.count) return mask;
  return mask ? LLVMBuildAnd(e->ir.builder, mask, a->guard.parts[part], "") : a->guard.parts[part];
}

// What masked_access() takes.
static LLVMValueRef addresses_of(const struct emitter *e, const struct access *a, int part,
                                 const struct pattern *pattern) {
  return pattern->kind == PATTERN_CONTIGUOUS ? pattern->lowest
                                             : element_at(&e->ir, a->in->dtype, a->base, offsets_of(e, a, part));
}

// Masked accesses do not train the hardware's prefetchers, so where all are masked, they ask for what follows in
// memory.
static void prefetch_ahead(const struct emitter *e, const struct access *a, int part, const struct pattern *pattern,
                           bool masked) {
  const struct ir *ir = &e->ir;
  const struct schedule *s = e->schedule;
  const struct instr *in = a->in;
  bool starts_line = (size_t)part * a->layout.lanes * kiln_dtype_size(in->dtype) % CACHE_LINE == 0;
  if (pattern->kind != PATTERN_CONTIGUOUS || in->in_place) return;
  if (__builtin_popcount(in->axes) < 2 && e->kernel->axis_count > 1) return; // It is reused, so it is in the cache.
  if (has_axis(in->axes, s->prefetch_axis)) {
    LLVMValueRef distance = size_mul(ir, size_of(e, s->prefetch_distance), size_of(e, in->steps[s->prefetch_axis]));
    if (starts_line) prefetch_into_l2(ir, element_at(ir, in->dtype, pattern->lowest, distance));
  } else if (masked && s->is_large) {
    prefetch_into_l2(ir, element_at(ir, KILN_UINT8, pattern->lowest, size_constant(ir, MASKED_PREFETCH_BYTES)));
  }
}

static LLVMValueRef lane_address(const struct emitter *e, const struct access *a, LLVMValueRef offsets, int lane) {
  LLVMValueRef offset = LLVMBuildExtractElement(e->ir.builder, offsets, ir_int(&e->ir, KILN_INT32, lane), "");
  return element_at(&e->ir, a->in->dtype, a->base, offset);
}

// Plain loads beat the gather instructions of most processors, and they train the prefetchers.
static LLVMValueRef load_lane_by_lane(const struct emitter *e, const struct access *a, int part, int count) {
  const struct ir *ir = &e->ir;
  LLVMValueRef offsets = offsets_of(e, a, part),
               loaded = LLVMConstNull(ir_lanes_of(memory_type(ir, a->in->dtype), a->layout.lanes));
  for (int lane = 0; lane < count; lane++) {
    LLVMValueRef element = load_vector(ir, a->in->dtype, lane_address(e, a, offsets, lane), 1);
    loaded = LLVMBuildInsertElement(ir->builder, loaded, element, ir_int(ir, KILN_INT32, lane), "");
  }
  return loaded;
}

static void store_lane_by_lane(const struct emitter *e, const struct access *a, int part, int count,
                               LLVMValueRef value) {
  const struct ir *ir = &e->ir;
  LLVMValueRef offsets = offsets_of(e, a, part);
  for (int lane = 0; lane < count; lane++) {
    store_vector(ir, a->in->dtype, lane_address(e, a, offsets, lane),
                 LLVMBuildExtractElement(ir->builder, value, ir_int(ir, KILN_INT32, lane), ""));
  }
}

static vec load_parts(const struct emitter *e, const struct access *a) {
  const struct ir *ir = &e->ir;
  kiln_dtype dtype = a->in->dtype;
  int lanes = a->layout.lanes;
  if (!a->layout.parts) return vec_of(load_vector(ir, dtype, a->base, 1));
  vec loaded = {.count = a->layout.parts};
  for (int part = 0; part < loaded.count; part++) {
    LLVMValueRef mask = mask_of(e, a, part);
    struct pattern pattern = pattern_of(e, a, part);
    prefetch_ahead(e, a, part, &pattern, mask != NULL);
    if (pattern.kind == PATTERN_NEAR) {
      loaded.parts[part] = load_near(ir, dtype, &pattern, lanes);
    } else if (pattern.kind == PATTERN_CONTIGUOUS && !mask) {
      loaded.parts[part] = load_vector(ir, dtype, pattern.lowest, lanes);
    } else if (pattern.kind == PATTERN_SCATTERED && !a->guard.count && !e->step.remaining) {
      loaded.parts[part] = load_lane_by_lane(e, a, part, pattern.count);
    } else {
      loaded.parts[part] = masked_access(ir, dtype, addresses_of(e, a, part, &pattern), lanes, mask, NULL);
    }
  }
  return loaded;
}

static LLVMValueRef zeros(const struct ir *ir) {
  LLVMValueRef global = LLVMGetNamedGlobal(ir->module, "zeros");
  if (global) return global;
  LLVMTypeRef type = LLVMArrayType2(ir_type(ir, KILN_INT64), ZERO_BYTES / sizeof(int64_t));
  global = LLVMAddGlobal(ir->module, type, "zeros");
  LLVMSetInitializer(global, LLVMConstNull(type));
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  // A constant lies beside the code, so its page is mapped. Masked loads from one that is not are slow.
  LLVMSetGlobalConstant(global, true);
  return global;
}

static vec load_with_flag_step(const struct emitter *e, struct access *a) {
  const struct ir *ir = &e->ir;
  dim *step = &a->steps[e->step.axis];
  struct branch branch = branch_open(ir, LLVMBuildIsNull(ir->builder, size_of(e, *step), ""));
  vec repeated = vec_spread(ir, vec_of(load_vector(ir, a->in->dtype, a->base, 1)), a->layout.parts, a->layout.lanes);
  branch_else(ir, &branch);
  *step = kiln_size(1);
  vec loaded = load_parts(e, a);
  branch_close(ir, &branch, &repeated, &loaded);
  return loaded;
}

vec emit_load(struct emitter *e, const struct instr *in) {
  const struct ir *ir = &e->ir;
  struct access a = describe_access(e, in);
  if (is_scalar(&a.guard) && (!a.layout.parts || is_dense(e, &a))) {
    a.base = LLVMBuildSelect(ir->builder, a.guard.parts[0], a.base, zeros(ir), "");
    a.guard.count = 0;
  } else if (a.guard.count) {
    a.guard = vec_spread(ir, a.guard, a.layout.parts, a.layout.lanes);
  }
  bool flag_step = in->route == ROUTE_FLAG_STEP && e->step.axis == e->schedule->vector_axis && a.layout.parts &&
                   a.layout.group == 1 && !a.guard.count && !a.displacement.count;
  return from_memory_form(e, in->dtype, flag_step ? load_with_flag_step(e, &a) : load_parts(e, &a));
}

// Masked stores leave the gaps alone, which other threads may be filling.
static void store_near(const struct ir *ir, kiln_dtype dtype, const struct pattern *pattern, LLVMValueRef value) {
  int lanes = ir_lane_count(value);
  for (int start = 0; start < pattern->span; start += lanes) {
    int picks[KERNEL_MAX_LANES], count = 0;
    LLVMValueRef mask[KERNEL_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) picks[lane] = NONE;
    for (int lane = 0; lane < pattern->count; lane++) {
      if (pattern->offsets[lane] < start || pattern->offsets[lane] >= start + lanes) continue;
      picks[pattern->offsets[lane] - start] = lane;
      count++;
    }
    if (!count) continue;
    for (int lane = 0; lane < lanes; lane++) mask[lane] = ir_int(ir, KILN_BOOL, picks[lane] != NONE);
    masked_access(ir, dtype, element_at(ir, dtype, pattern->lowest, size_constant(ir, start)), lanes,
                  LLVMConstVector(mask, lanes), ir_shuffle(ir, value, NULL, picks, lanes));
  }
}

static void make_streaming(const struct ir *ir, LLVMValueRef store, size_t alignment) {
  static const char kind[] = "nontemporal";
  LLVMMetadataRef one = LLVMValueAsMetadata(ir_int(ir, KILN_INT32, 1));
  LLVMSetMetadata(store, LLVMGetMDKindIDInContext(ir->context, kind, strlen(kind)),
                  LLVMMetadataAsValue(ir->context, LLVMMDNodeInContext2(ir->context, &one, 1)));
  LLVMSetAlignment(store, alignment);
}

static void store_parts(const struct emitter *e, const struct access *a, const vec *value, bool streamed) {
  const struct ir *ir = &e->ir;
  kiln_dtype dtype = a->in->dtype;
  int lanes = a->layout.lanes;
  if (!a->layout.parts) store_vector(ir, dtype, a->base, value->parts[0]);
  for (int part = 0; part < a->layout.parts; part++) {
    LLVMValueRef mask = mask_of(e, a, part);
    struct pattern pattern = pattern_of(e, a, part);
    if (!streamed) prefetch_ahead(e, a, part, &pattern, mask != NULL);
    if (pattern.kind == PATTERN_CONTIGUOUS && !mask) {
      LLVMValueRef store = store_vector(ir, dtype, pattern.lowest, value->parts[part]);
      size_t bytes = lanes * kiln_dtype_size(dtype);
      if (streamed) make_streaming(ir, store, bytes < CACHE_LINE ? bytes : CACHE_LINE);
    } else if (pattern.kind == PATTERN_NEAR && ir->target->vector_bytes >= 64) {
      store_near(ir, dtype, &pattern, value->parts[part]);
    } else if (pattern.kind != PATTERN_CONTIGUOUS && !e->step.remaining) {
      store_lane_by_lane(e, a, part, pattern.count, value->parts[part]);
    } else {
      masked_access(ir, dtype, addresses_of(e, a, part, &pattern), lanes, mask, value->parts[part]);
    }
  }
}

static axis_set unaligned_row_axes(const struct emitter *e, const struct instr *in) {
  return e->schedule->aligns_rows ? 0 : in->axes & ~step_axes(&e->step);
}

// A line that is written partly with streaming stores and partly without is very slow, so each step must write whole
// lines, and all rows must start alike within one.
static bool may_stream_access(const struct emitter *e, const struct access *a) {
  const struct instr *in = a->in;
  if (dim_is(e->schedule->streaming, 0) || e->ir.target->architecture != ARCH_X86_64) return false;
  if (in->kind != INSTR_STORE || in->in_place || !a->layout.parts || e->step.remaining || !is_dense(e, a)) return false;
  int64_t size = (int64_t)kiln_dtype_size(in->dtype);
  EACH_AXIS(axis, unaligned_row_axes(e, in)) {
    if (dim_is_constant(in->steps[axis]) && in->steps[axis].constant * size % CACHE_LINE) return false;
  }
  bool whole = active_lanes(e, a->layout, a->layout.parts - 1) == a->layout.lanes;
  return whole && a->layout.lanes * size >= 16 && a->layout.lanes * size * a->layout.parts % CACHE_LINE == 0;
}

bool may_stream(const struct emitter *e, const struct instr *in) {
  struct access a = describe_access(e, in);
  return may_stream_access(e, &a);
}

void emit_store(struct emitter *e, const struct instr *in) {
  const struct ir *ir = &e->ir;
  struct access a = describe_access(e, in);
  vec value = value_for(e, in->operands[OPERAND_VALUE], in->axes, true);
  if (in->kind == INSTR_SCATTER)
    value = combine(e, in, in->dtype, from_memory_form(e, in->dtype, load_parts(e, &a)), value);
  value = to_memory_form(e, in->dtype, value);
  if (!may_stream_access(e, &a)) {
    store_parts(e, &a, &value, false);
    return;
  }
  // Only the call can tell the rest of the alignment.
  LLVMValueRef bits = LLVMBuildPtrToInt(ir->builder, a.base, ir_type(ir, KILN_INT64), "");
  EACH_AXIS(axis, unaligned_row_axes(e, in)) {
    if (dim_is_constant(in->steps[axis])) continue;
    bits = LLVMBuildOr(ir->builder, bits,
                       size_times(ir, size_of(e, in->steps[axis]), (int64_t)kiln_dtype_size(in->dtype)), "");
  }
  bits = LLVMBuildAnd(ir->builder, bits, size_constant(ir, CACHE_LINE - 1), "");
  bits = LLVMBuildOr(ir->builder, bits, size_plus(ir, size_of(e, e->schedule->streaming), -1), "");
  struct branch branch = branch_open(ir, LLVMBuildIsNull(ir->builder, bits, ""));
  store_parts(e, &a, &value, true);
  branch_else(ir, &branch);
  store_parts(e, &a, &value, false);
  branch_close(ir, &branch, NULL, NULL);
  e->has_streamed = true;
}
