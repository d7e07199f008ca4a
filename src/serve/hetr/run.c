// One run of a computation: feeding it, then each stage and its transfers.
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/log.h"
#include "kiln/cuda.h"
#include "serve/hetr/backend.h"

enum { PRINTED_ELEMENTS = 32 };
static const double feeding_bytes_per_second = 2e9, first_run_seconds = 1e-3;

struct run {
  struct backend *backend;
  struct computation *c;
  const struct hetr_slot *slots;
  struct meeting meeting;
};

static kiln_status read_value(const Hetr__Value *value, kiln_tensor *out, kiln_error *err) {
  if (value->value_case == HETR__VALUE__VALUE_TENSOR) return hetr_read_tensor(value->tensor, out, err);
  if (value->value_case == HETR__VALUE__VALUE_SCALAR) return hetr_read_scalar(value->scalar, out, err);
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is neither a scalar nor a tensor");
}

double computation_estimate(const struct computation *c, const Hetr__FeedInputRequest *request) {
  if (c->is_shared || c->gpu != NO_GPU || c->program.prints.count) return WORK_WAITS;
  double seconds = isinf(c->seconds) ? first_run_seconds : c->seconds;
  for (size_t i = 0; i < request->n_values && i < c->program.feeds.count; i++) {
    const kiln_tensor *type = &c->program.slots.items[c->program.feeds.items[i]].type;
    kiln_tensor value;
    if (read_value(request->values[i], &value, NULL) == KILN_OK && feed_may_compile(&value, type)) return WORK_WAITS;
    seconds += (double)tensor_bytes(type) / feeding_bytes_per_second;
  }
  return seconds;
}

static kiln_status take_value(struct run *run, const Hetr__Value *given, struct block *source, size_t slot,
                              kiln_error *err) {
  kiln_tensor value;
  TRY(read_value(given, &value, err));
  held_release(&run->c->slots[slot]); // The same storage may be listed twice.
  bool lies_in_source = given->value_case == HETR__VALUE__VALUE_TENSOR && tensor_bytes(&value);
  return feed(run->backend->feeder, &value, lies_in_source ? source : NULL, &run->slots[slot].type,
              &run->c->slots[slot], err);
}

static kiln_status take_values(struct run *run, const Hetr__FeedInputRequest *request, struct block *source,
                               kiln_error *err) {
  const hetr_slot_list *feeds = &run->c->program.feeds;
  if (request->n_values != feeds->count) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the computation has %zu placeholders, but got %zu values",
                     feeds->count, request->n_values);
  }
  for (size_t i = 0; i < feeds->count; i++) {
    kiln_status status = take_value(run, request->values[i], source, feeds->items[i], err);
    if (status != KILN_OK) return kiln_wrap(err, status, "value %zu, for '%s'", i, run->slots[feeds->items[i]].name);
  }
  return KILN_OK;
}

// ---- Stages ----

static kiln_tensor tensor_in(const struct run *run, size_t slot) {
  const struct computation *c = run->c;
  kiln_tensor tensor = run->slots[slot].type;
  tensor.data = c->slots[slot].data || !c->variables[slot] ? c->slots[slot].data : c->variables[slot]->contents.data;
  return tensor;
}

static kiln_status draw_seed(struct run *run, size_t slot, kiln_error *err) {
  struct backend *backend = run->backend;
  uint64_t seed = XXH3_64bits_withSeed(&backend->draws, sizeof backend->draws, backend->seed);
  backend->draws++;
  TRY(held_create(backend->feeder->budget, &run->slots[slot].type, &run->c->slots[slot], err));
  memcpy(run->c->slots[slot].data, &seed, sizeof seed);
  return KILN_OK;
}

static kiln_status compute(struct run *run, const struct hetr_stage *stage, const kiln_module *module,
                           kiln_error *err) {
  struct computation *c = run->c;
  kiln_tensor *inputs = c->tensors, *outputs = inputs + stage->inputs.count;
  for (size_t i = 0; i < stage->inputs.count; i++) {
    size_t slot = stage->inputs.items[i];
    if (run->slots[slot].kind == HETR_SLOT_SEED && !c->slots[slot].data) TRY(draw_seed(run, slot, err));
    inputs[i] = tensor_in(run, slot);
  }
  for (size_t i = 0; i < stage->outputs.count; i++) {
    size_t slot = stage->outputs.items[i];
    TRY(held_create(run->backend->feeder->budget, &run->slots[slot].type, &c->slots[slot], err));
    outputs[i] = tensor_in(run, slot);
  }
  if (c->gpu != NO_GPU) kiln_cuda_choose_device(c->gpu);
  kiln_status status = budget_call(run->backend->feeder->budget, module, inputs, stage->inputs.count, outputs,
                                   stage->outputs.count, err);
  kiln_cuda_choose_device(0); // The thread serves other calls too.
  return status;
}

static kiln_status transfer(struct run *run, const struct hetr_stage *stage, kiln_error *err) {
  for (size_t i = 0; i < stage->sends.count; i++) {
    const struct hetr_transfer *send = &stage->sends.items[i];
    kiln_tensor tensor = tensor_in(run, send->slot);
    TRY(meeting_send(&run->meeting, send->peer, send->label, (struct span){tensor.data, tensor_bytes(&tensor)}, err));
  }
  for (size_t i = 0; i < stage->receives.count; i++) {
    const struct hetr_transfer *receive = &stage->receives.items[i];
    const kiln_tensor *type = &run->slots[receive->slot].type;
    struct span bytes;
    TRY(meeting_receive(&run->meeting, receive->peer, receive->label, &bytes, err));
    run->c->slots[receive->slot].data = (void *)bytes.data;
    if (bytes.size == tensor_bytes(type)) continue;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "rank %d sent %zu bytes for %s: the ranks were given different graphs",
                     receive->peer, bytes.size, type_text(type).text);
  }
  return KILN_OK;
}

static kiln_status run_stages(struct run *run, kiln_error *err) {
  const struct computation *c = run->c;
  size_t count = c->program.stages.count;
  for (size_t i = 0; i < count; i++) {
    const struct hetr_stage *stage = &c->program.stages.items[i];
    if (c->is_shared && i == count - 1) TRY(meeting_flush(&run->meeting, err));
    if (c->modules[i]) TRY(compute(run, stage, c->modules[i], err));
    TRY(transfer(run, stage, err));
  }
  return KILN_OK;
}

// ---- After the stages ----

static void print(const char *prefix, const kiln_tensor *tensor) {
  struct writer line = {0};
  size_t size = kiln_dtype_size(tensor->dtype), count = tensor_bytes(tensor) / size;
  for (size_t i = 0; tensor->data && i < count && i < PRINTED_ELEMENTS; i++) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + i * size, size);
    write_text(&line, " %g", element_to_double(tensor->dtype, bits));
  }
  log_line(LOG_WARNING, "%s%s%s%s%s", prefix, *prefix ? " " : "", type_text(tensor).text, line.data ? line.data : "",
           count > PRINTED_ELEMENTS ? " ..." : "");
  writer_free(&line);
}

static void move_to_variable(struct computation *c, size_t slot, size_t variable) {
  if (!c->slots[slot].block) return; // The same storage may be fed twice.
  held_release(&c->variables[variable]->contents);
  c->variables[variable]->contents = c->slots[slot];
  c->slots[slot] = (struct held){0};
}

static void keep_outcome(struct run *run) {
  struct computation *c = run->c;
  const struct hetr_program *program = &c->program;
  for (size_t i = 0; i < program->prints.count; i++) {
    kiln_tensor tensor = tensor_in(run, program->prints.items[i].slot);
    print(program->prints.items[i].prefix, &tensor);
  }
  for (size_t i = 0; i < program->feeds.count; i++)
    move_to_variable(c, program->feeds.items[i], program->feeds.items[i]);
  for (size_t i = 0; i < program->updates.count; i++) {
    move_to_variable(c, program->updates.items[i].contents, program->updates.items[i].variable);
  }
  for (size_t i = 0; i < program->results.count; i++) {
    if (program->results.items[i] == HETR_NO_SLOT) continue;
    struct held *result = &c->slots[program->results.items[i]];
    block_release(c->results[i]);
    c->results[i] = result->block;
    c->reply.results[i]->tensor->data.data = result->data;
    *result = (struct held){0};
  }
  c->has_results = true;
}

static void release_slots(struct computation *c) {
  for (struct held *slot = c->slots; slot < c->slots + c->program.slots.count; slot++) {
    if (!slot->block) ranks_release(slot->data);
    held_release(slot);
  }
}

// ---- Keeping in step with other ranks ----

static const kiln_error out_of_step = {
    KILN_FAILED_PRECONDITION,
    "the ranks are out of step, since a call was cut short; upload the computation again, which keeps its variables"};

void computation_break_step(struct backend *backend, struct computation *c) {
  if (!c->is_shared || c->out_of_step) return;
  c->out_of_step = true;
  meeting_fail(&(struct meeting){backend->ranks, c->channel, RANKS_EVERY_RUN, NULL, NULL}, &out_of_step);
}

// Every rank counts a run that fails. But one that was given up may never have reached some of them.
static void conclude_meeting(struct run *run, kiln_status status, struct rpc *rpc, const kiln_error *err) {
  if (status != KILN_OK && rpc_cancelled(rpc)) computation_break_step(run->backend, run->c);
  if (status != KILN_OK && !run->c->out_of_step) meeting_fail(&run->meeting, err);
  ranks_discard(run->backend->ranks, run->meeting.channel, run->meeting.run);
}

static bool is_cancelled(void *rpc) { return rpc_cancelled(rpc); }

static kiln_status attempt(struct run *run, const Hetr__FeedInputRequest *request, struct block *source,
                           struct rpc *rpc, kiln_error *err) {
  struct computation *c = run->c;
  if (rpc_cancelled(rpc)) return kiln_fail(err, KILN_CANCELLED, "the call ended before its turn came");
  if (c->out_of_step) return kiln_fail(err, out_of_step.status, "%s", out_of_step.message);
  TRY(take_values(run, request, source, err));
  if (c->is_shared) TRY(meeting_status(&run->meeting, err));
  double start = clock_seconds();
  TRY(run_stages(run, err));
  c->seconds = fmin(c->seconds, clock_seconds() - start);
  keep_outcome(run);
  return KILN_OK;
}

kiln_status computation_run(struct backend *backend, struct computation *c, const Hetr__FeedInputRequest *request,
                            struct block *source, struct rpc *rpc, kiln_error *err) {
  struct run run = {backend, c, c->program.slots.items, {backend->ranks, c->channel, c->runs++, is_cancelled, rpc}};
  kiln_status status = attempt(&run, request, source, rpc, err);
  release_slots(c);
  if (c->is_shared) conclude_meeting(&run, status, rpc, err);
  return status;
}
