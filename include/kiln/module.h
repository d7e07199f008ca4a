// Loads or compiles a model, and calls it.
//
//   kiln_context *context;
//   kiln_module *module;
//   kiln_context_create(NULL, &context, &err);
//   kiln_load(context, "layer_norm.json", NULL, &module, &err);
//   kiln_tensor y = {0}; // No data, so the call takes a buffer from the pool.
//   kiln_call(module, inputs, 4, &y, 1, &err);
//   kiln_buffer_release(y.data);
//
// Every function here is thread-safe and works in a child after fork(). Arguments are borrowed for the call only. On
// failure each *out is NULL.
#ifndef KILN_MODULE_H
#define KILN_MODULE_H

#include "kiln/base.h"
#include "kiln/graph.h"

// ---- Contexts: the threads, buffers, compiler processes and cache that modules share ----

typedef struct kiln_context kiln_context;

// Zero means the default in every field, as does NULL for the whole.
typedef struct kiln_context_options {
  int threads;            // That run kernels. Default: KILN_NUM_THREADS, else the CPUs that the process may use.
  int workers;            // Compiler processes. Default: the CPUs that the process may use.
  double compile_seconds; // After which one compilation fails and its worker is killed. Default: 300.
  const char *cache_dir;  // "" for no cache. Default: KILN_CACHE_DIR, else kiln under XDG_CACHE_HOME or ~/.cache.
} kiln_context_options;

// Starts no thread or process until one is needed. The caller ends *out with kiln_context_release().
KILN_API kiln_status kiln_context_create(const kiln_context_options *options, kiln_context **out, kiln_error *err);
// Modules and pooled buffers may outlive this call. NULL is allowed.
KILN_API void kiln_context_release(kiln_context *context);

// How many threads run kernels, the caller's included.
KILN_API int kiln_context_threads(const kiln_context *context);

// Totals since the context was created.
typedef struct kiln_counters {
  uint64_t modules_built, modules_cached; // Linked anew; found whole in the cache.
  uint64_t kernels_built, kernels_cached; // Of the modules that were built.
  uint64_t parallel_launches;             // Kernel runs that were offered to other threads.
  uint64_t system_allocations;            // Buffers that the pool had to ask the system for.
  uint64_t kernels_searched;              // For a faster schedule, when tuning.
} kiln_counters;

KILN_API void kiln_context_counters(const kiln_context *context, kiln_counters *out);

// ---- Modules: compiled models. They never change, so any number of threads may call one ----

typedef struct kiln_module kiln_module;

// Zero means the default in every field, as does NULL for the whole.
typedef struct kiln_compile_options {
  // "host" (the default) or an LLVM CPU name such as "x86-64-v3" or "neoverse-n1". A module for a CPU that this one
  // cannot stand in for can be inspected and saved, but not called. kiln/cuda.h has the targets for GPUs.
  const char *target;
  bool unfused; // One kernel for each operation, to compare against.
  // If not NULL, called on the loading thread as kernels are compiled: first with `done` at 0, and last, unless the
  // load fails, at `total`. Never called if the cache has them all, nor once the load has returned. It must not call
  // Kiln.
  void (*progress)(void *state, size_t done, size_t total);
  void *progress_state;
  // Times other schedules for each kernel on this machine and the context's threads, and keeps the fastest. No result
  // changes. The target must be one that runs here. `progress` first counts the kernels that are searched.
  bool tune;
  double tune_seconds; // No search goes on after this long; 60 by default.
} kiln_compile_options;

// Each of these blocks until the module is compiled or found in the cache, where a damaged entry is a miss.
// The caller ends *out with kiln_module_release().
//
// A model is an ONNX file, an AKG kernel description or a .kiln module. A module holds native code: load only those
// that you trust. A model's files must not be written to while it loads. Afterwards they are not needed.
KILN_API kiln_status kiln_load(kiln_context *context, const char *path, const kiln_compile_options *options,
                               kiln_module **out, kiln_error *err);
// Refuses .kiln modules and external data, so that bytes from elsewhere are never run as code and name no file.
KILN_API kiln_status kiln_load_bytes(kiln_context *context, const void *model, size_t size,
                                     const kiln_compile_options *options, kiln_module **out, kiln_error *err);
// The graph may be compiled again, extended or released afterwards.
KILN_API kiln_status kiln_compile(kiln_context *context, kiln_graph *graph, const kiln_compile_options *options,
                                  kiln_module **out, kiln_error *err);
KILN_API void kiln_module_release(kiln_module *module); // NULL is allowed.

// Writes a .kiln file, which runs with no compiler installed. An existing file is replaced whole or not at all.
// Fails for a module that specialises.
KILN_API kiln_status kiln_module_save(const kiln_module *module, const char *path, kiln_error *err);

// ---- Signatures. What these return lives as long as the module ----

typedef struct kiln_port {
  const char *name;
  kiln_dtype dtype;
  int rank;                              // -1 where each call decides, which happens only if the module specialises.
  int64_t shape[KILN_MAX_RANK];          // -1 where each call decides.
  const char *shape_text[KILN_MAX_RANK]; // Such as "128", "batch" or "2*batch + 1". Each "?" stands alone.
  bool assigned;                         // An input that a call updates in place.
  bool fake;       // An output that only keeps its place: the caller's buffer is left alone, and a pooled one is zeros.
  bool is_complex; // The last axis, of size 2, holds real and imaginary parts.
  bool decides;    // An input whose values select a specialisation. The first calls may bring others to light.
} kiln_port;

typedef struct kiln_signature {
  const kiln_port *inputs, *outputs;
  size_t input_count, output_count;
  size_t step_count; // Kernel launches in one call.
  const char *target;
  // Some input decides an axis, a rank or a branch, so the ports are only as the model declares them. The first call
  // with each new choice, to kiln_output_shapes() too, blocks while that specialisation is compiled or found in the
  // cache, and may fail as a load does. A whole call counts as one step.
  bool specialises;
} kiln_signature;

KILN_API const kiln_signature *kiln_module_signature(const kiln_module *module);

// ---- Calls ----

// Sets the type, rank and shape of each output for inputs of these shapes, and clears its data and strides.
// The inputs' data may be NULL, except where their values decide.
KILN_API kiln_status kiln_output_shapes(const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                                        kiln_tensor *outputs, size_t output_count, kiln_error *err);

// Runs the module and waits for it.
//
// An output whose `data` is NULL is filled in with its type, its shape and a pooled buffer, which the caller ends with
// kiln_buffer_release(). Any other output is the caller's buffer, and must have the right type and shape.
//
// Tensors that are not dense are copied as needed, and so is an input that overlaps something that the call writes.
// Two tensors that are both written must not overlap. A call that fails hands out no buffer. It changes no input
// either, unless memory ran out in mid-call.
KILN_API kiln_status kiln_call(const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                               kiln_tensor *outputs, size_t output_count, kiln_error *err);

typedef struct kiln_step_profile {
  const char *name;                // Lives as long as the module.
  double start_seconds, seconds;   // The start counts from that of the first step.
  int64_t bytes, float_operations; // The least that the step must move, and what it computes.
} kiln_step_profile;

// kiln_call(), which also fills one entry of `steps` for each of the signature's steps.
KILN_API kiln_status kiln_call_profiled(const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                                        kiln_tensor *outputs, size_t output_count, kiln_step_profile *steps,
                                        kiln_error *err);

// A buffer from the pool, aligned to 64 bytes and on huge pages if it is large. NULL when memory runs out.
KILN_API void *kiln_buffer_allocate(kiln_context *context, size_t size);
KILN_API void kiln_buffer_release(void *data); // NULL is allowed.

// ---- Looking inside ----

typedef enum kiln_explanation {
  KILN_EXPLAIN_PLAN, // The signature, and each kernel's operations and schedule.
  KILN_EXPLAIN_DOT,  // Kernels and buffers, for Graphviz.
  KILN_EXPLAIN_LLVM,
  KILN_EXPLAIN_ASSEMBLY,
} kiln_explanation;

// Says how a model is compiled. For a .kiln module only KILN_EXPLAIN_PLAN works, and gives the signature and the steps.
// The caller ends *out with free().
KILN_API kiln_status kiln_explain(kiln_context *context, const char *path, const kiln_compile_options *options,
                                  kiln_explanation what, char **out, kiln_error *err);
KILN_API kiln_status kiln_explain_bytes(kiln_context *context, const void *model, size_t size,
                                        const kiln_compile_options *options, kiln_explanation what, char **out,
                                        kiln_error *err);
KILN_API kiln_status kiln_explain_graph(kiln_context *context, kiln_graph *graph, const kiln_compile_options *options,
                                        kiln_explanation what, char **out, kiln_error *err);

// ---- The cache ----

typedef struct kiln_cache_usage {
  const char *dir; // Lives as long as the context. NULL if there is no cache.
  uint64_t entries, bytes, byte_limit;
} kiln_cache_usage;

KILN_API kiln_status kiln_cache_info(kiln_context *context, kiln_cache_usage *out, kiln_error *err);
// Removes Kiln's entries and nothing else.
KILN_API kiln_status kiln_cache_clear(kiln_context *context, kiln_error *err);

#endif
