#include "cli/bench.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/load.h"
#include "cli/paths.h"
#include "cli/peaks.h"
#include "cli/terminal.h"
#include "cli/text.h"
#include "runtime/cuda_driver.h"

enum { LOAD_SAMPLES = 5 };
static const double default_seconds = 0.5;

struct bench {
  const struct settings *settings;
  kiln_context *context; // With a cache of its own, which is emptied before each model.
  bool has_fresh_workers;
  struct peaks peaks;
  struct bench_results results;
};

// Compiles a small graph of several kernels, so that starting the workers is not timed.
static kiln_status start_workers(struct bench *bench, kiln_error *err) {
  kiln_graph *graph = kiln_graph_create();
  kiln_value *x = kiln_input(graph, "x", KILN_FLOAT32, 2, (kiln_dim[]){kiln_size(3), kiln_size(37)});
  kiln_output(graph, "y", kiln_softmax(graph, x, 1));
  kiln_module *module;
  kiln_compile_options options = {.target = bench->settings->compile.target, .unfused = true};
  kiln_status status = kiln_compile(bench->context, graph, &options, &module, err);
  kiln_module_release(module);
  kiln_graph_release(graph);
  return status;
}

static kiln_status time_load(struct bench *bench, const char *path, struct interval *time, kiln_module **module,
                             kiln_error *err) {
  kiln_module_release(*module);
  time->start = clock_seconds();
  bool is_alone = bench->settings->operands.count == 1; // Otherwise the bar counts models.
  TRY((is_alone ? load_with_progress : kiln_load)(bench->context, path, &bench->settings->compile, module, err));
  time->seconds = clock_seconds() - time->start;
  return KILN_OK;
}

static kiln_status time_loads(struct bench *bench, struct model_result *result, kiln_module **module, kiln_error *err) {
  struct stat info;
  if (stat(result->path, &info) == 0 && S_ISFIFO(info.st_mode)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s: bench reads a model many times, so it cannot be a pipe",
                     result->path);
  }
  TRY(kiln_cache_clear(bench->context, err));
  // A .kiln module needs no worker, and for any other model a failure here comes again below.
  if (!bench->has_fresh_workers) bench->has_fresh_workers = start_workers(bench, NULL) == KILN_OK;
  TRY(kiln_cache_clear(bench->context, err));

  kiln_counters before, after;
  kiln_context_counters(bench->context, &before);
  TRY(time_load(bench, result->path, &result->compile, module, err));
  kiln_context_counters(bench->context, &after);
  result->was_compiled = after.modules_built > before.modules_built;
  if (kiln_module_signature(*module)->specialises && bench->settings->compile_only) {
    return kiln_fail(
        err, KILN_INVALID_ARGUMENT,
        "%s: its inputs decide its graph, so it is compiled only when it is called; leave out --compile-only",
        result->path);
  }

  double samples[LOAD_SAMPLES];
  for (int i = 0; i < LOAD_SAMPLES; i++) {
    TRY(time_load(bench, result->path, &result->load, module, err));
    samples[i] = result->load.seconds;
  }
  result->load.seconds = median_of(samples, LOAD_SAMPLES);
  result->target = format_text("%s", kiln_module_signature(*module)->target);
  result->kernel_count = kiln_module_signature(*module)->step_count;
  return KILN_OK;
}

// A module that specialises is compiled when it first meets its inputs.
static kiln_status time_specialising(struct call *call, struct model_result *result, kiln_error *err) {
  result->was_compiled = true;
  result->compile.start = clock_seconds();
  TRY(kiln_output_shapes(call->module, call->inputs, call->signature->input_count, call->outputs,
                         call->signature->output_count, err));
  result->compile.seconds = clock_seconds() - result->compile.start;
  return KILN_OK;
}

static kiln_status prepare_and_time(const struct settings *settings, struct call *call, struct model_result *result,
                                    kiln_error *err) {
  TRY(call_take_sizes(call, &settings->sizes, settings->operands.count > 1, err));
  TRY(call_read_inputs(call, settings->input_files.items, settings->input_files.count, err));
  if (settings->trace_path) TRY(check_spares(settings->trace_path, &call->files, err));
  TRY(call_make_up_inputs(call, (uint64_t)settings->seed, err));
  if (call->signature->specialises) TRY(time_specialising(call, result, err));
  return time_calls(call, settings->seconds ? settings->seconds : default_seconds, result, err);
}

// A call from here copies its tensors to the GPU and back, so only its kernels count.
static kiln_status rate_on_gpu(struct bench *bench, struct model_result *result, kiln_error *err) {
  result->is_on_gpu = true;
  result->run_seconds = 0;
  for (struct kernel_result *kernel = result->kernels; kernel != result->kernels + result->kernel_count; kernel++) {
    result->run_seconds += kernel->seconds;
    TRY(cuda_peaks((size_t)kernel->last.bytes, &kernel->bytes_per_second_limit, &bench->results.flops_limit, err));
  }
  return KILN_OK;
}

static kiln_status time_running(struct bench *bench, const kiln_module *module, struct model_result *result,
                                kiln_error *err) {
  bench->has_fresh_workers = false; // Idle ones exit.
  struct call call = call_create(bench->context, module);
  kiln_status status = prepare_and_time(bench->settings, &call, result, err);
  call_release(&call);
  if (status != KILN_OK) return kiln_wrap(err, status, "%s", result->path);
  if (strncmp(result->target, "cuda", strlen("cuda")) == 0) return rate_on_gpu(bench, result, err);

  bench->results.flops_limit = peak_flops(&bench->peaks);
  for (size_t k = 0; k < result->kernel_count; k++) {
    struct kernel_result *kernel = &result->kernels[k];
    TRY(peak_bandwidth(&bench->peaks, (size_t)kernel->last.bytes, &kernel->bytes_per_second_limit, err));
  }
  return KILN_OK;
}

static enum exit_status bench_model(struct bench *bench, struct model_result *result) {
  kiln_error err;
  kiln_module *module = NULL;
  kiln_status status = time_loads(bench, result, &module, &err);
  if (status == KILN_OK && !bench->settings->compile_only) status = time_running(bench, module, result, &err);
  kiln_module_release(module);
  progress_clear();
  if (status != KILN_OK) result->error = format_text("%s", err.message);
  if (status == KILN_OK && !bench->settings->json) print_model_result(&bench->results, result);
  return conclude(status, &err);
}

static enum exit_status bench_models(struct bench *bench) {
  const struct settings *settings = bench->settings;
  size_t count = settings->operands.count;
  bench->peaks.threads = kiln_context_threads(bench->context);
  bench->results = (struct bench_results){.start = clock_seconds(),
                                          .threads = bench->peaks.threads,
                                          .models = CLI_NEW(struct model_result, count),
                                          .model_count = count};
  size_t failed = 0;
  for (size_t i = 0; i < count && !ferror(stdout); i++) {
    progress_show("timing", i, count);
    bench->results.models[i].path = settings->operands.items[i];
    failed += bench_model(bench, &bench->results.models[i]) != EXIT_OK;
  }
  if (settings->json) print_results_as_json(&bench->results);
  if (failed == count || ferror(stdout)) return EXIT_FAILED;
  kiln_error err;
  if (settings->trace_path) failed += conclude(write_trace(&bench->results, settings->trace_path, &err), &err);
  return failed ? EXIT_FAILED : EXIT_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
  (void)info, (void)kind, (void)place;
  return remove(path);
}

static enum exit_status run_bench(const struct settings *settings) {
  kiln_error err;
  if (settings->trace_path && check_spares(settings->trace_path, &settings->operands, &err) != KILN_OK) {
    return conclude(err.status, &err);
  }
  const char *parent = setting("TMPDIR");
  char *cache_dir = format_text("%s/kiln-bench-XXXXXX", parent ? parent : P_tmpdir);
  if (!mkdtemp(cache_dir)) return conclude(kiln_fail_errno(&err, "cannot create %s", cache_dir), &err);

  struct bench bench = {.settings = settings};
  kiln_context_options options = settings->context;
  options.cache_dir = cache_dir;
  enum exit_status status = conclude(kiln_context_create(&options, &bench.context, &err), &err);
  if (status == EXIT_OK) status = bench_models(&bench);
  kiln_context_release(bench.context);
  nftw(cache_dir, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  return status;
}

const struct command bench_command = {
    .name = "bench",
    .synopsis = "MODEL... [--json] [--trace FILE]",
    .summary = "Time compiling and running, beside this machine's limits",
    .description =
        "Times each model's compilation with an empty cache, its load from a warm one, and its calls.\n"
        "Sets each kernel's GB/s beside that of a copy of as many bytes, and its GFLOP/s beside the\n"
        "FMA peak, both measured now on as many threads. Inputs that are not given are random.",
    .options = {OPTION_JSON, OPTION_TRACE, OPTION_SECONDS, OPTION_COMPILE_ONLY, OPTION_INPUT, OPTION_SEED, OPTION_SIZE,
                OPTION_THREADS, OPTION_DEVICE, OPTION_TARGET, OPTION_UNFUSED, OPTION_TUNE, OPTION_TUNE_SECONDS},
    .first_operand = "MODEL",
    .takes_more_operands = true,
    .run = run_bench,
};
