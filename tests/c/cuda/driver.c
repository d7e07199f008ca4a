// A stand-in for libcuda.so.1, with two GPUs. Work waits in its stream until something waits for it, so a missing wait
// shows as a wrong value. A failure's text is what the interpreter refused.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ptx.h"
#include "runtime/cuda_driver.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): NVIDIA names these.
#pragma GCC visibility push(default)
#define AS_PROTOTYPE(member, name, parameters) cuda_result name parameters;
CUDA_FUNCTIONS(AS_PROTOTYPE)
// The tests use these too, on a real driver as well.
cuda_result cuMemAlloc_v2(cuda_address *out, size_t size);
cuda_result cuMemFree_v2(cuda_address address);
cuda_result cuModuleLoadDataEx(cuda_library *out, const void *text, unsigned count, const unsigned *options,
                               void **values);
cuda_result cuStreamCreate(cuda_queue *out, unsigned flags);
// Only the stand-in has these.
extern struct traffic mock_traffic;
extern uint32_t mock_last_blocks; // If not 0, a launch runs only so many.
size_t mock_allocations(void);
#pragma GCC visibility pop

enum { DEVICES = 2, CAPABILITY = 86, MAX_DEPTH = 8, FAILED = 719, TRACKED_BYTES = 1 << 28, FIRST_STREAM = 0x100 };
static const size_t memory_bytes = (size_t)1 << 36;

struct traffic mock_traffic;
uint32_t mock_last_blocks;

struct work {
  enum { UPLOAD, DOWNLOAD, COPY, FILL, RELEASE, LAUNCH, AWAIT } kind;
  int device;
  uintptr_t stream, awaited_stream;
  uint64_t number, awaited_number;
  cuda_address to, from;
  size_t size;
  void *host;
  struct grid grid;
  struct work *next;
  unsigned char bytes[];
};

struct CUevent_st {
  uintptr_t stream;
  uint64_t number; // Of the last work before it.
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct work *queue, *running;
static uint64_t work_count;
static char contexts[DEVICES]; // Only their addresses matter.
static _Thread_local struct {
  jmp_buf way_out;
  char reason[256];
  int devices[MAX_DEPTH], depth;
} thread;

void refuse(const char *format, ...) {
  va_list args;
  va_start(args, format);
  vsnprintf(thread.reason, sizeof thread.reason, format, args);
  va_end(args);
  longjmp(thread.way_out, 1);
}

static cuda_result leave(cuda_result result) {
  free(running);
  running = NULL;
  pthread_mutex_unlock(&mutex);
  return result;
}

// Opens a function that needs a context. It ends with leave().
#define ENTER                                                                    \
  pthread_mutex_lock(&mutex);                                                    \
  if (setjmp(thread.way_out)) return leave(FAILED); /* NOLINT(cert-err52-cpp) */ \
  if (!thread.depth) refuse("no context is current")

static int current_device(void) { return thread.devices[thread.depth - 1]; }

// ---- Streams ----

static uintptr_t stream_id(cuda_queue stream) {
  return (uintptr_t)stream == CUDA_THREAD_STREAM ? (uintptr_t)&thread : stream ? (uintptr_t)stream : 1;
}

static struct work *enqueue(struct work work, cuda_queue stream, size_t extra) {
  struct work *added = calloc(1, sizeof *added + extra), **end = &queue;
  if (!added) refuse("the host has no memory");
  *added = work;
  added->device = current_device();
  added->stream = stream_id(stream);
  added->number = ++work_count;
  while (*end) end = &(*end)->next;
  return *end = added;
}

static void perform(const struct work *w) {
  const struct accessor who = {.device = w->device};
  const void *source = w->from ? memory_touch(w->from, w->size, READ, &who) : w->bytes;
  if (w->kind == DOWNLOAD) memcpy(w->host, source, w->size);
  if (w->kind == UPLOAD || w->kind == COPY) memcpy(memory_touch(w->to, w->size, WRITE, &who), source, w->size);
  if (w->kind == FILL) memset(memory_touch(w->to, w->size, WRITE, &who), w->bytes[0], w->size);
  if (w->kind == RELEASE) memory_free(w->to);
  if (w->kind == LAUNCH) grid_run(&w->grid);
}

// Stream 0 stands for all of them, the latest work's first.
static void drain(uintptr_t stream, uint64_t last) {
  while (!stream && queue) {
    const struct work *latest = queue;
    while (latest->next) latest = latest->next;
    drain(latest->stream, last);
  }
  for (struct work **place = &queue; *place && (*place)->number <= last;) {
    struct work *w = *place;
    if (w->stream != stream) {
      place = &w->next;
      continue;
    }
    *place = w->next;
    if (w->kind == AWAIT) drain(w->awaited_stream, w->awaited_number);
    perform(running = w);
    free(running);
    running = NULL;
    place = &queue;
  }
}

cuda_result cuStreamCreate(cuda_queue *out, unsigned flags) {
  (void)flags;
  ENTER;
  *out = pointer_to_device(FIRST_STREAM + ++work_count);
  return leave(0);
}

cuda_result cuStreamSynchronize(cuda_queue stream) {
  ENTER;
  drain(stream_id(stream), UINT64_MAX);
  return leave(0);
}

cuda_result cuCtxSynchronize(void) {
  ENTER;
  drain(0, UINT64_MAX);
  return leave(0);
}

cuda_result cuEventCreate(cuda_event *out, unsigned flags) {
  (void)flags;
  return (*out = calloc(1, sizeof **out)) ? 0 : CUDA_NO_MEMORY;
}

cuda_result cuEventDestroy_v2(cuda_event event) {
  free(event);
  return 0;
}

cuda_result cuEventRecord(cuda_event event, cuda_queue stream) {
  ENTER;
  *event = (struct CUevent_st){stream_id(stream), work_count};
  return leave(0);
}

cuda_result cuStreamWaitEvent(cuda_queue stream, cuda_event event, unsigned flags) {
  (void)flags;
  ENTER;
  enqueue((struct work){AWAIT, .awaited_stream = event->stream, .awaited_number = event->number}, stream, 0);
  return leave(0);
}

// Each piece of work takes a microsecond.
cuda_result cuEventElapsedTime(float *milliseconds, cuda_event start, cuda_event end) {
  ENTER;
  for (const struct work *w = queue; w; w = w->next) {
    if (w->stream == end->stream && w->number <= end->number) refuse("the event has not happened yet");
  }
  *milliseconds = (float)(end->number - start->number) / 1000;
  return leave(0);
}

// ---- Devices ----

cuda_result cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  snprintf(thread.reason, sizeof thread.reason, "no CUDA-capable device is detected");
  return flags || (visible && !*visible) ? 100 : 0;
}

cuda_result cuGetErrorString(cuda_result result, const char **out) {
  *out = result == CUDA_NO_MEMORY ? "out of memory" : thread.reason;
  return 0;
}

cuda_result cuDeviceGetCount(int *out) { return *out = DEVICES, 0; }
cuda_result cuDeviceGet(int *out, int number) { return *out = number, 0; }
cuda_result cuDeviceTotalMem_v2(size_t *out, int device) { return *out = memory_bytes, device >= DEVICES; }
cuda_result cuDevicePrimaryCtxRetain(cuda_context *out, int device) {
  return *out = (cuda_context)&contexts[device], 0;
}

cuda_result cuDeviceGetAttribute(int *out, unsigned attribute, int device) {
  *out = attribute == CUDA_MAJOR_VERSION ? CAPABILITY / 10 : attribute == CUDA_MINOR_VERSION ? CAPABILITY % 10 : 1000;
  return device >= DEVICES;
}

cuda_result cuCtxPushCurrent_v2(cuda_context context) {
  if (thread.depth == MAX_DEPTH) return 1;
  thread.devices[thread.depth++] = (int)((char *)context - contexts);
  return 0;
}

cuda_result cuCtxPopCurrent_v2(cuda_context *out) {
  ENTER;
  *out = (cuda_context)&contexts[thread.devices[--thread.depth]];
  return leave(0);
}

// ---- Memory ----

cuda_result cuMemPoolCreate(cuda_pool *out, const struct CUmemPoolProps_st *properties) {
  *out = (cuda_pool)&contexts[((const struct cuda_pool_properties *)properties)->device];
  return 0;
}

cuda_result cuMemPoolSetAttribute(cuda_pool pool, unsigned attribute, void *value) {
  return !pool || !attribute || !value;
}

cuda_result cuMemAlloc_v2(cuda_address *out, size_t size) {
  ENTER;
  if (!size) refuse("an allocation cannot be empty");
  *out = size <= memory_bytes ? memory_allocate(size, current_device(), size <= TRACKED_BYTES) : 0;
  return leave(*out ? 0 : CUDA_NO_MEMORY);
}

cuda_result cuMemAllocFromPoolAsync(cuda_address *out, size_t size, cuda_pool pool, cuda_queue stream) {
  (void)stream;
  return thread.depth && (char *)pool - contexts == current_device() ? cuMemAlloc_v2(out, size) : 1;
}

cuda_result cuMemFreeAsync(cuda_address address, cuda_queue stream) {
  ENTER;
  enqueue((struct work){RELEASE, .to = address}, stream, 0);
  return leave(0);
}

cuda_result cuMemFree_v2(cuda_address address) {
  ENTER;
  drain(0, UINT64_MAX);
  memory_free(address);
  return leave(0);
}

size_t mock_allocations(void) { return memory_allocations(); }

cuda_result cuMemcpyHtoDAsync_v2(cuda_address to, const void *from, size_t size, cuda_queue stream) {
  ENTER;
  memcpy(enqueue((struct work){UPLOAD, .to = to, .size = size}, stream, size)->bytes, from, size);
  return leave(0);
}

cuda_result cuMemcpyDtoHAsync_v2(void *to, cuda_address from, size_t size, cuda_queue stream) {
  ENTER;
  enqueue((struct work){DOWNLOAD, .from = from, .size = size, .host = to}, stream, 0);
  return leave(0);
}

cuda_result cuMemcpyDtoDAsync_v2(cuda_address to, cuda_address from, size_t size, cuda_queue stream) {
  ENTER;
  enqueue((struct work){COPY, .to = to, .from = from, .size = size}, stream, 0);
  return leave(0);
}

cuda_result cuMemsetD8Async(cuda_address to, unsigned char value, size_t size, cuda_queue stream) {
  ENTER;
  enqueue((struct work){FILL, .to = to, .size = size}, stream, 1)->bytes[0] = value;
  return leave(0);
}

// ---- Kernels ----

struct CUmod_st {
  struct ptx ptx;
  int device;
};

cuda_result cuModuleLoadData(cuda_library *out, const void *text) {
  ENTER;
  struct CUmod_st *library = calloc(1, sizeof *library);
  if (!library) refuse("the host has no memory");
  ptx_parse(&library->ptx, text, library->device = current_device());
  if (library->ptx.capability > CAPABILITY) refuse("the PTX is for sm_%d", library->ptx.capability);
  *out = library;
  return leave(0);
}

cuda_result cuModuleLoadDataEx(cuda_library *out, const void *text, unsigned count, const unsigned *options,
                               void **values) {
  (void)count, (void)options, (void)values;
  return cuModuleLoadData(out, text);
}

cuda_result cuModuleUnload(cuda_library library) {
  ENTER;
  for (const struct work *w = queue; w; w = w->next) {
    if (w->grid.ptx == &library->ptx) abort(); // Its caller has no way to report this.
  }
  ptx_free(&library->ptx);
  free(library);
  return leave(0);
}

cuda_result cuModuleGetFunction(cuda_function *out, cuda_library library, const char *name) {
  ENTER;
  if (strcmp(library->ptx.name, name) != 0) refuse("there is no entry '%s'", name);
  *out = (cuda_function)library;
  return leave(0);
}

cuda_result cuLaunchKernel(cuda_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                           unsigned block_y, unsigned block_z, unsigned shared_bytes, cuda_queue stream,
                           void **parameters, void **extra) {
  ENTER;
  const struct CUmod_st *library = (cuda_library)function;
  const struct ptx *ptx = &library->ptx;
  if (library->device != current_device()) refuse("the kernel was loaded on another GPU");
  if (!grid_x || grid_x > INT32_MAX || grid_y != 1 || grid_z != 1)
    refuse("a grid of %u x %u x %u", grid_x, grid_y, grid_z);
  if (!block_x || block_x % WARP || block_x > (ptx->max_threads ? (unsigned)ptx->max_threads : 1024) || block_y != 1 ||
      block_z != 1)
    refuse("a block of %u x %u x %u", block_x, block_y, block_z);
  if (shared_bytes || extra) refuse("dynamic shared memory and packed parameters are not emulated");
  struct work *w = enqueue((struct work){.kind = LAUNCH}, stream, ptx->parameter_bytes);
  uint32_t first = mock_last_blocks && mock_last_blocks < grid_x ? grid_x - mock_last_blocks : 0;
  w->grid = (struct grid){ptx, w->device, first, grid_x, block_x, w->bytes, &mock_traffic};
  for (size_t i = 0; i < ptx->parameters.count; i++)
    memcpy(w->bytes + ptx->parameters.items[i].offset, parameters[i], ptx->parameters.items[i].size);
  return leave(0);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
