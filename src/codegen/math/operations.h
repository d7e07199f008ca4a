// The families of operations behind emit_op().
#ifndef KILN_CODEGEN_MATH_OPERATIONS_H
#define KILN_CODEGEN_MATH_OPERATIONS_H

#include "codegen/vec.h"
#include "kiln/graph.h"

// On integers and bool.
vec emit_integer_op(struct ir *ir, kiln_op op, kiln_dtype dtype, const vec *operands);
// On float32 and float64.
vec emit_float_op(struct ir *ir, kiln_op op, kiln_dtype dtype, const vec *operands);

// KILN_FLOOR, CEIL, ROUND or TRUNC.
vec emit_rounding(const struct ir *ir, kiln_op op, kiln_dtype dtype, vec x);
// KILN_REM, MOD or FLOOR_DIV on floats.
vec emit_float_remainder(struct ir *ir, kiln_op op, kiln_dtype dtype, vec a, vec b);

// KILN_EXP, LOG, TANH or ERF on float32, inline.
vec emit_elementary(struct ir *ir, kiln_op op, vec x);
// KILN_POW on float32, inline.
vec emit_power(const struct ir *ir, vec x, vec y);
// The C library's function for `op`: an elementary function, KILN_POW or KILN_REM.
vec emit_library_call(struct ir *ir, kiln_op op, kiln_dtype dtype, const vec *operands);

#endif
