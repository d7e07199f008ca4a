#include "serve/inference/repository.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/module.h"
#include "serve/net/text.h"

enum { MAX_STARTERS = 4, MAX_SPECIALISATIONS = 4 }; // Each holds a whole model, and all share the compiler processes.

static void lock(struct repository *r) { pthread_mutex_lock(&r->mutex); }
static void unlock(struct repository *r) { pthread_mutex_unlock(&r->mutex); }

// ---- The table. The caller holds the lock ----

static struct served_model *model_named(const struct repository *r, const char *name) {
  return table_get(&r->by_name, name, strlen(name));
}

static struct served_model *add_model(struct repository *r, const char *name) {
  struct served_model *model = model_named(r, name);
  if (model) return model;
  if (!(model = ARENA_NEW(&r->arena, struct served_model, 1)) || !(model->name = arena_string(&r->arena, name)))
    return NULL;
  pthread_mutex_init(&model->changing, NULL);
  return LIST_PUSH(&r->arena, &r->models, model) && table_put(&r->by_name, &r->arena, name, strlen(name), model) ? model
                                                                                                                 : NULL;
}

// Finds the file's version, or adds it as unloaded. NULL when memory runs out.
static struct model_version *add_version(struct repository *r, const struct model_file *file) {
  struct served_model *model = add_model(r, file->name);
  if (!model) return NULL;
  struct model_version **place = &model->highest;
  while (*place && (*place)->number > file->version) place = &(*place)->lower;
  if (!*place || (*place)->number != file->version) {
    struct model_version *version = ARENA_NEW(&r->arena, struct model_version, 1);
    if (!version) return NULL;
    *version = (struct model_version){.name = model->name, .number = file->version, .pace = 1, .lower = *place};
    snprintf(version->text, sizeof version->text, "%" PRId64, file->version);
    *place = version;
  }
  if ((*place)->state == VERSION_REMOVED) (*place)->state = VERSION_UNLOADED;
  if (!model->usual) model->usual = *place;
  return *place;
}

static bool is_version(const struct model_version *version, const char *text) {
  int64_t number;
  return version->state != VERSION_REMOVED &&
         (!*text || (natural_from_text(text, &number) && number == version->number));
}

static kiln_status not_found(const struct served_model *model, const char *name, const char *version, kiln_error *err) {
  if (!model || !*version) return kiln_fail(err, KILN_NOT_FOUND, "there is no model '%.200s'", name);
  return kiln_fail(err, KILN_NOT_FOUND, "model '%.200s' has no version '%.64s'", name, version);
}

static const char *reason_of(const struct model_version *version) {
  static const char *const reasons[] = {[VERSION_UNLOADED] = "unloaded",
                                        [VERSION_LOADING] = "still loading",
                                        [VERSION_FAILED] = "out of memory",
                                        [VERSION_READY] = ""};
  return version->state == VERSION_FAILED && version->reason ? version->reason : reasons[version->state];
}

// ---- Looking ----

kiln_status repository_find(struct repository *repository, const char *name, const char *version,
                            struct model_version **found, kiln_module **module, kiln_error *err) {
  lock(repository);
  const struct served_model *model = model_named(repository, name);
  struct model_version *chosen = !model ? NULL : *version ? model->highest : model->usual;
  while (chosen && !is_version(chosen, version)) chosen = *version ? chosen->lower : NULL;
  *found = chosen;
  *module = chosen && chosen->module ? module_retain(chosen->module) : NULL;
  kiln_status status = KILN_OK;
  if (!chosen) {
    status = not_found(model, name, version, err);
  } else if (!*module) {
    status = kiln_fail(err, KILN_UNAVAILABLE, "model '%.200s' is not ready: %s", name, reason_of(chosen));
  }
  unlock(repository);
  return status;
}

static bool list_versions(const struct served_model *model, const char *text, struct arena *arena, version_views *out) {
  for (struct model_version *version = model->highest; version; version = version->lower) {
    if (!is_version(version, text)) continue;
    struct version_view view = {version, version->state, arena_string(arena, reason_of(version))};
    if (!view.reason || !LIST_PUSH(arena, out, view)) return false;
  }
  return true;
}

kiln_status repository_list(struct repository *repository, const char *name, const char *version, struct arena *arena,
                            version_views *out, kiln_error *err) {
  *out = (version_views){0};
  lock(repository);
  const struct served_model *model = model_named(repository, name);
  bool listed = !model || list_versions(model, version, arena, out);
  for (size_t i = 0; !*name && listed && i < repository->models.count; i++) {
    listed = list_versions(repository->models.items[i], version, arena, out);
  }
  unlock(repository);
  if (!listed) return kiln_no_memory(err);
  return out->count || !*name ? KILN_OK : not_found(model, name, version, err);
}

// ---- Changing. The caller holds the model's `changing` ----

static void unload_version(struct repository *r, struct model_version *version, enum version_state state) {
  lock(r);
  kiln_module *old = version->module;
  version->module = NULL;
  if (version->state != VERSION_REMOVED) version->state = state;
  unlock(r);
  kiln_module_release(old);
}

static kiln_status load_version(struct repository *r, struct served_model *model, const struct model_file *file,
                                bool is_highest, kiln_error *err) {
  lock(r);
  struct model_version *version = add_version(r, file);
  if (version && !version->module) version->state = VERSION_LOADING;
  // An older version goes on serving meanwhile, but never stands in for one that has not been served yet.
  if (version && is_highest && !model->usual->module) model->usual = version;
  unlock(r);
  if (!version) return kiln_no_memory(err);

  kiln_module *module = NULL;
  kiln_status status = file->problem ? kiln_fail(err, KILN_INVALID_ARGUMENT, "%s", file->problem)
                                     : load_warm(r->budget, file->path, &module, err);
  if (status != KILN_OK) make_utf8(err->message);
  lock(r);
  kiln_module *old = module ? version->module : NULL;
  if (module) {
    version->module = module;
    version->pace = 1;
    version->is_onnx = strcasestr(basename(file->path), ".onnx");
    if (is_highest) model->usual = version;

  } else {
    free(version->reason);
    version->reason = strdup(err->message);
  }
  version->state = version->module ? VERSION_READY : VERSION_FAILED;
  unlock(r);
  kiln_module_release(old);
  if (status != KILN_OK)
    return kiln_wrap(err, status, "model '%.200s' version %s cannot be loaded", model->name, version->text);
  log_line(LOG_WARNING, "model '%s' version %s is ready", model->name, version->text);
  return KILN_OK;
}

static bool has_version(const model_files *files, int64_t number) {
  for (size_t i = 0; i < files->count; i++) {
    if (files->items[i].version == number) return true;
  }
  return false;
}

// Those whose files have gone, but for one that has no successor.
static void remove_other_versions(struct repository *r, struct served_model *model, const model_files *files) {
  lock(r);
  for (struct model_version *version = model->highest; version; version = version->lower) {
    if (version == model->usual || has_version(files, version->number)) continue;
    unlock(r);
    unload_version(r, version, VERSION_REMOVED);
    lock(r);
  }
  unlock(r);
}

static model_files files_named(const model_files *all, const char *name) {
  model_files found = {0};
  for (size_t i = 0; i < all->count; i++) {
    if (strcmp(all->items[i].name, name) == 0 && !found.count++) found.items = &all->items[i];
  }
  return found;
}

// Reports the first failure in *err, if that is not NULL, and logs the others.
static kiln_status load_files(struct repository *r, struct served_model *model, const model_files *files,
                              kiln_error *err) {
  kiln_status first_failure = KILN_OK;
  for (size_t i = 0; i < files->count; i++) {
    kiln_error problem;
    if (load_version(r, model, &files->items[i], i == 0, &problem) == KILN_OK) continue;
    if (err && first_failure == KILN_OK) {
      *err = problem;
      first_failure = problem.status;
    } else {
      log_line(LOG_WARNING, "%s", problem.message);
    }
  }
  remove_other_versions(r, model, files);
  malloc_trim(0); // Importing and planning leave much behind.
  return first_failure;
}

// ---- For clients ----

static kiln_status rescan(struct repository *r, struct arena *arena, model_files *files, kiln_error *err) {
  TRY(scan_models(r->options.paths, r->options.path_count, arena, files, err));
  bool added = true;
  lock(r);
  for (size_t i = 0; added && i < files->count; i++) added = add_version(r, &files->items[i]);
  unlock(r);
  return added ? KILN_OK : kiln_no_memory(err);
}

kiln_status repository_refresh(struct repository *repository, kiln_error *err) {
  struct arena arena = {0};
  kiln_status status = rescan(repository, &arena, &(model_files){0}, err);
  arena_free(&arena);
  return status;
}

// NULL if there is no such model. The caller unlocks its `changing`.
static struct served_model *begin_change(struct repository *r, const char *name) {
  lock(r);
  struct served_model *model = model_named(r, name);
  unlock(r);
  if (model) pthread_mutex_lock(&model->changing);
  return model;
}

kiln_status repository_load(struct repository *repository, const char *name, kiln_error *err) {
  TRY(repository_refresh(repository, err));
  struct served_model *model = begin_change(repository, name);
  if (!model) return not_found(NULL, name, "", err);
  struct arena arena = {0};
  model_files all;
  kiln_status status = rescan(repository, &arena, &all, err); // Another load may have kept this one waiting.
  model_files files = files_named(&all, name);
  if (status == KILN_OK && !files.count)
    status = kiln_fail(err, KILN_NOT_FOUND, "model '%.200s' has no file now", name);
  if (status == KILN_OK) {
    model->awaits_first_load = false;
    status = load_files(repository, model, &files, err);
  }
  pthread_mutex_unlock(&model->changing);
  arena_free(&arena);
  return status;
}

kiln_status repository_unload(struct repository *repository, const char *name, kiln_error *err) {
  struct served_model *model = begin_change(repository, name);
  if (!model) return not_found(NULL, name, "", err);
  model->awaits_first_load = false;
  lock(repository);
  for (struct model_version *version = model->highest; version; version = version->lower) {
    unlock(repository);
    unload_version(repository, version, VERSION_UNLOADED);
    lock(repository);
  }
  unlock(repository);
  pthread_mutex_unlock(&model->changing);
  return KILN_OK;
}

// ---- From first to last ----

static void leave_starting(struct repository *r) {
  if (--r->starters == 0) net_set_ready(r->server, true);
}

static void load_first_models(struct work_item *item) {
  struct repository *r = ((struct starter *)item)->repository;
  for (size_t i; (i = r->next_first_file++) < r->first_files.count && !net_stopping(r->server);) {
    const struct model_file *file = &r->first_files.items[i];
    if (i && strcmp(file[-1].name, file->name) == 0) continue;
    struct served_model *model = begin_change(r, file->name);
    model_files files = files_named(&r->first_files, file->name);
    if (model->awaits_first_load) load_files(r, model, &files, NULL);
    pthread_mutex_unlock(&model->changing);
  }
  leave_starting(r);
}

kiln_status repository_start(struct repository *repository, kiln_error *err) {
  kiln_status status = KILN_OK;
  net_set_ready(repository->server, false);
  repository->starters = 1;
  for (size_t i = 0; status == KILN_OK && i < smaller(MAX_STARTERS, repository->models.count); i++) {
    repository->starters++;
    status = work_submit(net_work(repository->server), &repository->starter.item, err);
    if (status != KILN_OK) repository->starters--;
  }
  leave_starting(repository);
  return status;
}

kiln_status repository_create(struct net_server *server, const struct inference_options *options,
                              struct repository **out, kiln_error *err) {
  struct repository *r = *out = malloc(sizeof *r);
  if (!r) return kiln_no_memory(err);
  *r = (struct repository){.server = server,
                           .budget = net_budget(server),
                           .options = *options,
                           .starter = {{load_first_models, WORK_WAITS}, r}};
  pthread_mutex_init(&r->mutex, NULL);
  sem_init(&r->specialisations, 0, MAX_SPECIALISATIONS);
  TRY(rescan(r, &r->arena, &r->first_files, err));
  if (options->path_count && !r->models.count && !options->allows_control) {
    return kiln_fail(err, KILN_NOT_FOUND, "%s holds no model: expected NAME.onnx, NAME/VERSION/model.onnx or the like",
                     options->paths[0]);
  }
  for (size_t i = 0; i < r->models.count; i++) {
    r->models.items[i]->awaits_first_load = true;
    for (struct model_version *version = r->models.items[i]->highest; version; version = version->lower) {
      version->state = VERSION_LOADING;
    }
  }
  return KILN_OK;
}

bool inference_is_starting(const struct repository *repository) { return repository->starters; }

void inference_release(struct repository *repository) {
  if (!repository) return;
  for (size_t i = 0; i < repository->models.count; i++) {
    for (struct model_version *version = repository->models.items[i]->highest; version; version = version->lower) {
      kiln_module_release(version->module);
      free(version->reason);
    }
    pthread_mutex_destroy(&repository->models.items[i]->changing);
  }
  sem_destroy(&repository->specialisations);
  pthread_mutex_destroy(&repository->mutex);
  arena_free(&repository->arena);
  free(repository);
}
