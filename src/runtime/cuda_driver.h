// The CUDA driver, which is loaded when first needed. Building Kiln takes no CUDA header; the tests check these
// declarations against NVIDIA's.
#ifndef KILN_RUNTIME_CUDA_DRIVER_H
#define KILN_RUNTIME_CUDA_DRIVER_H

#include "base/error.h"
#include "kiln/cuda.h"

typedef unsigned cuda_result;
typedef unsigned long long cuda_address;
typedef struct CUctx_st *cuda_context;
typedef struct CUevent_st *cuda_event;
typedef struct CUfunc_st *cuda_function;
typedef struct CUmod_st *cuda_library;
typedef struct CUmemPoolHandle_st *cuda_pool;
typedef struct CUstream_st *cuda_queue;
struct CUmemPoolProps_st;

struct cuda_pool_properties {
  unsigned allocation_type, handle_types, location_type;
  int device;
  char zeros[72];
};

enum {
  CUDA_NO_MEMORY = 2,
  CUDA_CLOCK_KHZ = 13,
  CUDA_MULTIPROCESSORS = 16,
  CUDA_MAJOR_VERSION = 75,
  CUDA_MINOR_VERSION = 76,
  CUDA_PINNED = 1,
  CUDA_ON_DEVICE = 1,
  CUDA_RELEASE_THRESHOLD = 4,
  CUDA_EVENT_UNTIMED = 2,
  CUDA_THREAD_STREAM = 2,
};

// The member, the driver's name for it, and its parameters.
#define CUDA_FUNCTIONS(X)                                                                                      \
  X(init, cuInit, (unsigned))                                                                                  \
  X(error_text, cuGetErrorString, (cuda_result, const char **))                                                \
  X(device_count, cuDeviceGetCount, (int *))                                                                   \
  X(device_get, cuDeviceGet, (int *, int))                                                                     \
  X(device_attribute, cuDeviceGetAttribute, (int *, unsigned, int))                                            \
  X(device_memory, cuDeviceTotalMem_v2, (size_t *, int))                                                       \
  X(context_retain, cuDevicePrimaryCtxRetain, (cuda_context *, int))                                           \
  X(context_push, cuCtxPushCurrent_v2, (cuda_context))                                                         \
  X(context_pop, cuCtxPopCurrent_v2, (cuda_context *))                                                         \
  X(context_wait, cuCtxSynchronize, (void))                                                                    \
  X(library_load, cuModuleLoadData, (cuda_library *, const void *))                                            \
  X(library_unload, cuModuleUnload, (cuda_library))                                                            \
  X(library_function, cuModuleGetFunction, (cuda_function *, cuda_library, const char *))                      \
  X(pool_create, cuMemPoolCreate, (cuda_pool *, const struct CUmemPoolProps_st *))                             \
  X(pool_set, cuMemPoolSetAttribute, (cuda_pool, unsigned, void *))                                            \
  X(allocate, cuMemAllocFromPoolAsync, (cuda_address *, size_t, cuda_pool, cuda_queue))                        \
  X(release, cuMemFreeAsync, (cuda_address, cuda_queue))                                                       \
  X(upload, cuMemcpyHtoDAsync_v2, (cuda_address, const void *, size_t, cuda_queue))                            \
  X(download, cuMemcpyDtoHAsync_v2, (void *, cuda_address, size_t, cuda_queue))                                \
  X(copy, cuMemcpyDtoDAsync_v2, (cuda_address, cuda_address, size_t, cuda_queue))                              \
  X(fill, cuMemsetD8Async, (cuda_address, unsigned char, size_t, cuda_queue))                                  \
  X(launch, cuLaunchKernel,                                                                                    \
    (cuda_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cuda_queue, void **, \
     void **))                                                                                                 \
  X(queue_wait, cuStreamSynchronize, (cuda_queue))                                                             \
  X(queue_await, cuStreamWaitEvent, (cuda_queue, cuda_event, unsigned))                                        \
  X(event_create, cuEventCreate, (cuda_event *, unsigned))                                                     \
  X(event_record, cuEventRecord, (cuda_event, cuda_queue))                                                     \
  X(event_milliseconds, cuEventElapsedTime, (float *, cuda_event, cuda_event))                                 \
  X(event_destroy, cuEventDestroy_v2, (cuda_event))

struct cuda_driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define AS_MEMBER(member, name, parameters) cuda_result(*member) parameters;
  CUDA_FUNCTIONS(AS_MEMBER)
#undef AS_MEMBER
};

enum { CUDA_MAX_DEVICES = 64 };

// It lasts as long as the process.
struct cuda_device {
  int handle, capability; // Such as 86.
  cuda_context context;
  cuda_pool pool;
  cuda_function copy_strided;
};

// A stream whose device's context is current.
struct cuda_visit {
  const struct cuda_driver *driver;
  const struct cuda_device *device;
  int device_number;
  cuda_queue queue;
};

// After success, cuda_leave() must follow on the same thread. It returns the status that it is given.
kiln_status cuda_enter(kiln_cuda_stream stream, struct cuda_visit *out, kiln_error *err);
kiln_status cuda_leave(const struct cuda_visit *visit, kiln_status status);
// This thread's own stream on the device that it has chosen.
kiln_cuda_stream cuda_own_stream(void);
// "cuda", unless the device is too old for that.
kiln_status cuda_usual_target(int device, const char **out, kiln_error *err);
// KILN_OK, or "the CUDA driver cannot <action>: <its reason>".
kiln_status cuda_check(cuda_result result, const char *action, kiln_error *err);

// These queue their work. `size` may be 0, and `address` too.
kiln_status cuda_allocate(const struct cuda_visit *visit, size_t size, cuda_address *out, kiln_error *err);
void cuda_free(const struct cuda_visit *visit, cuda_address address);
kiln_status cuda_launch(const struct cuda_visit *visit, cuda_function function, int64_t blocks, void **parameters,
                        kiln_error *err);

// ---- cuda_copy.c ----

extern const char cuda_copy_ptx[];
#define CUDA_COPY_SYMBOL "kiln_copy_strided"

// tensor_copy(), for tensors on the device that have elements.
kiln_status cuda_copy_tensor(const struct cuda_visit *visit, const kiln_tensor *to, const kiln_tensor *from,
                             kiln_error *err);
// The chosen device's limits: the bytes that a copy reads and writes each second, measured at this size, and the
// float32 operations that its specifications allow.
kiln_status cuda_peaks(size_t bytes, double *bytes_per_second, double *flops, kiln_error *err);

static inline cuda_address address_on_device(const void *data) { return (uintptr_t)data; }
// NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed on the host.
static inline void *pointer_to_device(cuda_address address) { return (void *)(uintptr_t)address; }

#endif
