// What an op supports is found by reading it, so the answers cannot drift from the op table.
#include <string.h>

#include "import/json.h"
#include "import/tbe/tbe.h"

// Bool is spelled int8.
static const char *const types[] = {"float16", "float32", "float64", "bfloat16", "int8",   "int16",
                                    "int32",   "int64",   "uint8",   "uint16",   "uint32", "uint64"};

// An input or an output, which is a group of tensors.
struct parameter {
  const char *key;
  json_t *group;
  const char *given_type;
  struct writer types, formats;
};

struct survey {
  json_t *description; // A copy, whose types are changed.
  struct arena arena;
  LIST(struct parameter) parameters;
};

kiln_status tbe_check(const json_t *description, kiln_error *err) {
  kiln_graph *g = kiln_graph_create();
  if (!g) return kiln_no_memory(err);
  tbe_import(g, description);
  kiln_status status = kiln_graph_status(g, err);
  kiln_graph_release(g);
  return status;
}

static const char *text_of_first(const json_t *group, const char *key, const char *fallback) {
  const char *text = json_text_at(json_array_get(group, 0), key);
  return text ? text : fallback;
}

static bool list_parameters(struct survey *s, const char *list, const char *role) {
  const json_t *groups = json_object_get(json_object_get(s->description, "op_info"), list);
  for (size_t i = 0; i < json_array_size(groups); i++) {
    struct parameter p = {arena_printf(&s->arena, "%s%zu", role, i), .group = json_array_get(groups, i)};
    p.given_type = arena_string(&s->arena, text_of_first(p.group, "dtype", ""));
    if (!p.key || !p.given_type || !LIST_PUSH(&s->arena, &s->parameters, p)) return false;
  }
  return true;
}

// The parameters that were given the type `varied`, and absent ones, take `type`. Indices and the like stay.
static const char *type_for(const struct parameter *p, const char *varied, const char *type) {
  return !*p->given_type || strcmp(p->given_type, varied) == 0 ? type : p->given_type;
}

static kiln_status try_type(struct survey *s, const char *varied, const char *type, kiln_error *err) {
  struct parameter *begin = s->parameters.items, *end = begin + s->parameters.count;
  for (struct parameter *p = begin; p != end; p++) {
    for (size_t i = 0; i < json_array_size(p->group); i++)
      json_object_set_new(json_array_get(p->group, i), "dtype", json_string(type_for(p, varied, type)));
  }
  TRY(tbe_check(s->description, err));
  for (struct parameter *p = begin; p != end; p++) {
    write_text(&p->types, "%s%s", p->types.size ? "," : "", type_for(p, varied, type));
    write_text(&p->formats, "%sND", p->formats.size ? "," : "");
  }
  return KILN_OK;
}

static kiln_status survey(struct survey *s, const char *op, json_t *out, kiln_error *err) {
  if (!s->description || !out || !list_parameters(s, "inputs", "input") || !list_parameters(s, "outputs", "output"))
    return kiln_no_memory(err);
  if (!s->parameters.count) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the op has no tensors");
  bool data_comes_second = (strcmp(op, "Select") == 0 || strcmp(op, "OneHot") == 0) && s->parameters.count > 1;
  const char *varied = s->parameters.items[data_comes_second].given_type;
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < COUNT_OF(types); i++) status = try_type(s, varied, types[i], err);
  if (!s->parameters.items[0].types.size && status != KILN_OK) return status;
  for (size_t i = 0; i < s->parameters.count; i++) {
    const struct parameter *p = &s->parameters.items[i];
    json_t *entry = json_pack("{ss ss ss}", "name", text_of_first(p->group, "name", p->key), "dtype", p->types.data,
                              "format", p->formats.data);
    if (json_object_set_new(out, p->key, entry) != 0) return kiln_no_memory(err);
  }
  return KILN_OK;
}

kiln_status tbe_list_formats(const json_t *description, json_t **out, kiln_error *err) {
  *out = NULL;
  const char *name = json_text_at(json_object_get(description, "op_info"), "name");
  if (!name) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the description has no 'op_info' with a 'name'");
  const char *op = tbe_find_op(name).akg_name;
  if (!op) return KILN_OK;
  struct survey s = {.description = json_deep_copy(description)};
  *out = json_object();
  kiln_status status = survey(&s, op, *out, err);
  for (size_t i = 0; i < s.parameters.count; i++) {
    writer_free(&s.parameters.items[i].types);
    writer_free(&s.parameters.items[i].formats);
  }
  arena_free(&s.arena);
  json_decref(s.description);
  return status;
}
