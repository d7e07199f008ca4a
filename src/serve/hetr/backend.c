// Compiling computations, and giving them their variables.
#include "serve/hetr/backend.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "import/protobuf.h"
#include "runtime/cuda_driver.h"
#include "runtime/module.h"

enum { MAX_COMPUTATIONS = 1 << 16, OVERHEAD_BYTES = 64 << 10, SLOT_BYTES = 1 << 10 };

static void free_computation(struct backend *backend, struct computation *c) {
  if (!c) return;
  for (size_t i = 0; c->modules && i < c->program.stages.count; i++) kiln_module_release(c->modules[i]);
  for (size_t i = 0; c->results && i < c->program.results.count; i++) block_release(c->results[i]);
  if (c->is_shared) ranks_close_channel(backend->ranks, &c->channel);
  budget_refund(backend->feeder->budget, c->charged);
  hetr_program_free(&c->program);
  free(c);
}

struct backend backend_take(struct backend *backend) {
  struct backend taken = *backend;
  *backend = (struct backend){taken.feeder, taken.ranks, .identity = taken.identity};
  return taken;
}

void backend_clear(struct backend *backend) {
  for (size_t i = 0; i < backend->computations.count; i++) free_computation(backend, backend->computations.items[i]);
  for (size_t i = 0; i < backend->variables.count; i++) held_release(&backend->variables.items[i]->contents);
  arena_free(&backend->arena);
  backend_take(backend);
}

kiln_status backend_choose_device(struct backend *backend, const char *type, kiln_error *err) {
  if (strncmp(type, "cpu", 3) == 0) {
    backend->gpu = NO_GPU;
    return KILN_OK;
  }
  if (strncmp(type, "gpu", 3) != 0) return kiln_fail(err, KILN_INVALID_ARGUMENT, "unknown transformer type %.3s", type);
  int count;
  kiln_status status = kiln_cuda_device_count(&count, err);
  if (status != KILN_OK) return kiln_wrap(err, status, "cannot build %.20s", type);
  backend->gpu = (int)(strtoul(type + 3, NULL, 10) % (unsigned)count); // The number is a rank's, on any host.
  return KILN_OK;
}

struct computation *backend_find(const struct backend *backend, int32_t id) {
  return id >= 0 && (size_t)id < backend->computations.count ? backend->computations.items[id] : NULL;
}

kiln_status backend_take_id(struct backend *backend, int32_t *out, kiln_error *err) {
  if (backend->computations.count == MAX_COMPUTATIONS) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the session is past the limit of %d computations",
                     MAX_COMPUTATIONS);
  }
  *out = (int32_t)backend->computations.count;
  return LIST_PUSH(&backend->arena, &backend->computations, NULL) ? KILN_OK : kiln_no_memory(err);
}

// ---- Variables ----

struct variable_key {
  char bytes[HETR_MAX_UUID_BYTES + sizeof(struct type_text)];
  size_t size;
};

// Splitting a graph over ranks shrinks its placeholders, so one UUID may stand for several of those.
static struct variable_key key_of(const struct hetr_slot *slot) {
  struct variable_key key;
  char *end = mempcpy(key.bytes, slot->uuid.data, slot->uuid.size);
  if (slot->kind == HETR_SLOT_PLACEHOLDER) end = stpcpy(end, type_text(&slot->type).text);
  key.size = (size_t)(end - key.bytes);
  return key;
}

// Finds the variable if the session has it. If that holds nothing yet, leaves its first contents in c->slots, though
// one that is fed needs none.
static kiln_status prepare_variable(struct backend *backend, struct computation *c, size_t index, bool fed,
                                    kiln_error *err) {
  const struct hetr_slot *slot = &c->program.slots.items[index];
  struct variable_key key = key_of(slot);
  const struct variable *known = c->variables[index] = table_get(&backend->variables_by_key, key.bytes, key.size);
  if (known && !tensor_types_equal(&known->type, &slot->type)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is %s, but an earlier computation made it %s",
                     type_text(&slot->type).text, type_text(&known->type).text);
  }
  if ((known && known->contents.block) || (fed && !slot->initial.data)) return KILN_OK;
  const kiln_tensor zero = {.data = &(bool){false}, .dtype = KILN_BOOL};
  return feed(backend->feeder, slot->initial.data ? &slot->initial : &zero, NULL, &slot->type, &c->slots[index], err);
}

static kiln_status keep_variable(struct backend *backend, struct computation *c, size_t index, kiln_error *err) {
  const struct hetr_slot *slot = &c->program.slots.items[index];
  struct variable **variable = &c->variables[index];
  if (!*variable) {
    struct variable_key key = key_of(slot);
    *variable = arena_copy(&backend->arena, &(struct variable){.type = slot->type}, 1, sizeof **variable);
    if (!*variable || !LIST_PUSH(&backend->arena, &backend->variables, *variable) ||
        !table_put(&backend->variables_by_key, &backend->arena, key.bytes, key.size, *variable)) {
      return kiln_no_memory(err);
    }
  }
  if (c->slots[index].block)
    (*variable)->contents = (struct held){block_retain(c->slots[index].block), c->slots[index].data};
  return KILN_OK;
}

static bool outlasts_runs(const struct hetr_slot *slot) {
  return slot->kind == HETR_SLOT_VARIABLE || slot->kind == HETR_SLOT_PLACEHOLDER;
}

// None is kept until all are ready, so that an upload that is refused leaves nothing in the session.
static kiln_status attach_variables(struct backend *backend, struct computation *c, kiln_error *err) {
  const struct hetr_program *program = &c->program;
  const struct hetr_slot *slots = program->slots.items;
  bool *fed = ARENA_NEW(&c->program.arena, bool, program->slots.count);
  if (!fed) return kiln_no_memory(err);
  for (size_t i = 0; i < program->feeds.count; i++) fed[program->feeds.items[i]] = true;
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < program->slots.count && status == KILN_OK; i++) {
    if (outlasts_runs(&slots[i])) status = prepare_variable(backend, c, i, fed[i], err);
    if (status != KILN_OK) error_prefix(err, "variable '%s'", slots[i].name);
  }
  for (size_t i = 0; i < program->slots.count; i++) {
    if (status == KILN_OK && outlasts_runs(&slots[i])) status = keep_variable(backend, c, i, err);
    held_release(&c->slots[i]);
  }
  return status;
}

// ---- Compiling ----

struct result_message {
  Hetr__Value value;
  Hetr__Scalar null;
  Hetr__Tensor tensor;
  Hetr__TensorInfo info;
  uint32_t shape[KILN_MAX_RANK];
};

// `type` is NULL for a return with no value.
static void describe_result(const kiln_tensor *type, struct result_message *m) {
  *m = (struct result_message){HETR__VALUE__INIT, HETR__SCALAR__INIT, HETR__TENSOR__INIT, HETR__TENSOR_INFO__INIT, {0}};
  if (!type) {
    m->value.value_case = HETR__VALUE__VALUE_SCALAR;
    m->value.scalar = &m->null;
    m->null.value_case = HETR__SCALAR__VALUE_NULL_VAL;
    m->null.null_val = true;
    return;
  }
  m->value.value_case = HETR__VALUE__VALUE_TENSOR;
  m->value.tensor = &m->tensor;
  m->tensor.info = &m->info;
  m->tensor.data.len = tensor_bytes(type);
  m->info.dtype = hetr_wire_dtype(type->dtype);
  m->info.n_shape = (size_t)type->rank;
  m->info.shape = m->shape;
  for (int axis = 0; axis < type->rank; axis++) m->shape[axis] = (uint32_t)type->shape[axis];
}

static kiln_status allocate_arrays(struct computation *c, kiln_error *err) {
  struct hetr_program *program = &c->program;
  struct arena *arena = &program->arena;
  size_t result_count = program->results.count;
  c->modules = ARENA_NEW(arena, kiln_module *, program->stages.count);
  c->variables = ARENA_NEW(arena, struct variable *, program->slots.count);
  c->slots = ARENA_NEW(arena, struct held, program->slots.count);
  c->tensors = ARENA_NEW(arena, kiln_tensor, program->slots.count);
  c->results = ARENA_NEW(arena, struct block *, result_count);
  c->reply = (Hetr__Reply)HETR__REPLY__INIT;
  c->reply.status = true;
  c->reply.n_results = result_count;
  c->reply.results = ARENA_NEW(arena, Hetr__Value *, result_count);
  struct result_message *messages = ARENA_NEW(arena, struct result_message, result_count);
  if (!c->modules || !c->variables || !c->slots || !c->tensors || !c->results || !c->reply.results || !messages) {
    return kiln_no_memory(err);
  }
  for (size_t i = 0; i < result_count; i++) {
    size_t slot = program->results.items[i];
    describe_result(slot == HETR_NO_SLOT ? NULL : &program->slots.items[slot].type, &messages[i]);
    c->reply.results[i] = &messages[i].value;
  }
  return KILN_OK;
}

static kiln_status charge(struct backend *backend, struct computation *c, size_t bytes, kiln_error *err) {
  TRY(budget_charge(backend->feeder->budget, bytes, err));
  c->charged += bytes;
  return KILN_OK;
}

static kiln_status compile_stage(struct backend *backend, struct computation *c, size_t index, kiln_error *err) {
  kiln_compile_options options = {0};
  if (c->gpu != NO_GPU) TRY(cuda_usual_target(c->gpu, &options.target, err));
  kiln_graph *graph = c->program.stages.items[index].graph;
  TRY(kiln_compile(backend->feeder->budget->context, graph, &options, &c->modules[index], err));
  return charge(backend, c, c->modules[index]->image.bytes.size, err);
}

static kiln_status build(struct backend *backend, struct computation *c, const struct hetr_upload *upload,
                         kiln_error *err) {
  struct hetr_program *program = &c->program;
  TRY(hetr_import(upload, program, err));
  TRY(charge(backend, c, OVERHEAD_BYTES + SLOT_BYTES * (program->slots.count + program->results.count), err));
  TRY(allocate_arrays(c, err));
  for (size_t i = 0; i < program->stages.count; i++) {
    if (program->stages.items[i].graph) TRY(compile_stage(backend, c, i, err));
  }
  hetr_program_drop_graphs(program);
  return attach_variables(backend, c, err);
}

kiln_status backend_compile(struct backend *backend, int32_t id, const Hetr__ComputationRequest *const *parts,
                            size_t part_count, kiln_error *err) {
  struct computation *c = malloc(sizeof *c);
  if (!c) return kiln_no_memory(err);
  *c = (struct computation){.gpu = backend->gpu, .seconds = INFINITY};
  struct hetr_upload upload = {parts, part_count, ranks_self(backend->ranks), ranks_count(backend->ranks)};
  kiln_status status = build(backend, c, &upload, err);
  c->channel = XXH3_64bits((uint64_t[]){backend->identity, (uint64_t)id, c->program.fingerprint}, 3 * sizeof(uint64_t));
  bool has_transfers = c->program.stages.count > 1;
  if (status == KILN_OK && has_transfers) status = ranks_open_channel(backend->ranks, &c->channel, err);
  if (status == KILN_OK) {
    c->is_shared = has_transfers;
    backend->computations.items[id] = c;
    return KILN_OK;
  }
  if (c->program.fingerprint) ranks_refuse_channel(backend->ranks, c->channel, err);
  free_computation(backend, c);
  return status;
}
