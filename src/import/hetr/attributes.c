#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "import/hetr/reader.h"

static const Hetr__Scalar *unless_null(const Hetr__Scalar *scalar) {
  return scalar && scalar->value_case != HETR__SCALAR__VALUE_NULL_VAL ? scalar : NULL;
}

const Hetr__Attribute *hetr_attribute(const struct op *op, const char *key) {
  for (size_t i = op && op->message ? op->message->n_attrs : 0; i-- > 0;) {
    const Hetr__Attribute *value = op->message->attrs[i]->value;
    if (!value || strcmp(op->message->attrs[i]->key, key) != 0) continue;
    return value->value_case == HETR__ATTRIBUTE__VALUE_SCALAR && !unless_null(value->scalar) ? NULL : value;
  }
  return NULL;
}

const Hetr__Scalar *hetr_scalar(const struct op *op, const char *key) {
  const Hetr__Attribute *value = hetr_attribute(op, key);
  return value && value->value_case == HETR__ATTRIBUTE__VALUE_SCALAR ? value->scalar : NULL;
}

const Hetr__Scalar *hetr_entry(const struct op *op, const char *map, const char *key) {
  const Hetr__Scalar *value = hetr_scalar(op, map);
  if (!value || value->value_case != HETR__SCALAR__VALUE_MAP_VAL) return NULL;
  for (size_t i = value->map_val->n_map; i-- > 0;) {
    if (strcmp(value->map_val->map[i]->key, key) == 0) return unless_null(value->map_val->map[i]->value);
  }
  return NULL;
}

const char *hetr_text(const Hetr__Scalar *scalar) {
  return scalar && scalar->value_case == HETR__SCALAR__VALUE_STRING_VAL ? scalar->string_val : "";
}

bool hetr_flag(const struct op *op, const char *key) {
  const Hetr__Scalar *value = hetr_scalar(op, key);
  return value && value->value_case == HETR__SCALAR__VALUE_BOOL_VAL && value->bool_val;
}

size_t hetr_list(const struct op *op, const char *key, Hetr__Scalar *const **out) {
  const Hetr__Attribute *value = hetr_attribute(op, key);
  *out = NULL;
  if (value && value->value_case == HETR__ATTRIBUTE__VALUE_SCALAR) {
    *out = &value->scalar;
    return 1;
  }
  if (!value || value->value_case != HETR__ATTRIBUTE__VALUE_REPEATED_SCALAR) return 0;
  *out = value->repeated_scalar->val;
  size_t count = value->repeated_scalar->n_val;
  return count == 1 && strcmp(hetr_text(**out), "_ngraph_iter_sentinel_") == 0 ? 0 : count;
}

int64_t hetr_integer(struct importer *im, const Hetr__Scalar *scalar, const char *what, int64_t low, int64_t high) {
  double value = NAN;
  if (scalar && scalar->value_case == HETR__SCALAR__VALUE_INT_VAL) value = (double)scalar->int_val;
  if (scalar && scalar->value_case == HETR__SCALAR__VALUE_DOUBLE_VAL) value = scalar->double_val;
  if (value >= (double)low && value <= (double)high && value == trunc(value)) return (int64_t)value;
  hetr_invalid(im, "its '%s' must be an integer from %" PRId64 " to %" PRId64, what, low, high);
  return low;
}

node *hetr_constant(struct importer *im, const kiln_tensor *literal) {
  dim shape[KILN_MAX_RANK];
  for (int axis = 0; axis < literal->rank; axis++) shape[axis] = kiln_size(literal->shape[axis]);
  return graph_weight(im->g, literal->dtype, literal->rank, shape, literal->data);
}

node *hetr_number(struct importer *im, const Hetr__Scalar *scalar, const char *what, kiln_dtype dtype) {
  kiln_tensor literal;
  if (!scalar || hetr_read_scalar(scalar, &literal, NULL) != KILN_OK) {
    return hetr_invalid(im, "its '%s' must be a number", what);
  }
  return kiln_cast(im->g, hetr_constant(im, &literal), dtype);
}

kiln_dtype hetr_dtype(struct importer *im, const struct op *op) {
  kiln_dtype dtype = KILN_FLOAT32;
  kiln_error err;
  if (hetr_read_dtype(op->message->dtype, &dtype, &err) != KILN_OK) graph_fail(im->g, err.status, "%s", err.message);
  return dtype;
}
