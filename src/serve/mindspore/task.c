#include "serve/mindspore/task.h"

#include <math.h>
#include <string.h>

#include "api/source.h"
#include "base/clock.h"
#include "base/log.h"
#include "runtime/module.h"
#include "serve/mindspore/gpu.h"

struct claim {
  struct key key;
  LIST_ENTRY(claim) link;
};

// All that a run holds.
struct making {
  struct task *task;
  struct workshop *workshop;
  json_t *description;
  kiln_graph *graph;
  struct kernel_files files;
  kiln_module *module; // Only for its weights.
  struct writer job, code;
  struct arena arena;
};

static bool is_claimed(const struct workshop *workshop, const struct key *key) {
  for (const struct claim *claim = LIST_FIRST(&workshop->claims); claim; claim = LIST_NEXT(claim, link)) {
    if (memcmp(claim->key.digest, key->digest, sizeof key->digest) == 0) return true;
  }
  return false;
}

// Waits for any task that is compiling the same program, whose objects are then in the cache.
static void take_claim(struct workshop *workshop, const struct program *program, struct claim *claim) {
  struct key_maker maker = key_begin("claim");
  for (size_t i = 0; i < program->job_count; i++) key_add(&maker, program->jobs[i]);
  claim->key = key_end(&maker, ENTRY_MODULE);
  lock_take(&workshop->lock);
  while (is_claimed(workshop, &claim->key)) lock_wait(&workshop->lock);
  LIST_INSERT_HEAD(&workshop->claims, claim, link);
  lock_give(&workshop->lock);
}

static void give_claim(struct workshop *workshop, struct claim *claim) {
  lock_take(&workshop->lock);
  LIST_REMOVE(claim, link);
  lock_notify(&workshop->lock);
  lock_give(&workshop->lock);
}

static kiln_status link_with_adapter(struct making *m, struct source *source, const struct program *program,
                                     kiln_error *err) {
  struct builder *builder = &m->workshop->context->builder;
  struct adapter adapter = {program->target, description_abi(m->description, m->task->client), m->task->name,
                            .manifest = program->manifest};
  if (adapter.abi == ADAPTER_AKG) adapter.symbol = arena_printf(&m->arena, "%s_kernel", m->task->name);
  if (!adapter.symbol) return kiln_no_memory(err);
  if (program->weight_count) { // They are folded and packed only as a module is built.
    TRY(source_module(source, builder, NULL, &m->module, err));
    adapter.weights = m->module->parts.weights;
  }
  if (target_is_gpu(program->target)) {
    if (adapter.abi != ADAPTER_AKG) return kiln_fail(err, KILN_UNIMPLEMENTED, "Kiln builds no GPU kernels for AKG_V2");
    return gpu_build(builder, program, adapter.weights, m->task->deadline, &m->files, &m->code, err);
  }
  job_write_adapter(&m->job, &adapter);
  TRY(writer_status(&m->job, err));
  return builder_link(builder, program, writer_span(&m->job), m->task->deadline, &m->code, err);
}

static kiln_status compile_source(struct making *m, struct source *source, kiln_error *err) {
  const struct program *program;
  source->deadline = m->task->deadline;
  TRY(source_use_builder(source, &m->workshop->context->builder, err));
  TRY(source_program(source, &program, err));
  struct claim claim;
  take_claim(m->workshop, program, &claim);
  kiln_status status = link_with_adapter(m, source, program, err);
  give_claim(m->workshop, &claim);
  return status;
}

static kiln_status compile(struct making *m, kiln_error *err) {
  double left = m->task->deadline - clock_seconds();
  if (left <= 0) return kiln_fail(err, KILN_DEADLINE_EXCEEDED, "the deadline passed before its turn came");
  if (!(m->graph = kiln_graph_create())) return kiln_no_memory(err);
  import_parsed_description(m->graph, m->description);
  const kiln_compile_options options = {.target = m->files.target->name,
                                        .tune = m->task->tune_seconds > 0 && target_runs_here(m->files.target),
                                        .tune_seconds = fmin(m->task->tune_seconds, left / 2)};
  struct source source;
  kiln_status status = source_of_graph(&source, m->graph, &options, err);
  if (status == KILN_OK) status = compile_source(m, &source, err);
  source_close(&source);
  return status;
}

static kiln_status publish(struct making *m, kiln_error *err) {
  struct task *task = m->task;
  struct names *names = task->names;
  const char *written = names ? table_get(&names->digests, task->name, strlen(task->name)) : NULL;
  if (written && strcmp(written, m->files.digest) == 0) return KILN_OK;
  if (written) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a different kernel in the batch has the same name");
  const char *folder = task->is_cache ? files_folder(&m->arena, task->folder, task->name) : task->folder;
  TRY(folder ? files_write(&m->files, folder, err) : kiln_no_memory(err));
  if (!names) return KILN_OK;
  char *digest = arena_string(&names->arena, m->files.digest);
  bool noted = digest && table_put(&names->digests, &names->arena, task->name, strlen(task->name), digest);
  return noted ? KILN_OK : kiln_no_memory(err);
}

static kiln_status make(struct making *m, kiln_error *err) {
  TRY(import_parse_description(m->task->text, &m->description, err));
  TRY(description_name(m->description, m->task->name, err));
  m->task->is_indispensable = !description_can_be_declined(m->description);
  TRY(description_target(m->description, &m->files.target, err));
  TRY(compile(m, err));
  files_set_code(&m->files, writer_span(&m->code));
  lock_take(&m->workshop->lock); // So that the two files of a name come from one task.
  kiln_status status = publish(m, err);
  lock_give(&m->workshop->lock);
  return status;
}

void task_run(struct task *task, struct workshop *workshop) {
  double start = clock_seconds();
  if (!task->deadline) task->deadline = start + task->seconds;
  struct making m = {task, workshop, .files.name = task->name};
  task->error.status = make(&m, &task->error);
  if (task->error.status == KILN_OK) {
    log_line(LOG_INFO, "built %s for %s in %.2f ms", task->name, m.files.target->name, 1e3 * (clock_seconds() - start));
  }
  json_decref(m.description);
  kiln_graph_release(m.graph);
  kiln_module_release(m.module);
  writer_free(&m.job);
  writer_free(&m.code);
  arena_free(&m.arena);
}
