// Reads a model into a graph.
//
// A graph has fixed ranks and axes, and sizes that follow from its inputs' sizes. A model may leave more than that to
// each call. It is then imported once for each set of the facts that it turns out to need.
#ifndef KILN_IMPORT_IMPORT_H
#define KILN_IMPORT_IMPORT_H

#include "base/bytes.h"
#include "graph/graph.h"

enum {
  IMPORT_MAX_DESCRIPTION_BYTES = 64 << 20,
  IMPORT_MAX_NESTING = 128,
  IMPORT_MAX_FIXED_ELEMENTS = 64, // In an input whose values are fixed.
};

struct external_file {
  const char *location; // As the model names it.
  const char *path;
  struct span bytes;
};

struct declared_port;

// Changes a model's signature while it is imported. Only ONNX models heed it.
struct rewrite {
  const char *name; // Stands for it in cache keys.
  // Gives what the model sees as input `number` of `ports`, in place of a plain input.
  node *(*make_input)(kiln_graph *g, const struct declared_port *ports, size_t count, size_t number);
  void (*finish)(kiln_graph *g); // Once the graph has its outputs.
};

struct model {
  struct span bytes;
  struct external_file *files; // Those that import_external_files() lists, with their bytes.
  size_t file_count;
  const struct rewrite *rewrite; // May be NULL.
};

// What must be known of one input before there can be a graph. A zeroed one is nothing.
struct input_need {
  bool rank;
  axis_set sizes; // Along these axes.
  bool values;    // And so its whole shape.
};

static inline bool needs_anything(const struct input_need *need) { return need->rank || need->sizes || need->values; }
static inline bool needs_size(const struct input_need *need, int axis) {
  return need->values || has_axis(need->sizes, axis);
}

// The facts of one call. Only those that `needs` names are read, so the graph serves every call that agrees in them.
struct specialisation {
  const struct input_need *needs; // One for each input.
  const kiln_tensor *inputs;      // Likewise. They may be strided. `data` may be NULL unless values are needed.
};

// An input or an output, as the model declares it.
struct declared_port {
  const char *name;
  kiln_dtype dtype;
  int rank;                              // -1 if unknown.
  int64_t shape[KILN_MAX_RANK];          // -1 where each call decides.
  const char *shape_text[KILN_MAX_RANK]; // Never NULL below `rank`.
};

// Either a graph, or what it takes to get one. A zeroed one is empty.
struct imported {
  kiln_graph *graph;

  // The rest is set when `graph` is NULL. A graph imported later has these inputs and outputs, in this order.
  struct declared_port *inputs, *outputs;
  size_t input_count, output_count;
  struct input_need *needs; // One for each input: all that was given, and more.
  struct arena arena;
};

// Tells the format from the content. `fixed` may be NULL. Where no graph comes back, import again with out->needs; that
// may bring further needs to light. The graph borrows the bytes of the model and its files, but nothing of `fixed`, and
// does not check that a call's values are the fixed ones. On success the caller ends *out with imported_free().
kiln_status import_model(const struct model *model, const struct specialisation *fixed, struct imported *out,
                         kiln_error *err);
void imported_free(struct imported *imported); // Set `graph` to NULL first to keep it.

// Parses the text of an AKG or TBE description. The caller ends *out with json_decref().
struct json_t;
kiln_status import_parse_description(struct span text, struct json_t **out, kiln_error *err);
// Builds it in `g`, an empty graph, which keeps any error.
void import_parsed_description(kiln_graph *g, const struct json_t *description);

// The most bytes that a model which starts with `head` may have.
size_t import_size_limit(struct span head);

// Lists in `model`, each once and in `arena`, the other files that it names, and leaves their bytes to the caller.
// `path` is the model's own, or NULL for one that is not a file, which may name none.
kiln_status import_external_files(struct model *model, const char *path, struct arena *arena, kiln_error *err);

#endif
