// Types are known by their structure, so every array and every flat tuple is one, whatever the models use.
#include <string.h>

#include "base/table.h"
#include "serve/futhark/session.h"

static kiln_status make_type(struct session *session, size_t count, struct type *out, kiln_error *err) {
  *out = (struct type){ARENA_NEW(&session->scratch, struct futhark_type, count), count};
  return out->parts ? KILN_OK : kiln_no_memory(err);
}

kiln_status type_parse(struct session *session, const char *name, struct type *out, kiln_error *err) {
  size_t length = strlen(name), count = strcmp(name, "()") != 0;
  for (const char *c = name; *c; c++) count += *c == ',';
  if (count > MAX_WORDS) return refuse(err, "Too many fields: the limit is %d", MAX_WORDS);
  TRY(make_type(session, count, out, err));
  bool is_tuple = count != 1;
  bool is_known = !is_tuple || (name[0] == '(' && name[length - 1] == ')');
  const char *at = name + is_tuple;
  for (size_t i = 0; is_known && i < count; i++) {
    const char *end = i + 1 < count ? strchr(at, ',') : name + length - is_tuple;
    is_known = futhark_type_parse((struct span){at, (size_t)(end - at)}, &out->parts[i]);
    if (*end) at = end + 1 + strspn(end + 1, " ");
  }
  return is_known ? KILN_OK : refuse(err, "Unknown type %s", name);
}

static kiln_status type_of_ports(struct session *session, const kiln_port *ports, size_t count, struct type *out,
                                 kiln_error *err) {
  TRY(make_type(session, count, out, err));
  for (size_t i = 0; i < count; i++) out->parts[i] = port_carrier(&ports[i]);
  return KILN_OK;
}

static void write_type(struct writer *out, struct type type) {
  if (type.count != 1) write_text(out, "(");
  for (size_t i = 0; i < type.count; i++) write_text(out, "%s%s", i ? ", " : "", futhark_type_name(type.parts[i]).text);
  if (type.count != 1) write_text(out, ")");
}

static const char *type_name(struct session *session, struct type type) {
  struct writer text = {0};
  write_type(&text, type);
  const char *name = text.failed ? NULL : arena_string(&session->scratch, text.data);
  writer_free(&text);
  session->reply.failed |= !name;
  return name ? name : "?";
}

const char *variable_type_name(struct session *session, const struct variable *variable) {
  struct type type;
  if (make_type(session, variable->count, &type, NULL) != KILN_OK) return "?";
  for (size_t i = 0; i < type.count; i++) type.parts[i] = futhark_type_of(&variable->parts[i]->value.tensor);
  return type_name(session, type);
}

// ---- The types of entry points ----

static kiln_status list_once(struct session *session, struct table *listed, struct type type, kiln_error *err) {
  const char *name = type_name(session, type);
  if (table_get(listed, name, strlen(name))) return KILN_OK;
  write_text(&session->reply, "%s\n", name);
  return table_put(listed, &session->scratch, name, strlen(name), listed) ? KILN_OK : kiln_no_memory(err);
}

static kiln_status list_parts(struct session *session, struct table *listed, struct type type, kiln_error *err) {
  for (size_t i = 0; i < type.count; i++) TRY(list_once(session, listed, (struct type){&type.parts[i], 1}, err));
  return KILN_OK;
}

kiln_status do_types(struct session *session, struct words args, kiln_error *err) {
  (void)args;
  struct table listed = {0};
  for (size_t i = 0; i < FUTHARK_PRIMITIVE_COUNT; i++) {
    TRY(list_once(session, &listed, (struct type){&(struct futhark_type){futhark_primitives[i], 0}, 1}, err));
  }
  for (size_t i = 0; i < session->service->entry_count; i++) {
    const kiln_signature *signature = kiln_module_signature(session->service->entries[i].module);
    struct type inputs, outputs;
    TRY(type_of_ports(session, signature->inputs, signature->input_count, &inputs, err));
    TRY(type_of_ports(session, signature->outputs, signature->output_count, &outputs, err));
    TRY(list_parts(session, &listed, inputs, err));
    TRY(list_parts(session, &listed, outputs, err));
    TRY(list_once(session, &listed, outputs, err));
  }
  return KILN_OK;
}

static kiln_status find_signature(struct session *session, const char *name, const kiln_signature **out,
                                  kiln_error *err) {
  const struct futhark_entry *entry;
  TRY(entry_find(session, name, &entry, err));
  *out = kiln_module_signature(entry->module);
  return KILN_OK;
}

static void list_ports(struct session *session, const kiln_port *ports, size_t count) {
  for (size_t i = 0; i < count; i++) {
    write_text(&session->reply, "%s%s\n", ports[i].assigned ? "*" : "",
               futhark_type_name(port_carrier(&ports[i])).text);
  }
}

kiln_status do_inputs(struct session *session, struct words args, kiln_error *err) {
  const kiln_signature *signature;
  TRY(find_signature(session, args.items[0], &signature, err));
  list_ports(session, signature->inputs, signature->input_count);
  return KILN_OK;
}

kiln_status do_outputs(struct session *session, struct words args, kiln_error *err) {
  const kiln_signature *signature;
  TRY(find_signature(session, args.items[0], &signature, err));
  list_ports(session, signature->outputs, signature->output_count);
  return KILN_OK;
}

kiln_status do_output(struct session *session, struct words args, kiln_error *err) {
  const kiln_signature *signature;
  struct type type;
  TRY(find_signature(session, args.items[0], &signature, err));
  TRY(type_of_ports(session, signature->outputs, signature->output_count, &type, err));
  write_text(&session->reply, "%s\n", type_name(session, type));
  return KILN_OK;
}

// ---- Questions about one type ----

kiln_status do_type(struct session *session, struct words args, kiln_error *err) {
  struct variable *variable;
  TRY(variable_find(&session->variables, args.items[0], &variable, err));
  write_text(&session->reply, "%s\n", variable_type_name(session, variable));
  return KILN_OK;
}

kiln_status do_kind(struct session *session, struct words args, kiln_error *err) {
  struct type type;
  TRY(type_parse(session, args.items[0], &type, err));
  const char *kind = type.count != 1                          ? "record"
                     : type.parts[0].rank == FUTHARK_ANY_RANK ? "opaque"
                     : type.parts[0].rank                     ? "array"
                                                              : "primitive";
  write_text(&session->reply, "%s\n", kind);
  return KILN_OK;
}

kiln_status do_fields(struct session *session, struct words args, kiln_error *err) {
  struct type type;
  TRY(type_parse(session, args.items[0], &type, err));
  if (type.count == 1) return refuse(err, "Not a record type");
  for (size_t i = 0; i < type.count; i++) {
    write_text(&session->reply, "%zu %s\n", i, futhark_type_name(type.parts[i]).text);
  }
  return KILN_OK;
}

kiln_status array_type_parse(struct session *session, const char *name, struct futhark_type *out, kiln_error *err) {
  struct type type;
  TRY(type_parse(session, name, &type, err));
  if (type.count != 1 || type.parts[0].rank < 1) return refuse(err, "Not an array type");
  *out = type.parts[0];
  return KILN_OK;
}

kiln_status do_elemtype(struct session *session, struct words args, kiln_error *err) {
  struct futhark_type type;
  TRY(array_type_parse(session, args.items[0], &type, err));
  write_text(&session->reply, "%s\n", futhark_primitive_name(type.dtype));
  return KILN_OK;
}

kiln_status do_rank(struct session *session, struct words args, kiln_error *err) {
  struct futhark_type type;
  TRY(array_type_parse(session, args.items[0], &type, err));
  write_text(&session->reply, "%d\n", type.rank);
  return KILN_OK;
}
