// Schedules for NVIDIA GPUs. Every block has GPU_THREADS threads, and grids have one dimension, so that the kernels of
// a program can share one launch.
//
// A thread takes `lanes` x `parts` points through the instructions together: `parts` groups that lie far apart, each of
// `lanes` neighbours along the vector axis. The kinds of schedule mean this here:
//
//   SCHEDULE_SWEEP    Each block takes a run of the box. With a cross axis it takes a tile, and the loads with
//                     ROUTE_TRANSPOSED pass through shared memory.
//   SCHEDULE_ROWS     A team of neighbouring threads shares each row.
//   SCHEDULE_COLUMNS  Neighbouring threads have neighbouring rows, and a team's members lie far apart.
//   SCHEDULE_PRODUCT  Tiles of both operands pass through shared memory, and the results stay in registers.
//   SCHEDULE_SORT     Each thread finds the place of one element.
#ifndef KILN_KERNEL_GPU_GPU_H
#define KILN_KERNEL_GPU_GPU_H

#include "kernel/kernel.h"

enum {
  GPU_WARP = 32,
  GPU_MAX_HELD_STEPS = 4,
  GPU_TRANSPOSE_SIDE = 32,
  GPU_PRODUCT_SIDE = 64, // A product's tile is one or two of these each way.
  GPU_PRODUCT_DEPTH = 16,
  GPU_PRODUCT_LANES = 4,
  GPU_PRODUCT_BLOCK = 512, // A float sum of more than twice this depth is blocked.
};

// As schedule_kernel(), which calls it.
double gpu_schedule(struct kernel *k);
dim gpu_block_count(const struct kernel *k);
// How many groups of lanes `axes` make.
dim gpu_group_count(const struct kernel *k, axis_set axes);
// The length of a transposing tile along the cross axis.
static inline int gpu_cross_side(const struct schedule *s) { return s->parts * GPU_THREADS / GPU_TRANSPOSE_SIDE; }
void gpu_print_schedule(struct writer *out, const struct kernel *k);

// ---- The rest is for the files that schedule ----

// Enough blocks to keep a large GPU busy.
enum { GPU_ENOUGH_BLOCKS = 432 };

static inline double gpu_estimated_blocks(const struct kernel *k) { return dim_estimate(k->dims, gpu_block_count(k)); }
// The time of a kernel that moves so many bytes and runs so many instructions, in the unit of schedule_kernel().
double gpu_time(double blocks, double bytes, double instructions);
// The time of a kernel whose neighbouring threads run along the vector axis.
double gpu_streaming_time(const struct kernel *k, double blocks);
// The axis among `axes` along which most bytes lie side by side. NONE if there are none.
int gpu_fastest_axis(const struct kernel *k, axis_set axes);
// Sets the vector axis and the lanes, up to `most`, and marks the accesses that move whole vectors.
void gpu_choose_lanes(struct kernel *k, int axis, int most);
// How many points a thread can take at once before the code grows too long.
int gpu_most_points(const struct kernel *k);

// Each returns its time. The last gives INFINITY unless the kernel is a product.
double gpu_schedule_sweep(struct kernel *k);
double gpu_schedule_teams(struct kernel *k);
double gpu_schedule_product(struct kernel *k);

#endif
