// The state of emitting one kernel, and the pieces from which each kind of schedule builds its loops.
//
// Loops bind axes to indices. A vector loop binds its axis to a step: a run of indices that lie in the lanes of one or
// more vectors. Values are computed as soon as the axes that they vary along are bound, which hoists them out of inner
// loops, and are forgotten when their scope ends.
#ifndef KILN_CODEGEN_EMITTER_H
#define KILN_CODEGEN_EMITTER_H

#include "codegen/control.h"
#include "codegen/elementwise.h"
#include "kernel/job.h"

struct range {
  LLVMValueRef begin, end;
};

struct step {
  int axis; // NONE outside vector loops.
  axis_set packed_axes;
  int lanes, parts;
  int group;              // The lanes for each index along `axis`: those of the packed axes, and any padding.
  int length;             // The indices along `axis` that a whole step covers.
  int active;             // How many of them exist, as far as is known now.
  LLVMValueRef remaining; // If not NULL, only this many exist.
};

static inline axis_set step_axes(const struct step *step) {
  return step->axis == NONE ? 0 : axis_bit(step->axis) | step->packed_axes;
}

// How a value lies in the vectors of the current step: lane i of all its parts together has index i / group along the
// step's axis, and i % group among the packed axes. A value that is the same throughout the step has no parts.
struct layout {
  int parts, lanes, group;
};

// Scratch memory that holds a value for a tile of indices. Vectors are contiguous in it, and it is padded to whole
// ones.
struct stash {
  LLVMValueRef scratch_offset; // NULL if there is no stash.
  kiln_dtype dtype;
  LLVMValueRef steps[KERNEL_MAX_AXES]; // In elements, from the beginning of each axis's range. NULL for none.
  LLVMValueRef shift;                  // Added to every offset.
  bool written, readable;
};

struct emitter {
  struct ir ir;
  const struct kernel *kernel;
  const struct schedule *schedule;
  LLVMValueRef function, host, *buffers, *arguments;
  LLVMValueRef scratch_bytes, scratch;
  bool scratch_is_allocated, has_streamed;
  struct exit exit;
  struct loop unit_loop;
  LLVMValueRef partial_offset; // Where this unit's partial results go.

  struct range ranges[KERNEL_MAX_AXES];  // Of the current tile.
  LLVMValueRef longest[KERNEL_MAX_AXES]; // How long each range can be.
  LLVMValueRef indices[KERNEL_MAX_AXES];
  axis_set bound;
  struct step step;
  struct stash strip; // Lines on their way to being transposed, `strip_line` elements apart.
  LLVMValueRef strip_line;

  // If not NULL, computes the instructions that depend on where lanes lie: loads, indices, checks and scans.
  vec (*compute_on_device)(struct emitter *e, int instr);

  // By instruction:
  vec *values;  // With no parts while not known.
  vec *running; // The state of a reduction or a scan; with no parts outside its phase.
  vec *totals;  // The blocks of a reduction that are done.
  struct stash *stashes;
  bool *wanted, *needed;
  int *known, known_count; // The known values, in the order in which they became so.
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `i`.
#define EACH_INSTR(i, e) for (int i = 0; i < (e)->kernel->instr_count; i++)

// ---- task.c: the function around the loops ----

kiln_status emit_kernel(struct ir *ir, const struct kernel *kernel, const char *name, kiln_error *err);
// Makes room for what is kept by buffer, argument and instruction. False when memory runs out.
bool emitter_allocate(struct emitter *e, struct arena *arena);
LLVMValueRef size_of(const struct emitter *e, dim d);
LLVMValueRef range_length(const struct emitter *e, int axis);

// Whether every range of the axis is known to be a multiple of `length` long.
bool tiles_divide(const struct emitter *e, int axis, int64_t length);
// How many tiles `axes` make, counting an empty axis as one.
LLVMValueRef tile_count(const struct emitter *e, axis_set axes);
// Sets the ranges of `axes` to those of their tile with this number.
void select_tile(struct emitter *e, axis_set axes, LLVMValueRef number);
// Opens the loop over units. All stashes must be reserved by now.
void units_open(struct emitter *e);

// ---- loops.c ----

struct scope {
  axis_set bound;
  struct step step;
  int known_count;
};

struct scope scope_open(const struct emitter *e);
void scope_close(struct emitter *e, struct scope scope);
void bind_axis(struct emitter *e, int axis, LLVMValueRef index);
void bind_step(struct emitter *e, struct step step, LLVMValueRef index);

struct nest {
  struct scope scopes[KERNEL_MAX_AXES];
  struct loop loops[KERNEL_MAX_AXES];
  int depth;
};

// Loops over the ranges of `axes`, the first outermost, and computes the wanted values as early as it can.
void nest_open(struct emitter *e, struct nest *nest, axis_set axes, struct carry carry);
// Adds a loop over a range of one axis inside those that are open.
void nest_deepen(struct emitter *e, struct nest *nest, int axis, struct range range, struct carry carry);
void nest_close(struct emitter *e, struct nest *nest);

// The indices from a loop's current one up to its next, or up to `end`.
static inline struct range loop_block(const struct ir *ir, const struct loop *loop, LLVMValueRef end) {
  return (struct range){loop->index, size_min(ir, size_plus(ir, loop->index, loop->step), end)};
}

struct step plain_step(int axis, int lanes, int parts);
struct step scheduled_step(const struct emitter *e);
typedef void step_body(struct emitter *e, void *context);
// Emits `body` for whole steps, and again under masks for what is left. The range must begin at a multiple of the step.
void sweep(struct emitter *e, struct step step, struct range range, struct carry carry, step_body *body, void *context);

// The same for any range, with whole steps from `start` on.
void sweep_from(struct emitter *e, struct step step, struct range range, LLVMValueRef start, step_body *body);

// ---- lanes.c ----

struct layout layout_of(const struct emitter *e, axis_set axes);
// How many of a part's lanes may exist, and which do: NULL if all.
int active_lanes(const struct emitter *e, struct layout layout, int part);
LLVMValueRef lane_mask(const struct emitter *e, struct layout layout, int part);
// How far a lane is from the step's first: along one of its axes, and in a place with these steps.
int lane_index(const struct emitter *e, struct layout layout, int part, int lane, int axis);
LLVMValueRef lane_offsets(const struct emitter *e, struct layout layout, int part, const dim *steps);
// A known value in the layout of one that varies along `axes`. Scalars stay so unless `spread`.
vec value_for(const struct emitter *e, int instr, axis_set axes, bool spread);
// `count` lanes from `first` on, `stride` apart, of a followed by b.
vec lanes_from(const struct ir *ir, LLVMValueRef a, LLVMValueRef b, int first, int stride, int count);
// Lane i is lane picks[i] of the sources laid end to end.
LLVMValueRef pick_lanes(const struct ir *ir, const LLVMValueRef *sources, const int *picks, int lanes);

// ---- access.c ----

vec to_memory_form(const struct emitter *e, kiln_dtype dtype, vec value);
vec from_memory_form(const struct emitter *e, kiln_dtype dtype, vec stored);
// The affine part of a place, with the axes that are not bound at 0.
LLVMValueRef affine_offset(const struct emitter *e, const struct instr *in);
vec emit_index(struct emitter *e, const struct instr *in);
vec emit_load(struct emitter *e, const struct instr *in);
void emit_store(struct emitter *e, const struct instr *in);
// Whether the current step of a plain access may bypass the caches.
bool may_stream(const struct emitter *e, const struct instr *in);
LLVMValueRef load_vector(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, int lanes);
LLVMValueRef store_vector(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, LLVMValueRef value);

// ---- prefetch.c ----

void prefetch_into_l2(const struct ir *ir, LLVMValueRef address);
// Asks for what this step will read and write `rows_ahead` rows on.
void prefetch_later_rows(struct emitter *e);
// For a loop over `axis` that has not bound it yet: asks for the rows that loads will gather a little after `index`.
void prefetch_gathered_rows(struct emitter *e, int axis, LLVMValueRef index);

// ---- stash.c ----

// Lays `axes` out densely outside `length` elements, the last innermost, and returns the elements that all of it takes.
LLVMValueRef stash_lay_out(const struct emitter *e, struct stash *stash, axis_set axes, LLVMValueRef length);
void stash_reserve(struct emitter *e, struct stash *stash, kiln_dtype dtype, LLVMValueRef elements);
// Room for a tile of the vector axis, within tiles of the `outer` axes.
void stash_reserve_tile(struct emitter *e, struct stash *stash, kiln_dtype dtype, axis_set outer);
// Room for whole rows, within tiles of the kept axes in `across`.
void reserve_kept_values(struct emitter *e, axis_set across);
// What has been kept so far may be read from now on.
void release_kept_values(struct emitter *e);
LLVMValueRef stash_start(const struct emitter *e, const struct stash *stash);
LLVMValueRef stash_address(const struct emitter *e, const struct stash *stash);
// Repeats a vector over these elements.
void stash_fill(const struct emitter *e, const struct stash *stash, LLVMValueRef begin, LLVMValueRef end, vec value);
// These two move the current step.
vec stash_load(const struct emitter *e, const struct stash *stash);
void stash_store(const struct emitter *e, const struct stash *stash, vec value);

// ---- transpose.c ----

void reserve_strip(struct emitter *e);
// Fills a stash for the ranges of the vector and cross axes, computing the value with vectors along the cross axis.
void stash_transposed(struct emitter *e, const struct stash *stash, int instr);

// ---- evaluate.c ----

enum { ALL_PHASES = -1, AFTER_PHASES = -2 };

// Each replaces what is wanted: one value; or the reductions and stores of a phase, of the whole kernel, or that follow
// its last phase.
void want_value(struct emitter *e, int instr);
void want_phase(struct emitter *e, int phase);
bool is_wanted_reduction(const struct emitter *e, int instr);
void set_value(struct emitter *e, int instr, vec value);
// Computes what the wanted instructions need, as far as the bound axes allow.
void evaluate(struct emitter *e);
// Computes one value whose axes are bound and that waits for no phase, whatever is wanted.
vec value_now(struct emitter *e, int instr);
// With every axis that they need bound: evaluates, adds to the wanted reductions, and makes the wanted stores.
void run_wanted(struct emitter *e, void *unused);

// ---- combine.c: reductions and scans ----

// The type in which the finished blocks of a reduction are combined.
kiln_dtype total_type(const struct emitter *e, const struct instr *in);
vec identity_of(const struct emitter *e, const struct instr *in, kiln_dtype dtype, int parts, int lanes);
vec combine(struct emitter *e, const struct instr *in, kiln_dtype dtype, vec a, vec b);
vec add_to_total(struct emitter *e, int instr, vec total, vec block);
void accumulate(struct emitter *e, int instr);
vec fold_parts(struct emitter *e, const struct instr *in, vec parts);
// Folds each part into one lane. The parts are a power of two, and no more than their lanes.
vec fold_rows(struct emitter *e, const struct instr *in, vec rows);
// For rows that lie whole in the current step.
vec reduce_within_step(struct emitter *e, const struct instr *in);
vec emit_scan(struct emitter *e, int instr);

// ---- One for each kind of schedule ----

void emit_sweep(struct emitter *e);
void emit_rows(struct emitter *e);
void emit_columns(struct emitter *e);
void emit_thin(struct emitter *e);
void emit_product(struct emitter *e);
void emit_sort(struct emitter *e);

#endif
