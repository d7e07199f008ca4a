// The state of emitting one kernel for a GPU, as one thread sees it.
//
// Values are computed by evaluate(), as on a CPU, but no vector step is ever bound. A value is one scalar, or has one
// scalar part for each of the thread's points. A point past the end of its axes stands in for the last one that exists,
// so loads need no branch, and only stores and reductions ask which points exist.
#ifndef KILN_CODEGEN_GPU_THREAD_H
#define KILN_CODEGEN_GPU_THREAD_H

#include "base/gpu_code.h"
#include "codegen/emitter.h"
#include "kernel/gpu/gpu.h"

enum address_space { SPACE_GLOBAL = 1, SPACE_SHARED = 3 };

// Point p is lane p % lanes of its group.
struct points {
  int count, lanes;
  vec indices[KERNEL_MAX_AXES]; // Of each group's first lane.
  vec exists;                   // With no parts if all do.
};

// What the kernels of one launch share.
struct gpu_entry {
  struct ir *ir;
  LLVMValueRef function, shared;
  int64_t shared_bytes;
  LLVMValueRef fault_word, faults_before; // NULL if no kernel checks anything.
  bool is_alone;                          // What the kernel only reads does not change during the launch.
};

struct thread {
  struct emitter e; // First, so that evaluate() leads back to the rest.
  struct gpu_entry *entry;
  kiln_dtype index_type; // 32 bits wherever that is known to be enough.
  LLVMValueRef id, block;
  struct points at;
  vec *held_values[GPU_MAX_HELD_STEPS]; // What e.values is in each step of a row that stays in registers.
  LLVMValueRef *is_reachable; // By instruction: false if it depends on an index into an empty axis. NULL for true.
};

// ---- entry.c ----

// Starts the body of a kernel function. Its first `pointer_count` parameters are addresses, and the rest are int64.
kiln_status entry_open(struct gpu_entry *entry, const char *name, size_t pointer_count, size_t count, kiln_error *err);
kiln_status entry_close(struct gpu_entry *entry, kiln_error *err);
// Does the work of one block. `parameters` are the kernel's buffers and then its arguments.
kiln_status emit_block(struct gpu_entry *entry, const struct kernel *k, const LLVMValueRef *parameters,
                       LLVMValueRef block, kiln_error *err);

// ---- stages.c, libdevice.c ----

kiln_status emit_one_launch(struct ir *ir, const struct adapter *adapter, const struct manifest *manifest,
                            kiln_error *err);
// Defines the functions of libdevice that the module calls.
kiln_status link_libdevice(const struct ir *ir, kiln_error *err);

// ---- machine.c: what only a GPU has ----

LLVMValueRef thread_id(const struct ir *ir);
LLVMValueRef block_id(const struct ir *ir);
// Every thread of the block must reach the same barriers, and every thread of a warp the same shuffles.
void barrier(const struct ir *ir);
// The value of the lane whose number differs by XOR with `distance`; of the one `distance` lower; of lane `source`.
// The last two count within teams of `width`.
LLVMValueRef shuffle_across(const struct ir *ir, LLVMValueRef value, int distance);
LLVMValueRef shuffle_up(const struct ir *ir, LLVMValueRef value, int distance, int width);
LLVMValueRef shuffle_from(const struct ir *ir, LLVMValueRef value, int source, int width);
LLVMValueRef add_variable(const struct ir *ir, const char *name, LLVMValueRef contents, enum address_space space);
// The start of `bytes` of shared memory, from `offset` on.
LLVMValueRef shared_memory(struct thread *t, int64_t offset, int64_t bytes);
// These two move `lanes` elements in the form that registers hold, at an address that is aligned to all of them.
void load_lanes(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, int lanes, bool is_constant,
                LLVMValueRef *out);
void store_lanes(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, int lanes, const LLVMValueRef *values);

// ---- points.c ----

// All on the thread's index type, and never negative where they divide.
LLVMValueRef index_constant(const struct thread *t, int64_t value);
LLVMValueRef index_from(const struct thread *t, LLVMValueRef integer);
LLVMValueRef index_widen(const struct thread *t, LLVMValueRef index); // To int64.
LLVMValueRef index_plus(const struct thread *t, LLVMValueRef a, int64_t b);
LLVMValueRef index_multiply_add(const struct thread *t, LLVMValueRef a, int64_t factor, LLVMValueRef b);
LLVMValueRef index_div_up(const struct thread *t, LLVMValueRef a, int64_t b);
// Returns *number % radix, and leaves the quotient in *number.
LLVMValueRef take_digit(const struct thread *t, LLVMValueRef *number, LLVMValueRef radix);
// How many groups of the current points `axes` make.
LLVMValueRef group_count(const struct thread *t, axis_set axes);

static inline LLVMValueRef part_of(const vec *v, int point) { return v->parts[v->count > 1 ? point : 0]; }
// For each point: `first`, plus `distance` for each group before its own.
vec spaced_numbers(const struct thread *t, LLVMValueRef first, int64_t distance);
// Binds `axes` to the groups with these numbers, counted with `fastest` innermost. The numbers stop before the next
// multiple of `granule`, or anywhere if that is 0.
void bind_groups(struct thread *t, axis_set axes, int fastest, vec numbers, int64_t granule);
// The affine part of a place, in int64, with the axes that are not bound at 0.
LLVMValueRef point_offset(const struct thread *t, const struct instr *in, int point);
// `value` at the points that exist.
vec where_exists(const struct thread *t, vec value, vec otherwise);

// ---- memory.c ----

// What evaluate() leaves to the target: loads, indices, checks and scans.
vec compute_on_gpu(struct emitter *e, int instr);
// Makes the wanted stores, whose operands must be known.
void store_wanted(struct thread *t);

// ---- One for each kind of schedule ----

void gpu_emit_sweep(struct thread *t);
void gpu_emit_teams(struct thread *t);
void gpu_emit_product(struct thread *t);
void gpu_emit_sort(struct thread *t);
vec scan_by_team(struct thread *t, int instr);

#endif
