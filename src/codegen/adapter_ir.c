// Small pieces of IR that only the adapter needs.
#include "codegen/adapter_parts.h"

enum { MOST_ARGUMENTS = 4 };

LLVMValueRef start_helper(const struct ir *ir, const char *name, LLVMTypeRef result, LLVMTypeRef *parameters,
                          unsigned count) {
  LLVMValueRef function = start_function(ir, name, LLVMFunctionType(result, parameters, count, false));
  LLVMSetLinkage(function, LLVMInternalLinkage);
  return function;
}

LLVMValueRef call_pointer(const struct ir *ir, LLVMValueRef function, LLVMTypeRef result, LLVMValueRef *args,
                          unsigned count) {
  LLVMTypeRef types[MOST_ARGUMENTS];
  for (unsigned i = 0; i < count; i++) types[i] = LLVMTypeOf(args[i]);
  return LLVMBuildCall2(ir->builder, LLVMFunctionType(result, types, count, false), function, args, count, "");
}

// A weak reference needs no library at the link.
LLVMValueRef c_function(const struct ir *ir, const char *name) {
  LLVMValueRef function = LLVMGetNamedFunction(ir->module, name);
  if (!function) function = LLVMAddFunction(ir->module, name, LLVMFunctionType(pointer_type(ir), NULL, 0, false));
  LLVMSetLinkage(function, LLVMExternalWeakLinkage);
  return function;
}

LLVMValueRef constant_bytes(const struct ir *ir, struct span bytes, unsigned alignment) {
  LLVMValueRef contents = LLVMConstStringInContext2(ir->context, bytes.size ? bytes.data : "", bytes.size, true);
  LLVMValueRef global = LLVMAddGlobal(ir->module, LLVMTypeOf(contents), "");
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, true);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  LLVMSetAlignment(global, alignment);
  return global;
}

void store_word(const struct ir *ir, LLVMValueRef words, size_t number, LLVMValueRef word) {
  LLVMBuildStore(ir->builder, word, element_at(ir, KILN_INT64, words, size_constant(ir, (int64_t)number)));
}
