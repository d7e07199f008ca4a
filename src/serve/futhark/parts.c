// Building tuples and arrays, and taking them apart.
#include <inttypes.h>
#include <stdlib.h>

#include "serve/futhark/session.h"

// ---- Tuples ----

kiln_status do_new(struct session *session, struct words args, kiln_error *err) {
  struct type type;
  TRY(type_parse(session, args.items[1], &type, err));
  if (type.count == 1) return refuse(err, "Not a record type");
  struct words fields = words_from(args, 2);
  if (fields.count != type.count) {
    return refuse(err, "%zu fields expected but %zu values provided.", type.count, fields.count);
  }
  struct variable *field, *tuple;
  for (size_t i = 0; i < type.count; i++) {
    TRY(variable_find(&session->variables, fields.items[i], &field, err));
    if (variable_is(field, type.parts[i])) continue;
    return refuse(err, "Field %zu mismatch: expected type %s, got %s", i, futhark_type_name(type.parts[i]).text,
                  variable_type_name(session, field));
  }
  TRY(variable_create(&session->variables, args.items[0], type.count, &tuple, err));
  for (size_t i = 0; i < type.count; i++) {
    TRY(variable_find(&session->variables, fields.items[i], &field, err));
    tuple->parts[i] = part_share(field->parts[0]);
  }
  return KILN_OK;
}

kiln_status do_project(struct session *session, struct words args, kiln_error *err) {
  struct variable *tuple, *field;
  TRY(variable_find(&session->variables, args.items[1], &tuple, err));
  if (tuple->count == 1) return refuse(err, "Not a record type");
  int64_t position;
  if (!parse_natural_number(args.items[2], &position) || (size_t)position >= tuple->count)
    return refuse(err, "No such field");
  TRY(variable_create(&session->variables, args.items[0], 1, &field, err));
  field->parts[0] = part_share(tuple->parts[position]);
  return KILN_OK;
}

// ---- Arrays ----

kiln_status array_find(struct session *session, const char *name, struct variable **out, kiln_error *err) {
  TRY(variable_find(&session->variables, name, out, err));
  return (*out)->count == 1 && (*out)->parts[0]->value.tensor.rank ? KILN_OK : refuse(err, "Not an array type");
}

static kiln_status locate(const kiln_tensor *array, struct words indices, size_t *offset, kiln_error *err) {
  if (indices.count != (size_t)array->rank) {
    return refuse(err, "%d indices expected but %zu values provided.", array->rank, indices.count);
  }
  *offset = 0;
  for (int axis = 0; axis < array->rank; axis++) {
    int64_t index;
    if (!parse_natural_number(indices.items[axis], &index) || index >= array->shape[axis]) {
      return refuse(err, "Invalid index `%s` on dimension %d.", indices.items[axis], axis + 1);
    }
    *offset = *offset * (size_t)array->shape[axis] + (size_t)index;
  }
  return KILN_OK;
}

static kiln_status create_tensor(struct session *session, const char *name, const kiln_tensor *like,
                                 const struct value **out, kiln_error *err) {
  struct variable *variable;
  TRY(variable_create(&session->variables, name, 1, &variable, err));
  TRY(part_allocate(&session->variables, like, &variable->parts[0], err));
  *out = &variable->parts[0]->value;
  return KILN_OK;
}

kiln_status do_shape(struct session *session, struct words args, kiln_error *err) {
  struct variable *array;
  TRY(array_find(session, args.items[0], &array, err));
  const kiln_tensor *tensor = &array->parts[0]->value.tensor;
  for (int axis = 0; axis < tensor->rank; axis++) write_text(&session->reply, "%" PRId64 "\n", tensor->shape[axis]);
  return KILN_OK;
}

kiln_status do_index(struct session *session, struct words args, kiln_error *err) {
  struct variable *array;
  TRY(array_find(session, args.items[1], &array, err));
  const struct value *source = &array->parts[0]->value, *element;
  size_t offset;
  TRY(locate(&source->tensor, words_from(args, 2), &offset, err));
  TRY(create_tensor(session, args.items[0], &(kiln_tensor){.dtype = source->tensor.dtype}, &element, err));
  value_set(element, 0, value_get(source, offset));
  return KILN_OK;
}

kiln_status do_set(struct session *session, struct words args, kiln_error *err) {
  struct variable *array, *element;
  TRY(array_find(session, args.items[0], &array, err));
  TRY(variable_find(&session->variables, args.items[1], &element, err));
  const kiln_tensor *tensor = &array->parts[0]->value.tensor;
  if (!variable_is(element, (struct futhark_type){tensor->dtype, 0})) {
    return refuse(err, "Type mismatch: expected element of type %s, got %s", futhark_primitive_name(tensor->dtype),
                  variable_type_name(session, element));
  }
  size_t offset;
  TRY(locate(tensor, words_from(args, 2), &offset, err));
  TRY(part_unshare(&session->variables, &array->parts[0], err));
  value_set(&array->parts[0]->value, offset, value_get(&element->parts[0]->value, 0));
  return KILN_OK;
}

static kiln_status parse_shape(struct futhark_type type, struct words words, struct value *out, kiln_error *err) {
  if (words.count < (size_t)type.rank) {
    return refuse(err, "Expected %d dimensions, but got %zu.", type.rank, words.count);
  }
  *out = (struct value){.tensor = {.dtype = type.dtype, .rank = type.rank}};
  for (int axis = 0; axis < type.rank; axis++) {
    if (parse_natural_number(words.items[axis], &out->tensor.shape[axis])) continue;
    return refuse(err, "Invalid size `%s` of dimension %d.", words.items[axis], axis + 1);
  }
  return value_size_fits(out) ? KILN_OK : refuse(err, "The array's sizes are too large");
}

kiln_status do_new_array(struct session *session, struct words args, kiln_error *err) {
  struct futhark_type type;
  struct value shaped;
  TRY(array_type_parse(session, args.items[1], &type, err));
  TRY(parse_shape(type, words_from(args, 2), &shaped, err));
  struct words names = words_from(args, 2 + (size_t)type.rank);
  if (names.count != value_count(&shaped)) {
    return refuse(err, "Expected %zu values, but got %zu.", value_count(&shaped), names.count);
  }
  uint64_t *elements = ARENA_NEW(&session->scratch, uint64_t, names.count);
  if (!elements) return kiln_no_memory(err);
  for (size_t i = 0; i < names.count; i++) {
    struct variable *element;
    TRY(variable_find(&session->variables, names.items[i], &element, err));
    if (!variable_is(element, (struct futhark_type){type.dtype, 0})) {
      return refuse(err, "Value %zu mismatch: expected type %s, got %s", i, futhark_primitive_name(type.dtype),
                    variable_type_name(session, element));
    }
    elements[i] = value_get(&element->parts[0]->value, 0);
  }
  const struct value *array;
  TRY(create_tensor(session, args.items[0], &shaped.tensor, &array, err));
  for (size_t i = 0; i < names.count; i++) value_set(array, i, elements[i]);
  return KILN_OK;
}
