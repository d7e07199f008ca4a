#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "cli/bench.h"
#include "cli/text.h"

static double billions_per_second(int64_t amount, double seconds) {
  return seconds > 0 ? (double)amount / seconds / 1e9 : 0;
}

// ---- For people ----

enum { MAX_ROWS = 20, MAX_NAME_WIDTH = 32 };

static void print_rate(double rate, double limit) { printf("  %8.1f %7.1f %5.0f%%", rate, limit, 100 * rate / limit); }

// The steps of one call that have the same name, bytes and operations, as those of equal layers do.
struct row {
  const struct kernel_result *kernel;
  size_t steps;
  double seconds;
};

static bool are_alike(const kiln_step_profile *a, const kiln_step_profile *b) {
  return a->bytes == b->bytes && a->float_operations == b->float_operations && strcmp(a->name, b->name) == 0;
}

static int slowest_first(const void *a, const void *b) {
  double x = ((const struct row *)a)->seconds, y = ((const struct row *)b)->seconds;
  return (x < y) - (x > y);
}

static struct row *sum_alike(const struct model_result *model, size_t *count) {
  struct row *rows = CLI_NEW(struct row, model->kernel_count);
  *count = 0;
  for (const struct kernel_result *kernel = model->kernels; kernel < model->kernels + model->kernel_count; kernel++) {
    struct row *row = rows;
    while (row->steps && !are_alike(&row->kernel->last, &kernel->last)) row++;
    *count += !row->steps;
    *row = (struct row){kernel, row->steps + 1, row->seconds + kernel->seconds};
  }
  qsort(rows, *count, sizeof *rows, slowest_first);
  return rows;
}

static const char *short_name(const struct row *row) {
  const char *name = row->kernel->last.name;
  return strlen(name) > MAX_NAME_WIDTH ? format_text("%.*s...", MAX_NAME_WIDTH - 3, name) : name;
}

static void print_kernels(const struct bench_results *results, const struct model_result *model) {
  size_t count;
  const struct row *rows = sum_alike(model, &count);
  size_t shown = count > MAX_ROWS ? MAX_ROWS - 1 : count;
  int width = (int)strlen("the rest");
  struct row rest = {0};
  for (size_t i = 0; i < count; i++) {
    if (i >= shown) rest = (struct row){NULL, rest.steps + rows[i].steps, rest.seconds + rows[i].seconds};
    if (i < shown && printable_width(short_name(&rows[i])) > width) width = printable_width(short_name(&rows[i]));
  }
  printf("\n  %s  %5s  %8s  %8s %7s %6s  %8s %7s %6s\n", padded("kernel", width), "steps", "time", "GB/s", "copy",
         "share", "GFLOP/s", "peak", "share");
  for (const struct row *row = rows; row < rows + shown; row++) {
    const struct kernel_result *kernel = row->kernel;
    double each = row->seconds / (double)row->steps;
    printf("  %s  %5zu  %8s", padded(short_name(row), width), row->steps, format_seconds(row->seconds));
    print_rate(billions_per_second(kernel->last.bytes, each), kernel->bytes_per_second_limit / 1e9);
    print_rate(billions_per_second(kernel->last.float_operations, each), results->flops_limit / 1e9);
    putchar('\n');
  }
  if (rest.steps) printf("  %s  %5zu  %8s\n", padded("the rest", width), rest.steps, format_seconds(rest.seconds));
}

void print_model_result(const struct bench_results *results, const struct model_result *model) {
  printf("%s%s: %s for %s\n", model == results->models ? "" : "\n", printable(model->path),
         format_count(model->kernel_count, "kernel"), model->target);
  if (model->was_compiled) printf("  compile  %8s  with an empty cache\n", format_seconds(model->compile.seconds));
  printf("  load     %8s  from %s\n", format_seconds(model->load.seconds),
         model->was_compiled ? "a warm cache" : "the module");
  if (model->calls) {
    const char *threads = format_count((size_t)results->threads, "thread");
    printf("  run      %8s  %s\n", format_seconds(model->run_seconds),
           model->is_on_gpu ? "in its kernels, without copies to and from the GPU"
                            : format_text("median of %zu calls on %s", model->calls, threads));
    if (model->kernel_count) print_kernels(results, model);
  }
  fflush(stdout);
}

// ---- JSON ----

// JSON cannot hold bytes that are not UTF-8.
static json_t *json_text(const char *text) {
  json_t *string = json_string(text);
  return string ? string : json_string(printable(text));
}

static json_t *json_real_if(bool is_known, double number) { return is_known ? json_real(number) : json_null(); }

static void append(json_t *array, json_t *item) {
  if (json_array_append_new(array, item) != 0) exit_for_lack_of("memory");
}

// Ends `json`. The caller frees the result.
static char *dump(json_t *json, size_t flags) {
  char *text = must_have(json_dumps(json, flags | JSON_ENSURE_ASCII));
  json_decref(json);
  return text;
}

static json_t *kernel_as_json(const struct kernel_result *kernel) {
  const kiln_step_profile *step = &kernel->last;
  // clang-format off
  return json_pack("{so sf sI sI sf sf sf}",
                   "name", json_text(step->name),
                   "seconds", kernel->seconds,
                   "bytes", (json_int_t)step->bytes,
                   "float_operations", (json_int_t)step->float_operations,
                   "gb_per_second", billions_per_second(step->bytes, kernel->seconds),
                   "copy_gb_per_second", kernel->bytes_per_second_limit / 1e9,
                   "gflop_per_second", billions_per_second(step->float_operations, kernel->seconds));
  // clang-format on
}

static json_t *model_as_json(const struct model_result *model) {
  if (model->error) return json_pack("{so so}", "path", json_text(model->path), "error", json_text(model->error));
  json_t *kernels = json_array();
  for (size_t k = 0; model->calls && k < model->kernel_count; k++) append(kernels, kernel_as_json(&model->kernels[k]));
  // clang-format off
  return json_pack("{so ss so sf so sI sI so}",
                   "path", json_text(model->path),
                   "target", model->target,
                   "compile_seconds", json_real_if(model->was_compiled, model->compile.seconds),
                   "load_seconds", model->load.seconds,
                   "run_seconds", json_real_if(model->calls, model->run_seconds),
                   "calls", (json_int_t)model->calls,
                   "kernel_count", (json_int_t)model->kernel_count,
                   "kernels", kernels);
  // clang-format on
}

void print_results_as_json(const struct bench_results *results) {
  json_t *models = json_array();
  for (size_t i = 0; i < results->model_count; i++) append(models, model_as_json(&results->models[i]));
  json_t *peak = json_real_if(results->flops_limit > 0, results->flops_limit / 1e9);
  char *text =
      dump(json_pack("{si so so}", "threads", results->threads, "peak_gflop_per_second", peak, "models", models),
           JSON_INDENT(2) | JSON_REAL_PRECISION(6));
  puts(text);
  free(text);
}

// ---- Traces: a track for each model ----

struct track {
  json_t *events;
  int number;
  double origin;
};

static void add_event(const struct track *track, const char *category, const char *name, struct interval time) {
  append(track->events,
         json_pack("{ss ss so si si sf sf}", "ph", "X", "cat", category, "name", json_text(name), "pid", 1, "tid",
                   track->number, "ts", (time.start - track->origin) * 1e6, "dur", time.seconds * 1e6));
}

static void add_model(const struct track *track, const struct model_result *model) {
  append(track->events, json_pack("{ss ss si si s{so}}", "ph", "M", "name", "thread_name", "pid", 1, "tid",
                                  track->number, "args", "name", json_text(model->path)));
  if (model->was_compiled) add_event(track, "phase", "compile", model->compile);
  add_event(track, "phase", "load", model->load);
  if (!model->calls) return;
  add_event(track, "phase", "call", model->last_call);
  for (size_t k = 0; k < model->kernel_count; k++) {
    const kiln_step_profile *step = &model->kernels[k].last;
    add_event(track, "kernel", step->name,
              (struct interval){model->last_call.start + step->start_seconds, step->seconds});
  }
}

kiln_status write_trace(const struct bench_results *results, const char *path, kiln_error *err) {
  json_t *events = json_array();
  for (size_t i = 0; i < results->model_count; i++) {
    if (!results->models[i].error) add_model(&(struct track){events, (int)i + 1, results->start}, &results->models[i]);
  }
  char *text = dump(json_pack("{ss so}", "displayTimeUnit", "ns", "traceEvents", events), JSON_REAL_PRECISION(13));
  kiln_status status = file_replace(path, (struct span[]){{text, strlen(text)}, {"\n", 1}}, 2, 0666, err);
  free(text);
  return status;
}
