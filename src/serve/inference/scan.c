#include "serve/inference/scan.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "generate/decoder.h"
#include "import/import.h"
#include "serve/net/text.h"

struct scan {
  struct arena *arena;
  model_files *found;
  kiln_error *err;
};

// Is given each entry of a folder. `model` is the name of the model that the folder stands for, if it does.
typedef kiln_status visitor(struct scan *scan, const char *path, const char *entry, const char *model);

static bool is_folder(const char *path) {
  struct stat file;
  return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

// A model's folder often holds other JSON, such as a tokenizer's.
static bool is_description(const char *path) {
  struct file_contents file;
  if (file_read(path, IMPORT_MAX_DESCRIPTION_BYTES, &file, NULL) != KILN_OK) return false;
  bool found = strstr(file.bytes.data, "\"op_desc\"") || strstr(file.bytes.data, "\"op_list\"");
  file_release(&file);
  return found;
}

static bool is_model(const char *path) {
  const char *extension = strrchr(basename(path), '.');
  struct stat file;
  if (!extension || (stat(path, &file) == 0 && !S_ISREG(file.st_mode))) return false;
  if (strcasecmp(extension, ".onnx") == 0 || strcasecmp(extension, ".kiln") == 0) return true;
  return (strcasecmp(extension, ".json") == 0 || strcasecmp(extension, ".info") == 0) && is_description(path);
}

static kiln_status add(struct scan *scan, const char *name, int64_t version, const char *path) {
  if (name && !is_utf8(name)) {
    log_line(LOG_WARNING, "a model is left out, since its name is not UTF-8");
    return KILN_OK;
  }
  bool added = name && path && LIST_PUSH(scan->arena, scan->found, (struct model_file){name, path, version});
  return added ? KILN_OK : kiln_no_memory(scan->err);
}

static kiln_status add_file(struct scan *scan, const char *path) {
  const char *name = basename(path), *dot = strrchr(name, '.');
  return add(scan, dot && dot != name ? arena_printf(scan->arena, "%.*s", (int)(dot - name), name) : name, 1, path);
}

static kiln_status visit_folder(struct scan *scan, const char *folder, visitor *visit, const char *model) {
  DIR *entries = opendir(folder);
  if (!entries) return kiln_fail_errno(scan->err, "cannot read %s", folder);
  const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
  kiln_status status = KILN_OK;
  for (const struct dirent *entry; status == KILN_OK && (entry = readdir(entries));) {
    if (entry->d_name[0] == '.') continue;
    const char *path = arena_printf(scan->arena, "%s%s%s", folder, separator, entry->d_name);
    status = path ? visit(scan, path, basename(path), model) : kiln_no_memory(scan->err);
  }
  closedir(entries);
  return status;
}

// Takes `folder`/model.onnx or the like.
static kiln_status add_version(struct scan *scan, const char *folder, const char *model, int64_t version) {
  static const char *const names[] = {"model.onnx", "model.onnx/model.onnx", "model.kiln", "model.json"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *path = arena_printf(scan->arena, "%s/%s", folder, names[i]);
    if (!path) return kiln_no_memory(scan->err);
    if (lstat(path, &(struct stat){0}) == 0 && is_model(path)) TRY(add(scan, model, version, path));
  }
  return KILN_OK;
}

static kiln_status visit_version(struct scan *scan, const char *path, const char *entry, const char *model) {
  int64_t version;
  return natural_from_text(entry, &version) ? add_version(scan, path, model, version) : KILN_OK;
}

static kiln_status visit_model(struct scan *scan, const char *path, const char *entry, const char *unused) {
  (void)unused;
  if (!is_folder(path)) return is_model(path) ? add_file(scan, path) : KILN_OK;
  size_t count = scan->found->count;
  kiln_error problem;
  kiln_status status = visit_folder(&(struct scan){scan->arena, scan->found, &problem}, path, visit_version, entry);
  if (status != KILN_OK) log_line(LOG_WARNING, "%s", problem.message); // The other models are still served.
  return scan->found->count > count ? KILN_OK : add_version(scan, path, entry, 1);
}

static kiln_status scan_path(struct scan *scan, const char *path) {
  char whole[PATH_MAX];
  if (!realpath(path, whole)) return kiln_fail_errno(scan->err, "cannot read %s", path);
  if (!is_folder(path)) return add_file(scan, path);
  size_t count = scan->found->count;
  TRY(visit_folder(scan, path, visit_version, arena_string(scan->arena, basename(whole))));
  // A decoder that was exported to this folder is named after it.
  const char *exported = arena_printf(scan->arena, "%s/model.onnx", path);
  if (scan->found->count == count && exported && has_generation_config(exported))
    TRY(add_version(scan, path, arena_string(scan->arena, basename(whole)), 1));
  return scan->found->count > count ? KILN_OK : visit_folder(scan, path, visit_model, NULL);
}

static int compare_files(const void *left, const void *right) {
  const struct model_file *a = left, *b = right;
  int order = strcmp(a->name, b->name);
  if (!order) order = (a->version < b->version) - (a->version > b->version);
  return order ? order : strcmp(a->path, b->path);
}

kiln_status scan_models(const char *const *paths, size_t path_count, struct arena *arena, model_files *out,
                        kiln_error *err) {
  *out = (model_files){0};
  for (size_t i = 0; i < path_count; i++) TRY(scan_path(&(struct scan){arena, out, err}, paths[i]));
  if (out->count) qsort(out->items, out->count, sizeof *out->items, compare_files);
  return KILN_OK;
}
