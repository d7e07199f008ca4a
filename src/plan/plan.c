// Writes the planner's outcome as a program.
#include <stdlib.h>
#include <string.h>

#include "kernel/gpu/gpu.h"
#include "plan/planner.h"

struct assembly {
  struct planner *planner;
  struct arena *arena;  // The program's.
  struct table symbols; // By job.
  LIST(struct span) jobs;
  LIST(const char *) faults;
  LIST(struct step_summary) summaries;
};

// Moves what `bytes` holds into the program.
static bool keep(struct assembly *a, struct writer *bytes, struct span *out) {
  *out = (struct span){bytes->failed ? NULL : arena_copy(a->arena, bytes->data, bytes->size, 1), bytes->size};
  writer_free(bytes);
  return out->data != NULL;
}

static const char *add_kernel_job(struct assembly *a, const struct kernel *kernel, argument_list *arguments) {
  struct arena *arena = &a->planner->arena;
  struct writer bytes = {0};
  job_write_kernel(&bytes, kernel, arena, arguments);
  const char *symbol = bytes.failed ? NULL : table_get(&a->symbols, bytes.data, bytes.size);
  if (symbol) {
    writer_free(&bytes);
    return symbol;
  }
  struct span job;
  if (!keep(a, &bytes, &job) || !LIST_PUSH(a->arena, &a->jobs, job)) return NULL;
  symbol = job_symbol(job, arena);
  return table_put(&a->symbols, arena, job.data, job.size, (void *)symbol) ? symbol : NULL;
}

static bool add_faults(struct assembly *a, const struct step *step) {
  struct planner *p = a->planner;
  for (size_t i = 0; i < step->check_count; i++) {
    const node *check = step->checks[i];
    const char *message =
        arena_printf(&p->arena, "%s%s%s%s", check->label ? check->label : "", check->label ? ": " : "",
                     check->data ? (const char *)check->data : "an index is out of range for an axis of size ",
                     check->data ? "" : graph_dim_text(p->graph, check->bound));
    if (!message || !LIST_PUSH(&p->arena, &a->faults, message)) return false;
  }
  return true;
}

static bool schedule_launch(struct assembly *a, const struct kernel *k, struct launch *launch) {
  argument_list arguments = {0};
  launch->symbol = add_kernel_job(a, k, &arguments);
  launch->arguments = arguments.items;
  launch->argument_count = arguments.count;
  launch->units = target_is_gpu(k->target) ? gpu_block_count(k) : kernel_unit_count(k);
  return launch->symbol != NULL;
}

static bool launch_kernel(struct assembly *a, const struct step *step, struct launch *out) {
  struct planner *p = a->planner;
  const struct kernel *k = &step->kernel;
  struct location *buffers = ARENA_NEW(&p->arena, struct location, k->buffer_count);
  struct launch *variants = ARENA_NEW(&p->arena, struct launch, step->variants.count);
  if (!buffers || !variants) return false;
  for (int i = 0; i < k->buffer_count; i++) buffers[i] = p->buffers.items[step->buffers[i]].location;
  for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
    if (in->in_place) p->ports[step->buffers[in->buffer]].written_after = a->summaries.count + 1;
  }
  *out = (struct launch){.buffers = buffers, .buffer_count = k->buffer_count, .faults_before = (int)a->faults.count};
  for (size_t i = 0; i < step->variants.count; i++) {
    variants[i] = *out;
    variants[i].margin = step->variants.items[i].margin;
    if (!schedule_launch(a, &step->variants.items[i].kernel, &variants[i])) return false;
  }
  out->variants = variants;
  out->variant_count = step->variants.count;
  return schedule_launch(a, k, out) && add_faults(a, step);
}

static bool launch_band(struct assembly *a, const struct step *steps, struct launch *out) {
  const struct band *band = steps->band;
  struct launch *launches = ARENA_NEW(&a->planner->arena, struct launch, band->step_count);
  *out = (struct launch){.arguments = band->counts,
                         .argument_count = band->digit_count,
                         .band = {band->scratch_bytes, launches, band->step_count}};
  out->units = dim_product(&a->planner->graph->dims, band->counts, band->digit_count);
  for (int i = 0; launches && i < band->step_count; i++) {
    if (!launch_kernel(a, &steps[i], &launches[i])) return false;
  }
  return launches != NULL;
}

// A longer job holds more instructions.
static int costlier_first(const void *a, const void *b) {
  const struct span *x = a, *y = b;
  return x->size != y->size ? (x->size < y->size) - (x->size > y->size) : memcmp(x->data, y->data, x->size);
}

static bool write_jobs(struct assembly *a, struct program *out) {
  struct planner *p = a->planner;
  struct launch *launches = ARENA_NEW(&p->arena, struct launch, p->steps.count);
  if (!launches) return false;
  for (const struct step *step = p->steps.items; step != p->steps.items + p->steps.count;
       step += step->band ? step->band->step_count : 1) {
    if (!(step->band ? launch_band : launch_kernel)(a, step, &launches[a->summaries.count])) return false;
    if (!LIST_PUSH(&p->arena, &a->summaries, step->summary)) return false;
  }
  if (a->jobs.count) qsort(a->jobs.items, a->jobs.count, sizeof *a->jobs.items, costlier_first);
  struct writer bytes = {0};
  struct span job;
  job_write_launch_plan(
      &bytes,
      &(struct launch_plan){p->options->target, &p->graph->dims, {p->arena_bytes, launches, a->summaries.count}});
  if (!keep(a, &bytes, &job) || !LIST_PUSH(a->arena, &a->jobs, job)) return false;
  out->target = p->options->target;
  out->jobs = a->jobs.items;
  out->job_count = a->jobs.count;
  return true;
}

static bool write_manifest(struct assembly *a, struct program *out) {
  struct planner *p = a->planner;
  kiln_graph *g = p->graph;
  struct manifest manifest = {
      .dims = &g->dims,
      .inputs = p->ports,
      .input_count = p->input_count,
      .outputs = p->ports + p->input_count,
      .output_count = p->port_count - p->input_count,
      .requirements = g->requirements.items,
      .requirement_count = g->requirements.count,
      .faults = a->faults.items,
      .fault_count = a->faults.count,
      .steps = a->summaries.items,
      .step_count = a->summaries.count,
  };
  struct writer bytes = {0};
  manifest_write(&bytes, &manifest);
  return keep(a, &bytes, &out->manifest);
}

static bool write_weights(struct assembly *a, struct program *out) {
  const struct planner *p = a->planner;
  struct weight *weights = ARENA_NEW(a->arena, struct weight, p->weights.count);
  for (size_t i = 0; weights && i < p->weights.count; i++) {
    const struct buffer *buffer = &p->buffers.items[p->weights.items[i]];
    weights[i] = (struct weight){buffer->origin->data, (size_t)buffer->count.constant * kiln_dtype_size(buffer->dtype),
                                 (size_t)buffer->location.offset.constant};
  }
  out->weights = weights;
  out->weight_count = p->weights.count;
  out->weight_bytes = p->weight_bytes;
  return weights != NULL;
}

static kiln_status write_program(struct planner *p, struct arena *arena, struct program *out, kiln_error *err) {
  struct assembly a = {.planner = p, .arena = arena};
  if (!write_jobs(&a, out) || !write_weights(&a, out) || (!p->folds && !write_manifest(&a, out)))
    return kiln_no_memory(err);
  return kiln_graph_status(p->graph, err);
}

static kiln_status plan_folding(struct planner *p, struct program *out, kiln_error *err) {
  LIST(node *) values = {0};
  for (size_t i = 0; i < p->weights.count; i++) {
    node *origin = p->buffers.items[p->weights.items[i]].origin;
    if (origin->kind != NODE_WEIGHT && !LIST_PUSH(&p->arena, &values, origin)) return kiln_no_memory(err);
  }
  if (!values.count) return KILN_OK;
  struct plan_options options = {.target = p->options->target};
  if (!target_runs_here(options.target)) TRY(target_find("host", &options.target, err));
  struct program *folding = ARENA_NEW(&out->arena, struct program, 1);
  if (!folding) return kiln_no_memory(err);
  out->folding = folding;
  struct planner folder = {.graph = p->graph, .options = &options};
  kiln_status status = planner_run_folding(&folder, values.items, values.count, err);
  if (status == KILN_OK) status = write_program(&folder, &out->arena, folding, err);
  arena_free(&folder.arena);
  return status;
}

kiln_status plan_program(kiln_graph *graph, const struct plan_options *options, struct program *out, kiln_error *err) {
  *out = (struct program){0};
  struct planner p = {.graph = graph, .options = options};
  kiln_status status = planner_run(&p, err);
  if (status == KILN_OK) status = write_program(&p, &out->arena, out, err);
  if (status == KILN_OK) status = plan_folding(&p, out, err);
  if (status != KILN_OK) program_free(out);
  arena_free(&p.arena);
  return status;
}

void program_free(struct program *program) {
  arena_free(&program->arena);
  *program = (struct program){0};
}
