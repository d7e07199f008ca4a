// A plan as text or as a Graphviz graph.
#include "plan/planner.h"

// Without quotes, backslashes and control characters, a name is plain text on a terminal and in a Graphviz label.
static const char *plain(struct planner *p, const char *text) {
  char *copy = arena_string(&p->arena, text);
  for (char *c = copy; c && *c; c++) {
    if ((unsigned char)*c < ' ' || *c == '\x7f' || *c == '"' || *c == '\\') *c = '?';
  }
  return copy ? copy : "?";
}

static const char *buffer_name(struct planner *p, int buffer) {
  if ((size_t)buffer < p->port_count) return plain(p, p->ports[buffer].name);
  const char *name =
      arena_printf(&p->arena, "%s_%zu", p->buffers.items[buffer].kind == BUFFER_WEIGHT ? "weight" : "temporary",
                   buffer - p->port_count);
  return name ? name : "?";
}

static void explain_ports(struct planner *p, struct writer *out) {
  for (size_t i = 0; i < p->port_count; i++) {
    const struct port *port = &p->ports[i];
    write_text(out, "%s %s: %s%s%s%s\n", i < p->input_count ? "input " : "output", buffer_name(p, (int)i),
               kiln_dtype_name(port->dtype), plain(p, graph_shape_text(p->graph, port->shape, port->rank)),
               port->complex ? ", complex" : "",
               port->assigned ? ", assigned"
               : port->fake   ? ", never written"
                              : "");
  }
}

static void explain_as_text(struct planner *p, struct writer *out) {
  write_text(out, "target %s\n", p->options->target->name);
  explain_ports(p, out);
  if (!dim_is(p->arena_bytes, 0))
    write_text(out, "temporaries: %s bytes\n", plain(p, graph_dim_text(p->graph, p->arena_bytes)));
  if (p->weight_bytes) write_text(out, "weights: %zu bytes\n", p->weight_bytes);
  for (size_t s = 0; s < p->steps.count; s++) {
    const struct step *step = &p->steps.items[s];
    const char **names = ARENA_NEW(&p->arena, const char *, step->kernel.buffer_count);
    out->failed |= !names;
    if (!names) return;
    for (int i = 0; i < step->kernel.buffer_count; i++) names[i] = buffer_name(p, step->buffers[i]);
    if (step->band && (s == 0 || step[-1].band != step->band)) {
      write_text(out, "\nthe next %d kernels run together on each of %s blocks of rows, with %s bytes between them\n",
                 step->band->step_count,
                 plain(p, graph_shape_text(p->graph, step->band->counts, step->band->digit_count)),
                 plain(p, graph_dim_text(p->graph, step->band->scratch_bytes)));
    }
    write_text(out, "\nkernel %zu: %s\n", s, kernel_name(p, &step->kernel));
    kernel_print(out, &step->kernel, names);
    for (const struct variant *v = step->variants.items; v != step->variants.items + step->variants.count; v++) {
      write_text(out, "  where %s >= 0:\n", plain(p, graph_dim_text(p->graph, v->margin)));
      schedule_print(out, &v->kernel);
    }
  }
}

static void explain_as_dot(struct planner *p, struct writer *out) {
  write_text(out, "strict digraph plan {\n");
  for (size_t s = 0; s < p->steps.count; s++) {
    const struct step *step = &p->steps.items[s];
    const struct kernel *k = &step->kernel;
    write_text(out, "  k%zu [shape=box, label=\"%s\\n%s\"];\n", s, kernel_name(p, &step->kernel),
               plain(p, graph_shape_text(p->graph, k->extents, k->axis_count)));
    for (const struct instr *in = k->instrs; in != k->instrs + k->instr_count; in++) {
      if (in->buffer == NONE) continue;
      int b = step->buffers[in->buffer];
      write_text(out, "  b%d [label=\"%s\\n%s\"];\n", b, buffer_name(p, b), kiln_dtype_name(in->dtype));
      if (instr_writes(in)) {
        write_text(out, "  k%zu -> b%d;\n", s, b);
      } else {
        write_text(out, "  b%d -> k%zu;\n", b, s);
      }
    }
  }
  write_text(out, "}\n");
}

kiln_status plan_explain(kiln_graph *graph, const struct plan_options *options, enum plan_format format,
                         struct writer *out, kiln_error *err) {
  struct planner p = {.graph = graph, .options = options};
  kiln_status status = planner_run(&p, err);
  if (status == KILN_OK) (format == PLAN_AS_DOT ? explain_as_dot : explain_as_text)(&p, out);
  arena_free(&p.arena);
  return status == KILN_OK ? writer_status(out, err) : status;
}
