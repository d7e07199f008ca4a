// Lays weights out once in the order in which register tiles read them: [batch][panel][depth][columns of a panel].
#include "plan/planner.h"

// The kernel's axes that the weight varies along, in the packed order, with the columns last.
static int packed_order(const struct kernel *k, axis_set axes, int *order) {
  const struct schedule *s = &k->schedule;
  int count = 0;
  EACH_AXIS(axis, without_axis(axes & ~k->reduced, s->vector_axis)) order[count++] = axis;
  EACH_AXIS(axis, without_axis(axes & k->reduced, s->depth_axis)) order[count++] = axis;
  if (has_axis(axes, s->depth_axis)) order[count++] = s->depth_axis;
  order[count++] = s->vector_axis;
  return count;
}

node *cut_into_panels(kiln_graph *g, node *matrix, int batch_rank, int64_t width) {
  if (!matrix) return NULL;
  const dim *shape = matrix->shape;
  int columns = matrix->rank - 1;
  int64_t panels = (shape[columns].constant + width - 1) / width;
  dim before[GRAPH_MAX_RANK] = {0}, after[GRAPH_MAX_RANK] = {0};
  after[columns] = kiln_size(panels * width - shape[columns].constant);
  dim batches = dim_product(&g->dims, shape, batch_rank),
      depth = dim_product(&g->dims, shape + batch_rank, columns - batch_rank);
  matrix = kiln_pad(g, matrix, before, after, kiln_integer(g, matrix->dtype, 0));
  matrix = kiln_reshape(g, matrix, 4, (dim[]){batches, depth, kiln_size(panels), kiln_size(width)});
  return kiln_transpose(g, matrix, (int[]){0, 2, 1, 3});
}

// Builds the packed weight in the graph, and points the load's place into it.
static node *pack(kiln_graph *g, node *weight, const struct kernel *k, struct instr *load) {
  int order[KERNEL_MAX_AXES] = {0}, rank = packed_order(k, load->axes, order), columns = rank - 1;
  int batch_rank = __builtin_popcount(load->axes & ~k->reduced) - 1;
  int64_t width = (int64_t)k->schedule.parts * k->schedule.lanes;
  dim shape[GRAPH_MAX_RANK] = {0}, steps[GRAPH_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    shape[i] = k->extents[order[i]];
    steps[i] = load->steps[order[i]];
  }
  node *matrix =
      graph_view(g, kiln_reshape(g, weight, 1, &weight->count), rank, shape, &(struct affine){load->offset, steps});
  int64_t panels = (shape[columns].constant + width - 1) / width;
  dim depth = dim_product(&g->dims, shape + batch_rank, columns - batch_rank);

  int64_t step = width;
  for (int i = columns; i-- > 0; step *= shape[i].constant) {
    if (i == batch_rank - 1) step *= panels;
    load->steps[order[i]] = kiln_size(step);
  }
  load->steps[order[columns]] = depth; // Right for the first column of each panel, which is all that a kernel asks for.
  load->offset = kiln_size(0);
  return cut_into_panels(g, matrix, batch_rank, width);
}

bool pack_weight(struct planner *p, struct kernel *k) {
  struct instr *load = right_operand_source(k);
  node *packed = pack(p->graph, p->buffers.items[load->buffer].origin, k, load);
  if (!packed) return false;
  // Products that share a weight and a schedule share the packed copy, and so may a lookup.
  const node *looked_up = stored_copy(p->graph, packed);
  for (size_t b = p->port_count; b < p->buffers.count; b++) {
    if (p->buffers.items[b].origin != packed && p->buffers.items[b].origin != looked_up) continue;
    load->buffer = (int)b;
    return true;
  }
  load->buffer = add_buffer(
      p, (struct buffer){.kind = BUFFER_WEIGHT, .dtype = packed->dtype, .count = packed->count, .origin = packed});
  return load->buffer != NONE;
}
