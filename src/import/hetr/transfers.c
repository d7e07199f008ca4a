// Communication between ranks. Each pattern comes down to messages from one rank to another, and whatever joins or adds
// them is in the graph: it fuses, and sums come out the same on every rank. What a rank sends itself is never copied.
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "import/hetr/reader.h"

enum pattern { DIRECT, BROADCAST, SCATTER, GATHER };

// From this many elements on, each of three or more ranks adds up one piece of an all-reduce.
enum { PIECEWISE_ELEMENTS = 1 << 14 };

struct group {
  int *ranks;
  size_t count;
};

// Its place, or the count.
static size_t find_rank(struct group group, int rank) {
  size_t place = 0;
  while (place < group.count && group.ranks[place] != rank) place++;
  return place;
}

static int read_rank(struct importer *im, const Hetr__Scalar *id) {
  const char *text = hetr_text(id);
  bool is_numeral = *text && !text[strspn(text, "0123456789")];
  int64_t rank = is_numeral ? strtoll(text, NULL, 10) : hetr_integer(im, id, "device_id", 0, INT32_MAX);
  if (rank < im->rank_count) return (int)rank;
  graph_fail(im->g, KILN_FAILED_PRECONDITION, "it needs rank %lld, but the server runs as %d; start it under mpirun -n",
             (long long)rank, im->rank_count);
  return 0;
}

struct mention {
  const struct op *op; // May be NULL.
  const char *key;
};

// The ranks in the first of these attributes that is there, or else rank 0.
static struct group read_group(struct importer *im, const struct mention *mentions, size_t mention_count) {
  Hetr__Scalar *const *ids = NULL;
  size_t count = 0;
  for (size_t i = 0; i < mention_count && !count; i++) count = hetr_list(mentions[i].op, mentions[i].key, &ids);
  struct group group = {ARENA_NEW(&im->scratch, int, count + 1), 0};
  if (!group.ranks) graph_no_memory(im->g);
  for (size_t i = 0; group.ranks && i < count && graph_ok(im->g); i++) {
    int rank = read_rank(im, ids[i]);
    if (find_rank(group, rank) < group.count) hetr_invalid(im, "it lists rank %d twice", rank);
    group.ranks[group.count++] = rank;
  }
  if (group.ranks && !count) group.count = 1;
  return group;
}

static struct group sources_of(struct importer *im, const struct op *send) {
  const struct mention mentions[] = {
      {send->receiver, "from_id"}, {send, "_ngraph_metadata_device_id"}, {send->receiver, "_ngraph_metadata_peer_id"}};
  struct group sources = read_group(im, mentions, COUNT_OF(mentions));
  if (send->rule->detail != GATHER && sources.count > 1) hetr_invalid(im, "it must send from one rank");
  return sources;
}

static struct group targets_of(struct importer *im, const struct op *send) {
  const struct mention mentions[] = {
      {send, "to_id"}, {send->receiver, "_ngraph_metadata_device_id"}, {send, "_ngraph_metadata_peer_id"}};
  return read_group(im, mentions, COUNT_OF(mentions));
}

bool hetr_sends_here(struct importer *im, struct op *send) {
  hetr_label(im, send);
  struct group sources = sources_of(im, send);
  return find_rank(sources, im->rank) < sources.count;
}

// ---- Single messages, each of which belongs to an op and to one round ----

static uint64_t label_of(const struct op *op, size_t round) {
  return XXH3_64bits_withSeed(op->uuid.data, op->uuid.size, round);
}

static void send_to(struct importer *im, int peer, const struct op *op, size_t round, node *value) {
  if (value && peer != im->rank)
    (void)HETR_PUSH(im, &im->sends, (struct crossing){value, peer, label_of(op, round), round});
}

static node *receive_from(struct importer *im, int peer, const struct op *op, size_t round, kiln_dtype dtype, int rank,
                          const dim *shape) {
  node *input = hetr_add_input(im, (struct hetr_slot){0}, dtype, rank, shape);
  return input && HETR_PUSH(im, &im->receives, (struct crossing){input, peer, label_of(op, round), round}) ? input
                                                                                                           : NULL;
}

// Piece `index` of `count` along an axis, as nearly equal as can be.
static node *piece_of(kiln_graph *g, node *x, int axis, size_t index, size_t count) {
  if (!x) return NULL;
  int64_t size = x->shape[axis].constant, each = size / (int64_t)count, spare = size % (int64_t)count;
  int64_t at = (int64_t)index, first = each * at + (at < spare ? at : spare);
  return kiln_slice(g, x, axis, kiln_size(first), kiln_size(each + (at < spare)), 1);
}

static node *sum_of(kiln_graph *g, node *const *terms, size_t count, bool mean) {
  if (!terms[0]) return NULL;
  kiln_dtype dtype = terms[0]->dtype;
  kiln_dtype wide = mean && !dtype_is(dtype, TYPES_FLOAT) ? KILN_FLOAT64 : dtype_for_arithmetic(dtype);
  node *sum = kiln_cast(g, terms[0], wide);
  for (size_t i = 1; i < count; i++) sum = plus(g, sum, kiln_cast(g, terms[i], wide));
  return kiln_cast(g, mean ? with_scalar(g, KILN_DIV, sum, (double)count) : sum, dtype);
}

// ---- Sends and receives. A message has the type of its send op, and that op's order of axes ----

static int parallel_axis(struct importer *im, const struct op *send, const struct axes *axes) {
  const struct op *op = hetr_scalar(send, "_ngraph_metadata_parallel") ? send : send->receiver;
  const struct axes *parallel = hetr_axes(im, op, "_ngraph_metadata_parallel");
  int place = parallel && parallel->rank == 1 ? hetr_find_axis(axes, parallel->at[0]) : -1;
  if (place < 0) hetr_invalid(im, "the value that is sent lacks the parallel axis");
  return place;
}

static struct named send(struct importer *im, struct op *op, const struct named *in) {
  node *value = kiln_cast(im->g, hetr_arrange(im, in[0], op->axes), hetr_dtype(im, op));
  struct group targets = targets_of(im, op);
  bool scatters = op->rule->detail == SCATTER;
  int axis = scatters ? parallel_axis(im, op, op->axes) : 0;
  for (size_t i = 0; i < targets.count && graph_ok(im->g); i++) {
    send_to(im, targets.ranks[i], op, op->round, scatters ? piece_of(im->g, value, axis, i, targets.count) : value);
  }
  return unnamed(value);
}

// Users of the value expect the order of axes that it had before the parallel one was moved to the front.
static struct named in_native_order(struct importer *im, const struct op *op, struct named x) {
  const struct axes *native = hetr_attribute(op, "native_axes") ? hetr_axes(im, op, "native_axes") : NULL;
  bool usable = native && native->rank == op->axes->rank;
  for (int i = 0; usable && i < native->rank; i++) usable = hetr_find_axis(op->axes, native->at[i]) >= 0;
  struct axes *order = hetr_copy_axes(im, usable ? native : op->axes);
  for (int i = 0; order && i < order->rank; i++)
    order->shape[i] = op->axes->shape[hetr_find_axis(op->axes, order->at[i])];
  return (struct named){hetr_arrange(im, x, order), order};
}

static struct named receive(struct importer *im, struct op *op, const struct named *in) {
  (void)in;
  kiln_graph *g = im->g;
  struct op *sender = op->sender;
  if (!sender || !sender->rule || !(sender->rule->traits & SENDS) || sender->rule->detail != op->rule->detail) {
    return unnamed(hetr_invalid(im, "its '_send_node' must be a send op of its own kind"));
  }
  if (sender->delivered.value) return in_native_order(im, op, sender->delivered);
  struct group sources = sources_of(im, sender), targets = targets_of(im, sender);
  size_t place = find_rank(targets, im->rank);
  if (place == targets.count) hetr_invalid(im, "rank %d needs it, but is not among its receivers", im->rank);
  struct axes *sent = hetr_copy_axes(im, hetr_axes(im, sender, "_axes"));
  node **parts = ARENA_NEW(&im->scratch, node *, sources.count);
  if (!sent || !parts || !graph_ok(g)) return unnamed(graph_no_memory(g));

  bool scatters = op->rule->detail == SCATTER, averages = hetr_flag(op, "use_reduce");
  int axis = scatters || (op->rule->detail == GATHER && !averages) ? parallel_axis(im, sender, sent) : -1;
  for (size_t i = 0; i < sources.count && graph_ok(g); i++) {
    bool local = sources.ranks[i] == im->rank;
    node *part = local ? sender->result.value : graph_fill(g, hetr_dtype(im, sender), 0, sent->rank, sent->shape);
    if (scatters) part = piece_of(g, part, axis, place, targets.count);
    parts[i] = local || !part
                   ? part
                   : receive_from(im, sources.ranks[i], sender, sender->round, part->dtype, part->rank, part->shape);
  }
  node *value = axis >= 0 ? kiln_concat(g, parts, sources.count, axis) : sum_of(g, parts, sources.count, averages);
  if (!value) return unnamed(NULL);
  if (axis >= 0) sent->shape[axis] = value->shape[axis];
  sender->delivered = (struct named){value, sent};
  return in_native_order(im, op, sender->delivered);
}

// ---- All-reduce ----

// Gives each rank its part of `outgoing`, and fills `incoming` with theirs, which are shaped like `expected`.
static void swap(struct importer *im, const struct op *op, size_t round, struct group group, node *const *outgoing,
                 node *const *expected, node **incoming) {
  for (size_t i = 0; i < group.count && graph_ok(im->g); i++) {
    const node *like = expected[i];
    send_to(im, group.ranks[i], op, round, outgoing[i]);
    incoming[i] = group.ranks[i] == im->rank
                      ? outgoing[i]
                      : receive_from(im, group.ranks[i], op, round, like->dtype, like->rank, like->shape);
  }
}

static node **repeated(struct importer *im, node *value, size_t count) {
  node **copies = ARENA_NEW(&im->scratch, node *, count + 1);
  if (!copies) graph_no_memory(im->g);
  for (size_t i = 0; copies && i < count; i++) copies[i] = value;
  return graph_ok(im->g) ? copies : NULL;
}

static struct named all_reduce(struct importer *im, struct op *op, const struct named *in) {
  kiln_graph *g = im->g;
  const char *function = hetr_text(hetr_scalar(op, "reduce_func"));
  bool mean = strcmp(function, "mean") == 0;
  if (!mean && strcmp(function, "sum") != 0) hetr_invalid(im, "its 'reduce_func' must be sum or mean");
  struct group group = read_group(im, &(struct mention){op, "_ngraph_metadata_device_id"}, 1);
  size_t place = find_rank(group, im->rank), count = group.count, round = op->round - 2;
  if (place == count) hetr_invalid(im, "rank %d needs it, but is not in its group", im->rank);
  node *x = graph_merge_axes(g, kiln_cast(g, hetr_arrange(im, in[0], op->axes), hetr_dtype(im, op)), 0, op->axes->rank);
  node **pieces = repeated(im, x, count), **terms = repeated(im, NULL, count);
  if (!x || !pieces || !terms) return unnamed(NULL);

  bool piecewise = count > 2 && x->count.constant >= PIECEWISE_ELEMENTS;
  for (size_t i = 0; piecewise && i < count; i++) pieces[i] = piece_of(g, x, 0, i, count);
  swap(im, op, round, group, pieces, repeated(im, pieces[place], count), terms);
  node *sum = sum_of(g, terms, count, mean);
  if (piecewise) {
    swap(im, op, round + 1, group, repeated(im, sum, count), pieces, terms);
    sum = kiln_concat(g, terms, count, 0);
  }
  return unnamed(kiln_reshape(g, sum, op->axes->rank, op->axes->shape));
}

// Whatever uses the sum waits for it anyway.
static struct named wait_for_sum(struct importer *im, struct op *op, const struct named *in) {
  (void)im, (void)in;
  for (size_t i = 0; i < op->prerequisites.count; i++) {
    const struct op *start = op->prerequisites.items[i];
    if (start->rule && start->rule->traits & ALL_REDUCES) return start->result;
  }
  return unnamed(NULL);
}

const struct rule hetr_transfer_rules[] = {
    {"SendOp", 1, send, HAS_AXES | SENDS, DIRECT, NULL},
    {"RecvOp", 0, receive, HAS_AXES | RECEIVES, DIRECT, NULL},
    {"BroadcastSendOp", 1, send, HAS_AXES | SENDS, BROADCAST, NULL},
    {"BroadcastRecvOp", 0, receive, HAS_AXES | RECEIVES, BROADCAST, NULL},
    {"ScatterSendOp", 1, send, HAS_AXES | SENDS, SCATTER, NULL},
    {"ScatterRecvOp", 0, receive, HAS_AXES | RECEIVES, SCATTER, NULL},
    {"GatherSendOp", 1, send, HAS_AXES | SENDS, GATHER, NULL},
    {"GatherRecvOp", 0, receive, HAS_AXES | RECEIVES, GATHER, NULL},
    {"AllReduceOp", 1, all_reduce, HAS_AXES | ALL_REDUCES, 0, NULL},
    {"AllReduceStartOp", 1, all_reduce, HAS_AXES | ALL_REDUCES, 0, NULL},
    {"AllReduceWaitOp", 1, wait_for_sum, 0, 0, NULL},
    {0},
};
