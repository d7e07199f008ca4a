#include <inttypes.h>
#include <math.h>

#include "serve/inference/queries.h"

static void declare(struct writer *out, const char *name, const char *type, const char *help) {
  write_text(out, "# HELP kiln_%s %s\n# TYPE kiln_%s %s\n", name, help, name, type);
}

// The name and the version's labels. The caller may add more, and closes the brace.
static void begin_sample(struct writer *out, const char *name, const struct version_view *view) {
  write_text(out, "kiln_%s{model=\"", name);
  for (const char *text = view->version->name; *text; text++) {
    if (*text == '\\' || *text == '"' || *text == '\n') write_bytes(out, "\\", 1);
    write_bytes(out, *text == '\n' ? "n" : text, 1);
  }
  write_text(out, "\",version=\"%s\"", view->version->text);
}

static void write_ready(struct writer *out, const char *name, const struct version_view *view) {
  begin_sample(out, name, view);
  write_text(out, "} %d\n", view->state == VERSION_READY);
}

static void write_requests(struct writer *out, const char *name, const struct version_view *view) {
  begin_sample(out, name, view);
  write_text(out, ",outcome=\"success\"} %" PRIu64 "\n", (uint64_t)view->version->statistics.successes);
  begin_sample(out, name, view);
  write_text(out, ",outcome=\"failure\"} %" PRIu64 "\n", (uint64_t)view->version->statistics.failures);
}

static void write_items(struct writer *out, const char *name, const struct version_view *view) {
  begin_sample(out, name, view);
  write_text(out, "} %" PRIu64 "\n", (uint64_t)view->version->statistics.items);
}

static void write_phases(struct writer *out, const char *name, const struct version_view *view) {
  static const char *const phases[PHASE_COUNT] = {"queue", "input", "compute", "output"};
  for (int phase = 0; phase < PHASE_COUNT; phase++) {
    begin_sample(out, name, view);
    write_text(out, ",phase=\"%s\"} %.9f\n", phases[phase], 1e-9 * (double)view->version->statistics.phase_ns[phase]);
  }
}

static void write_latencies(struct writer *out, const char *name, const struct version_view *view) {
  (void)name;
  uint64_t count = 0;
  for (int bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
    begin_sample(out, "inference_duration_seconds_bucket", view);
    write_text(out, isinf(latency_bounds[bucket]) ? ",le=\"+Inf" : ",le=\"%g", latency_bounds[bucket]);
    write_text(out, "\"} %" PRIu64 "\n", count += view->version->statistics.latencies[bucket]);
  }
  begin_sample(out, "inference_duration_seconds_sum", view);
  write_text(out, "} %.9f\n", 1e-9 * (double)statistics_success_ns(&view->version->statistics));
  begin_sample(out, "inference_duration_seconds_count", view);
  write_text(out, "} %" PRIu64 "\n", count);
}

static const struct {
  const char *name, *type, *help;
  void (*write)(struct writer *out, const char *name, const struct version_view *view);
} model_metrics[] = {
    {"model_ready", "gauge", "Whether the model takes requests.", write_ready},
    {"inference_requests_total", "counter", "Inference requests that have been answered.", write_requests},
    {"inference_items_total", "counter", "Batch items in successful requests.", write_items},
    {"inference_phase_seconds_total", "counter", "Where successful requests spent their time.", write_phases},
    {"inference_duration_seconds", "histogram", "From a successful request's last byte to its reply.", write_latencies},
};

static void write_server_metrics(struct writer *out, struct net_server *server) {
  const struct net_counters *counters = net_counters(server);
  const struct {
    const char *name, *help;
    size_t value;
  } gauges[] = {
      {"connections", "Open connections.", counters->connections},
      {"work_outstanding", "Requests that are computing or waiting to.",
       work_outstanding(net_work(server)) - 1}, // Less this one.
      {"memory_used_bytes", "What requests, tensors and connections hold.", net_budget(server)->used},
      {"memory_limit_bytes", "What they may hold.", net_budget(server)->limit},
  };
  for (size_t i = 0; i < COUNT_OF(gauges); i++) {
    declare(out, gauges[i].name, "gauge", gauges[i].help);
    write_text(out, "kiln_%s %zu\n", gauges[i].name, gauges[i].value);
  }
  declare(out, "calls_total", "counter", "gRPC calls and HTTP requests of every kind, by their gRPC status.");
  for (size_t status = 0; status < RPC_STATUS_COUNT; status++) {
    write_text(out, "kiln_calls_total{status=\"%s\"} %" PRIu64 "\n", rpc_status_name(status), counters->calls[status]);
  }
}

kiln_status metrics_write(struct repository *repository, struct writer *out, kiln_error *err) {
  struct arena arena = {0};
  version_views views;
  kiln_status status = repository_list(repository, "", "", &arena, &views, err);
  for (size_t i = 0; status == KILN_OK && views.count && i < COUNT_OF(model_metrics); i++) {
    declare(out, model_metrics[i].name, model_metrics[i].type, model_metrics[i].help);
    for (size_t k = 0; k < views.count; k++) model_metrics[i].write(out, model_metrics[i].name, &views.items[k]);
  }
  arena_free(&arena);
  write_server_metrics(out, repository->server);
  return status;
}
