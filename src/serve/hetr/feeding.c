#include "serve/hetr/feeding.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/strided.h"

enum { FEW_ELEMENTS = 64 }; // So few are converted one by one.

size_t tensor_bytes(const kiln_tensor *type) {
  size_t bytes = kiln_dtype_size(type->dtype);
  for (int axis = 0; axis < type->rank; axis++) bytes *= (size_t)type->shape[axis];
  return bytes;
}

static size_t element_count(const kiln_tensor *type) { return tensor_bytes(type) / kiln_dtype_size(type->dtype); }

bool tensor_types_equal(const kiln_tensor *a, const kiln_tensor *b) {
  return a->dtype == b->dtype && a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

struct type_text type_text(const kiln_tensor *type) {
  struct type_text out;
  int length = sprintf(out.text, "%s[", kiln_dtype_name(type->dtype));
  for (int axis = 0; axis < type->rank; axis++) {
    length += sprintf(out.text + length, "%s%" PRIu32, axis ? ", " : "", (uint32_t)type->shape[axis]);
  }
  memcpy(out.text + length, "]", 2);
  return out;
}

kiln_status held_create(struct budget *budget, const kiln_tensor *type, struct held *out, kiln_error *err) {
  *out = (struct held){0};
  TRY(block_create(budget, tensor_bytes(type), &out->block, err));
  out->data = out->block->data;
  return KILN_OK;
}

void held_release(struct held *held) {
  block_release(held->block);
  *held = (struct held){0};
}

// ---- Converting ----

void feeder_release(struct feeder *feeder) {
  for (int from = 0; from < DTYPE_COUNT; from++) {
    for (int to = 0; to < DTYPE_COUNT; to++) kiln_module_release(feeder->casts[from][to]);
  }
}

static kiln_status find_cast(struct feeder *feeder, kiln_dtype from, kiln_dtype to, kiln_module **out,
                             kiln_error *err) {
  if ((*out = feeder->casts[from][to])) return KILN_OK;
  kiln_graph *g = kiln_graph_create();
  kiln_dim count = kiln_symbol(g, "count");
  kiln_output(g, "y", kiln_cast(g, kiln_input(g, "x", from, 1, &count), to));
  kiln_module *made;
  kiln_status status = kiln_compile(feeder->budget->context, g, NULL, &made, err);
  kiln_graph_release(g);
  if (status != KILN_OK) return status;
  if (atomic_compare_exchange_strong(&feeder->casts[from][to], out, made)) {
    *out = made;
  } else {
    kiln_module_release(made);
  }
  return KILN_OK;
}

static void convert_few(const kiln_tensor *from, const kiln_tensor *to) {
  size_t from_size = kiln_dtype_size(from->dtype), to_size = kiln_dtype_size(to->dtype);
  for (size_t i = 0; i < (size_t)from->shape[0]; i++) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)from->data + i * from_size, from_size);
    double real = element_to_double(from->dtype, bits);
    bits = dtype_is(from->dtype, TYPES_FLOAT)
               ? element_from_double(to->dtype, real)
               : element_from_int(to->dtype, from->dtype == KILN_INT64 ? (int64_t)bits : (int64_t)real);
    memcpy((char *)to->data + i * to_size, &bits, to_size);
  }
}

bool feed_may_compile(const kiln_tensor *value, const kiln_tensor *type) {
  return value->dtype != type->dtype && element_count(value) > FEW_ELEMENTS;
}

// The elements in the wanted type, aligned.
static kiln_status convert(struct feeder *feeder, const kiln_tensor *value, struct block *source, kiln_dtype dtype,
                           struct held *out, kiln_error *err) {
  kiln_tensor from = {value->data, value->dtype, 1, {(int64_t)element_count(value)}, NULL}, to = from;
  to.dtype = dtype;
  if (source && from.dtype == dtype && (uintptr_t)from.data % kiln_dtype_size(dtype) == 0) {
    *out = (struct held){block_retain(source), from.data};
    return KILN_OK;
  }
  TRY(held_create(feeder->budget, &to, out, err));
  to.data = out->data;
  if (from.dtype == dtype) {
    memcpy(to.data, from.data, tensor_bytes(&to));
    return KILN_OK;
  }
  if (!feed_may_compile(&from, &to)) {
    convert_few(&from, &to);
    return KILN_OK;
  }
  kiln_module *cast;
  struct held aligned = {0};
  kiln_status status = find_cast(feeder, from.dtype, dtype, &cast, err);
  if (status == KILN_OK) status = convert(feeder, value, source, from.dtype, &aligned, err);
  from.data = aligned.data;
  if (status == KILN_OK) status = kiln_call(cast, &from, 1, &to, 1, err);
  held_release(&aligned);
  return status;
}

// ---- Broadcasting ----

// How to read `value` along the axes of `type`. As in a NumPy assignment, it may have more axes if they have size 1.
static bool find_strides(const kiln_tensor *value, const kiln_tensor *type, int64_t *strides) {
  int64_t stride = 1;
  for (int own = value->rank - 1, axis = type->rank - 1; own >= 0 || axis >= 0; own--, axis--) {
    int64_t size = own >= 0 ? value->shape[own] : 1;
    if (size != 1 && (axis < 0 || size != type->shape[axis])) return false;
    if (axis >= 0) strides[axis] = size == 1 ? 0 : stride;
    stride *= size;
  }
  return true;
}

static kiln_status spread(struct feeder *feeder, const int64_t *strides, const kiln_tensor *type, struct held *tensor,
                          kiln_error *err) {
  struct held small = *tensor;
  kiln_status status = held_create(feeder->budget, type, tensor, err);
  kiln_tensor from = *type, to = *type;
  from.data = small.data;
  from.strides = strides;
  to.data = tensor->data;
  if (status == KILN_OK) tensor_copy(&to, &from);
  held_release(&small);
  return status;
}

kiln_status feed(struct feeder *feeder, const kiln_tensor *value, struct block *source, const kiln_tensor *type,
                 struct held *out, kiln_error *err) {
  *out = (struct held){0};
  int64_t strides[KILN_MAX_RANK];
  if (!find_strides(value, type, strides)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "cannot broadcast %s to %s", type_text(value).text,
                     type_text(type).text);
  }
  kiln_status status = convert(feeder, value, source, type->dtype, out, err);
  if (status == KILN_OK && element_count(value) != element_count(type))
    status = spread(feeder, strides, type, out, err);
  if (status != KILN_OK) held_release(out);
  return status;
}
