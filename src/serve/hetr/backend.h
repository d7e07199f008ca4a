// What a client has built: its computations and their variables. One thread at a time may use a backend.
#ifndef KILN_SERVE_HETR_BACKEND_H
#define KILN_SERVE_HETR_BACKEND_H

#include "import/hetr/hetr.h"
#include "ranks/ranks.h"
#include "serve/hetr/feeding.h"
#include "serve/net/rpc.h"

enum { NO_GPU = -1 };

struct variable {
  kiln_tensor type;
  struct held contents; // Nothing, until some computation needs it.
};

struct computation {
  struct hetr_program program; // Its arena holds all the arrays below.
  kiln_module **modules;       // One for each stage, or NULL.
  struct variable **variables; // One for each slot, or NULL.
  size_t charged;
  int gpu; // That it runs on, or NO_GPU. Variables stay on the host.

  struct held *slots;   // During a run: what is not in a variable yet. Data with no block is another rank's message.
  kiln_tensor *tensors; // Room for any stage's inputs and outputs.
  double seconds;       // The least that a run has taken.

  bool has_results;
  struct block **results; // One for each return, or NULL.
  Hetr__Reply reply;      // Points into them.

  bool is_shared; // With other ranks.
  bool out_of_step;
  uint64_t channel, runs;
};

struct backend {
  struct feeder *feeder;
  struct ranks *ranks;
  uint64_t identity; // The same on every rank.
  uint64_t seed, draws;
  int gpu;                                 // For the computations to come.
  LIST(struct computation *) computations; // By id. NULL where the upload failed.
  struct table variables_by_key;
  LIST(struct variable *) variables;
  struct arena arena;
};

// ---- backend.c ----

// Has later computations run on the device of a transformer's type, such as "cpu0" or "gpu1".
kiln_status backend_choose_device(struct backend *backend, const char *type, kiln_error *err);
// Takes the next id, which backend_compile() may then fill.
kiln_status backend_take_id(struct backend *backend, int32_t *out, kiln_error *err);
kiln_status backend_compile(struct backend *backend, int32_t id, const Hetr__ComputationRequest *const *parts,
                            size_t part_count, kiln_error *err);
// NULL if there is none.
struct computation *backend_find(const struct backend *backend, int32_t id);
// Drops every computation and variable.
void backend_clear(struct backend *backend);
// Leaves it empty, and gives what it held.
struct backend backend_take(struct backend *backend);

// ---- run.c ----

// As in struct work_item.
double computation_estimate(const struct computation *computation, const Hetr__FeedInputRequest *request);
// A run that fails changes no variable and no result. `source` holds the request.
kiln_status computation_run(struct backend *backend, struct computation *computation,
                            const Hetr__FeedInputRequest *request, struct block *source, struct rpc *rpc,
                            kiln_error *err);
// For when the ranks may no longer agree on which run is next. Every later one fails, on all of them.
void computation_break_step(struct backend *backend, struct computation *computation);

#endif
