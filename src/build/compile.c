// Takes a program's jobs through the cache and the workers.
#include <stdlib.h>
#include <string.h>

#include "build/builder.h"

// A program, and the one that folds its constants.
enum { MAX_PROGRAMS = 2 };

struct batch {
  struct builder *builder;
  size_t count;
  struct request *requests; // One for each job, program after program, and room for one more.
  struct stored {
    struct key key;
    bool is_kernel, in_cache;
  } *stored;
  const kiln_compile_options *options;
  double deadline;
  size_t kernels_done, kernels_to_do;
};

static kiln_status begin_batch(struct batch *batch, struct builder *builder, const struct program *const *programs,
                               size_t program_count, enum request_kind kind, kiln_error *err) {
  size_t count = programs[0]->job_count + (program_count > 1 ? programs[1]->job_count : 0);
  *batch = (struct batch){builder, .requests = calloc(count + 1, sizeof *batch->requests),
                          .stored = calloc(count, sizeof *batch->stored)};
  if (!batch->requests || !batch->stored) return kiln_no_memory(err);
  for (size_t p = 0; p < program_count; p++) {
    for (size_t i = 0; i < programs[p]->job_count; i++, batch->count++) {
      batch->requests[batch->count] = (struct request){kind, .body = programs[p]->jobs[i]};
      batch->stored[batch->count].is_kernel = read_int(&(struct reader){.rest = programs[p]->jobs[i]}) == JOB_KERNEL;
    }
  }
  return KILN_OK;
}

static void end_batch(struct batch *batch) {
  for (size_t i = 0; i < batch->count; i++) writer_free(&batch->requests[i].reply);
  free(batch->requests);
  free(batch->stored);
}

static void report_progress(const struct batch *batch) {
  const kiln_compile_options *options = batch->options;
  if (options->progress) options->progress(options->progress_state, batch->kernels_done, batch->kernels_to_do);
}

static kiln_status fetch_objects(struct batch *batch, kiln_error *err) {
  for (size_t i = 0; i < batch->count; i++) {
    struct request *request = &batch->requests[i];
    struct stored *stored = &batch->stored[i];
    struct key_maker maker = key_begin("job");
    key_add(&maker, request->body);
    stored->key = key_end(&maker, ENTRY_OBJECT);
    struct file_contents entry;
    if (!cache_get(&batch->builder->cache, &stored->key, &entry)) {
      batch->kernels_to_do += stored->is_kernel;
      continue;
    }
    write_bytes(&request->reply, entry.bytes.data, entry.bytes.size);
    file_release(&entry);
    TRY(writer_status(&request->reply, err));
    request->answered = stored->in_cache = true;
    batch->builder->kernels_cached += stored->is_kernel;
  }
  if (batch->kernels_to_do) report_progress(batch);
  return KILN_OK;
}

static void store_new_objects(void *state) {
  struct batch *batch = state;
  size_t done_before = batch->kernels_done;
  for (size_t i = 0; i < batch->count; i++) {
    if (!batch->requests[i].answered || batch->stored[i].in_cache) continue;
    cache_put(&batch->builder->cache, &batch->stored[i].key, writer_span(&batch->requests[i].reply));
    batch->stored[i].in_cache = true;
    batch->kernels_done += batch->stored[i].is_kernel;
  }
  batch->builder->kernels_built += batch->kernels_done - done_before;
  if (batch->kernels_done > done_before) report_progress(batch);
}

void write_link_request(struct writer *out, const struct target *target, const struct request *objects, size_t count) {
  write_string(out, target->name);
  for (size_t i = 0; i < count; i++) write_span(out, writer_span(&objects[i].reply));
}

// The first worker to run out of jobs starts the linker.
static kiln_status compile_objects(struct batch *batch, const struct target *target, const struct pastime *pastime,
                                   kiln_error *err) {
  struct writer name = {0};
  write_link_request(&name, target, NULL, 0);
  struct request *start = &batch->requests[batch->count];
  *start = (struct request){REQUEST_START_LINKER, .body = writer_span(&name)};
  for (size_t i = 0; i <= batch->count; i++) batch->requests[i].deadline = batch->deadline;
  kiln_status status = writer_status(&name, err);
  if (status == KILN_OK)
    status = worker_pool_run(batch->builder->workers, batch->requests, batch->count + 1, pastime, err);
  writer_free(&start->reply);
  writer_free(&name);
  return status;
}

// Each program's shared object is the reply to one of `links`.
static kiln_status compile_and_link(struct batch *batch, const struct program *const *programs, size_t program_count,
                                    struct request *links, kiln_error *err) {
  struct worker_pool *workers = batch->builder->workers;
  const struct pastime storing = {store_new_objects, batch};
  TRY(fetch_objects(batch, err));
  TRY(compile_objects(batch, programs[0]->target, &storing, err));
  struct writer objects[MAX_PROGRAMS] = {0};
  kiln_status status = KILN_OK;
  const struct request *request = batch->requests;
  for (size_t p = 0; p < program_count && status == KILN_OK; p++) {
    write_link_request(&objects[p], programs[p]->target, request, programs[p]->job_count);
    request += programs[p]->job_count;
    links[p] = (struct request){REQUEST_LINK, .body = writer_span(&objects[p]), .deadline = batch->deadline};
    status = writer_status(&objects[p], err);
  }
  if (status == KILN_OK) status = worker_pool_run(workers, links, program_count, &storing, err);
  for (size_t p = 0; p < program_count; p++) writer_free(&objects[p]);
  return status;
}

static kiln_status make_code(struct builder *builder, const struct recipe *recipe, const struct program *program,
                             struct request *links, kiln_error *err) {
  const struct program *programs[MAX_PROGRAMS] = {program, program->folding};
  size_t program_count = program->folding ? 2 : 1;
  struct batch batch;
  kiln_status status = begin_batch(&batch, builder, programs, program_count, REQUEST_OBJECT, err);
  batch.options = recipe->options;
  batch.deadline = recipe->deadline;
  if (status == KILN_OK) status = compile_and_link(&batch, programs, program_count, links, err);
  store_new_objects(&batch); // What was finished before a failure is kept.
  end_batch(&batch);
  return status;
}

kiln_status builder_compile(struct builder *builder, const struct recipe *recipe, const struct program *program,
                            struct file_contents *out, kiln_error *err) {
  struct request links[MAX_PROGRAMS] = {0};
  kiln_status status = make_code(builder, recipe, program, links, err);
  if (status == KILN_OK) {
    status = builder_make_image(builder, recipe, program, writer_span(&links[0].reply), writer_span(&links[1].reply),
                                out, err);
  }
  for (size_t p = 0; p < MAX_PROGRAMS; p++) writer_free(&links[p].reply);
  return status;
}

kiln_status builder_link(struct builder *builder, const struct program *program, struct span job, double deadline,
                         struct writer *out, kiln_error *err) {
  struct span *jobs = calloc(program->job_count + 1, sizeof *jobs);
  if (!jobs) return kiln_no_memory(err);
  memcpy(jobs, program->jobs, program->job_count * sizeof *jobs);
  jobs[program->job_count] = job;
  const struct program whole = {.target = program->target, .jobs = jobs, .job_count = program->job_count + 1};
  const struct recipe recipe = {.options = &(kiln_compile_options){0}, .deadline = deadline};
  struct request links[MAX_PROGRAMS] = {0};
  kiln_status status = make_code(builder, &recipe, &whole, links, err);
  if (status == KILN_OK) write_bytes(out, links[0].reply.data, links[0].reply.size);
  writer_free(&links[0].reply);
  free(jobs);
  return status == KILN_OK ? writer_status(out, err) : status;
}

kiln_status builder_list(struct builder *builder, const struct program *program, enum request_kind kind,
                         struct writer *out, kiln_error *err) {
  struct batch batch;
  kiln_status status = begin_batch(&batch, builder, &program, 1, kind, err);
  if (status == KILN_OK) status = worker_pool_run(builder->workers, batch.requests, batch.count, NULL, err);
  for (size_t i = 0; status == KILN_OK && i < batch.count; i++) {
    if (i) write_text(out, "\n");
    write_bytes(out, batch.requests[i].reply.data, batch.requests[i].reply.size);
  }
  end_batch(&batch);
  return status;
}
