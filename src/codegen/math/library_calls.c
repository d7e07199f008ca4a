// Calls into glibc: libmvec on x86-64, and libm one lane at a time where there is no vector function. On a GPU
// they go to libdevice.
#include <stdio.h>

#include "codegen/math/lanes.h"
#include "codegen/math/operations.h"
#include "graph/ops.h"

static const char *const c_names[OP_COUNT] = {
    [KILN_EXP] = "exp",     [KILN_EXPM1] = "expm1", [KILN_LOG] = "log",     [KILN_LOG1P] = "log1p",
    [KILN_TANH] = "tanh",   [KILN_ERF] = "erf",     [KILN_SIN] = "sin",     [KILN_COS] = "cos",
    [KILN_TAN] = "tan",     [KILN_ASIN] = "asin",   [KILN_ACOS] = "acos",   [KILN_ATAN] = "atan",
    [KILN_SINH] = "sinh",   [KILN_COSH] = "cosh",   [KILN_ASINH] = "asinh", [KILN_ACOSH] = "acosh",
    [KILN_ATANH] = "atanh", [KILN_POW] = "pow",     [KILN_ATAN2] = "atan2", [KILN_REM] = "fmod",
};

struct library_function {
  char name[32];
  int arity;
};

static vec call(struct ir *ir, const vec *operands, const void *context) {
  const struct library_function *function = context;
  LLVMValueRef callee = declare_pure_function(ir, function->name, LLVMTypeOf(operands->parts[0]), function->arity);
  return emit_calls(ir, callee, operands, function->arity);
}

// The letter for the instruction set in the x86-64 vector function ABI.
static char abi_letter(int vector_bytes) {
  switch (vector_bytes) {
    case 64: return 'e';
    case 32: return 'd';
    default: return 'b';
  }
}

// The widths of one function differ in their last bits, so even a scalar goes through the target's full width.
vec emit_library_call(struct ir *ir, kiln_op op, kiln_dtype dtype, const vec *operands) {
  struct library_function function = {.arity = op_info(op)->arity};
  struct fixed_width code = {1, function.arity, call, &function};
  const char *suffix = dtype == KILN_FLOAT32 ? "f" : "";
  if (ir->target->architecture == ARCH_X86_64 && op != KILN_REM) {
    code.lanes = ir->target->vector_bytes / (int)kiln_dtype_size(dtype);
    snprintf(function.name, sizeof function.name, "_ZGV%cN%d%s_%s%s", abi_letter(ir->target->vector_bytes), code.lanes,
             function.arity == 2 ? "vv" : "v", c_names[op], suffix);
  } else {
    snprintf(function.name, sizeof function.name, "%s%s%s", target_is_gpu(ir->target) ? "__nv_" : "", c_names[op],
             suffix);
  }
  ir->needs_libm = true;
  return emit_at_width(ir, &code, operands);
}
