#include "import/hetr/reader.h"

static void build(struct importer *im, struct op *op) {
  hetr_label(im, op);
  const struct rule *rule = op->rule;
  if (!rule) {
    graph_fail(im->g, KILN_UNIMPLEMENTED, "Kiln does not have this op");
    return;
  }
  if (op->operands.count != rule->operand_count) {
    hetr_invalid(im, "it takes %zu operands, but has %zu", rule->operand_count, op->operands.count);
    return;
  }
  struct named in[MAX_OPERANDS] = {0};
  for (size_t i = 0; i < op->operands.count; i++) {
    in[i] = op->operands.items[i]->result;
    if (!in[i].value) hetr_invalid(im, "operand %zu has no value", i);
  }
  if (rule->traits & HAS_AXES || hetr_attribute(op, "_axes")) op->axes = hetr_axes(im, op, "_axes");
  if (!graph_ok(im->g)) return;
  op->result = rule->build(im, op, in);
  if (op->result.value && !op->result.axes) {
    op->result = (struct named){graph_expect_shape(im->g, op->result.value, op->axes->rank, op->axes->shape), op->axes};
  }
}

// Clients ignore the value of a send, which is only returned to make it run.
static node *returned(struct importer *im, const struct op *op) {
  if (!op->result.value || op->rule->traits & SENDS) return NULL;
  hetr_label(im, op);
  return op->rule->traits & RECEIVES ? hetr_arrange(im, op->result, op->axes) : op->result.value;
}

static void import(struct importer *im, const struct hetr_upload *upload) {
  if (!hetr_link(im, upload) || !hetr_order(im)) return;
  hetr_declare_feeds(im);
  for (size_t i = 0; i < im->order.count && graph_ok(im->g); i++) build(im, im->order.items[i]);
  for (size_t i = 0; i < im->returns.count && graph_ok(im->g); i++) {
    node *value = returned(im, im->returns.items[i]);
    (void)HETR_PUSH(im, &im->results, value);
  }
  im->g->label = NULL;
  if (graph_ok(im->g)) hetr_assign_variables(im);
  if (graph_ok(im->g)) hetr_make_stages(im);
}

kiln_status hetr_import(const struct hetr_upload *upload, struct hetr_program *out, kiln_error *err) {
  *out = (struct hetr_program){.whole = kiln_graph_create()};
  struct importer im = {.g = out->whole, .program = out, .rank = upload->rank, .rank_count = upload->rank_count};
  if (im.g) import(&im, upload);
  arena_free(&im.scratch);
  return kiln_graph_status(im.g, err);
}

void hetr_program_drop_graphs(struct hetr_program *program) {
  for (size_t i = 0; i < program->stages.count; i++) {
    kiln_graph_release(program->stages.items[i].graph);
    program->stages.items[i].graph = NULL;
  }
  kiln_graph_release(program->whole);
  program->whole = NULL;
}

void hetr_program_free(struct hetr_program *program) {
  hetr_program_drop_graphs(program);
  arena_free(&program->arena);
  *program = (struct hetr_program){0};
}
