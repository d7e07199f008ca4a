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
  if (c->program.fingerprint) ranks_discard(backend->ranks, c->channel, RANKS_EVERY_RUN);
  budget_refund(backend->feeder->budget, c->charged);
  hetr_program_free(&c->program);
  free(c);
}

void backend_clear(struct backend *backend) {
  for (size_t i = 0; i < backend->computations.count; i++) free_computation(backend, backend->computations.items[i]);
  for (size_t i = 0; i < backend->variables.count; i++) held_release(&backend->variables.items[i]->contents);
  arena_free(&backend->arena);
  *backend = (struct backend){backend->feeder, backend->ranks, backend->identity, .seed = backend->seed};
}

kiln_status backend_use_gpu(struct backend *backend, unsigned long number, kiln_error *err) {
  int count;
  TRY(kiln_cuda_device_count(&count, err));
  backend->gpu = (int)(number % (unsigned)count);
  return cuda_usual_target(backend->gpu, &backend->options.target, err);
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

// Splitting a graph over ranks shrinks its placeholders, so one UUID may stand for several of those.
static kiln_status find_variable(struct backend *backend, const struct hetr_slot *slot, struct variable **out,
                                 kiln_error *err) {
  char key[HETR_MAX_UUID_BYTES + sizeof(struct type_text)];
  memcpy(key, slot->uuid.data, slot->uuid.size);
  char *end = key + slot->uuid.size;
  if (slot->kind == HETR_SLOT_PLACEHOLDER) end = stpcpy(end, type_text(&slot->type).text);
  if ((*out = table_get(&backend->variables_by_key, key, (size_t)(end - key)))) {
    if (tensor_types_equal(&(*out)->type, &slot->type)) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is %s, but an earlier computation made it %s",
                     type_text(&slot->type).text, type_text(&(*out)->type).text);
  }
  *out = arena_copy(&backend->arena, &(struct variable){.type = slot->type}, 1, sizeof **out);
  return *out && LIST_PUSH(&backend->arena, &backend->variables, *out) &&
                 table_put(&backend->variables_by_key, &backend->arena, key, (size_t)(end - key), *out)
             ? KILN_OK
             : kiln_no_memory(err);
}

// Leaves in c->slots the first contents of a variable that has none. A placeholder that is fed needs none.
static kiln_status attach_variable(struct backend *backend, struct computation *c, size_t index, bool fed,
                                   kiln_error *err) {
  const struct hetr_slot *slot = &c->program.slots.items[index];
  TRY(find_variable(backend, slot, &c->variables[index], err));
  if (c->variables[index]->contents.block || (fed && !slot->initial.data)) return KILN_OK;
  const kiln_tensor zero = {.data = &(bool){false}, .dtype = KILN_BOOL};
  return feed(backend->feeder, slot->initial.data ? &slot->initial : &zero, NULL, &slot->type, &c->slots[index], err);
}

static kiln_status attach_variables(struct backend *backend, struct computation *c, kiln_error *err) {
  const struct hetr_program *program = &c->program;
  bool *fed = ARENA_NEW(&c->program.arena, bool, program->slots.count);
  if (!fed) return kiln_no_memory(err);
  for (size_t i = 0; i < program->feeds.count; i++) fed[program->feeds.items[i]] = true;
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < program->slots.count && status == KILN_OK; i++) {
    const struct hetr_slot *slot = &program->slots.items[i];
    if (slot->kind != HETR_SLOT_VARIABLE && slot->kind != HETR_SLOT_PLACEHOLDER) continue;
    status = attach_variable(backend, c, i, fed[i], err);
    if (status != KILN_OK) error_prefix(err, "variable '%s'", slot->name);
  }
  for (size_t i = 0; i < program->slots.count; i++) {
    if (status == KILN_OK && c->slots[i].block) {
      c->variables[i]->contents = (struct held){block_retain(c->slots[i].block), c->slots[i].data};
    }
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

static kiln_status build(struct backend *backend, struct computation *c, const struct hetr_upload *upload,
                         kiln_error *err) {
  struct hetr_program *program = &c->program;
  TRY(hetr_import(upload, program, err));
  TRY(charge(backend, c, OVERHEAD_BYTES + SLOT_BYTES * (program->slots.count + program->results.count), err));
  TRY(allocate_arrays(c, err));
  for (size_t i = 0; i < program->stages.count; i++) {
    if (!program->stages.items[i].graph) continue;
    TRY(kiln_compile(backend->feeder->budget->context, program->stages.items[i].graph, &backend->options,
                     &c->modules[i], err));
    TRY(charge(backend, c, c->modules[i]->image.bytes.size, err));
  }
  hetr_program_drop_graphs(program);
  return attach_variables(backend, c, err);
}

kiln_status backend_compile(struct backend *backend, int32_t id, const Hetr__ComputationRequest *const *parts,
                            size_t part_count, kiln_error *err) {
  struct computation *c = malloc(sizeof *c);
  if (!c) return kiln_no_memory(err);
  *c = (struct computation){.seconds = INFINITY, .is_on_gpu = backend->options.target != NULL};
  struct hetr_upload upload = {parts, part_count, ranks_self(backend->ranks), ranks_count(backend->ranks)};
  kiln_status status = build(backend, c, &upload, err);
  c->channel = XXH3_64bits((uint64_t[]){backend->identity, (uint64_t)id, c->program.fingerprint}, 3 * sizeof(uint64_t));
  c->is_shared = c->program.stages.count > 1;
  if (c->program.fingerprint) ranks_open_channel(backend->ranks, c->channel);
  if (status == KILN_OK) {
    backend->computations.items[id] = c;
    return KILN_OK;
  }
  if (c->program.fingerprint)
    meeting_fail(&(struct meeting){backend->ranks, c->channel, RANKS_EVERY_RUN, NULL, NULL}, err);
  free_computation(backend, c);
  return status;
}
