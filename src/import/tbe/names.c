// TBE's names for AKG's ops and attributes.
#include <ctype.h>
#include <string.h>

#include "import/akg/op.h"
#include "import/tbe/tbe.h"

struct synonym {
  const char *tbe, *akg;
};

// Most ops are AKG's name in snake case, with "_d" after it if some operands have become attributes.
static const struct synonym op_synonyms[] = {
    {"gather_v2", "Gather"}, {"fill_zeros", "ZerosLike"},        {"real", "CReal"},        {"imag", "CImag"},
    {"concat_v2", "Concat"}, {"batch_matmul_v2", "BatchMatMul"}, {"mat_mul_v2", "MatMul"},
};

static const struct synonym attribute_synonyms[] = {
    {"axes", "axis"},
    {"concat_dim", "axis"},
    {"keepdims", "keep_dims"},
    {"trans_a", "transpose_a"},
    {"transpose_x1", "transpose_a"},
    {"adj_x1", "transpose_a"},
    {"trans_b", "transpose_b"},
    {"transpose_x2", "transpose_b"},
    {"adj_x2", "transpose_b"},
    {"dilations", "dilation"},
    {"pads", "pad_list"},
};

static const struct {
  const char *op, *attributes[TBE_MAX_ATTRIBUTES + 1];
} orders[] = {
    {"ReduceSum", {"axis", "keep_dims"}},
    {"ReduceProd", {"axis", "keep_dims"}},
    {"ReduceMax", {"axis", "keep_dims"}},
    {"ReduceMin", {"axis", "keep_dims"}},
    {"CumSum", {"axis", "exclusive", "reverse"}},
    {"CumProd", {"axis", "exclusive", "reverse"}},
    {"MatMul", {"transpose_a", "transpose_b"}},
    {"BatchMatMul", {"transpose_a", "transpose_b"}},
    {"Conv2D", {"stride", "pad_list", "dilation", "groups"}},
    {"Cast", {"dst_type"}},
    {"Reshape", {"shape"}},
    {"BroadcastTo", {"shape"}},
    {"ExpandDims", {"axis"}},
    {"Transpose", {"perm"}},
    {"Tile", {"multiples"}},
    {"Concat", {"axis"}},
    {"Gather", {"axis"}},
    {"OneHot", {"depth", "axis"}},
    {"UnsortedSegmentSum", {"num_segments"}},
    {"PadAkg", {"head", "tail", "pad_val"}},
    {"UnPadAkg", {"tail"}},
    {"StridedSlice",
     {"begin", "end", "strides", "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"}},
};

// Whether the two agree but for case and underscores, and perhaps a final "_d" in the first.
static bool spells(const char *tbe, const char *other) {
  for (;; tbe++, other++) {
    if (!*other) return !*tbe || strcmp(tbe, "_d") == 0;
    tbe += strspn(tbe, "_");
    other += strspn(other, "_");
    if (tolower((unsigned char)*tbe) != tolower((unsigned char)*other)) return false;
  }
}

struct tbe_op tbe_find_op(const char *name) {
  static const char *const none[] = {NULL};
  struct tbe_op op = {NULL, none};
  for (size_t i = 0; i < COUNT_OF(op_synonyms); i++) {
    if (spells(name, op_synonyms[i].tbe)) op.akg_name = op_synonyms[i].akg;
  }
  for (size_t i = 0; !op.akg_name && akg_rule_at(i); i++) {
    if (spells(name, akg_rule_at(i)->name)) op.akg_name = akg_rule_at(i)->name;
  }
  for (size_t i = 0; op.akg_name && i < COUNT_OF(orders); i++) {
    if (strcmp(orders[i].op, op.akg_name) == 0) op.attributes = orders[i].attributes;
  }
  return op;
}

const char *tbe_attribute_name(const char *name) {
  for (size_t i = 0; i < COUNT_OF(attribute_synonyms); i++) {
    if (strcmp(attribute_synonyms[i].tbe, name) == 0) return attribute_synonyms[i].akg;
  }
  return name;
}
