#include "import/tbe/tbe.h"

#include <string.h>

#include "import/akg/akg.h"
#include "import/akg/op.h"
#include "import/json.h"

enum { TBE_TOP, TBE_BOTTOM, TBE_LEFT, TBE_RIGHT, PAD_COUNT };
enum { DST_TYPE_BOOL = 12 };

// The AKG description in the making. Errors go to the graph.
struct rewriting {
  kiln_graph *g;
  json_t *inputs, *outputs, *ops;
  json_t *defined; // By name: the tensors so far, as AKG declares them.
  json_t *used;    // The names that some op reads.
};

static bool is(const char *text, const char *word) { return text && strcmp(text, word) == 0; }

// Takes over `item`, which may be NULL.
static bool append(const struct rewriting *r, json_t *list, json_t *item) {
  return json_array_append_new(list, item) == 0 || graph_no_memory(r->g);
}

bool tbe_describes(const json_t *description) {
  return json_object_get(description, "op_info") || json_object_get(description, "fusion_op");
}

const char *tbe_kernel_name(const json_t *description) {
  const json_t *fused = json_object_get(description, "fusion_op");
  return fused ? json_text_at(fused, "fusion_op_name")
               : json_text_at(json_object_get(description, "op_info"), "kernel_name");
}

static bool is_absent(const json_t *tensor) {
  return json_is_false(json_object_get(tensor, "valid")) || json_says(tensor, "shape", "NULL");
}

// NULL, with the graph failed, if it is no tensor.
static json_t *declare(const struct rewriting *r, const json_t *tensor, const char *name) {
  const char *type = json_text_at(tensor, "dtype") ? json_text_at(tensor, "dtype") : json_text_at(tensor, "data_type");
  json_t *shape = json_object_get(tensor, "shape");
  if (!name || !type || !shape) return akg_invalid(r->g, "a tensor must have a name, a type and a shape"), NULL;
  json_t *declared = json_pack("{ss ss sO sO*}", "tensor_name", name, "data_type", is(type, "float") ? "float32" : type,
                               "shape", shape, "format", json_object_get(tensor, "format"));
  if (!declared) graph_no_memory(r->g);
  return declared;
}

static bool add_attribute(const struct rewriting *r, json_t *list, const char *op, const char *name, json_t *value) {
  bool is_convolution = is(op, "Conv2D");
  if (is_convolution && is(name, "strides")) name = "stride";
  if (is_convolution && is(name, "pad_list") && json_array_size(value) == PAD_COUNT) {
    return append(
        r, list,
        json_pack("{ss s[OOOO]}", "name", name, "value", json_array_get(value, TBE_LEFT),
                  json_array_get(value, TBE_RIGHT), json_array_get(value, TBE_TOP), json_array_get(value, TBE_BOTTOM)));
  }
  if (is_convolution && (is(name, "stride") || is(name, "dilation")) && json_array_size(value) == 4) {
    // TBE lists them in the order of the data's axes, NHWC, and AKG ends with H and W.
    return append(
        r, list,
        json_pack("{ss s[iiOO]}", "name", name, "value", 1, 1, json_array_get(value, 1), json_array_get(value, 2)));
  }
  return append(r, list, json_pack("{ss sO?}", "name", name, "value", value));
}

// A single op names its attributes, and a fused one only lists their values.
static void add_attributes(const struct rewriting *r, json_t *list, const json_t *json, struct tbe_op op) {
  const json_t *named = json_object_get(json, "attrs"), *values = json_object_get(json, "attr_desc");
  for (size_t i = 0; i < json_array_size(named); i++) {
    const json_t *attribute = json_array_get(named, i);
    const char *name = json_text_at(attribute, "name");
    if (name && !is_absent(attribute))
      add_attribute(r, list, op.akg_name, tbe_attribute_name(name), json_object_get(attribute, "value"));
  }
  for (size_t i = 0; !json_array_size(named) && i < json_array_size(values) && op.attributes[i]; i++)
    add_attribute(r, list, op.akg_name, op.attributes[i], json_array_get(values, i));
}

// What the tensors alone would not show. A cast's result is declared as int8 even if it is a bool, and the shapes of an
// NCHW convolution may happen to fit AKG's layout.
static void finish_op(const struct rewriting *r, json_t *op) {
  json_t *attributes = json_object_get(op, "attr"), *result = json_array_get(json_object_get(op, "output_desc"), 0);
  const json_t *data = json_array_get(json_object_get(op, "input_desc"), 0);
  if (json_says(op, "name", "Conv2D") && data && !json_says(data, "format", "NHWC"))
    akg_unsupported(r->g, "conv2d is supported only for data in the format NHWC");
  if (!json_says(op, "name", "Cast")) return;
  bool is_to_bool = json_integer_value(json_object_get(json_array_get(attributes, 0), "value")) == DST_TYPE_BOOL;
  if (is_to_bool && result && json_object_set_new(result, "data_type", json_string("bool")) != 0) graph_no_memory(r->g);
  json_array_clear(attributes);
}

// The new op, with no tensors yet, or NULL.
static json_t *add_op(const struct rewriting *r, const json_t *json, const char *name) {
  struct tbe_op op = tbe_find_op(name ? name : "");
  if (!op.akg_name) return akg_unsupported(r->g, "unsupported op: '%.64s'", name ? name : ""), NULL;
  json_t *added = json_pack("{ss s[] s[] s[]}", "name", op.akg_name, "attr", "input_desc", "output_desc");
  if (!append(r, r->ops, added)) return NULL;
  add_attributes(r, json_object_get(added, "attr"), json, op);
  return added;
}

// Takes over `declared`, which may be NULL. It joins the op's tensors under `key`, and the `ports`, where there are
// such.
static void define(const struct rewriting *r, json_t *declared, json_t *op, const char *key, json_t *ports) {
  if (!declared) return;
  if (op) append(r, json_object_get(op, key), json_incref(declared));
  if (ports) append(r, ports, json_incref(declared));
  if (json_object_set_new(r->defined, json_text_at(declared, "tensor_name"), declared) != 0) graph_no_memory(r->g);
}

// A single op's tensors lie in groups. Its names are those of parameters, which may repeat.
static void add_groups(const struct rewriting *r, const json_t *groups, json_t *op, const char *key, json_t *ports) {
  for (size_t i = 0; i < json_array_size(groups); i++) {
    const json_t *group = json_array_get(groups, i);
    for (size_t k = 0; k < json_array_size(group); k++) {
      const json_t *tensor = json_array_get(group, k);
      if (is_absent(tensor)) continue;
      const char *name = json_text_at(tensor, "name");
      bool is_free = name && !json_object_get(r->defined, name);
      json_t *numbered = json_sprintf("%s.%zu", name ? name : key, json_object_size(r->defined));
      define(r, declare(r, tensor, is_free ? name : json_string_value(numbered)), op, key, ports);
      json_decref(numbered);
    }
  }
}

static void rewrite_single(const struct rewriting *r, const json_t *info) {
  json_t *op = add_op(r, info, json_text_at(info, "name"));
  if (!op) return;
  add_groups(r, json_object_get(info, "inputs"), op, "input_desc", r->inputs);
  add_groups(r, json_object_get(info, "outputs"), op, "output_desc", r->outputs);
  finish_op(r, op);
}

// Each use of an outside tensor has a Data op, and an argument, of its own.
static void add_data(const struct rewriting *r, const json_t *tensor) {
  if (is_absent(tensor)) return;
  const char *name = json_text_at(tensor, "name");
  json_t *numbered = json_sprintf("%s.%zu", name ? name : "", json_object_size(r->defined));
  bool repeats = name && json_object_get(r->defined, name);
  define(r, declare(r, tensor, repeats ? json_string_value(numbered) : name), NULL, NULL, r->inputs);
  json_decref(numbered);
}

static void add_operands(const struct rewriting *r, const json_t *tensors, json_t *op) {
  for (size_t i = 0; i < json_array_size(tensors) && graph_ok(r->g); i++) {
    const json_t *tensor = json_array_get(tensors, i);
    if (is_absent(tensor)) continue;
    const char *name = json_text_at(tensor, "name");
    json_t *known = name ? json_object_get(r->defined, name) : NULL;
    if (!known) {
      akg_invalid(r->g, "tensor '%s' is not defined: no earlier op has that result", name ? name : "");
    } else if (append(r, json_object_get(op, "input_desc"), json_incref(known)) &&
               json_object_set_new(r->used, name, json_true()) != 0) {
      graph_no_memory(r->g);
    }
  }
}

// A result that is also needed outside is listed a second time, with no shape and under another name.
static void add_results(const struct rewriting *r, const json_t *tensors, json_t *op) {
  for (size_t i = 0; i < json_array_size(tensors); i++) {
    const json_t *tensor = json_array_get(tensors, i);
    if (i == 0 || json_array_size(json_object_get(tensor, "shape"))) {
      define(r, declare(r, tensor, json_text_at(tensor, "name")), op, "output_desc", NULL);
    } else if (json_object_set_new(op, "is_output", json_true()) != 0) {
      graph_no_memory(r->g);
    }
  }
}

static void rewrite_fused(const struct rewriting *r, const json_t *list) {
  if (!json_array_size(list)) akg_invalid(r->g, "'fusion_op' must have a list of ops, 'op_list'");
  for (size_t i = 0; i < json_array_size(list) && graph_ok(r->g); i++) {
    const json_t *json = json_array_get(list, i), *results = json_object_get(json, "output_desc");
    if (json_says(json, "type", "Data")) {
      for (size_t k = 0; k < json_array_size(results); k++) add_data(r, json_array_get(results, k));
      continue;
    }
    json_t *op = add_op(r, json, json_text_at(json, json_text_at(json, "func_name") ? "func_name" : "type"));
    if (!op) return;
    add_operands(r, json_object_get(json, "input_desc"), op);
    add_results(r, results, op);
    finish_op(r, op);
  }
  for (size_t i = 0; i < json_array_size(r->ops) && graph_ok(r->g); i++) {
    json_t *op = json_array_get(r->ops, i), *result = json_array_get(json_object_get(op, "output_desc"), 0);
    if (result && (json_object_get(op, "is_output") || !json_object_get(r->used, json_text_at(result, "tensor_name"))))
      append(r, r->outputs, json_incref(result));
  }
}

void tbe_import(kiln_graph *g, const json_t *description) {
  json_t *akg = json_pack("{s[] s[] s[]}", "input_desc", "output_desc", "op_desc");
  struct rewriting r = {g,
                        json_object_get(akg, "input_desc"),
                        json_object_get(akg, "output_desc"),
                        json_object_get(akg, "op_desc"),
                        json_object(),
                        json_object()};
  const json_t *fused = json_object_get(description, "fusion_op");
  if (!akg || !r.defined || !r.used) {
    graph_no_memory(g);
  } else if (fused) {
    rewrite_fused(&r, json_object_get(fused, "op_list"));
  } else {
    rewrite_single(&r, json_object_get(description, "op_info"));
  }
  if (graph_ok(g)) akg_import(g, akg);
  json_decref(r.used);
  json_decref(r.defined);
  json_decref(akg);
}
