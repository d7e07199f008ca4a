#include "serve/inference/scan.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "generate/decoder.h"
#include "import/import.h"
#include "serve/inference/triton_config.h"
#include "serve/net/text.h"

struct scan {
  struct arena *arena;
  model_files *found;
  kiln_error *err;
  // In a model's own folder.
  const char *model;
  struct triton_config config;
};

typedef kiln_status visitor(struct scan *scan, const char *path); // Is given each entry of a folder.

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
  bool added = name && path &&
               LIST_PUSH(scan->arena, scan->found, (struct model_file){name, path, version, scan->config.problem});
  return added ? KILN_OK : kiln_no_memory(scan->err);
}

static kiln_status add_file(struct scan *scan, const char *path) {
  const char *name = basename(path), *dot = strrchr(name, '.');
  return add(scan, dot && dot != name ? arena_printf(scan->arena, "%.*s", (int)(dot - name), name) : name, 1, path);
}

static kiln_status visit_folder(struct scan *scan, const char *folder, visitor *visit) {
  DIR *entries = opendir(folder);
  if (!entries) return kiln_fail_errno(scan->err, "cannot read %s", folder);
  const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
  kiln_status status = KILN_OK;
  for (const struct dirent *entry; status == KILN_OK && (entry = readdir(entries));) {
    if (entry->d_name[0] == '.') continue;
    const char *path = arena_printf(scan->arena, "%s%s%s", folder, separator, entry->d_name);
    status = path ? visit(scan, path) : kiln_no_memory(scan->err);
  }
  closedir(entries);
  return status;
}

static int compare_files(const void *left, const void *right) {
  const struct model_file *a = left, *b = right;
  int order = strcmp(a->name, b->name);
  if (!order) order = (a->version < b->version) - (a->version > b->version);
  return order ? order : strcmp(a->path, b->path);
}

static void sort_from(model_files *files, size_t first) {
  if (files->count > first) qsort(files->items + first, files->count - first, sizeof *files->items, compare_files);
}

// Takes `folder`/model.onnx or the like. Triton allows a folder of that name, with the model and its data inside.
static kiln_status add_version(struct scan *scan, const char *folder, int64_t version) {
  static const char *const usual_names[] = {"model.onnx", "model.kiln", "model.json"};
  const char *chosen = scan->config.file_name;
  for (size_t i = 0; i < (chosen ? 1 : COUNT_OF(usual_names)); i++) {
    const char *path = arena_printf(scan->arena, "%s/%s", folder, chosen ? chosen : usual_names[i]);
    if (path && is_folder(path)) path = arena_printf(scan->arena, "%s/model.onnx", path);
    if (!path) return kiln_no_memory(scan->err);
    if (lstat(path, &(struct stat){0}) == 0 && is_model(path)) TRY(add(scan, scan->model, version, path));
  }
  return KILN_OK;
}

static kiln_status visit_version(struct scan *scan, const char *path) {
  int64_t version;
  bool is_served = natural_from_text(basename(path), &version) && triton_config_allows(&scan->config, version);
  return is_served ? add_version(scan, path, version) : KILN_OK;
}

// Of the files from `first` on.
static void keep_latest(model_files *files, size_t first, int64_t version_count) {
  sort_from(files, first);
  for (size_t i = first + 1; i < files->count; i++) {
    if (files->items[i].version != files->items[i - 1].version && --version_count == 0) files->count = i;
  }
}

// Adds nothing unless the folder is a model's. If `may_be_bare`, its file need not be in a version's folder.
static kiln_status add_model_folder(struct scan scan, const char *folder, const char *name, bool may_be_bare) {
  size_t first = scan.found->count;
  if (!(scan.model = arena_string(scan.arena, name))) return kiln_no_memory(scan.err);
  TRY(triton_config_read(folder, scan.arena, &scan.config, scan.err));
  TRY(visit_folder(&scan, folder, visit_version));
  keep_latest(scan.found, first, scan.config.latest_count);
  if (scan.found->count == first && (may_be_bare || scan.config.path)) TRY(add_version(&scan, folder, 1));
  if (scan.found->count > first || !scan.config.path) return KILN_OK;
  if (!scan.config.problem) {
    scan.config.problem = arena_printf(scan.arena, "no version that %s allows has an ONNX model called %s",
                                       scan.config.path, scan.config.file_name ? scan.config.file_name : "model.onnx");
  }
  return add(&scan, scan.model, 1, scan.config.path);
}

static kiln_status visit_model(struct scan *scan, const char *path) {
  if (!is_folder(path)) return is_model(path) ? add_file(scan, path) : KILN_OK;
  kiln_error problem;
  if (add_model_folder((struct scan){scan->arena, scan->found, .err = &problem}, path, basename(path), true) !=
      KILN_OK) {
    log_line(LOG_WARNING, "%s", problem.message); // The other models are still served.
  }
  return KILN_OK;
}

static kiln_status scan_path(struct scan *scan, const char *path) {
  char whole[PATH_MAX];
  if (!realpath(path, whole)) return kiln_fail_errno(scan->err, "cannot read %s", path);
  if (!is_folder(path)) return add_file(scan, path);
  size_t count = scan->found->count;
  // A decoder that was exported to this folder is named after it.
  const char *exported = arena_printf(scan->arena, "%s/model.onnx", path);
  TRY(add_model_folder(*scan, path, basename(whole), exported && has_generation_config(exported)));
  return scan->found->count > count ? KILN_OK : visit_folder(scan, path, visit_model);
}

// Of sorted files that claim one name and version, one stays, and says so.
static kiln_status merge_rivals(model_files *files, struct arena *arena, kiln_error *err) {
  size_t count = 0;
  for (size_t i = 0; i < files->count; i++) {
    struct model_file *file = &files->items[i], *last = count ? &files->items[count - 1] : NULL;
    if (!last || last->version != file->version || strcmp(last->name, file->name) != 0) {
      files->items[count++] = *file;
    } else if (!(last->problem = arena_printf(arena, "both %s and %s claim this name", last->path, file->path))) {
      return kiln_no_memory(err);
    }
  }
  files->count = count;
  return KILN_OK;
}

kiln_status scan_models(const char *const *paths, size_t path_count, struct arena *arena, model_files *out,
                        kiln_error *err) {
  *out = (model_files){0};
  for (size_t i = 0; i < path_count; i++) TRY(scan_path(&(struct scan){arena, out, .err = err}, paths[i]));
  sort_from(out, 0);
  return merge_rivals(out, arena, err);
}
