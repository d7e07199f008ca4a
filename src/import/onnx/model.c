// The steps of an import.
#include "import/onnx/onnx.h"
#include "import/onnx/reader.h"

static void build(struct onnx_reader *r) {
  struct onnx_scope scope = {0};
  if (!onnx_survey(r) || !onnx_declare_ports(r) || !onnx_add_inputs(r, &scope)) return;
  scope.opset = r->opset;
  if (onnx_run_graph(r, &scope, r->model->graph) && onnx_add_outputs(r, &scope) && r->rewrite) r->rewrite->finish(r->g);
}

kiln_status onnx_decode(struct span bytes, struct arena *arena, const Onnx__Model **out, kiln_error *err) {
  void *message;
  kiln_status status = protobuf_unpack(&onnx__model__descriptor, bytes, arena, &message, err);
  if (status != KILN_OK) return kiln_wrap(err, status, "cannot read the ONNX model");
  *out = message;
  if ((*out)->graph) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "the ONNX model has no graph; it may be truncated");
}

static kiln_status keep_signature_only(struct imported *out, const Onnx__Graph *graph, kiln_error *err) {
  kiln_graph_release(out->graph);
  out->graph = NULL;
  for (size_t i = 0; i < out->output_count; i++) {
    if (onnx_declares_type(graph->outputs[i])) continue;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "output '%s': its type is not declared", out->outputs[i].name);
  }
  return KILN_OK;
}

kiln_status onnx_import(const struct model *model, const struct specialisation *fixed, struct imported *out,
                        kiln_error *err) {
  struct onnx_reader r = {.g = out->graph, .rewrite = model->rewrite, .fixed = fixed, .out = out};
  kiln_status status = onnx_decode(model->bytes, &r.arena, &r.model, err);
  if (status == KILN_OK) {
    onnx_index_files(&r, model);
    build(&r);
    status = r.needs_more ? keep_signature_only(out, r.model->graph, err) : kiln_graph_status(r.g, err);
  }
  arena_free(&r.arena);
  if (out->graph) {
    arena_free(&out->arena);
    *out = (struct imported){.graph = out->graph};
  }
  return status;
}
