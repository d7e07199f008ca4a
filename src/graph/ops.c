#include "graph/ops.h"

#include <math.h>

static const struct op_info ops[OP_COUNT] = {
    [KILN_NEG] = {"neg", 1, TYPES_NUMBER, 1, 0},
    [KILN_ABS] = {"abs", 1, TYPES_NUMBER, 1, 0},
    [KILN_SIGN] = {"sign", 1, TYPES_NUMBER, 3, 0},
    [KILN_FLOOR] = {"floor", 1, TYPES_FLOAT, 1, 0},
    [KILN_CEIL] = {"ceil", 1, TYPES_FLOAT, 1, 0},
    [KILN_ROUND] = {"round", 1, TYPES_FLOAT, 1, 0},
    [KILN_TRUNC] = {"trunc", 1, TYPES_FLOAT, 1, 0},
    [KILN_SQRT] = {"sqrt", 1, TYPES_FLOAT, 12, 0},
    [KILN_EXP] = {"exp", 1, TYPES_FLOAT, 14, 0},
    [KILN_EXPM1] = {"expm1", 1, TYPES_FLOAT, 50, 0},
    [KILN_LOG] = {"log", 1, TYPES_FLOAT, 20, 0},
    [KILN_LOG1P] = {"log1p", 1, TYPES_FLOAT, 50, 0},
    [KILN_TANH] = {"tanh", 1, TYPES_FLOAT, 20, 0},
    [KILN_ERF] = {"erf", 1, TYPES_FLOAT, 24, 0},
    [KILN_SIN] = {"sin", 1, TYPES_FLOAT, 50, 0},
    [KILN_COS] = {"cos", 1, TYPES_FLOAT, 50, 0},
    [KILN_TAN] = {"tan", 1, TYPES_FLOAT, 50, 0},
    [KILN_ASIN] = {"asin", 1, TYPES_FLOAT, 50, 0},
    [KILN_ACOS] = {"acos", 1, TYPES_FLOAT, 50, 0},
    [KILN_ATAN] = {"atan", 1, TYPES_FLOAT, 50, 0},
    [KILN_SINH] = {"sinh", 1, TYPES_FLOAT, 50, 0},
    [KILN_COSH] = {"cosh", 1, TYPES_FLOAT, 50, 0},
    [KILN_ASINH] = {"asinh", 1, TYPES_FLOAT, 60, 0},
    [KILN_ACOSH] = {"acosh", 1, TYPES_FLOAT, 60, 0},
    [KILN_ATANH] = {"atanh", 1, TYPES_FLOAT, 60, 0},
    [KILN_ADD] = {"add", 2, TYPES_NUMBER, 1, OP_COMBINES},
    [KILN_SUB] = {"sub", 2, TYPES_NUMBER, 1, 0},
    [KILN_MUL] = {"mul", 2, TYPES_NUMBER, 1, OP_COMBINES},
    [KILN_DIV] = {"div", 2, TYPES_NUMBER, 10, 0},
    [KILN_FLOOR_DIV] = {"floor_div", 2, TYPES_NUMBER, 60, 0},
    [KILN_REM] = {"rem", 2, TYPES_NUMBER, 60, 0},
    [KILN_MOD] = {"mod", 2, TYPES_NUMBER, 60, 0},
    [KILN_POW] = {"pow", 2, TYPES_NUMBER, 110, 0},
    [KILN_ATAN2] = {"atan2", 2, TYPES_FLOAT, 60, 0},
    [KILN_MAX] = {"max", 2, TYPES_ANY, 2, OP_COMBINES},
    [KILN_MIN] = {"min", 2, TYPES_ANY, 2, OP_COMBINES},
    [KILN_NOT] = {"not", 1, TYPES_BITS, 1, 0},
    [KILN_AND] = {"and", 2, TYPES_BITS, 1, OP_COMBINES},
    [KILN_OR] = {"or", 2, TYPES_BITS, 1, OP_COMBINES},
    [KILN_XOR] = {"xor", 2, TYPES_BITS, 1, OP_COMBINES},
    [KILN_SHIFT_LEFT] = {"shift_left", 2, TYPES_INTEGER, 2, 0},
    [KILN_SHIFT_RIGHT] = {"shift_right", 2, TYPES_INTEGER, 2, 0},
    [KILN_EQUAL] = {"equal", 2, TYPES_ANY, 1, OP_COMPARES},
    [KILN_NOT_EQUAL] = {"not_equal", 2, TYPES_ANY, 1, OP_COMPARES},
    [KILN_LESS] = {"less", 2, TYPES_ANY, 1, OP_COMPARES},
    [KILN_LESS_EQUAL] = {"less_equal", 2, TYPES_ANY, 1, OP_COMPARES},
    [KILN_GREATER] = {"greater", 2, TYPES_ANY, 1, OP_COMPARES},
    [KILN_GREATER_EQUAL] = {"greater_equal", 2, TYPES_ANY, 1, OP_COMPARES},
    [KILN_SELECT] = {"select", 3, TYPES_ANY, 1, 0},
    [KILN_MULTIPLY_ADD] = {"multiply_add", 3, TYPES_FLOAT, 1, 0},
    [KILN_REPLACE] = {"replace", 2, TYPES_ANY, 0, 0},
};

const struct op_info *op_info(kiln_op op) { return (unsigned)op < OP_COUNT ? &ops[op] : NULL; }

static uint64_t extreme_element(kiln_dtype dtype, bool highest) {
  if (dtype_is(dtype, TYPES_FLOAT)) return element_from_double(dtype, highest ? INFINITY : -INFINITY);
  uint64_t ones = element_from_int(dtype, -1);
  if (dtype_is(dtype, TYPES_SIGNED)) return highest ? ones >> 1 : (ones >> 1) + 1;
  return highest ? ones : 0;
}

uint64_t op_identity(kiln_op op, kiln_dtype dtype) {
  switch (op) {
    case KILN_MUL: return element_from_int(dtype, 1);
    case KILN_AND: return element_from_int(dtype, -1);
    case KILN_MAX: return extreme_element(dtype, false);
    case KILN_MIN: return extreme_element(dtype, true);
    default: return 0;
  }
}
