#include "import/import.h"

#include <string.h>

#include "import/akg/akg.h"
#include "import/json.h"
#include "import/onnx/onnx.h"
#include "import/tbe/tbe.h"

// The tags of the fields that a model can start with: its IR version, or lacking that, its producer or its graph.
static bool is_onnx(struct span head) {
  static const char tags[] = {0x08, 0x12, 0x3a};
  return head.size && memchr(tags, *(const char *)head.data, sizeof tags);
}

static bool skip_prefix(struct span *bytes, const char *prefix) {
  size_t size = strlen(prefix);
  if (bytes->size < size || memcmp(bytes->data, prefix, size) != 0) return false;
  *bytes = (struct span){(const char *)bytes->data + size, bytes->size - size};
  return true;
}

static kiln_status check_is_json_object(struct span text, kiln_error *err) {
  if (skip_prefix(&text, "\xff\xfe") || skip_prefix(&text, "\xfe\xff")) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the model is UTF-16 text; save it as UTF-8");
  }
  if (skip_prefix(&text, "version https://git-lfs")) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "this is a Git LFS pointer; 'git lfs pull' fetches the model");
  }
  for (size_t i = 0; i < text.size; i++) {
    char c = ((const char *)text.data)[i];
    if (c == '{') return KILN_OK;
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n') continue;
    return kiln_fail(err, KILN_INVALID_ARGUMENT,
                     "unknown model format: it is neither ONNX nor an AKG kernel description, which starts with '{'");
  }
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "the model is empty");
}

void import_parsed_description(kiln_graph *g, const json_t *description) {
  (tbe_describes(description) ? tbe_import : akg_import)(g, description);
}

kiln_status import_parse_description(struct span text, json_t **out, kiln_error *err) {
  skip_prefix(&text, BYTE_ORDER_MARK);
  TRY(check_is_json_object(text, err));
  return parse_json(text, out, err);
}

static kiln_status import_description(struct span text, kiln_graph *g, kiln_error *err) {
  json_t *description;
  TRY(import_parse_description(text, &description, err));
  import_parsed_description(g, description);
  json_decref(description);
  return kiln_graph_status(g, err);
}

kiln_status import_model(const struct model *model, const struct specialisation *fixed, struct imported *out,
                         kiln_error *err) {
  *out = (struct imported){.graph = kiln_graph_create()};
  if (!out->graph) return kiln_no_memory(err);
  kiln_status status =
      is_onnx(model->bytes) ? onnx_import(model, fixed, out, err) : import_description(model->bytes, out->graph, err);
  if (status != KILN_OK) imported_free(out);
  return status;
}

void imported_free(struct imported *imported) {
  kiln_graph_release(imported->graph);
  arena_free(&imported->arena);
  *imported = (struct imported){0};
}

size_t import_size_limit(struct span head) { return is_onnx(head) ? ONNX_MAX_BYTES : IMPORT_MAX_DESCRIPTION_BYTES; }

kiln_status import_external_files(struct model *model, const char *path, struct arena *arena, kiln_error *err) {
  return is_onnx(model->bytes) ? onnx_external_files(model, path, arena, err) : KILN_OK;
}
