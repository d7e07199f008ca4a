// A kernel's function: its frame, its scratch memory, and its loop over units.
#include "base/module_abi.h"
#include "codegen/emitter.h"

enum { MAX_STACK_SCRATCH = 40 << 10 };

LLVMValueRef size_of(const struct emitter *e, dim d) {
  return dim_is_constant(d) ? size_constant(&e->ir, d.constant) : e->arguments[dim_as_symbol(e->kernel->dims, d)];
}

LLVMValueRef range_length(const struct emitter *e, int axis) {
  if (dim_is(e->schedule->tiles[axis], 1)) return size_constant(&e->ir, 1);
  return size_sub(&e->ir, e->ranges[axis].end, e->ranges[axis].begin);
}

bool tiles_divide(const struct emitter *e, int axis, int64_t length) {
  dim extent = e->kernel->extents[axis], tile = e->schedule->tiles[axis];
  return dim_is_constant(extent) && dim_is_constant(tile) && extent.constant % length == 0 &&
         tile.constant % length == 0;
}

LLVMValueRef tile_count(const struct emitter *e, axis_set axes) {
  const struct ir *ir = &e->ir;
  LLVMValueRef count = size_constant(ir, 1), one = count;
  EACH_AXIS(axis, axes) {
    LLVMValueRef tiles = size_div_up(ir, size_of(e, e->kernel->extents[axis]), size_of(e, e->schedule->tiles[axis]));
    count = size_mul(ir, count, size_max(ir, tiles, one));
  }
  return count;
}

void select_tile(struct emitter *e, axis_set axes, LLVMValueRef number) {
  const struct ir *ir = &e->ir;
  while (axes) {
    int axis = innermost(axes);
    axes = without_axis(axes, axis);
    LLVMValueRef count = tile_count(e, axis_bit(axis)), digit = number;
    if (axes) {
      digit = LLVMBuildURem(ir->builder, number, count, "");
      number = LLVMBuildUDiv(ir->builder, number, count, "");
    }
    dim tile = e->schedule->tiles[axis], extent = e->kernel->extents[axis];
    LLVMValueRef begin = size_mul(ir, digit, size_of(e, tile)), end = size_add(ir, begin, size_of(e, tile));
    bool even = dim_is_constant(tile) && dim_is_constant(extent) && extent.constant % tile.constant == 0;
    e->ranges[axis] = (struct range){begin, even ? end : size_min(ir, end, size_of(e, extent))};
  }
}

static void take_scratch(struct emitter *e) {
  const struct ir *ir = &e->ir;
  int64_t bytes;
  if (size_is_known(e->scratch_bytes, &bytes) && bytes <= MAX_STACK_SCRATCH) {
    if (bytes) e->scratch = stack_bytes(ir, bytes);
    return;
  }
  if (kernel_unit_axes(e->kernel))
    return_if(ir, LLVMBuildICmp(ir->builder, LLVMIntEQ, LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2), ""),
              MODULE_OK);
  e->scratch_is_allocated = true;
  e->scratch = allocate_or_return(ir, e->host, e->scratch_bytes);
}

void units_open(struct emitter *e) {
  const struct ir *ir = &e->ir;
  const struct kernel *k = e->kernel;
  if (e->schedule->cross_axis != NONE) reserve_strip(e);
  take_scratch(e);
  axis_set axes = kernel_unit_axes(k), kept = axes & ~k->reduced;
  struct range units = {LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2)};
  if (!axes) units = (struct range){size_constant(ir, 0), size_constant(ir, 1)};
  e->unit_loop = loop_open(ir, units.begin, units.end, 1, (struct carry){0});
  LLVMValueRef unit = e->unit_loop.index;
  if (axes & k->reduced) {
    LLVMValueRef count = tile_count(e, kept), piece = LLVMBuildUDiv(ir->builder, unit, count, "");
    select_tile(e, axes & k->reduced, piece);
    e->partial_offset = size_mul(ir, piece, size_of(e, e->schedule->partial_step));
    unit = LLVMBuildURem(ir->builder, unit, count, "");
  }
  select_tile(e, kept, unit);
}

bool emitter_allocate(struct emitter *e, struct arena *arena) {
  size_t count = e->kernel->instr_count;
  e->buffers = ARENA_NEW(arena, LLVMValueRef, e->kernel->buffer_count);
  e->arguments = ARENA_NEW(arena, LLVMValueRef, e->kernel->dims->symbol_count);
  e->values = ARENA_NEW(arena, vec, count);
  e->running = ARENA_NEW(arena, vec, count);
  e->totals = ARENA_NEW(arena, vec, count);
  e->stashes = ARENA_NEW(arena, struct stash, count);
  e->wanted = ARENA_NEW(arena, bool, count);
  e->needed = ARENA_NEW(arena, bool, count);
  e->known = ARENA_NEW(arena, int, count);
  return e->buffers && e->arguments && e->values && e->running && e->totals && e->stashes && e->wanted && e->needed &&
         e->known;
}

static void read_frame(struct emitter *e) {
  const struct ir *ir = &e->ir;
  const struct kernel *k = e->kernel;
  LLVMValueRef frame = LLVMGetParam(e->function, 0);
  size_t word = 0;
  e->host = load_word(ir, pointer_type(ir), frame, word++);
  for (int i = 0; i < k->buffer_count; i++) e->buffers[i] = load_word(ir, pointer_type(ir), frame, word++);
  for (int i = 0; i < k->dims->symbol_count; i++)
    e->arguments[i] = load_word(ir, ir_type(ir, KILN_INT64), frame, word++);
  EACH_AXIS(axis, kernel_axes(k)) {
    LLVMValueRef extent = size_of(e, k->extents[axis]), tile = size_of(e, e->schedule->tiles[axis]);
    e->ranges[axis] = (struct range){size_constant(ir, 0), extent};
    e->longest[axis] = dim_is(e->schedule->tiles[axis], 1) ? tile : size_min(ir, tile, extent);
  }
}

static void finish_function(struct emitter *e) {
  const struct ir *ir = &e->ir;
  loop_close(ir, &e->unit_loop);
  exit_enter(ir, &e->exit);
  if (e->has_streamed) ir_intrinsic(ir, "llvm.x86.sse.sfence", NULL, 0, NULL, 0);
  if (e->scratch_is_allocated) release_memory(ir, e->host, e->scratch);
  LLVMBuildRet(ir->builder, e->exit.status);
}

kiln_status emit_kernel(struct ir *ir, const struct kernel *kernel, const char *name, kiln_error *err) {
  static void (*const emitters[])(struct emitter *) = {
      [SCHEDULE_SWEEP] = emit_sweep, [SCHEDULE_ROWS] = emit_rows,       [SCHEDULE_COLUMNS] = emit_columns,
      [SCHEDULE_THIN] = emit_thin,   [SCHEDULE_PRODUCT] = emit_product, [SCHEDULE_SORT] = emit_sort};
  struct emitter e = {.ir = *ir, .kernel = kernel, .schedule = &kernel->schedule, .step = plain_step(NONE, 1, 1)};
  if (!emitter_allocate(&e, &kernel->dims->arena)) return kiln_no_memory(err);
  e.function = start_function(ir, name, task_type(ir));
  LLVMSetVisibility(e.function, LLVMHiddenVisibility);
  e.exit = exit_create(ir);
  e.scratch_bytes = e.partial_offset = size_constant(ir, 0);
  read_frame(&e);
  emitters[kernel->schedule.kind](&e);
  finish_function(&e);
  *ir = e.ir;
  return KILN_OK;
}
