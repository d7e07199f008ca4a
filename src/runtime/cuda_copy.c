// Copies on the device. The kernel is PTX as it stands, since a machine that runs modules may have no compiler.
#include <math.h>

#include "base/target.h"
#include "runtime/cuda_driver.h"
#include "runtime/strided.h"

// One element for each thread. `axes` holds an extent and two strides in bytes for each axis, the last axis first.
const char cuda_copy_ptx[] =
    ".version 6.3\n"
    ".target sm_60\n"
    ".address_size 64\n"
    ".visible .entry " CUDA_COPY_SYMBOL
    "(.param .u64 to, .param .u64 from, .param .u64 count, .param .u64 size,\n"
    "    .param .u64 rank, .param .align 8 .b8 axes[384]) {\n"
    "  .reg .pred %test;\n"
    "  .reg .b32 %block, %thread;\n"
    "  .reg .b64 %to, %from, %rest, %count, %size, %rank, %axis, %extent, %index, %stride, %element;\n"
    "  ld.param.u64 %to, [to];\n"
    "  ld.param.u64 %from, [from];\n"
    "  ld.param.u64 %count, [count];\n"
    "  ld.param.u64 %size, [size];\n"
    "  ld.param.u64 %rank, [rank];\n"
    "  mov.u64 %axis, axes;\n"
    "  mov.u32 %block, %ctaid.x;\n"
    "  mov.u32 %thread, %tid.x;\n"
    "  cvt.u64.u32 %index, %thread;\n"
    "  mad.wide.u32 %rest, %block, 256, %index;\n"
    "  setp.ge.u64 %test, %rest, %count;\n"
    "  @%test ret;\n"
    "NEXT_AXIS:\n"
    "  setp.eq.u64 %test, %rank, 0;\n"
    "  @%test bra MOVE;\n"
    "  ld.param.u64 %extent, [%axis];\n"
    "  rem.u64 %index, %rest, %extent;\n"
    "  div.u64 %rest, %rest, %extent;\n"
    "  ld.param.u64 %stride, [%axis+8];\n"
    "  mad.lo.s64 %to, %index, %stride, %to;\n"
    "  ld.param.u64 %stride, [%axis+16];\n"
    "  mad.lo.s64 %from, %index, %stride, %from;\n"
    "  add.s64 %axis, %axis, 24;\n"
    "  sub.s64 %rank, %rank, 1;\n"
    "  bra NEXT_AXIS;\n"
    "MOVE:\n"
    "  setp.eq.u64 %test, %size, 1;\n"
    "  @%test ld.global.u8 %element, [%from];\n"
    "  @%test st.global.u8 [%to], %element;\n"
    "  setp.eq.u64 %test, %size, 2;\n"
    "  @%test ld.global.u16 %element, [%from];\n"
    "  @%test st.global.u16 [%to], %element;\n"
    "  setp.eq.u64 %test, %size, 4;\n"
    "  @%test ld.global.u32 %element, [%from];\n"
    "  @%test st.global.u32 [%to], %element;\n"
    "  setp.eq.u64 %test, %size, 8;\n"
    "  @%test ld.global.u64 %element, [%from];\n"
    "  @%test st.global.u64 [%to], %element;\n"
    "  ret;\n"
    "}\n";

struct copied_axis {
  int64_t extent, to_stride, from_stride;
};

_Static_assert(GPU_THREADS == 256 && KILN_MAX_RANK * sizeof(struct copied_axis) == 384, "the PTX spells these out");

kiln_status cuda_copy_tensor(const struct cuda_visit *visit, const kiln_tensor *to, const kiln_tensor *from,
                             kiln_error *err) {
  int64_t dense[KILN_MAX_RANK], count = 1, size = (int64_t)kiln_dtype_size(to->dtype), rank = to->rank;
  struct copied_axis axes[KILN_MAX_RANK] = {0};
  dense_strides(to->rank, to->shape, dense);
  for (int i = 0; i < to->rank; i++) {
    int64_t unit = to->shape[i] > 1 ? size : 0; // Otherwise its strides may be anything.
    axes[rank - 1 - i] = (struct copied_axis){to->shape[i], unit * (to->strides ? to->strides : dense)[i],
                                              unit * (from->strides ? from->strides : dense)[i]};
    count *= to->shape[i];
  }
  cuda_address target = address_on_device(to->data), source = address_on_device(from->data);
  return cuda_launch(visit, visit->device->copy_strided, (count + GPU_THREADS - 1) / GPU_THREADS,
                     (void *[]){&target, &source, &count, &size, &rank, axes}, err);
}

static cuda_result time_copies(const struct cuda_visit *visit, cuda_address memory, size_t half, double *seconds) {
  enum { ROUNDS = 10 };
  const struct cuda_driver *driver = visit->driver;
  cuda_event start = NULL, end = NULL;
  cuda_result result = driver->event_create(&start, 0);
  if (!result) result = driver->event_create(&end, 0);
  if (!result) result = driver->fill(memory, 0, half, visit->queue);
  *seconds = INFINITY;
  for (int round = 0; !result && round < ROUNDS; round++) {
    float milliseconds;
    result = driver->event_record(start, visit->queue);
    if (!result) result = driver->copy(memory + half, memory, half, visit->queue);
    if (!result) result = driver->event_record(end, visit->queue);
    if (!result) result = driver->queue_wait(visit->queue);
    if (!result) result = driver->event_milliseconds(&milliseconds, start, end);
    if (!result) *seconds = fmin(*seconds, milliseconds / 1e3);
  }
  if (start) driver->event_destroy(start);
  if (end) driver->event_destroy(end);
  return result;
}

static kiln_status measure(const struct cuda_visit *visit, size_t bytes, double *bytes_per_second, double *flops,
                           kiln_error *err) {
  enum { GRAIN = 256, LARGEST = 1 << 30 };
  const struct cuda_device *device = visit->device;
  int multiprocessors, khz;
  TRY(cuda_check(visit->driver->device_attribute(&multiprocessors, CUDA_MULTIPROCESSORS, device->handle),
                 "describe the GPU", err));
  TRY(cuda_check(visit->driver->device_attribute(&khz, CUDA_CLOCK_KHZ, device->handle), "describe the GPU", err));
  int lanes = device->capability == 60 || (device->capability >= 70 && device->capability <= 80) ? 64 : 128;
  *flops = 2e3 * khz * lanes * multiprocessors;

  size_t half = ((bytes < LARGEST ? bytes : LARGEST) / 2 / GRAIN + 1) * GRAIN;
  cuda_address memory;
  double seconds;
  TRY(cuda_allocate(visit, 2 * half, &memory, err));
  cuda_result result = time_copies(visit, memory, half, &seconds);
  cuda_free(visit, memory);
  *bytes_per_second = 2 * (double)half / seconds;
  return cuda_check(result, "time a copy", err);
}

kiln_status cuda_peaks(size_t bytes, double *bytes_per_second, double *flops, kiln_error *err) {
  struct cuda_visit visit;
  TRY(cuda_enter(cuda_own_stream(), &visit, err));
  return cuda_leave(&visit, measure(&visit, bytes, bytes_per_second, flops, err));
}
