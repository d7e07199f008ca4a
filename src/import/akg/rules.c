// The ops that a description may use.
#include <string.h>

#include "import/akg/op.h"

enum { MOVES_ALL = AKG_MOVES_FIRST | AKG_MOVES_OTHERS };

#define SETTINGS(first, ...) .first_setting = first, .settings = {__VA_ARGS__}

// clang-format off
static const struct akg_rule rules[] = {
  // name                operands          handler, its kiln_op, traits, version 2 settings
  {"Add",                2, 2,             .handler = akg_elementwise, KILN_ADD, AKG_FRACTAL | MOVES_ALL},
  {"TensorAdd",          2, 2,             .handler = akg_elementwise, KILN_ADD, AKG_FRACTAL | MOVES_ALL},
  {"AddN",               1, AKG_ANY_COUNT, .handler = akg_elementwise, KILN_ADD, MOVES_ALL},
  {"Sub",                2, 2,             .handler = akg_elementwise, KILN_SUB, AKG_FRACTAL | MOVES_ALL},
  {"Mul",                2, 2,             .handler = akg_multiply,    KILN_MUL, AKG_FRACTAL | AKG_COMPLEX},
  {"RealDiv",            2, 2,             .handler = akg_elementwise, KILN_DIV, AKG_FRACTAL | AKG_REAL_VALUED},
  {"Div",                2, 2,             .handler = akg_elementwise, KILN_DIV, AKG_REAL_VALUED},
  {"FloorDiv",           2, 2,             .handler = akg_elementwise, KILN_FLOOR_DIV},
  {"Mod",                2, 2,             .handler = akg_elementwise, KILN_REM},
  {"FloorMod",           2, 2,             .handler = akg_elementwise, KILN_MOD},
  {"Pow",                2, 2,             .handler = akg_elementwise, KILN_POW},
  {"Maximum",            2, 2,             .handler = akg_elementwise, KILN_MAX, AKG_FRACTAL},
  {"Minimum",            2, 2,             .handler = akg_elementwise, KILN_MIN, AKG_FRACTAL},
  {"Neg",                1, 1,             .handler = akg_elementwise, KILN_NEG, MOVES_ALL},
  {"Abs",                1, 1,             .handler = akg_elementwise, KILN_ABS},
  {"Sign",               1, 1,             .handler = akg_elementwise, KILN_SIGN},
  {"Floor",              1, 1,             .handler = akg_rounding,    KILN_FLOOR},
  {"Round",              1, 1,             .handler = akg_rounding,    KILN_ROUND, SETTINGS(1, "decimals")},
  {"Reciprocal",         1, 1,             .handler = akg_reciprocal,  .traits = AKG_REAL_VALUED},
  {"Rsqrt",              1, 1,             .handler = akg_rsqrt,       .traits = AKG_REAL_VALUED},
  {"Sqrt",               1, 1,             .handler = akg_elementwise, KILN_SQRT,  AKG_REAL_VALUED},
  {"Exp",                1, 1,             .handler = akg_elementwise, KILN_EXP,   AKG_REAL_VALUED},
  {"Expm1",              1, 1,             .handler = akg_elementwise, KILN_EXPM1, AKG_REAL_VALUED},
  {"Log",                1, 1,             .handler = akg_elementwise, KILN_LOG,   AKG_REAL_VALUED},
  {"Tanh",               1, 1,             .handler = akg_elementwise, KILN_TANH,  AKG_REAL_VALUED},
  {"Erf",                1, 1,             .handler = akg_elementwise, KILN_ERF,   AKG_REAL_VALUED},
  {"Sin",                1, 1,             .handler = akg_elementwise, KILN_SIN,   AKG_REAL_VALUED},
  {"Cos",                1, 1,             .handler = akg_elementwise, KILN_COS,   AKG_REAL_VALUED},
  {"Asin",               1, 1,             .handler = akg_elementwise, KILN_ASIN,  AKG_REAL_VALUED},
  {"ACos",               1, 1,             .handler = akg_elementwise, KILN_ACOS,  AKG_REAL_VALUED},
  {"Asinh",              1, 1,             .handler = akg_elementwise, KILN_ASINH, AKG_REAL_VALUED},
  {"Acosh",              1, 1,             .handler = akg_elementwise, KILN_ACOSH, AKG_REAL_VALUED},
  {"Atan2",              2, 2,             .handler = akg_elementwise, KILN_ATAN2, AKG_REAL_VALUED},

  {"Equal",              2, 2,             .handler = akg_compare, KILN_EQUAL},
  {"NotEqual",           2, 2,             .handler = akg_compare, KILN_NOT_EQUAL},
  {"Less",               2, 2,             .handler = akg_compare, KILN_LESS},
  {"LessEqual",          2, 2,             .handler = akg_compare, KILN_LESS_EQUAL},
  {"Greater",            2, 2,             .handler = akg_compare, KILN_GREATER},
  {"GreaterEqual",       2, 2,             .handler = akg_compare, KILN_GREATER_EQUAL},
  {"LogicalAnd",         2, 2,             .handler = akg_logical, KILN_AND},
  {"LogicalOr",          2, 2,             .handler = akg_logical, KILN_OR},
  {"LogicalNot",         1, 1,             .handler = akg_logical, KILN_NOT},
  {"IsNan",              1, 1,             .handler = akg_is_nan},
  {"IsInf",              1, 1,             .handler = akg_is_inf},
  {"IsFinite",           1, 1,             .handler = akg_is_finite},
  {"Select",             3, 3,             .handler = akg_select, .traits = AKG_MOVES_OTHERS},
  {"SelectGT",           4, 4,             .handler = akg_compare_and_select, KILN_GREATER},
  {"SelectLT",           4, 4,             .handler = akg_compare_and_select, KILN_LESS},

  {"Cast",               1, 1,             .handler = akg_cast, .traits = AKG_COMPLEX, SETTINGS(1, "dst_type")},
  {"ZerosLike",          1, 1,             .handler = akg_zeros_like, .traits = MOVES_ALL},
  {"Complex",            2, 2,             .handler = akg_complex},
  {"CReal",              1, 1,             .handler = akg_real_part, .traits = AKG_COMPLEX},
  {"CImag",              1, 1,             .handler = akg_imaginary_part, .traits = AKG_COMPLEX},

  {"EquivFormat",        1, 1,             .handler = akg_identity, .traits = MOVES_ALL},
  {"Reshape",            1, 1,             .handler = akg_reshape, .traits = MOVES_ALL, SETTINGS(1, "shape")},
  {"BroadcastTo",        1, 1,             .handler = akg_broadcast_to, .traits = MOVES_ALL, SETTINGS(1, "shape")},
  {"ExpandDims",         1, 1,             .handler = akg_expand_dims, .traits = MOVES_ALL, SETTINGS(1, "axis")},
  {"Transpose",          1, 1,             .handler = akg_transpose, .traits = MOVES_ALL, SETTINGS(1, "perm")},
  {"Tile",               1, 1,             .handler = akg_tile, .traits = MOVES_ALL, SETTINGS(1, "multiples")},
  {"Concat",             1, AKG_ANY_COUNT, .handler = akg_concat, .traits = MOVES_ALL},
  {"PadAkg",             1, 1,             .handler = akg_pad},
  {"UnPadAkg",           1, 1,             .handler = akg_unpad, .traits = MOVES_ALL},
  {"Assign",             2, 2,             .handler = akg_assign, .traits = AKG_COMPLEX},
  {"InplaceAssign",      3, 3,             .handler = akg_assign, .traits = AKG_COMPLEX},

  {"StridedSlice",       1, 1,             .handler = akg_strided_slice, .traits = MOVES_ALL,
                                           SETTINGS(1, "begin", "end", "strides")},
  {"OneHot",             3, 3,             .handler = akg_one_hot, SETTINGS(1, "depth")},
  {"Gather",             2, 2,             .handler = akg_gather, .traits = AKG_MOVES_FIRST,
                                           SETTINGS(2, "axis", "batch_dims")},
  {"GatherNd",           2, 2,             .handler = akg_gather_nd, .traits = AKG_MOVES_FIRST},
  {"TensorScatterAdd",   3, 3,             .handler = akg_scatter_add},
  {"UnsortedSegmentSum", 2, 2,             .handler = akg_segment_sum, .traits = AKG_MOVES_FIRST,
                                           SETTINGS(2, "num_segments")},

  {"ReduceSum",          1, 1,             .handler = akg_reduce, KILN_ADD, MOVES_ALL,
                                           SETTINGS(1, "axis", "keep_dims", "skip_mode")},
  {"ReduceProd",         1, 1,             .handler = akg_reduce, KILN_MUL, SETTINGS(1, "axis", "keep_dims")},
  {"ReduceMax",          1, 1,             .handler = akg_reduce, KILN_MAX, SETTINGS(1, "axis", "keep_dims")},
  {"ReduceMin",          1, 1,             .handler = akg_reduce, KILN_MIN, SETTINGS(1, "axis", "keep_dims")},
  {"ElemAny",            1, 1,             .handler = akg_any},
  {"CumSum",             1, 1,             .handler = akg_scan, KILN_ADD, MOVES_ALL,
                                           SETTINGS(1, "axis", "exclusive", "reverse")},
  {"CumProd",            1, 1,             .handler = akg_scan, KILN_MUL, SETTINGS(1, "axis", "exclusive", "reverse")},

  {"MatMul",             2, 3,             .handler = akg_matmul},
  {"BatchMatMul",        2, 3,             .handler = akg_matmul},
  {"Conv2D",             2, 2,             .handler = akg_conv2d},
};
// clang-format on

const struct akg_rule *akg_rule_at(size_t number) { return number < COUNT_OF(rules) ? &rules[number] : NULL; }

const struct akg_rule *akg_find_rule(const char *name) {
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    if (rules[i].name[0] == name[0] && strcmp(rules[i].name, name) == 0) return &rules[i];
  }
  return NULL;
}
