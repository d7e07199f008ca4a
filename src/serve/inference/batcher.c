// Runs one decoder's requests together. While there are any, a work item takes steps.
#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "generate/batch.h"
#include "serve/inference/generation.h"

enum { SLOTS = 64, WAITING_LIMIT = 1024 };

static const double turn_seconds = 0.1; // After which other work gets a chance at the core.
static const kiln_error cancellation = {KILN_CANCELLED, "the request was cancelled"};

struct job {
  struct infer *infer;
  kiln_request request;
  STAILQ_ENTRY(job) link;
};

struct batcher {
  struct work_item item;
  kiln_decoder *decoder;

  pthread_mutex_t mutex;
  STAILQ_HEAD(, job) waiting;
  size_t waiting_count;
  kiln_module *active; // While the item is queued or running, the module that keeps this alive.
  struct repository *repository;

  // The item's own. The generator's caches never shrink, so it lasts only while it has requests.
  kiln_generator *generator;
  struct job *jobs[SLOTS];
  size_t running, charged;
  size_t most_rows;
  int64_t longest_row;
};

// ---- Answers ----

// The job lies in its request's arena, and ends with it.
static void end_job(struct job *job, struct reply *reply, kiln_error *err) {
  struct rpc *rpc = job->infer->rpc;
  infer_conclude(job->infer, reply, err);
  rpc_let_go(rpc);
}

static void fail_job(struct job *job, kiln_error err) { end_job(job, &(struct reply){0}, &err); }

static void deliver(struct job *job, int64_t token, kiln_finish finish) {
  static const char *const reasons[] = {[KILN_FINISH_STOP] = "stop", [KILN_FINISH_LENGTH] = "length"};
  struct infer *infer = job->infer;
  infer_end_phase(infer, PHASE_COMPUTE);
  if (token == KILN_TOKEN_FAILED) {
    fail_job(job, finish == KILN_FINISH_CANCELLED ? cancellation
                                                  : (kiln_error){KILN_OUT_OF_RANGE, "its logits are not finite"});
    return;
  }
  *(int64_t *)infer->tensors[1].data = token;
  infer->has_more = finish == KILN_FINISH_NONE;
  infer->finish_reason = reasons[finish];
  struct reply reply = {0};
  kiln_error err;
  reply.bytes.failed |= infer->dialect->write(infer, &reply, &err) != KILN_OK; // Sending reports it.
  if (infer->has_more) {
    rpc_send(infer->rpc, &reply);
  } else {
    end_job(job, &reply, NULL);
  }
}

// ---- Steps ----

static int64_t longest_row_of(const struct batcher *b, const kiln_request *request) {
  int64_t room = b->decoder->info.positions - (int64_t)request->prompt_length;
  return (int64_t)request->prompt_length + (request->max_tokens < room ? request->max_tokens : room);
}

// Charges for all that the caches may grow to with this request among them, so that none fails for another's sake.
static kiln_status reserve(struct batcher *b, const kiln_request *request, kiln_error *err) {
  int64_t longest = longest_row_of(b, request);
  if (longest < b->longest_row) longest = b->longest_row;
  size_t rows = b->running < b->most_rows ? b->most_rows : b->running + 1;
  size_t bytes = batch_most_bytes(b->decoder, rows, longest);
  // A growing batch must leave room for its own replies, and for other requests.
  struct budget *budget = b->repository->budget;
  if (b->running && bytes > b->charged && budget->used + (bytes - b->charged) > budget->limit / 2)
    return kiln_no_memory(err);
  TRY(budget_charge(budget, bytes - b->charged, err));
  b->charged = bytes;
  b->most_rows = rows;
  b->longest_row = longest;
  return KILN_OK;
}

static kiln_status seat(struct batcher *b, struct job *job, kiln_error *err) {
  TRY(reserve(b, &job->request, err));
  if (!b->generator)
    TRY(kiln_generator_create(b->decoder, &(kiln_generator_options){.slots = SLOTS}, &b->generator, err));
  size_t slot;
  TRY(kiln_generator_add(b->generator, &job->request, &slot, err));
  infer_end_phase(job->infer, PHASE_QUEUE);
  b->jobs[slot] = job;
  b->running++;
  return KILN_OK;
}

// In order of arrival. One that lacks memory waits for those that run, and fails if there are none.
static void admit(struct batcher *b) {
  while (b->running < SLOTS) {
    pthread_mutex_lock(&b->mutex);
    struct job *job = STAILQ_FIRST(&b->waiting);
    pthread_mutex_unlock(&b->mutex);
    if (!job) return;
    kiln_error err = cancellation;
    bool is_seated = !rpc_cancelled(job->infer->rpc) && seat(b, job, &err) == KILN_OK;
    if (!is_seated && err.status == KILN_RESOURCE_EXHAUSTED && b->running) return;
    pthread_mutex_lock(&b->mutex);
    STAILQ_REMOVE_HEAD(&b->waiting, link);
    b->waiting_count--;
    pthread_mutex_unlock(&b->mutex);
    if (!is_seated) fail_job(job, err);
  }
}

static void take_step(struct batcher *b) {
  for (size_t slot = 0; slot < SLOTS; slot++) {
    if (b->jobs[slot] && rpc_cancelled(b->jobs[slot]->infer->rpc)) kiln_generator_cancel(b->generator, slot);
  }
  kiln_step step;
  kiln_error err;
  kiln_status status = kiln_generator_step(b->generator, &step, &err);
  for (size_t slot = 0; slot < SLOTS; slot++) {
    if (!b->jobs[slot]) continue;
    if (status == KILN_OK) {
      deliver(b->jobs[slot], step.tokens[slot], step.finishes[slot]);
    } else {
      fail_job(b->jobs[slot], err);
    }
    if (step.finishes[slot]) b->jobs[slot] = NULL;
  }
  b->running = step.running;
}

// Frees the caches. If no request waits either, ends the item, after which the batcher may be gone.
static bool comes_to_rest(struct batcher *b) {
  kiln_generator_release(b->generator);
  budget_refund(b->repository->budget, b->charged);
  b->generator = NULL;
  b->charged = b->most_rows = 0;
  b->longest_row = 0;
  pthread_mutex_lock(&b->mutex);
  kiln_module *module = b->waiting_count ? NULL : b->active;
  if (module) b->active = NULL;
  pthread_mutex_unlock(&b->mutex);
  kiln_module_release(module);
  return module != NULL;
}

static void take_turn(struct work_item *item) {
  struct batcher *b = (struct batcher *)item;
  for (double end = clock_seconds() + turn_seconds;;) {
    admit(b);
    if (b->running) take_step(b);
    if (!b->running && comes_to_rest(b)) return;
    if (clock_seconds() > end && work_submit(net_work(b->repository->server), item, NULL) == KILN_OK) return;
  }
}

// ---- From other threads ----

kiln_status batcher_create(kiln_decoder *decoder, struct batcher **out, kiln_error *err) {
  struct batcher *b = *out = malloc(sizeof *b);
  if (!b) {
    kiln_decoder_release(decoder);
    return kiln_no_memory(err);
  }
  *b = (struct batcher){{take_turn, turn_seconds}, .decoder = decoder};
  pthread_mutex_init(&b->mutex, NULL);
  STAILQ_INIT(&b->waiting);
  return KILN_OK;
}

void batcher_release(struct batcher *batcher) {
  kiln_decoder_release(batcher->decoder);
  pthread_mutex_destroy(&batcher->mutex);
  free(batcher);
}

// Under the lock.
static kiln_status enqueue(struct batcher *b, struct job *job, kiln_error *err) {
  if (b->waiting_count == WAITING_LIMIT)
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "it is busy: %d requests are waiting", WAITING_LIMIT);
  if (!b->active) {
    b->repository = job->infer->repository;
    TRY(work_submit(net_work(b->repository->server), &b->item, err));
    b->active = module_retain(job->infer->module);
  }
  rpc_hold(job->infer->rpc);
  STAILQ_INSERT_TAIL(&b->waiting, job, link);
  b->waiting_count++;
  return KILN_OK;
}

kiln_status batcher_add(struct batcher *batcher, struct infer *infer, const kiln_request *request, kiln_error *err) {
  // In the line it would hold up every later request until the batch had emptied, and only then fail.
  size_t bytes = batch_most_bytes(batcher->decoder, 1, longest_row_of(batcher, request));
  if (bytes > infer->repository->budget->limit) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED,
                     "its keys and values may take %zu bytes, which is more than the server's memory; lower max_tokens",
                     bytes);
  }
  struct job *job = ARENA_NEW(&infer->request.arena, struct job, 1);
  if (!job) return kiln_no_memory(err);
  *job = (struct job){infer, .request = *request};
  pthread_mutex_lock(&batcher->mutex);
  kiln_status status = enqueue(batcher, job, err);
  pthread_mutex_unlock(&batcher->mutex);
  return status;
}
