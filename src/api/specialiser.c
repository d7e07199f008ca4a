#include "api/specialiser.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/module.h"

// What one module keeps of its specialisations. The newest stays whatever its size.
enum { MAX_KEPT = 64, MAX_KEPT_BYTES = 1 << 30 };

struct specialised {
  struct facts facts;
  kiln_module *module;
  TAILQ_ENTRY(specialised) link;
};

TAILQ_HEAD(specialised_list, specialised);

struct specialiser {
  struct selector selector;
  kiln_context *context;
  struct held_model model;
  struct key model_key;
  kiln_compile_options options;
  struct imported declared;
  kiln_signature signature;
  struct lock lock;
  struct specialised_list kept; // The most recently used first.
  size_t kept_count, kept_bytes;
};

static void free_all(struct specialised_list *list) {
  for (struct specialised *entry = TAILQ_FIRST(list), *next; entry; entry = next) {
    next = TAILQ_NEXT(entry, link);
    kiln_module_release(entry->module);
    facts_free(&entry->facts);
    free(entry);
  }
}

// ---- The table. The caller holds the lock ----

static struct specialised *find(struct specialiser *s, const kiln_tensor *inputs) {
  struct specialised *entry = TAILQ_FIRST(&s->kept);
  while (entry && !facts_hold(&entry->facts, inputs)) entry = TAILQ_NEXT(entry, link);
  if (entry && entry != TAILQ_FIRST(&s->kept)) {
    TAILQ_REMOVE(&s->kept, entry, link);
    TAILQ_INSERT_HEAD(&s->kept, entry, link);
  }
  return entry;
}

static void keep(struct specialiser *s, struct specialised *entry, struct specialised_list *dropped) {
  TAILQ_INSERT_HEAD(&s->kept, entry, link);
  s->kept_count++;
  s->kept_bytes += entry->module->image.bytes.size;
  while (s->kept_count > MAX_KEPT || (s->kept_count > 1 && s->kept_bytes > MAX_KEPT_BYTES)) {
    struct specialised *oldest = TAILQ_LAST(&s->kept, specialised_list);
    TAILQ_REMOVE(&s->kept, oldest, link);
    TAILQ_INSERT_HEAD(dropped, oldest, link);
    s->kept_count--;
    s->kept_bytes -= oldest->module->image.bytes.size;
  }
}

// ---- Selecting ----

static bool asks_for_more(const struct imported *imported, const struct facts *facts) {
  for (size_t i = 0; i < facts->input_count; i++) {
    const struct input_need *a = &imported->needs[i], *b = &facts->fixed.needs[i];
    if (a->rank > b->rank || a->values > b->values || a->sizes & ~b->sizes) return true;
  }
  return false;
}

// Gives the entry its module, or else the further facts that turn out to be needed.
static kiln_status advance(struct specialiser *s, struct specialised *entry, const kiln_tensor *inputs,
                           kiln_error *err) {
  struct source source;
  kiln_status status = source_of_model(&source, &s->model, &s->options, err);
  source.facts = &entry->facts;
  if (status == KILN_OK) status = source_module(&source, &s->context->builder, &s->model_key, &entry->module, err);
  if (status == KILN_OK && !entry->module) {
    bool advances = source.imported.needs && asks_for_more(&source.imported, &entry->facts);
    facts_free(&entry->facts);
    status = advances ? facts_of_call(s->signature.inputs, source.imported.needs, inputs, s->signature.input_count,
                                      &entry->facts, err)
                      : kiln_fail(err, KILN_INTERNAL, "the model gave no graph, though it has the facts that it needs");
  }
  source_close(&source);
  return status;
}

static kiln_status specialise(struct specialiser *s, const kiln_tensor *inputs, kiln_module **out, kiln_error *err) {
  struct specialised *entry = calloc(1, sizeof *entry);
  if (!entry) return kiln_no_memory(err);
  kiln_status status =
      facts_of_call(s->signature.inputs, s->declared.needs, inputs, s->signature.input_count, &entry->facts, err);
  while (status == KILN_OK && !entry->module) status = advance(s, entry, inputs, err);
  if (status == KILN_OK) *out = module_retain(entry->module);

  struct specialised_list dropped = TAILQ_HEAD_INITIALIZER(dropped);
  lock_take(&s->lock);
  if (status == KILN_OK && !find(s, inputs)) {
    keep(s, entry, &dropped);
  } else {
    TAILQ_INSERT_HEAD(&dropped, entry, link);
  }
  lock_give(&s->lock);
  free_all(&dropped); // Unloading code takes another lock.
  return status;
}

static kiln_module *look_up(struct selector *selector, const kiln_tensor *inputs) {
  struct specialiser *s = (struct specialiser *)selector;
  lock_take(&s->lock);
  struct specialised *entry = find(s, inputs);
  kiln_module *module = entry ? module_retain(entry->module) : NULL;
  lock_give(&s->lock);
  return module;
}

static kiln_status select_module(struct selector *selector, const kiln_tensor *inputs, kiln_module **out,
                                 kiln_error *err) {
  *out = look_up(selector, inputs);
  return *out ? KILN_OK : specialise((struct specialiser *)selector, inputs, out, err);
}

// ---- Creating ----

static void destroy(struct selector *selector) {
  struct specialiser *s = (struct specialiser *)selector;
  free_all(&s->kept);
  lock_destroy(&s->lock);
  imported_free(&s->declared);
  held_model_close(&s->model);
  kiln_context_release(s->context);
  free(s);
}

static kiln_status describe(struct specialiser *s, kiln_error *err) {
  struct imported *declared = &s->declared;
  size_t input_count = declared->input_count, count = input_count + declared->output_count;
  kiln_port *ports = ARENA_NEW(&declared->arena, kiln_port, count);
  s->selector.reason = describe_needs(declared, &declared->arena);
  if (!ports || !s->selector.reason) return kiln_no_memory(err);
  for (size_t i = 0; i < count; i++) {
    const struct declared_port *port = i < input_count ? &declared->inputs[i] : &declared->outputs[i - input_count];
    ports[i] =
        (kiln_port){port->name, port->dtype, port->rank, .decides = i < input_count && declared->needs[i].values};
    memcpy(ports[i].shape, port->shape, sizeof port->shape);
    memcpy((void *)ports[i].shape_text, (const void *)port->shape_text, sizeof port->shape_text);
  }
  s->signature =
      (kiln_signature){ports,           ports + input_count,         input_count,        declared->output_count,
                       .step_count = 1, .target = s->options.target, .specialises = true};
  return KILN_OK;
}

kiln_status specialiser_create(kiln_context *context, struct source *source, struct held_model *model,
                               const struct key *model_key, kiln_module **out, kiln_error *err) {
  struct specialiser *s = malloc(sizeof *s);
  if (!s) return kiln_no_memory(err);
  *s = (struct specialiser){.selector = {.select = select_module, .destroy = destroy, .look_up = look_up},
                            .context = context_retain(context),
                            .model = *model,
                            .model_key = *model_key,
                            .options = {.target = source->options.target->name,
                                        .unfused = source->options.unfused,
                                        .tune = source->asked.tune,
                                        .tune_seconds = source->asked.tune_seconds},
                            .declared = source->imported};
  *model = (struct held_model){0};
  source->imported = (struct imported){0};
  TAILQ_INIT(&s->kept);
  lock_create(&s->lock, NULL, NULL);
  kiln_status status = held_model_detach(&s->model, err);
  if (status == KILN_OK) status = describe(s, err);
  if (status == KILN_OK) return module_from_selector(&s->selector, &s->signature, out, err);
  destroy(&s->selector);
  return status;
}
