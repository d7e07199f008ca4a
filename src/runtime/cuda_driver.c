#include "runtime/cuda_driver.h"

#include <dlfcn.h>
#include <inttypes.h>

#include "base/target.h"
#include "runtime/lock.h"

#define DRIVER_FILE "libcuda.so.1"

enum { KEPT_SHARE = 8 }; // The pool keeps up to this fraction of a device's memory for later calls.

// CUDA's own state belongs to the process, so this does too.
static struct {
  struct lock lock;
  bool is_loaded;
  struct cuda_driver driver;
  int device_count;
  struct cuda_device devices[CUDA_MAX_DEVICES]; // Each is open once it has its copying kernel.
} cuda;

static _Thread_local int chosen_device;

kiln_status cuda_check(cuda_result result, const char *action, kiln_error *err) {
  if (!result) return KILN_OK;
  const char *reason = NULL;
  cuda.driver.error_text(result, &reason);
  kiln_status status = result == CUDA_NO_MEMORY ? KILN_RESOURCE_EXHAUSTED : KILN_FAILED_PRECONDITION;
  return kiln_fail(err, status, "the CUDA driver cannot %s: %s (error %u)", action, reason ? reason : "no reason",
                   result);
}

static kiln_status load_driver(kiln_error *err) {
#define AS_ROW(member, name, parameters) {#name, (void **)&cuda.driver.member},
  static const struct {
    const char *name;
    void **place;
  } functions[] = {CUDA_FUNCTIONS(AS_ROW)};
#undef AS_ROW
  if (cuda.is_loaded) return KILN_OK;
  void *library = dlopen(DRIVER_FILE, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return kiln_fail(err, KILN_FAILED_PRECONDITION,
                     "running on a GPU needs NVIDIA's CUDA driver, and there is none: %s", dlerror());
  }
  for (size_t i = 0; i < COUNT_OF(functions); i++) {
    if ((*functions[i].place = dlsym(library, functions[i].name))) continue;
    return kiln_fail(err, KILN_FAILED_PRECONDITION, "the CUDA driver lacks %s; Kiln needs that of CUDA 11.2 or later",
                     functions[i].name);
  }
  TRY(cuda_check(cuda.driver.init(0), "start", err));
  TRY(cuda_check(cuda.driver.device_count(&cuda.device_count), "count its GPUs", err));
  if (cuda.device_count < 1) return kiln_fail(err, KILN_FAILED_PRECONDITION, "the CUDA driver finds no GPU");
  if (cuda.device_count > CUDA_MAX_DEVICES) cuda.device_count = CUDA_MAX_DEVICES;
  cuda.is_loaded = true;
  return KILN_OK;
}

// The default pool gives all its memory back whenever a stream is waited for, and its settings are not ours to change.
static kiln_status create_pool(struct cuda_device *device, kiln_error *err) {
  const struct cuda_driver *driver = &cuda.driver;
  _Alignas(void *) struct cuda_pool_properties properties = {CUDA_PINNED, 0, CUDA_ON_DEVICE, .device = device->handle};
  size_t total;
  TRY(cuda_check(driver->device_memory(&total, device->handle), "describe the GPU", err));
  TRY(cuda_check(driver->pool_create(&device->pool, (const struct CUmemPoolProps_st *)&properties),
                 "make a memory pool", err));
  uint64_t kept = total / KEPT_SHARE;
  return cuda_check(driver->pool_set(device->pool, CUDA_RELEASE_THRESHOLD, &kept), "set up a memory pool", err);
}

static kiln_status equip_device(struct cuda_device *device, kiln_error *err) {
  const struct cuda_driver *driver = &cuda.driver;
  int major, minor;
  TRY(cuda_check(driver->device_attribute(&major, CUDA_MAJOR_VERSION, device->handle), "describe the GPU", err));
  TRY(cuda_check(driver->device_attribute(&minor, CUDA_MINOR_VERSION, device->handle), "describe the GPU", err));
  device->capability = 10 * major + minor;
  if (!device->pool) TRY(create_pool(device, err));
  cuda_library library;
  TRY(cuda_check(driver->library_load(&library, cuda_copy_ptx), "load a kernel", err));
  return cuda_check(driver->library_function(&device->copy_strided, library, CUDA_COPY_SYMBOL), "find a kernel", err);
}

static kiln_status open_device(int number, kiln_error *err) {
  TRY(load_driver(err));
  if (number < 0 || number >= cuda.device_count) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no GPU %d: the CUDA driver finds %d", number,
                     cuda.device_count);
  }
  const struct cuda_driver *driver = &cuda.driver;
  struct cuda_device *device = &cuda.devices[number];
  if (device->copy_strided) return KILN_OK;
  TRY(cuda_check(driver->device_get(&device->handle, number), "open the GPU", err));
  if (!device->context) TRY(cuda_check(driver->context_retain(&device->context, device->handle), "open the GPU", err));
  TRY(cuda_check(driver->context_push(device->context), "use the GPU", err));
  return cuda_leave(&(struct cuda_visit){.driver = driver}, equip_device(device, err));
}

static void create_lock(void) { lock_create(&cuda.lock, NULL, NULL); }

static void take_lock(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_lock);
  lock_take(&cuda.lock);
}

kiln_status kiln_cuda_device_count(int *out, kiln_error *err) {
  take_lock();
  kiln_status status = load_driver(err);
  *out = status == KILN_OK ? cuda.device_count : 0;
  lock_give(&cuda.lock);
  return status;
}

void kiln_cuda_choose_device(int device) { chosen_device = device; }

kiln_cuda_stream cuda_own_stream(void) {
  return (kiln_cuda_stream){chosen_device, pointer_to_device(CUDA_THREAD_STREAM)};
}

kiln_status cuda_enter(kiln_cuda_stream stream, struct cuda_visit *out, kiln_error *err) {
  take_lock();
  kiln_status status = open_device(stream.device, err);
  lock_give(&cuda.lock);
  TRY(status);
  *out = (struct cuda_visit){&cuda.driver, &cuda.devices[stream.device], stream.device, stream.handle};
  return cuda_check(cuda.driver.context_push(out->device->context), "use the GPU", err);
}

kiln_status cuda_leave(const struct cuda_visit *visit, kiln_status status) {
  visit->driver->context_pop(&(cuda_context){NULL});
  return status;
}

kiln_status cuda_usual_target(int device, const char **out, kiln_error *err) {
  enum { USUAL_CAPABILITY = 75 };
  struct cuda_visit visit;
  TRY(cuda_enter((kiln_cuda_stream){.device = device}, &visit, err));
  const struct target *own = target_for_gpu(visit.device->capability);
  *out = own && visit.device->capability < USUAL_CAPABILITY ? own->name : "cuda";
  return cuda_leave(&visit, KILN_OK);
}

kiln_status cuda_allocate(const struct cuda_visit *visit, size_t size, cuda_address *out, kiln_error *err) {
  cuda_result result = visit->driver->allocate(out, size ? size : 1, visit->device->pool, visit->queue);
  if (result) *out = 0;
  if (result != CUDA_NO_MEMORY) return cuda_check(result, "allocate memory", err);
  return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the GPU has no memory for %zu bytes", size);
}

void cuda_free(const struct cuda_visit *visit, cuda_address address) {
  if (address) visit->driver->release(address, visit->queue);
}

kiln_status cuda_launch(const struct cuda_visit *visit, cuda_function function, int64_t blocks, void **parameters,
                        kiln_error *err) {
  if (blocks <= 0) return KILN_OK;
  if (blocks > INT32_MAX)
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "a kernel needs %" PRId64 " blocks, more than a grid can have",
                     blocks);
  return cuda_check(
      visit->driver->launch(function, (unsigned)blocks, 1, 1, GPU_THREADS, 1, 1, 0, visit->queue, parameters, NULL),
      "launch a kernel", err);
}

void kiln_cuda_release(kiln_cuda_stream stream, void *data) {
  struct cuda_visit visit;
  if (!data || cuda_enter(stream, &visit, NULL) != KILN_OK) return;
  cuda_free(&visit, address_on_device(data));
  cuda_leave(&visit, KILN_OK);
}

kiln_status kiln_cuda_order(kiln_cuda_stream stream, void *waiting, kiln_error *err) {
  struct cuda_visit visit;
  TRY(cuda_enter(stream, &visit, err));
  cuda_event event;
  cuda_result result = visit.driver->event_create(&event, CUDA_EVENT_UNTIMED);
  if (!result) {
    result = visit.driver->event_record(event, visit.queue);
    if (!result) result = visit.driver->queue_await(waiting, event, 0);
    visit.driver->event_destroy(event);
  }
  return cuda_leave(&visit, cuda_check(result, "make one stream wait for another", err));
}

kiln_status kiln_cuda_wait(int device, kiln_error *err) {
  struct cuda_visit visit;
  TRY(cuda_enter((kiln_cuda_stream){.device = device}, &visit, err));
  return cuda_leave(&visit, cuda_check(visit.driver->context_wait(), "finish its work", err));
}
