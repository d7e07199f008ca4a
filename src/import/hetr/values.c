// Tensors and scalars as they are on the wire.
#include "import/hetr/hetr.h"
#include "import/protobuf.h"

static const kiln_dtype dtypes[] = {
    [HETR__DTYPE__FLOAT32] = KILN_FLOAT32, [HETR__DTYPE__FLOAT16] = KILN_FLOAT16, [HETR__DTYPE__FLOAT64] = KILN_FLOAT64,
    [HETR__DTYPE__UINT8] = KILN_UINT8,     [HETR__DTYPE__UINT16] = KILN_UINT16,   [HETR__DTYPE__UINT32] = KILN_UINT32,
    [HETR__DTYPE__INT8] = KILN_INT8,       [HETR__DTYPE__INT16] = KILN_INT16,     [HETR__DTYPE__INT32] = KILN_INT32,
    [HETR__DTYPE__INT64] = KILN_INT64,
};

kiln_status hetr_read_dtype(Hetr__Dtype wire, kiln_dtype *out, kiln_error *err) {
  if (wire == HETR__DTYPE__FLEX16) return kiln_fail(err, KILN_UNIMPLEMENTED, "Kiln has no FLEX16 type");
  if ((size_t)wire >= COUNT_OF(dtypes)) return kiln_fail(err, KILN_INVALID_ARGUMENT, "%d is not a DTYPE", (int)wire);
  *out = dtypes[wire];
  return KILN_OK;
}

Hetr__Dtype hetr_wire_dtype(kiln_dtype dtype) {
  size_t wire = COUNT_OF(dtypes) - 1;
  while (wire && dtypes[wire] != dtype) wire--;
  return (Hetr__Dtype)wire;
}

kiln_status hetr_read_tensor(const Hetr__Tensor *tensor, kiln_tensor *out, kiln_error *err) {
  const Hetr__TensorInfo *info = tensor->info ? tensor->info : &(Hetr__TensorInfo){0};
  if (info->n_shape > KILN_MAX_RANK) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "rank %zu is past the limit of %d", info->n_shape, KILN_MAX_RANK);
  }
  struct span data = protobuf_bytes(tensor->data);
  *out = (kiln_tensor){.data = (void *)data.data, .rank = (int)info->n_shape};
  TRY(hetr_read_dtype(info->dtype, &out->dtype, err));
  double bytes = (double)kiln_dtype_size(out->dtype); // Exact at any size that a message can have.
  for (int axis = 0; axis < out->rank; axis++) {
    out->shape[axis] = info->shape[axis];
    bytes *= info->shape[axis];
  }
  if (bytes == (double)data.size) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "the tensor has %zu bytes of data, but its type and shape take %.16g",
                   data.size, bytes);
}

kiln_status hetr_read_scalar(const Hetr__Scalar *scalar, kiln_tensor *out, kiln_error *err) {
  static const bool truths[] = {false, true};
  switch (scalar->value_case) {
    case HETR__SCALAR__VALUE_DOUBLE_VAL:
      *out = (kiln_tensor){.data = (void *)&scalar->double_val, .dtype = KILN_FLOAT64};
      return KILN_OK;
    case HETR__SCALAR__VALUE_INT_VAL:
      *out = (kiln_tensor){.data = (void *)&scalar->int_val, .dtype = KILN_INT64};
      return KILN_OK;
    case HETR__SCALAR__VALUE_BOOL_VAL:
      *out = (kiln_tensor){.data = (void *)&truths[scalar->bool_val != 0], .dtype = KILN_BOOL};
      return KILN_OK;
    default: return kiln_fail(err, KILN_INVALID_ARGUMENT, "the scalar is not a number");
  }
}
