// Makes from a graph one that computes a range of its rows, for several processes to share a call.
//
// It follows the rows through every node at the sizes of one call, so the shards' results are exactly the whole's,
// even where a value depends on a row's position or on how many rows there are.
#ifndef KILN_GRAPH_SHARD_H
#define KILN_GRAPH_SHARD_H

#include "graph/graph.h"

struct shard_request {
  const kiln_tensor *inputs; // Those of a valid call. Their data is not read.
  const bool *is_split;      // For each input: whether its first axis is the rows.
  int64_t rows, first, count;
};

// A result's elements are [before, rows, after], or both are 0 and it does not depend on the split inputs.
struct row_layout {
  int64_t before, after;
};

// The graph's outputs are the whole's, and then the new value of each input that the whole assigns to.
struct shard {
  kiln_graph *graph;
  struct row_layout *layouts; // One for each output. They live in the graph.
};

// Refuses a graph in which one row's result depends on another row. There must be two rows or more, and `count` is at
// least 1. The shard borrows the whole's weights. The caller ends out->graph, even on failure.
kiln_status graph_shard(const kiln_graph *whole, const struct shard_request *request, struct shard *out,
                        kiln_error *err);

#endif
