// Turns the lists of ops and edges into ops that point at each other.
#include <string.h>
#include <xxhash.h>

#include "import/hetr/reader.h"
#include "import/protobuf.h"

void hetr_label(struct importer *im, const struct op *op) {
  const Hetr__Op *message = op->message;
  im->g->label = message ? arena_printf(&im->g->arena, "op '%.200s' (%.100s)", message->name, message->op_type) : NULL;
}

// The transfers have a prefix for each backend.
static const struct rule *find_rule(const char *type) {
  static const struct rule *const families[] = {hetr_arithmetic_rules, hetr_view_rules, hetr_layer_rules,
                                                hetr_storage_rules, hetr_transfer_rules};
  static const char prefixes[][8] = {"CPUMlsl", "GPUCuda"};
  for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
    if (strncmp(type, prefixes[i], strlen(prefixes[i])) == 0) type += strlen(prefixes[i]);
  }
  for (size_t i = 0; i < COUNT_OF(families); i++) {
    for (const struct rule *rule = families[i]; rule->type; rule++) {
      if (strcmp(rule->type, type) == 0) return rule;
    }
  }
  return NULL;
}

static struct op *op_with(struct importer *im, const Hetr__Uuid *id) {
  struct span uuid = protobuf_bytes(id ? id->uuid : (ProtobufCBinaryData){0});
  if (!uuid.size || uuid.size > HETR_MAX_UUID_BYTES) {
    hetr_invalid(im, "an op or an edge has a UUID of %zu bytes", uuid.size);
    return NULL;
  }
  struct op *op = table_get(&im->ops, uuid.data, uuid.size);
  if (op) return op;
  if (im->ops.count == GRAPH_MAX_NODES) {
    graph_fail(im->g, KILN_RESOURCE_EXHAUSTED, "the graph is past the limit of %d ops", GRAPH_MAX_NODES);
    return NULL;
  }
  op = ARENA_NEW(&im->scratch, struct op, 1);
  if (!op || !table_put(&im->ops, &im->scratch, uuid.data, uuid.size, op)) {
    graph_no_memory(im->g);
    return NULL;
  }
  op->uuid = uuid;
  return op;
}

static bool add_ops(struct importer *im, Hetr__Op *const *messages, size_t count, op_list *list) {
  for (size_t i = 0; i < count; i++) {
    struct op *op = op_with(im, messages[i]->uuid);
    if (!op || !HETR_PUSH(im, list, op)) return false;
    if (op->message) continue;
    op->message = messages[i];
    op->rule = find_rule(op->message->op_type);
    if (op->rule && op->rule->traits & (SENDS | ALL_REDUCES)) {
      im->program->fingerprint += XXH3_64bits(op->uuid.data, op->uuid.size);
    }
  }
  return true;
}

static const Hetr__Scalar *edge_attribute(const Hetr__Edge *edge, const char *key) {
  for (size_t i = 0; i < edge->n_attrs; i++) {
    if (strcmp(edge->attrs[i]->key, key) == 0 && edge->attrs[i]->value) return edge->attrs[i]->value->scalar;
  }
  return NULL;
}

static bool is_replacement(const Hetr__Edge *edge) {
  return edge->edge_type == HETR__EDGE__KIND__CONTAINER && edge_attribute(edge, "_ngraph_forward");
}

// The op that has taken this one's place, or itself.
static struct op *latest(struct op *op) {
  for (; op->replacement; op = op->replacement) {
    if (op->replacement->replacement) op->replacement = op->replacement->replacement;
  }
  return op;
}

static bool add_replacement(struct importer *im, const Hetr__Edge *edge) {
  if (!is_replacement(edge)) return true;
  struct op *old = op_with(im, edge->from_uuid), *new = op_with(im, edge->to_uuid);
  if (!old || !new) return false;
  if (latest(old) != latest(new)) latest(old)->replacement = latest(new);
  return true;
}

static bool add_reference(struct importer *im, const Hetr__Edge *edge, struct op *owner, struct op *target) {
  const char *name = hetr_text(edge_attribute(edge, "_ngraph_attribute"));
  if (strcmp(name, "_tensor") == 0) owner->tensor = target;
  if (strcmp(name, "fprop") == 0) owner->fprop = target;
  if (strcmp(name, "_send_node") == 0) {
    owner->sender = target;
    if (!owner->replacement) target->receiver = owner;
  }
  return strcmp(hetr_text(edge_attribute(edge, "_ngraph_list_attribute")), "x_list") != 0 ||
         HETR_PUSH(im, &owner->items, target);
}

static bool add_edge(struct importer *im, const Hetr__Edge *edge) {
  if (is_replacement(edge)) return true;
  struct op *from = op_with(im, edge->from_uuid), *to = op_with(im, edge->to_uuid);
  if (!from || !to) return false;
  switch (edge->edge_type) {
    case HETR__EDGE__KIND__DATA: return HETR_PUSH(im, &to->operands, latest(from));
    case HETR__EDGE__KIND__CONTROL:
    case HETR__EDGE__KIND__CONTAINER: return HETR_PUSH(im, &from->prerequisites, latest(to));
    case HETR__EDGE__KIND__OTHER: return add_reference(im, edge, from, latest(to));
    default: return hetr_invalid(im, "%d is not a type of edge", (int)edge->edge_type);
  }
}

static bool for_each_edge(struct importer *im, const struct hetr_upload *upload,
                          bool (*visit)(struct importer *im, const Hetr__Edge *edge)) {
  for (size_t i = 0; i < upload->part_count; i++) {
    for (size_t k = 0; k < upload->parts[i]->n_edges; k++) {
      if (!visit(im, upload->parts[i]->edges[k])) return false;
    }
  }
  return true;
}

bool hetr_link(struct importer *im, const struct hetr_upload *upload) {
  for (size_t i = 0; i < upload->part_count; i++) {
    if (!add_ops(im, upload->parts[i]->ops, upload->parts[i]->n_ops, &(op_list){0})) return false;
  }
  for (size_t i = 0; i < upload->part_count; i++) {
    const Hetr__ComputationRequest *part = upload->parts[i];
    if (!add_ops(im, part->returns, part->n_returns, &im->returns) ||
        !add_ops(im, part->placeholders, part->n_placeholders, &im->placeholders)) {
      return false;
    }
  }
  if (!for_each_edge(im, upload, add_replacement) || !for_each_edge(im, upload, add_edge)) return false;
  for (size_t i = 0; i < im->returns.count; i++) im->returns.items[i] = latest(im->returns.items[i]);
  for (size_t i = 0; i < im->placeholders.count; i++) im->placeholders.items[i] = latest(im->placeholders.items[i]);
  return true;
}
