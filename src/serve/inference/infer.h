// One inference request, whichever protocol carries it.
#ifndef KILN_SERVE_INFERENCE_INFER_H
#define KILN_SERVE_INFERENCE_INFER_H

#include "serve/inference/repository.h"

// Converts a list of `count` numbers to a tensor's elements. It may write 8 bytes past them.
typedef kiln_status list_reader(struct span list, const kiln_tensor *tensor, size_t count, kiln_error *err);

struct given_input {
  const char *name, *datatype;
  const int64_t *shape;
  size_t rank;
  struct span data;       // In the request's block.
  list_reader *read_list; // NULL if the data is raw.
};

struct wanted_output {
  const char *name;
  bool as_text;
  // Set before the reply is written.
  const kiln_tensor *tensor;
  struct block *block;
};

struct infer;

// How a protocol reads a request and writes its reply.
struct dialect {
  // Fills in what the client asked for, having called infer_find_model().
  kiln_status (*read)(struct infer *infer, kiln_error *err);
  kiln_status (*write)(struct infer *infer, struct reply *reply, kiln_error *err);
  // Sends the reply, which it takes over, or the failure if `err` is not NULL.
  void (*answer)(struct infer *infer, struct reply *reply, const kiln_error *err);
  bool streams; // A request may have several replies.
};

struct infer {
  struct rpc *rpc;
  struct repository *repository;
  const struct dialect *dialect;
  struct decoded request;

  // What the client asked for. Without `wanted`, it gets every output.
  const char *id;
  struct given_input *given;
  struct wanted_output *wanted;
  size_t given_count, wanted_count;
  bool all_as_text;

  struct model_version *version;
  kiln_module *module, *runner; // They differ if the module specialises.
  kiln_tensor *tensors;         // The inputs, then the outputs.
  struct block **blocks;        // Likewise.
  double guessed_seconds;       // For the call, before the version's pace is applied.

  bool has_more;             // The reply that is being written is not the last.
  const char *finish_reason; // For a decoder's last.

  double seat_seconds; // What the thread that has it now was promised.
  void (*next_stage)(struct infer *infer);
  double phase_seconds[PHASE_COUNT], phase_start;
};

// `read_seconds` estimates the dialect's `read`.
void infer_start(struct rpc *rpc, struct block *request, const struct dialect *dialect, double read_seconds);
kiln_status infer_find_model(struct infer *infer, const char *name, const char *version, kiln_error *err);
// For `given` and `wanted`.
kiln_status infer_make_room(struct infer *infer, size_t given_count, size_t wanted_count, kiln_error *err);
void infer_end_phase(struct infer *infer, enum phase phase);
// Answers and frees the request. Takes over *reply. `err` is NULL for success.
void infer_conclude(struct infer *infer, struct reply *reply, kiln_error *err);
// The `answer` of a call that has one request.
void infer_answer_once(struct infer *infer, struct reply *reply, const kiln_error *err);
// Refuses a tensor's parameter if ignoring it would change the result.
kiln_status check_parameter(const char *role, const char *tensor, const char *parameter, kiln_error *err);

// The first dimension counts the items of a batch, in every input and output.
bool is_batched(const kiln_signature *signature);

#endif
