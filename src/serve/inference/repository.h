// The models that are served, and their loading and unloading. Thread-safe.
#ifndef KILN_SERVE_INFERENCE_REPOSITORY_H
#define KILN_SERVE_INFERENCE_REPOSITORY_H

#include <pthread.h>
#include <semaphore.h>

#include "base/table.h"
#include "serve/inference/inference.h"
#include "serve/inference/scan.h"
#include "serve/inference/statistics.h"

enum version_state {
  VERSION_UNLOADED,
  VERSION_LOADING,
  VERSION_FAILED,
  VERSION_READY,
  VERSION_REMOVED, // Its file has gone, and nobody is told of it.
};

// Models and versions last as long as the repository, so their counts outlive a reload.
struct model_version {
  const char *name; // The model's.
  int64_t number;
  char text[24];
  struct statistics statistics;
  _Atomic double pace; // How long its calls take, over what their size suggests.
  atomic_bool is_onnx;

  // Under the repository's mutex.
  enum version_state state;
  kiln_module *module;         // Exactly if it is ready.
  char *reason;                // Why it failed, unless memory ran out.
  struct model_version *lower; // The next of its model.
};

struct served_model {
  const char *name;
  pthread_mutex_t changing; // Held throughout a load or an unload.
  bool awaits_first_load;   // Under that.
  // Under the repository's mutex. `usual` takes the requests that name no version.
  struct model_version *highest, *usual;
};

struct starter {
  struct work_item item;
  struct repository *repository;
};

struct repository {
  struct net_server *server;
  struct budget *budget;
  struct inference_options options;
  model_files first_files;
  atomic_size_t next_first_file;
  struct starter starter;
  atomic_int starters;
  sem_t specialisations; // How many more may begin.

  pthread_mutex_t mutex; // Never held for long.
  struct arena arena;
  struct table by_name;
  LIST(struct served_model *) models;
};

kiln_status repository_create(struct net_server *server, const struct inference_options *options,
                              struct repository **out, kiln_error *err);
kiln_status repository_start(struct repository *repository, kiln_error *err); // Begins to load the models.

// An empty `version` means the usual one. Sets *found if the version exists, and succeeds if it is ready too. The
// caller then ends *module with kiln_module_release().
kiln_status repository_find(struct repository *repository, const char *name, const char *version,
                            struct model_version **found, kiln_module **module, kiln_error *err);

// A version as it was at one moment.
struct version_view {
  struct model_version *version;
  enum version_state state;
  const char *reason; // Empty if it is ready.
};

typedef LIST(struct version_view) version_views;

// An empty `name` or `version` means all. It is KILN_NOT_FOUND if one is given and matches nothing.
kiln_status repository_list(struct repository *repository, const char *name, const char *version, struct arena *arena,
                            version_views *out, kiln_error *err);

// These block. A name only ever selects among the files that a scan finds, and is never part of a path.
kiln_status repository_refresh(struct repository *repository, kiln_error *err); // Notices new files.
// Requests go to the old module until the new one is warm, and for good if it fails to load.
kiln_status repository_load(struct repository *repository, const char *name, kiln_error *err);
kiln_status repository_unload(struct repository *repository, const char *name, kiln_error *err);

// Loads a model's file, and calls it once so that no client meets cold pages.
kiln_status load_warm(struct budget *budget, const char *path, kiln_module **out, kiln_error *err);

#endif
