// The sizes of the buffers that MindSpore passes.
#include "codegen/adapter_parts.h"
#include "codegen/sizes.h"

const struct port *port_at(const struct call *c, size_t number) {
  const struct manifest *m = c->manifest;
  return number < m->input_count ? &m->inputs[number] : &m->outputs[number - m->input_count];
}

bool port_is_written(const struct call *c, size_t number) {
  return number < c->manifest->input_count ? port_at(c, number)->assigned : !port_at(c, number)->fake;
}

// akg_v2 gives each port an offset, and then its sizes.
LLVMValueRef given_size(const struct call *c, size_t number, int axis) {
  LLVMValueRef sizes = load_word(c->ir, pointer_type(c->ir), c->meta, number);
  return load_word(c->ir, ir_type(c->ir, KILN_INT64), sizes, 1 + (size_t)axis);
}

LLVMValueRef port_bytes(const struct call *c, size_t number) {
  const struct ir *ir = c->ir;
  const struct port *port = port_at(c, number);
  LLVMValueRef bytes = size_constant(ir, port->fake ? 0 : (int64_t)kiln_dtype_size(port->dtype));
  for (int axis = 0; axis < port->rank && !port->fake; axis++) {
    dim size = port->shape[axis];
    bytes = size_mul(ir, bytes, dim_is_constant(size) ? size_constant(ir, size.constant) : given_size(c, number, axis));
  }
  return bytes;
}

// They do if the last byte of `a` lies in `b`, or less than `a_bytes` past the last of `b`.
LLVMValueRef buffers_overlap(const struct ir *ir, LLVMValueRef a, LLVMValueRef a_bytes, LLVMValueRef b,
                             LLVMValueRef b_bytes) {
  LLVMTypeRef word = ir_type(ir, KILN_INT64);
  LLVMValueRef distance =
      size_sub(ir, LLVMBuildPtrToInt(ir->builder, a, word, ""), LLVMBuildPtrToInt(ir->builder, b, word, ""));
  LLVMValueRef last = size_plus(ir, a_bytes, -1);
  return LLVMBuildICmp(ir->builder, LLVMIntULT, size_add(ir, distance, last), size_add(ir, last, b_bytes), "");
}

LLVMValueRef bind_symbols(const struct call *c, LLVMValueRef symbols) {
  const struct ir *ir = c->ir;
  const struct manifest *m = c->manifest;
  LIST(dim) wanted = {0};
  for (size_t i = 0; i < c->port_count; i++) {
    for (int axis = 0; axis < port_at(c, i)->rank; axis++) {
      dim size = port_at(c, i)->shape[axis];
      int symbol = i < m->input_count ? dim_as_symbol(m->dims, size) : -1;
      if (symbol >= 0) store_word(ir, symbols, (size_t)symbol, given_size(c, i, axis));
      if (!LIST_PUSH(&m->dims->arena, &wanted, size)) return NULL;
    }
  }
  for (size_t i = 0; i < m->requirement_count; i++) {
    if (!LIST_PUSH(&m->dims->arena, &wanted, m->requirements[i].margin)) return NULL;
  }
  struct sizes sizes = {.ir = ir, .dims = m->dims, .symbols = symbols};
  const struct launch all = {.arguments = wanted.items, .argument_count = wanted.count};
  sizes_compute(&sizes, &(struct sequence){.launches = &all, .count = 1});
  if (sizes.failed) return NULL;
  LLVMValueRef wrong = sizes.overflowed;
  for (size_t i = 0; i < c->port_count; i++) {
    for (int axis = 0; axis < port_at(c, i)->rank && !port_at(c, i)->fake; axis++) {
      dim size = port_at(c, i)->shape[axis];
      if (dim_is_constant(size)) continue;
      LLVMValueRef differs =
          LLVMBuildICmp(ir->builder, LLVMIntNE, sizes_value(&sizes, size), given_size(c, i, axis), "");
      wrong = LLVMBuildOr(ir->builder, wrong, differs, "");
    }
  }
  for (size_t i = 0; i < m->requirement_count; i++) {
    LLVMValueRef margin = sizes_value(&sizes, m->requirements[i].margin);
    wrong =
        LLVMBuildOr(ir->builder, wrong, LLVMBuildICmp(ir->builder, LLVMIntSLT, margin, size_constant(ir, 0), ""), "");
  }
  return wrong;
}
