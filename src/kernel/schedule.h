// Chooses how a kernel runs. Choices depend on the kernel's shape and its target alone, so results are repeatable.
#ifndef KILN_KERNEL_SCHEDULE_H
#define KILN_KERNEL_SCHEDULE_H

#include "kernel/kernel.h"

// Fills in the schedule and the routes of an analysed kernel. Returns a rough count of the cycles that it takes, or
// INFINITY if it joins work that must not share a kernel.
double schedule_kernel(struct kernel *k);

// Whether the schedule cuts the reduced axes among units, so that the kernel must go through kernel_split().
bool kernel_needs_split(const struct kernel *k);

// ---- split.c ----

// Makes `k` store partial results, one buffer for each reduction, numbered from `first_new_buffer` in the order of the
// reductions and each of *partial_count elements. `finish` is the scheduled kernel that combines them and does the
// rest.
bool kernel_split(struct kernel *k, int first_new_buffer, struct arena *arena, struct kernel *finish,
                  dim *partial_count);

// ---- The rest is for the files that schedule ----

enum {
  INSTRUCTIONS_PER_CYCLE = 2,
  MEMORY_BYTES_PER_CYCLE = 24,
  UNIT_CYCLES = 6000,      // Threads share out work in units of about this much: enough to pay for handing one over.
  SHORT_CHAIN_CYCLES = 40, // The processor overlaps chains of dependent instructions up to this long by itself.
  KEPT_BYTES = 256 << 10,  // What a unit may count on finding in L2 again.
  MAX_INTERLEAVED = 16,    // Streams through memory that one unit follows side by side.
};

// ---- cost.c ----

// The step of the vector loop.
struct vector_choice {
  int axis, cross_axis, lanes;
  axis_set packed_axes;
  int group, packed_parts; // With packed axes.
  double cycles;
};

struct vector_choice choose_vectors(const struct kernel *k);
double estimated_volume(const struct kernel *k, axis_set axes);
// For asking whether threads or more code would be repaid: any call may make a symbolic kernel a long one.
double cycles_to_repay(const struct kernel *k, double cycles);
double tile_volume(const struct kernel *k, axis_set axes);
// To read and write each buffer once.
double memory_bytes(const struct kernel *k);
// Instructions for one vector, leaving out the way to memory: of one instruction, and of all that vary along `axes`.
double instr_cost(const struct kernel *k, const struct instr *in);
double cost_along(const struct kernel *k, axis_set axes);
// Cycles along the longest chain of dependent instructions that vary along `axes`.
double chain_latency(const struct kernel *k, axis_set axes);
// The most lanes that suit all that varies along `axes`.
int lanes_for(const struct kernel *k, axis_set axes);
// Of all that does not run along the reduced axes, with vectors along `axis`.
double epilogue_cycles(const struct kernel *k, int axis, int lanes);
// Whether a load is best made along the cross axis.
bool is_transposed_load(const struct kernel *k, const struct instr *in, int axis, int cross_axis);

// ---- tiles.c ----

// A budget for tiling. It keeps three significant bits, so that like kernels share their symbolic tile sizes.
dim points(double count);
// How many points make a unit, in a kernel that takes this long. INFINITY if it is to have just one.
double points_in_unit(const struct kernel *k, double cycles);
// Tiles one axis in multiples of `granule`, as evenly as that allows. Returns what is left of the budget.
dim tile_axis(struct kernel *k, int axis, dim budget, int64_t granule);
// Tiles `axes`, the last first, to hold about `budget` points. Returns what is left of the budget.
dim tile_axes(struct kernel *k, axis_set axes, dim budget);
// The indices along the vector axis that one step covers.
int64_t step_length(const struct kernel *k);
// Short axes whose elements lie between those of one vector. They stay whole, so that a unit uses all that it reads.
axis_set interleaved_axes(const struct kernel *k);
// Does nothing for a kernel that fits in the nearer caches.
void prefetch_along(struct kernel *k, int axis, dim distance);

// ---- One for each kind of schedule. `unit_points` is how many points make a unit ----

void schedule_sweep(struct kernel *k, double unit_points);
// These two are false if the kernel's phases would run better as separate kernels.
bool schedule_rows(struct kernel *k, double unit_points);
bool schedule_columns(struct kernel *k, double unit_points);
// A long reduction in a kernel with few units is cut. False if it needs that but cannot have it.
bool share_reduction(struct kernel *k, double unit_points, double row_width);
// These two return their cycles, or INFINITY if they do not suit the kernel.
double schedule_thin(struct kernel *k);
double schedule_product(struct kernel *k);
bool register_tile_fits(const struct target *target, int parts, int rows);
// The columns in each panel of a plain product's packed weight.
int64_t product_panel_width(const struct target *target, kiln_dtype dtype, double rows, int64_t columns);

#endif
