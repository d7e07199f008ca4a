// A request passes through three stages: read, plan and run. Each stays on the thread that it is on if it is short
// enough, so a tiny request never leaves the event loop.
#include "serve/inference/infer.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/module.h"
#include "runtime/strided.h"
#include "serve/inference/datatypes.h"
#include "serve/inference/generation.h"
#include "serve/net/text.h"

enum { LIST_SLACK_BYTES = 8, LISTED_NAMES = 8, MAX_TENSORS = 4096, MAX_EMPTY_EXTENT = 1 << 26 };

// For a first guess at a call's time, which errs on the long side.
static const double seconds_per_step = 0.2e-6, seconds_per_byte = 0.2e-9, seconds_per_operation = 0.1e-9;
static const double seconds_per_printed_number = 50e-9, seconds_per_listed_byte = 3e-9, seconds_per_empty_row = 5e-9;
// Quick calls say only so much about much larger ones, which must never end up on the event loop.
static const double fastest_pace = 1.0 / 32;

static const kiln_error cancellation = {KILN_CANCELLED, "the request was cancelled"};

void infer_end_phase(struct infer *infer, enum phase phase) {
  double now = clock_seconds();
  infer->phase_seconds[phase] += now - infer->phase_start;
  infer->phase_start = now;
}

bool is_batched(const kiln_signature *signature) {
  for (size_t i = 0; i < signature->input_count + signature->output_count; i++) {
    const kiln_port *port =
        i < signature->input_count ? &signature->inputs[i] : &signature->outputs[i - signature->input_count];
    if (port->rank < 2 || port->shape[0] >= 0) return false;
  }
  return signature->input_count;
}

void infer_conclude(struct infer *infer, struct reply *reply, kiln_error *err) {
  const kiln_signature *signature = infer->module ? kiln_module_signature(infer->module) : NULL;
  if (err && signature) error_prefix(err, "model '%.200s'", infer->version->name);
  if (err) make_utf8(err->message);
  if (infer->version) {
    infer_end_phase(infer, PHASE_OUTPUT);
    int64_t items = !err && signature && is_batched(signature) ? infer->tensors[0].shape[0] : 1;
    statistics_record(&infer->version->statistics, !err, items, infer->phase_seconds);
  }
  for (size_t i = 0; signature && infer->blocks && i < signature->input_count + signature->output_count; i++) {
    block_release(infer->blocks[i]);
  }
  infer->dialect->answer(infer, reply, err);
  kiln_module_release(infer->runner);
  kiln_module_release(infer->module);
  decoded_release(&infer->request);
  free(infer);
}

static void fail(struct infer *infer, kiln_error *err) { infer_conclude(infer, &(struct reply){0}, err); }

static void resume(struct rpc *rpc, void *argument) {
  struct infer *infer = argument;
  infer_end_phase(infer, PHASE_QUEUE);
  if (rpc_cancelled(rpc)) {
    kiln_error err = cancellation;
    fail(infer, &err);
  } else {
    infer->next_stage(infer);
  }
}

static void continue_with(struct infer *infer, void (*stage)(struct infer *), double seconds) {
  infer_end_phase(infer, PHASE_INPUT);
  if (seconds != WORK_WAITS && seconds <= fmax(WORK_INLINE_SECONDS, infer->seat_seconds)) {
    stage(infer);
    return;
  }
  kiln_error err;
  infer->next_stage = stage;
  infer->seat_seconds = seconds;
  if (rpc_defer(infer->rpc, seconds, resume, infer, &err) != KILN_OK) fail(infer, &err);
}

// ---- Running ----

// One slow call, as when the thread lost its core, moves the pace only so far.
static void learn_pace(struct infer *infer, double seconds) {
  double pace = infer->version->pace;
  infer->version->pace = fmax(0.75 * pace + 0.25 * fmin(seconds / infer->guessed_seconds, 8 * pace), fastest_pace);
}

static kiln_status compute(struct infer *infer, kiln_error *err) {
  const kiln_signature *signature = kiln_module_signature(infer->runner);
  kiln_tensor *outputs = infer->tensors + signature->input_count;
  struct block **blocks = infer->blocks + signature->input_count;
  for (size_t i = 0; i < signature->output_count; i++) {
    size_t size;
    dense_bytes(outputs[i].dtype, outputs[i].rank, outputs[i].shape, &size);
    kiln_status status = block_create(infer->repository->budget, size, &blocks[i], err);
    if (status != KILN_OK) return kiln_wrap(err, status, "output '%.200s'", signature->outputs[i].name);
    outputs[i].data = blocks[i]->data;
    if (signature->outputs[i].fake) memset(outputs[i].data, 0, size);
  }
  TRY(budget_call(infer->repository->budget, infer->runner, infer->tensors, signature->input_count, outputs,
                  signature->output_count, err));
  infer_end_phase(infer, PHASE_COMPUTE);
  learn_pace(infer, infer->phase_seconds[PHASE_COMPUTE]);
  for (size_t i = 0; i < infer->wanted_count; i++) infer->wanted[i].block = blocks[infer->wanted[i].tensor - outputs];
  return KILN_OK;
}

static void run(struct infer *infer) {
  kiln_error err;
  struct reply reply = {0};
  kiln_status status = compute(infer, &err);
  if (status == KILN_OK) status = infer->dialect->write(infer, &reply, &err);
  if (status != KILN_OK) reply_discard(&reply);
  infer_conclude(infer, &reply, status == KILN_OK ? NULL : &err);
}

// ---- Planning ----

static kiln_status take_data(struct infer *infer, const struct given_input *given, size_t index, kiln_error *err) {
  kiln_tensor *tensor = &infer->tensors[index];
  size_t size, width = kiln_dtype_size(tensor->dtype);
  struct span data = given->data;
  if (!dense_bytes(tensor->dtype, tensor->rank, tensor->shape, &size)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "its shape has a negative size, or more elements than can be counted");
  }
  if (!given->read_list) {
    if (data.size != size) {
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "its shape takes %zu bytes of %s, got %zu", size, given->datatype,
                       data.size);
    }
    TRY(block_align(infer->request.source, &data, width, &infer->blocks[index], err));
    tensor->data = (void *)data.data;
    return KILN_OK;
  }
  if (size / width > data.size) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "its shape has %zu elements, and its data has fewer", size / width);
  }
  TRY(block_create(infer->repository->budget, size + LIST_SLACK_BYTES, &infer->blocks[index], err));
  tensor->data = infer->blocks[index]->data;
  return given->read_list(data, tensor, size / width, err);
}

static kiln_status take_input(struct infer *infer, const struct given_input *given, size_t index, kiln_error *err) {
  const kiln_port *port = &kiln_module_signature(infer->module)->inputs[index];
  kiln_tensor *tensor = &infer->tensors[index];
  if (infer->blocks[index]) return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is given twice");
  if (strcmp(given->datatype, datatypes[port->dtype].name) != 0) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected the datatype %s, got '%.32s'", datatypes[port->dtype].name,
                     given->datatype);
  }
  if (given->rank > KILN_MAX_RANK) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "its rank is %zu, past the limit of %d", given->rank, KILN_MAX_RANK);
  }
  // Triton has no scalars, so its clients send them as [1].
  bool is_scalar = port->rank == 0 && given->rank == 1 && given->shape[0] == 1;
  *tensor = (kiln_tensor){.dtype = port->dtype, .rank = is_scalar ? 0 : (int)given->rank};
  for (int i = 0; i < tensor->rank; i++) tensor->shape[i] = given->shape[i];
  return take_data(infer, given, index, err);
}

// Clients mostly keep the model's order, so the search starts at `*index`.
static kiln_status find_port(const char *role, const kiln_port *ports, size_t count, const char *name, size_t *index,
                             kiln_error *err) {
  for (size_t i = 0; i < count; i++) {
    if (strcmp(ports[(*index + i) % count].name, name) != 0) continue;
    *index = (*index + i) % count;
    return KILN_OK;
  }
  struct writer names = {0};
  for (size_t i = 0; i < smaller(count, LISTED_NAMES); i++)
    write_text(&names, "%s'%.80s'", i ? ", " : "", ports[i].name);
  error_set(err, KILN_INVALID_ARGUMENT, "there is no %s '%.200s'; the model has %s%s", role, name,
            names.size ? names.data : "none", count > LISTED_NAMES ? " and more" : "");
  writer_free(&names);
  return KILN_INVALID_ARGUMENT;
}

static kiln_status take_inputs(struct infer *infer, const kiln_signature *signature, kiln_error *err) {
  for (size_t i = 0; i < infer->given_count; i++) {
    const struct given_input *given = &infer->given[i];
    size_t index = i;
    TRY(find_port("input", signature->inputs, signature->input_count, given->name, &index, err));
    kiln_status status = take_input(infer, given, index, err);
    if (status != KILN_OK) return kiln_wrap(err, status, "input '%.200s'", given->name);
  }
  for (size_t i = 0; i < signature->input_count; i++) {
    if (!infer->blocks[i])
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "input '%.200s' is missing", signature->inputs[i].name);
  }
  return KILN_OK;
}

static kiln_status choose_outputs(struct infer *infer, const kiln_signature *signature, kiln_error *err) {
  struct arena *arena = &infer->request.arena;
  bool wants_all = !infer->wanted_count, *chosen = ARENA_NEW(arena, bool, signature->output_count);
  if (wants_all) infer->wanted = ARENA_NEW(arena, struct wanted_output, infer->wanted_count = signature->output_count);
  if (!chosen || !infer->wanted) return kiln_no_memory(err);
  for (size_t i = 0; i < infer->wanted_count; i++) {
    struct wanted_output *wanted = &infer->wanted[i];
    size_t index = i;
    if (wants_all) *wanted = (struct wanted_output){signature->outputs[i].name, .as_text = infer->all_as_text};
    TRY(find_port("output", signature->outputs, signature->output_count, wanted->name, &index, err));
    if (chosen[index]) return kiln_fail(err, KILN_INVALID_ARGUMENT, "output '%.200s' is asked for twice", wanted->name);
    chosen[index] = true;
    wanted->tensor = &infer->tensors[signature->input_count + index];
  }
  return KILN_OK;
}

static double seconds_to_print(const struct infer *infer) {
  double seconds = 0;
  for (size_t i = 0; i < infer->wanted_count; i++) {
    const kiln_tensor *tensor = infer->wanted[i].tensor;
    double numbers = infer->wanted[i].as_text;
    for (int k = 0; k < tensor->rank; k++) numbers *= (double)tensor->shape[k];
    seconds += numbers * seconds_per_printed_number * (tensor->dtype == KILN_FLOAT64 ? 10 : 1);
  }
  return seconds;
}

static kiln_status take_tensors(struct infer *infer, kiln_error *err) {
  const kiln_signature *signature = kiln_module_signature(infer->module);
  size_t count = signature->input_count + signature->output_count;
  infer->tensors = ARENA_NEW(&infer->request.arena, kiln_tensor, count);
  infer->blocks = ARENA_NEW(&infer->request.arena, struct block *, count);
  if (!infer->tensors || !infer->blocks) return kiln_no_memory(err);
  TRY(take_inputs(infer, signature, err));
  return choose_outputs(infer, signature, err);
}

// An empty tensor costs a client no bytes, but a kernel may still loop over its other axes.
static kiln_status add_empty_loops(const char *role, const kiln_port *ports, const kiln_tensor *tensors, size_t count,
                                   double *seconds, kiln_error *err) {
  for (size_t i = 0; i < count; i++) {
    double extent = 1;
    bool is_empty = false;
    for (int k = 0; k < tensors[i].rank; k++) {
      is_empty |= !tensors[i].shape[k];
      if (tensors[i].shape[k]) extent *= (double)tensors[i].shape[k];
    }
    if (!is_empty) continue;
    if (extent > MAX_EMPTY_EXTENT) {
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED,
                       "%s '%.200s' is empty, and its other sizes multiply past the limit of %d", role, ports[i].name,
                       MAX_EMPTY_EXTENT);
    }
    *seconds += extent * seconds_per_empty_row;
  }
  return KILN_OK;
}

// Also gives the outputs their shapes.
static kiln_status estimate(struct infer *infer, double *seconds, kiln_error *err) {
  const kiln_signature *signature = kiln_module_signature(infer->runner);
  kiln_tensor *inputs = infer->tensors, *outputs = inputs + signature->input_count;
  struct call_cost cost;
  TRY(module_foresee(infer->runner, inputs, signature->input_count, outputs, signature->output_count, &cost, err));
  infer->guessed_seconds = (double)(1 + signature->step_count) * seconds_per_step + cost.bytes * seconds_per_byte +
                           cost.float_operations * seconds_per_operation;
  *seconds = infer->guessed_seconds * infer->version->pace + seconds_to_print(infer);
  TRY(add_empty_loops("input", signature->inputs, inputs, signature->input_count, seconds, err));
  return add_empty_loops("output", signature->outputs, outputs, signature->output_count, seconds, err);
}

static void schedule(struct infer *infer) {
  kiln_error err;
  double seconds;
  if (estimate(infer, &seconds, &err) == KILN_OK) {
    continue_with(infer, run, seconds);
  } else {
    fail(infer, &err);
  }
}

// Each compilation holds a whole model outside the budget, so clients get only a few at once.
static void specialise(struct infer *infer) {
  kiln_error err = cancellation;
  struct selector *selector = infer->module->selector;
  TEMP_FAILURE_RETRY(sem_wait(&infer->repository->specialisations));
  bool selected =
      !rpc_cancelled(infer->rpc) && selector->select(selector, infer->tensors, &infer->runner, &err) == KILN_OK;
  sem_post(&infer->repository->specialisations);
  if (selected) {
    schedule(infer);
  } else {
    fail(infer, &err);
  }
}

static kiln_module *runner_at_hand(const struct infer *infer) {
  struct selector *selector = infer->module->selector;
  if (!selector) return module_retain(infer->module);
  return selector->look_up ? selector->look_up(selector, infer->tensors) : NULL;
}

static void plan(struct infer *infer) {
  kiln_error err;
  if (take_tensors(infer, &err) != KILN_OK) {
    fail(infer, &err);
  } else if (infer->dialect->streams && is_generative(infer->module)) {
    if (generation_start(infer, &err) != KILN_OK) fail(infer, &err);
  } else if ((infer->runner = runner_at_hand(infer))) {
    schedule(infer);
  } else {
    continue_with(infer, specialise, WORK_WAITS);
  }
}

// ---- Reading ----

static double seconds_to_plan(const struct infer *infer) {
  if (is_generative(infer->module)) return WORK_WAITS;
  double seconds = 0;
  for (size_t i = 0; i < infer->given_count; i++) {
    const struct given_input *given = &infer->given[i];
    bool may_be_copied = (uintptr_t)given->data.data % sizeof(double);
    seconds +=
        (double)given->data.size * (given->read_list ? seconds_per_listed_byte : may_be_copied * seconds_per_byte);
  }
  return seconds;
}

static void read_request(struct infer *infer) {
  kiln_error err;
  if (infer->dialect->read(infer, &err) == KILN_OK) {
    continue_with(infer, plan, seconds_to_plan(infer));
  } else {
    fail(infer, &err);
  }
}

void infer_start(struct rpc *rpc, struct block *request, const struct dialect *dialect, double read_seconds) {
  struct infer *infer = malloc(sizeof *infer);
  if (!infer) {
    rpc_fail(rpc, &(kiln_error){KILN_RESOURCE_EXHAUSTED, "out of memory"});
    return;
  }
  *infer = (struct infer){
      rpc, rpc_service(rpc), dialect, {.source = block_retain(request)}, .id = "", .phase_start = clock_seconds()};
  continue_with(infer, read_request, read_seconds);
}

kiln_status infer_find_model(struct infer *infer, const char *name, const char *version, kiln_error *err) {
  return repository_find(infer->repository, name, version, &infer->version, &infer->module, err);
}

kiln_status infer_make_room(struct infer *infer, size_t given_count, size_t wanted_count, kiln_error *err) {
  if (given_count > MAX_TENSORS || wanted_count > MAX_TENSORS) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the request is past the limit of %d inputs or outputs",
                     MAX_TENSORS);
  }
  infer->given = ARENA_NEW(&infer->request.arena, struct given_input, infer->given_count = given_count);
  infer->wanted = ARENA_NEW(&infer->request.arena, struct wanted_output, infer->wanted_count = wanted_count);
  return infer->given && infer->wanted ? KILN_OK : kiln_no_memory(err);
}

void infer_answer_once(struct infer *infer, struct reply *reply, const kiln_error *err) {
  if (err) {
    rpc_fail(infer->rpc, err);
  } else {
    rpc_reply(infer->rpc, reply);
  }
}

kiln_status check_parameter(const char *role, const char *tensor, const char *parameter, kiln_error *err) {
  if (strcmp(parameter, "shared_memory_region") != 0 && strcmp(parameter, "classification") != 0) return KILN_OK;
  return kiln_fail(err, KILN_UNIMPLEMENTED, "%s '%.200s': the parameter '%s' is not supported", role, tensor,
                   parameter);
}
