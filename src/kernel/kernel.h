// A kernel: straight-line instructions that run at each point of a box of axes.
//
// Some axes may be `reduced`. Every reduction, scan and scatter in a kernel runs over exactly those, so a kernel is a
// set of independent rows, each of which passes through one or more phases: a phase ends when its reductions are known.
#ifndef KILN_KERNEL_KERNEL_H
#define KILN_KERNEL_KERNEL_H

#include "base/target.h"
#include "graph/graph.h"
#include "graph/ops.h"

enum {
  KERNEL_MAX_AXES = GRAPH_MAX_RANK,
  KERNEL_MAX_FUSED_INSTRS = 512, // Kernels stop growing here, since LLVM's time grows faster than they do.
  KERNEL_MAX_LANES = 64,
  KERNEL_MAX_PARTS = 16,
  KERNEL_MAX_TILE_ROWS = 8,
  KERNEL_MAX_TRANSPOSE = 16,       // The side of the square that is transposed in registers.
  KERNEL_MAX_SHUFFLED_VECTORS = 8, // Strided lanes that lie within this many vectors are moved whole and shuffled.
};
enum { INSTR_OPERANDS = 3, NONE = -1, CACHE_LINE = 64 };

enum instr_kind {
  INSTR_CONSTANT, // `bits`.
  INSTR_INDEX,    // The place itself, as an integer of 32 or 64 bits.
  INSTR_LOAD,     // buffer[place], or 0 where the guard is false.
  INSTR_MAP,      // `op` of the operands.
  INSTR_CAST,
  INSTR_CHECK,   // The value. Ends the kernel with fault number `bits` where the guard holds and value >= bound,
                 // unsigned.
  INSTR_REDUCE,  // `op` of the value over the reduced axes.
  INSTR_SCAN,    // The running `op` of the value along the reduced axes.
  INSTR_STORE,   // buffer[place] = value.
  INSTR_SCATTER, // buffer[place] = op(buffer[place], value), in order along the reduced axes.
  INSTR_SORT,    // Stores along the row the indices of the `count` values that come first when ordered by `op`.
};

// The roles of operands outside INSTR_MAP. A place is its affine part plus the displacement, if there is one.
enum { OPERAND_VALUE = 0, OPERAND_DISPLACEMENT = 1, OPERAND_BOUND = 1, OPERAND_GUARD = 2, OPERAND_COUNT = 2 };

// How a value reaches the vectors that use it.
enum route {
  ROUTE_DIRECT,
  ROUTE_FLAG_STEP,  // A load whose step along the vector axis each call sets to 0 or 1.
  ROUTE_TRANSPOSED, // Computed along the cross axis and transposed through scratch memory.
  ROUTE_VECTOR,     // On a GPU: an access that moves all the lanes at once, aligned to their size.
  ROUTE_KEPT,       // Kept in scratch memory for later phases.
};

struct instr {
  enum instr_kind kind;
  kiln_dtype dtype;
  kiln_op op;
  int operands[INSTR_OPERANDS]; // Earlier instructions, or NONE.
  uint64_t bits;
  int buffer;
  dim offset, *steps; // The affine part of the place. Steps are edited, so never shared; NULL if there is no place.
  bool in_place;      // A store into a variable, which must follow every load of that element.
  bool of_weight;     // A load whose buffer may be laid out anew. Not part of a job.
  enum route route;

  // From kernel_analyse():
  axis_set axes; // Those that it varies along.
  int phase;     // The first in which it can run.
  int uses;
};

enum schedule_kind {
  SCHEDULE_SWEEP,   // One pass. If axes are reduced, each step of the vector loop holds whole rows.
  SCHEDULE_ROWS,    // Vectors run along a reduced axis, and each row passes through its phases in turn.
  SCHEDULE_COLUMNS, // Vectors run across rows, whose running results wait in scratch memory.
  SCHEDULE_THIN,    // A reduction whose results share loads, in register tiles with nothing packed.
  SCHEDULE_PRODUCT, // A contraction, in register tiles and cache blocks.
  SCHEDULE_SORT,    // By a heap, or with a vector axis by a sorting network.
};

// How the left operand of a contraction reaches the register tile.
enum left_access { LEFT_DIRECT, LEFT_PACKED_ALONG_DEPTH, LEFT_PACKED_ALONG_ROWS };

// What only a GPU's schedule has. kernel/gpu/gpu.h says what the other fields mean there.
struct gpu_shape {
  int team;       // The threads that share a row.
  int held_steps; // If not 0, a row takes this many steps, and stays in registers through its phases.
  int row_axis;   // Of a product: the one that runs fastest.
  bool left_along_depth, right_along_depth; // The way in which neighbouring threads fetch an operand.
};

struct schedule {
  enum schedule_kind kind;
  struct gpu_shape gpu;
  // The box is cut into tiles, and threads share them out as units. Cutting a reduced axis blocks a product's sum; in
  // other schedules it makes each tile store a partial result, `partial_step` elements after the previous tile's.
  dim tiles[KERNEL_MAX_AXES];
  dim partial_step;

  int vector_axis;      // NONE if the kernel has no axes.
  int lanes, parts;     // One step of the vector loop works on `parts` vectors of `lanes` elements.
  axis_set packed_axes; // Short axes that lie whole within each step, inside the vector axis.
  int group;            // The lanes that they take: as many as they have elements, or that rounded up to whole vectors.
  int cross_axis;       // For ROUTE_TRANSPOSED. Or NONE.
  int block;            // What is summed on its own first: steps for rows, else indices. 0 for no blocks.
  bool wide_sums;       // Blocks of float32 are added up in float64.
  bool is_large;        // Its data does not fit in the nearer caches.
  int prefetch_axis;    // Accesses also ask for what lies `prefetch_distance` further along this axis. Or NONE.
  dim prefetch_distance;
  int tile_rows;    // The rows that pass through each phase together, or that share a register tile.
  int rows_ahead;   // A second phase, or a register tile, asks for the rows that lie this many further on. Or 0.
  bool aligns_rows; // A sweep begins with masked steps, up to the last store's first cache line.
  dim streaming;    // 1 if stores should bypass the caches.

  // Register tiles. Rows are axes along which the right operand stays the same, and columns those for the left.
  axis_set row_axes, column_axes;

  // Thin tiles only. They have one column axis, and one row axis or none.
  int tile_columns; // 1 if vectors run along them.
  bool columns_outside;

  // Products only.
  int left, right;
  int depth_axis; // The reduced axis that runs fastest.
  enum left_access left_access;
  int packed_rows;      // For LEFT_PACKED_ALONG_ROWS: a multiple of `tile_rows`.
  bool right_is_packed; // The right operand is a load from panels that were packed when the module was built.
};

struct kernel {
  const struct target *target;
  struct dim_pool *dims;
  int axis_count;
  dim extents[KERNEL_MAX_AXES];
  axis_set reduced;
  struct instr *instrs;
  int instr_count, buffer_count;
  bool on_one_thread; // So there is no use in cutting it into units. Not part of a job.
  bool stays_whole;   // Its reductions must not be cut among units. Not part of a job.
  int phase_count;    // Passes over the reduced axes; from kernel_analyse().
  struct schedule schedule;
};

static inline axis_set kernel_axes(const struct kernel *k) { return axis_bit(k->axis_count) - 1; }
static inline axis_set kernel_kept_axes(const struct kernel *k) { return kernel_axes(k) & ~k->reduced; }
static inline int last_axis(axis_set set) { return set ? 31 - __builtin_clz(set) : NONE; }
// For a set that is not empty.
static inline int innermost(axis_set set) { return 31 - __builtin_clz(set | 1); }
static inline int first_axis(axis_set set) { return set ? __builtin_ctz(set) : NONE; }
static inline axis_set without_axis(axis_set set, int axis) { return set & ~axis_bit(axis); }
static inline axis_set axes_after(int axis) { return -(axis_bit(axis) << 1); }
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `axis`.
#define EACH_AXIS(axis, set) for (int axis = first_axis(set); axis != NONE; axis = first_axis((set) & axes_after(axis)))

static inline bool instr_writes(const struct instr *in) { return in->kind >= INSTR_STORE; }
// A load or a store with no guard, at an affine place.
static inline bool is_plain_access(const struct instr *in) {
  return in->buffer != NONE && in->operands[OPERAND_GUARD] == NONE && in->operands[OPERAND_DISPLACEMENT] == NONE;
}
// For a reduction or a scan.
static inline bool sums_floats(const struct instr *in) {
  return in->op == KILN_ADD && dtype_is(in->dtype, TYPES_FLOAT);
}
struct instr instr_blank(enum instr_kind kind, kiln_dtype dtype);

// Both leave the kernel analysed, and are false when memory runs out. The first drops the instructions that no store
// needs. The second also joins neighbouring axes that every place treats as one.
bool kernel_drop_unused(struct kernel *k, struct arena *arena);
bool kernel_tidy(struct kernel *k, struct arena *arena);
// Numbers the buffers in order of first use, so that equal kernels have equal bytes. `old_numbers` gets one entry for
// each buffer, and needs room for one for each instruction.
void kernel_number_buffers(struct kernel *k, int *old_numbers);
// Leaves each place as it is where the axis has index 0.
void kernel_remove_axis(struct kernel *k, int axis);
void kernel_analyse(struct kernel *k);
bool kernel_has(const struct kernel *k, enum instr_kind kind);
// NULL unless there is just one, and nothing is stored along the reduced axes.
const struct instr *kernel_only_reduction(const struct kernel *k);
dim kernel_volume(const struct kernel *k, axis_set axes);
// The axes along which there may be more than one tile, and how many tiles they make.
axis_set kernel_cut_axes(const struct kernel *k);
dim kernel_tile_count(const struct kernel *k, axis_set axes);
// For SCHEDULE_COLUMNS: the kept axes that run inside the reduced ones.
axis_set column_tile_axes(const struct kernel *k);
// For SCHEDULE_PRODUCT: the right operand, or what it is cast from.
static inline struct instr *right_operand_source(const struct kernel *k) {
  struct instr *right = &k->instrs[k->schedule.right];
  return right->kind == INSTR_CAST && right->uses == 1 ? &k->instrs[right->operands[OPERAND_VALUE]] : right;
}
// The widest vectors that are not mostly empty.
int lanes_within(int lanes, dim extent);
// For SCHEDULE_THIN: the lanes in which results are finished.
int thin_result_lanes(const struct kernel *k);
// The axes whose tiles are units.
axis_set kernel_unit_axes(const struct kernel *k);
// 0 in a call that leaves it nothing to write, however long its other axes are.
dim kernel_unit_count(const struct kernel *k);

// ---- kernel_print.c ----

void schedule_print(struct writer *out, const struct kernel *k);
// `buffer_names` has one entry for each buffer.
void kernel_print(struct writer *out, const struct kernel *k, const char *const *buffer_names);

#endif
