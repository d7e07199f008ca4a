// SCHEDULE_SWEEP on a GPU.
#include "codegen/gpu/thread.h"

enum { TILE_LINES = GPU_THREADS / GPU_TRANSPOSE_SIDE }; // That the block's threads cover at once.

struct tile {
  LLVMValueRef along, across; // Its first indices along the vector and cross axes.
  int cross_side;
};

// A place in the tile for each point.
struct spots {
  vec along, across;
};

static void bind_spots(struct thread *t, const struct tile *tile, const struct spots *spots) {
  const struct ir *ir = &t->e.ir;
  const struct schedule *s = t->e.schedule;
  bind_groups(t, axis_bit(s->vector_axis), NONE, vec_binary(ir, LLVMAdd, vec_of(tile->along), spots->along),
              GPU_TRANSPOSE_SIDE);
  bind_groups(t, axis_bit(s->cross_axis), NONE, vec_binary(ir, LLVMAdd, vec_of(tile->across), spots->across),
              tile->cross_side);
}

// Moves each transposed load between its points and shared memory. Lines are one longer than the tile, so that both
// ways of reading meet every bank.
static void move_transposed(struct thread *t, const struct tile *tile, const struct spots *spots, bool to_shared) {
  struct emitter *e = &t->e;
  int64_t offset = 0, line = tile->cross_side + 1;
  EACH_INSTR(i, e) {
    const struct instr *in = &e->kernel->instrs[i];
    if (in->route != ROUTE_TRANSPOSED) continue;
    int64_t bytes = line * GPU_TRANSPOSE_SIDE * (int64_t)kiln_dtype_size(in->dtype);
    LLVMValueRef start = shared_memory(t, offset, bytes);
    offset += bytes;
    vec values = e->values[i];
    for (int p = 0; p < t->at.count; p++) {
      LLVMValueRef place = index_multiply_add(t, part_of(&spots->along, p), line, part_of(&spots->across, p));
      LLVMValueRef address = element_at(&e->ir, in->dtype, start, place);
      if (to_shared) store_lanes(&e->ir, in->dtype, address, 1, &values.parts[p]);
      if (!to_shared) load_lanes(&e->ir, in->dtype, address, 1, false, &values.parts[p]);
    }
    values.count = t->at.count;
    if (!to_shared) set_value(e, i, values);
  }
}

static void read_across(struct thread *t, const struct tile *tile, LLVMValueRef lane, LLVMValueRef line) {
  struct emitter *e = &t->e;
  enum { PER_SQUARE = GPU_TRANSPOSE_SIDE / TILE_LINES };
  struct scope scope = scope_open(e);
  struct points outer = t->at;
  struct spots spots = {{.count = t->at.count}, {.count = t->at.count}};
  for (int p = 0; p < t->at.count; p++) {
    spots.along.parts[p] = index_plus(t, line, (int64_t)(p % PER_SQUARE) * TILE_LINES);
    spots.across.parts[p] = index_plus(t, lane, (int64_t)(p / PER_SQUARE) * GPU_TRANSPOSE_SIDE);
  }
  bind_spots(t, tile, &spots);
  EACH_INSTR(i, e) e->wanted[i] = e->kernel->instrs[i].route == ROUTE_TRANSPOSED;
  evaluate(e);
  move_transposed(t, tile, &spots, true);
  scope_close(e, scope);
  t->at = outer;
}

static void transpose_tile(struct thread *t) {
  const struct schedule *s = t->e.schedule;
  axis_set along = axis_bit(s->vector_axis), across = axis_bit(s->cross_axis);
  LLVMValueRef rest = t->block, line = t->id, zero = index_constant(t, 0);
  LLVMValueRef lane = take_digit(t, &line, index_constant(t, GPU_TRANSPOSE_SIDE));
  struct tile tile = {.cross_side = gpu_cross_side(s)};
  tile.along = take_digit(t, &rest, index_div_up(t, group_count(t, along), GPU_TRANSPOSE_SIDE));
  tile.along = index_multiply_add(t, tile.along, GPU_TRANSPOSE_SIDE, zero);
  tile.across = take_digit(t, &rest, index_div_up(t, group_count(t, across), tile.cross_side));
  tile.across = index_multiply_add(t, tile.across, tile.cross_side, zero);
  bind_groups(t, kernel_axes(t->e.kernel) & ~along & ~across, NONE, vec_of(rest), 1);
  read_across(t, &tile, lane, line);
  barrier(&t->e.ir);
  struct spots spots = {vec_of(lane), spaced_numbers(t, line, TILE_LINES)};
  bind_spots(t, &tile, &spots);
  move_transposed(t, &tile, &spots, false);
}

void gpu_emit_sweep(struct thread *t) {
  const struct schedule *s = t->e.schedule;
  int64_t run = (int64_t)GPU_THREADS * s->parts;
  if (s->cross_axis != NONE) {
    transpose_tile(t);
  } else {
    vec numbers = spaced_numbers(t, index_multiply_add(t, t->block, run, t->id), GPU_THREADS);
    bind_groups(t, kernel_axes(t->e.kernel), s->vector_axis, numbers, run);
  }
  want_phase(&t->e, ALL_PHASES);
  evaluate(&t->e);
  store_wanted(t);
}
