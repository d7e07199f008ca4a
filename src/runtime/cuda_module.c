#include "runtime/cuda_module.h"

#include <stdlib.h>
#include <string.h>

#include "base/gpu_code.h"
#include "runtime/lock.h"

enum { FAULT_BYTES = 256 }; // The fault word lies before the arena, and keeps it aligned.

// What one device holds of a module.
struct resident {
  bool is_complete;
  cuda_address weights;
  struct loaded_kernel {
    cuda_library library;
    cuda_function function;
  } kernels[];
};

struct cuda_module {
  struct dim_pool dims;
  struct gpu_code code;
  struct lock lock;
  struct resident *residents[CUDA_MAX_DEVICES];
};

kiln_status cuda_module_open(const kiln_module *module, struct cuda_module **out, kiln_error *err) {
  struct cuda_module *opened = *out = calloc(1, sizeof *opened);
  if (!opened) return kiln_no_memory(err);
  lock_create(&opened->lock, NULL, NULL);
  const struct manifest *manifest = &module->manifest;
  TRY(gpu_code_read(module->parts.code, manifest->input_count + manifest->output_count + 1, &opened->dims,
                    &opened->code, err));
  if (opened->dims.symbol_count == module->dims.symbol_count) return KILN_OK;
  return kiln_fail(err, KILN_DATA_LOSS, "the module's code does not fit its manifest");
}

static void evict(const struct cuda_module *module, int device) {
  struct resident *resident = module->residents[device];
  struct cuda_visit visit;
  if (cuda_enter((kiln_cuda_stream){.device = device}, &visit, NULL) != KILN_OK) return;
  visit.driver->context_wait(); // Its last launches may be waiting on any stream.
  for (size_t i = 0; i < module->code.kernels.count; i++) {
    if (resident->kernels[i].library) visit.driver->library_unload(resident->kernels[i].library);
  }
  cuda_free(&visit, resident->weights);
  cuda_leave(&visit, KILN_OK);
}

void cuda_module_release(struct cuda_module *code) {
  if (!code) return;
  for (int device = 0; device < CUDA_MAX_DEVICES; device++) {
    if (code->residents[device]) evict(code, device);
    free(code->residents[device]);
  }
  lock_destroy(&code->lock);
  dim_pool_free(&code->dims);
  free(code);
}

static kiln_status check_capability(const struct cuda_visit *visit, const struct target *target, kiln_error *err) {
  int has = visit->device->capability;
  if (strtol(target->llvm_cpu + strlen("sm_"), NULL, 10) <= has) return KILN_OK;
  return kiln_fail(err, KILN_FAILED_PRECONDITION,
                   "the module is compiled for %s, but this GPU needs cuda:sm_%d or lower", target->name, has);
}

// A call that fails here leaves what it got for the next.
static kiln_status settle(const struct cuda_visit *visit, const kiln_module *module, struct resident **place,
                          kiln_error *err) {
  const struct cuda_driver *driver = visit->driver;
  const struct gpu_code *code = &module->cuda->code;
  TRY(check_capability(visit, module->parts.target, err));
  if (!*place && !(*place = calloc(1, sizeof **place + code->kernels.count * sizeof(struct loaded_kernel))))
    return kiln_no_memory(err);
  struct resident *resident = *place;
  for (size_t i = 0; i < code->kernels.count; i++) {
    struct loaded_kernel *kernel = &resident->kernels[i];
    if (!kernel->library)
      TRY(cuda_check(driver->library_load(&kernel->library, code->kernels.items[i].ptx), "load a kernel", err));
    TRY(cuda_check(driver->library_function(&kernel->function, kernel->library, code->kernels.items[i].symbol),
                   "find a kernel", err));
  }
  struct span weights = module->parts.weights;
  if (weights.size) {
    if (!resident->weights) TRY(cuda_allocate(visit, weights.size, &resident->weights, err));
    TRY(cuda_check(driver->upload(resident->weights, weights.data, weights.size, visit->queue), "copy the weights",
                   err));
    TRY(cuda_check(driver->queue_wait(visit->queue), "copy the weights", err)); // Other streams will read them too.
  }
  resident->is_complete = true;
  return KILN_OK;
}

static kiln_status find_resident(const struct cuda_visit *visit, const kiln_module *module, const struct resident **out,
                                 kiln_error *err) {
  struct resident **place = &module->cuda->residents[visit->device_number];
  lock_take(&module->cuda->lock);
  kiln_status status = *place && (*place)->is_complete ? KILN_OK : settle(visit, module, place, err);
  *out = *place;
  lock_give(&module->cuda->lock);
  return status;
}

struct run {
  const struct cuda_visit *visit;
  const struct call *call;
  const struct gpu_code *code;
  const struct resident *resident;
  const cuda_address *buffers;
  int64_t *atoms, arena_bytes;
  cuda_address scratch;
  cuda_event *events; // If the call is profiled: one before each step, and one after the last.
};

// All sizes come first, so that one that overflows stops the call before anything is written.
static kiln_status check_sizes(struct run *r, kiln_error *err) {
  const struct gpu_code *code = r->code;
  bool fits = dim_bind(code->dims, r->call->binding.symbols, r->atoms) &&
              dim_evaluate(code->arena_bytes, r->atoms, &r->arena_bytes);
  for (const struct gpu_launch *launch = code->launches; fits && launch != code->launches + code->launch_count;
       launch++) {
    int64_t value;
    fits = dim_evaluate(launch->margin, r->atoms, &value) && dim_evaluate(launch->blocks, r->atoms, &value) &&
           value <= INT32_MAX;
    for (size_t i = 0; fits && i < launch->parameter_count; i++)
      fits = dim_evaluate(launch->parameters[i].value, r->atoms, &value);
  }
  return fits ? KILN_OK : kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "an intermediate tensor is too large for a GPU");
}

static kiln_status queue_launch(const struct run *r, const struct gpu_launch *launch, kiln_error *err) {
  cuda_address words[GPU_MAX_PARAMETERS];
  void *parameters[GPU_MAX_PARAMETERS];
  size_t count = 0;
  int64_t value;
  for (; count < launch->parameter_count; count++) {
    int buffer = launch->parameters[count].buffer;
    dim_evaluate(launch->parameters[count].value, r->atoms, &value);
    words[count] = (cuda_address)value + (buffer == GPU_PLAIN_VALUE ? 0
                                          : buffer == GPU_IN_ARENA  ? r->scratch + FAULT_BYTES
                                                                    : r->buffers[buffer]);
  }
  words[count++] = r->scratch;
  words[count++] = (cuda_address)launch->faults_before;
  for (size_t i = 0; i < count; i++) parameters[i] = &words[i];
  dim_evaluate(launch->blocks, r->atoms, &value);
  return cuda_launch(r->visit, r->resident->kernels[launch->kernel].function, value, parameters, err);
}

static kiln_status mark(const struct run *r, size_t step, kiln_error *err) {
  if (!r->events) return KILN_OK;
  cuda_result result = r->visit->driver->event_create(&r->events[step], 0);
  return cuda_check(result ? result : r->visit->driver->event_record(r->events[step], r->visit->queue), "time a kernel",
                    err);
}

static kiln_status read_profile(const struct run *r, size_t step_count, kiln_error *err) {
  const struct cuda_driver *driver = r->visit->driver;
  TRY(cuda_check(driver->queue_wait(r->visit->queue), "run the module", err));
  double start = 0;
  for (size_t i = 0; i < step_count; i++) {
    float milliseconds;
    TRY(cuda_check(driver->event_milliseconds(&milliseconds, r->events[i], r->events[i + 1]), "time a kernel", err));
    r->call->steps[i].start_seconds = start;
    start += r->call->steps[i].seconds = milliseconds / 1e3;
  }
  return KILN_OK;
}

static kiln_status read_fault(const struct run *r, const struct manifest *manifest, kiln_error *err) {
  uint64_t fault = 0;
  TRY(cuda_check(r->visit->driver->download(&fault, r->scratch, sizeof fault, r->visit->queue), "run the module", err));
  TRY(cuda_check(r->visit->driver->queue_wait(r->visit->queue), "run the module", err));
  if (fault > manifest->fault_count) return kiln_fail(err, KILN_INTERNAL, "a kernel reported an unknown fault");
  return fault ? kiln_fail(err, KILN_OUT_OF_RANGE, "%s", manifest->faults[fault - 1]) : KILN_OK;
}

static kiln_status run_launches(struct run *r, const struct manifest *manifest, kiln_error *err) {
  const struct cuda_visit *visit = r->visit;
  TRY(check_sizes(r, err));
  if (r->arena_bytes || manifest->fault_count)
    TRY(cuda_allocate(visit, FAULT_BYTES + (size_t)r->arena_bytes, &r->scratch, err));
  if (manifest->fault_count)
    TRY(cuda_check(visit->driver->fill(r->scratch, 0, sizeof(uint64_t), visit->queue), "clear memory", err));
  size_t step = 0;
  for (size_t i = 0; i < r->code->launch_count && step < manifest->step_count; i++) {
    const struct gpu_launch *launch = &r->code->launches[i];
    int64_t margin;
    dim_evaluate(launch->margin, r->atoms, &margin);
    if (launch->step != step || margin < 0) continue;
    TRY(mark(r, step++, err));
    TRY(queue_launch(r, launch, err));
  }
  TRY(mark(r, step, err));
  if (r->events) TRY(read_profile(r, step, err));
  return manifest->fault_count ? read_fault(r, manifest, err) : KILN_OK;
}

kiln_status cuda_module_run(const struct cuda_visit *visit, const struct call *call, cuda_address *buffers,
                            kiln_error *err) {
  const kiln_module *module = call->binding.module;
  struct run r = {visit, call, &module->cuda->code, .buffers = buffers};
  TRY(find_resident(visit, module, &r.resident, err));
  buffers[call->count] = r.resident->weights;
  size_t atom_count = r.code->dims->atoms.count, event_count = call->steps ? module->manifest.step_count + 1 : 0;
  if (!(r.atoms = calloc(atom_count + event_count + 1, sizeof *r.atoms))) return kiln_no_memory(err);
  r.events = event_count ? (cuda_event *)(r.atoms + atom_count) : NULL;
  kiln_status status = run_launches(&r, &module->manifest, err);
  cuda_free(visit, r.scratch);
  for (size_t i = 0; i < event_count && r.events[i]; i++) visit->driver->event_destroy(r.events[i]);
  free(r.atoms);
  return status;
}
