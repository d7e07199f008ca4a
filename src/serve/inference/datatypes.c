#include "serve/inference/datatypes.h"

#define DATATYPE(name, list_number, list_name) {#name, OIP__DATA_TYPE__TYPE_##name, list_number, list_name}

const struct datatype datatypes[DTYPE_COUNT] = {
    [KILN_BOOL] = DATATYPE(BOOL, 1, "bool_contents"),          [KILN_INT8] = DATATYPE(INT8, 2, "int_contents"),
    [KILN_INT16] = DATATYPE(INT16, 2, "int_contents"),         [KILN_INT32] = DATATYPE(INT32, 2, "int_contents"),
    [KILN_INT64] = DATATYPE(INT64, 3, "int64_contents"),       [KILN_UINT8] = DATATYPE(UINT8, 4, "uint_contents"),
    [KILN_UINT16] = DATATYPE(UINT16, 4, "uint_contents"),      [KILN_UINT32] = DATATYPE(UINT32, 4, "uint_contents"),
    [KILN_UINT64] = DATATYPE(UINT64, 5, "uint64_contents"),    [KILN_FLOAT16] = DATATYPE(FP16, 0, "raw_input_contents"),
    [KILN_BFLOAT16] = DATATYPE(BF16, 0, "raw_input_contents"), [KILN_FLOAT32] = DATATYPE(FP32, 6, "fp32_contents"),
    [KILN_FLOAT64] = DATATYPE(FP64, 7, "fp64_contents"),
};
