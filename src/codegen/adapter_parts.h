// What the files of the adapter share.
#ifndef KILN_CODEGEN_ADAPTER_PARTS_H
#define KILN_CODEGEN_ADAPTER_PARTS_H

#include "base/module_abi.h"
#include "codegen/adapter.h"

// One function of the adapter, as it is emitted. Ports are numbered as MindSpore lists them: inputs, then outputs.
struct call {
  const struct ir *ir;
  const struct adapter *adapter;
  const struct manifest *manifest;
  size_t port_count;
  LLVMValueRef data, host, weights;
  LLVMValueRef meta; // NULL unless the shapes are dynamic.
};

// ---- adapter_ports.c ----

const struct port *port_at(const struct call *c, size_t number);
bool port_is_written(const struct call *c, size_t number);
LLVMValueRef given_size(const struct call *c, size_t number, int axis);
LLVMValueRef port_bytes(const struct call *c, size_t number); // 0 for a fake output.
// May be true of an empty buffer.
LLVMValueRef buffers_overlap(const struct ir *ir, LLVMValueRef a, LLVMValueRef a_bytes, LLVMValueRef b,
                             LLVMValueRef b_bytes);
// Fills in `symbols` from the inputs' sizes. Gives whether some size does not follow from them, or NULL when memory
// runs out.
LLVMValueRef bind_symbols(const struct call *c, LLVMValueRef symbols);

// ---- adapter_general.c ----

// void general(data, meta, host, int32_t status) makes any call. Given a failure, it only reports that.
// NULL when memory runs out.
LLVMValueRef emit_general_call(const struct call *caller);

// ---- adapter_host.c ----

// A struct module_host on the stack, over the callbacks in MindSpore's `table`. A convention that lacks `table` or
// `task_count` passes NULL.
LLVMValueRef adapter_host(const struct call *c, LLVMValueRef table, LLVMValueRef task_count);
// Runs the module in IEEE's default mode, and gives its status. `buffers` has a spare word after those of the ports.
LLVMValueRef run_module(const struct call *c, LLVMValueRef buffers, LLVMValueRef symbols);

// ---- adapter_ir.c ----

// Starts a function that is private to the object.
LLVMValueRef start_helper(const struct ir *ir, const char *name, LLVMTypeRef result, LLVMTypeRef *parameters,
                          unsigned count);
LLVMValueRef call_pointer(const struct ir *ir, LLVMValueRef function, LLVMTypeRef result, LLVMValueRef *args,
                          unsigned count);
// A function of the C library, which the loader finds in the process that opens the object.
LLVMValueRef c_function(const struct ir *ir, const char *name);
LLVMValueRef constant_bytes(const struct ir *ir, struct span bytes, unsigned alignment);
void store_word(const struct ir *ir, LLVMValueRef words, size_t number, LLVMValueRef word);

#endif
