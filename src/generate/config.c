// What Hugging Face's files say of a decoder.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "generate/decoder.h"
#include "import/json.h"

static kiln_status read_stop_tokens(kiln_decoder *d, const json_t *config, kiln_error *err) {
  const json_t *ids = json_object_get(config, "eos_token_id");
  if (!ids || json_is_null(ids)) return KILN_OK;
  size_t count = json_is_array(ids) ? json_array_size(ids) : 1;
  int64_t *tokens = ARENA_NEW(&d->arena, int64_t, count);
  if (!tokens) return kiln_no_memory(err);
  for (size_t i = 0; i < count; i++) {
    const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
    if (!json_is_integer(id))
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "eos_token_id must be an integer or a list of integers");
    tokens[i] = json_integer_value(id);
  }
  d->info.stop_tokens = tokens;
  d->info.stop_count = count;
  return KILN_OK;
}

static void read_positions(kiln_decoder *d, const json_t *config) {
  static const char *const keys[] = {"max_position_embeddings", "n_positions"};
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    int64_t positions = json_integer_value(json_object_get(config, keys[i]));
    if (positions > 0 && positions < d->info.positions) d->info.positions = positions;
  }
}

static kiln_status read_text(kiln_decoder *d, struct span text, kiln_error *err) {
  json_t *config;
  size_t mark = byte_order_mark_size(text.data);
  TRY(parse_json((struct span){(const char *)text.data + mark, text.size - mark}, &config, err));
  read_positions(d, config);
  kiln_status status = json_is_object(config) ? read_stop_tokens(d, config, err)
                                              : kiln_fail(err, KILN_INVALID_ARGUMENT, "expected a JSON object");
  json_decref(config);
  return status;
}

static kiln_status read_file(kiln_decoder *d, const char *path, kiln_error *err) {
  if (!path) return kiln_no_memory(err);
  struct file_contents file;
  kiln_error failure;
  kiln_status status = file_read(path, IMPORT_MAX_DESCRIPTION_BYTES, &file, &failure);
  if (status == KILN_NOT_FOUND) return KILN_OK;
  if (status != KILN_OK) return kiln_fail(err, status, "%s", failure.message);
  status = read_text(d, file.bytes, err);
  file_release(&file);
  return status == KILN_OK ? status : kiln_wrap(err, status, "%s", path);
}

// How much of the model's path names each folder to look in. The hub's repositories keep their exports in onnx/, and
// these files one folder up. The nearer folder comes last.
static int list_folders(const char *model_path, int lengths[2]) {
  const char *name = strrchr(model_path, '/');
  int folder = name ? (int)(name + 1 - model_path) : 0, parent = folder - (int)strlen("onnx/"), count = 0;
  if (parent >= 0 && strncmp(model_path + parent, "onnx/", strlen("onnx/")) == 0 &&
      (!parent || model_path[parent - 1] == '/'))
    lengths[count++] = parent;
  lengths[count++] = folder;
  return count;
}

bool has_generation_config(const char *model_path) {
  int folders[2];
  for (int i = list_folders(model_path, folders); i-- > 0;) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*sgeneration_config.json", folders[i], model_path);
    if (access(path, F_OK) == 0) return true;
  }
  return false;
}

kiln_status read_decoder_config(kiln_decoder *d, const char *model_path, kiln_error *err) {
  int folders[2], count = list_folders(model_path, folders);
  // What is read later wins.
  for (int i = 0; i < count; i++)
    TRY(read_file(d, arena_printf(&d->arena, "%.*sconfig.json", folders[i], model_path), err));
  for (int i = 0; i < count; i++)
    TRY(read_file(d, arena_printf(&d->arena, "%.*sgeneration_config.json", folders[i], model_path), err));
  return KILN_OK;
}
