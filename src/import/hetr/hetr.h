// Reads a HeTr computation, as nGraph-python's client uploads it, for one of the ranks that run it.
//
// A module cannot wait for another process, so the computation becomes a series of stages, with messages between them.
// No stage writes to a variable. The last gives their new contents, so a run that fails anywhere changes none.
#ifndef KILN_IMPORT_HETR_HETR_H
#define KILN_IMPORT_HETR_HETR_H

#include "graph/graph.h"
#include "hetr.pb-c.h"

#define HETR_NO_SLOT SIZE_MAX
enum { HETR_MAX_UUID_BYTES = 64 };

enum hetr_slot_kind {
  HETR_SLOT_PASSING, // Written by a stage or received, in each run.
  HETR_SLOT_VARIABLE,
  HETR_SLOT_PLACEHOLDER, // Outlasts a run, as a variable does.
  HETR_SLOT_SEED,        // A uint64 that must be new in each run.
};

// A tensor that stages read or write.
struct hetr_slot {
  enum hetr_slot_kind kind;
  kiln_tensor type; // With no data.
  // The rest is for variables and placeholders.
  const char *name;
  struct span uuid;
  kiln_tensor initial; // To be converted and broadcast. Its data is NULL for zeros, and need not be aligned.
};

// A slot that goes to a peer or comes from one. Both ends have the same label, which is unique in a run.
struct hetr_transfer {
  size_t slot;
  int peer;
  uint64_t label;
};

typedef LIST(size_t) hetr_slot_list;
typedef LIST(struct hetr_transfer) hetr_transfer_list;

// Call the graph, start the sends, then wait for the receives.
struct hetr_stage {
  kiln_graph *graph; // NULL if there is nothing to compute.
  hetr_slot_list inputs, outputs;
  hetr_transfer_list sends, receives;
};

// After a run that succeeds, the slot `contents` becomes those of the slot `variable`.
struct hetr_update {
  size_t variable, contents;
};

struct hetr_print {
  size_t slot;
  const char *prefix;
};

// A zeroed one is empty.
struct hetr_program {
  LIST(struct hetr_slot) slots;
  LIST(struct hetr_stage) stages; // The last has no transfers.
  hetr_slot_list feeds;           // One for each placeholder.
  hetr_slot_list results;         // One for each return: HETR_NO_SLOT if it has no value.
  LIST(struct hetr_update) updates;
  LIST(struct hetr_print) prints;
  uint64_t fingerprint; // The same on every rank that is given this graph.
  kiln_graph *whole;    // What the stages were cut from.
  struct arena arena;
};

struct hetr_upload {
  const Hetr__ComputationRequest *const *parts; // From protobuf_unpack().
  size_t part_count;
  int rank, rank_count;
};

// The graphs and the initial values borrow the upload. The caller ends *out with hetr_program_free(), even on failure.
kiln_status hetr_import(const struct hetr_upload *upload, struct hetr_program *out, kiln_error *err);
// Keeps the rest, which is all that running the compiled stages takes.
void hetr_program_drop_graphs(struct hetr_program *program);
void hetr_program_free(struct hetr_program *program);

// ---- values.c ----

// Each describes a value where it lies in its message, so the data need not be aligned.
kiln_status hetr_read_tensor(const Hetr__Tensor *tensor, kiln_tensor *out, kiln_error *err);
kiln_status hetr_read_scalar(const Hetr__Scalar *scalar, kiln_tensor *out, kiln_error *err);
kiln_status hetr_read_dtype(Hetr__Dtype wire, kiln_dtype *out, kiln_error *err);
// For a type that hetr_read_dtype() gives.
Hetr__Dtype hetr_wire_dtype(kiln_dtype dtype);

#endif
