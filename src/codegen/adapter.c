// The function that MindSpore calls. For static shapes and buffers that lie apart, which is nearly every call, it is a
// few straight-line comparisons in front of the module. Everything else it leaves to the general call.
#include <string.h>

#include "codegen/adapter_parts.h"

// With more, loops serve better than code for each pair.
enum { MOST_UNROLLED_PAIRS = 256 };

static LLVMValueRef take_arguments(struct call *c) {
  static const unsigned counts[] = {[ADAPTER_AKG] = 1, [ADAPTER_V2_STATIC] = 3, [ADAPTER_V2_DYNAMIC] = 2};
  const struct ir *ir = c->ir;
  enum adapter_abi abi = c->adapter->abi;
  LLVMTypeRef parameters[] = {pointer_type(ir), pointer_type(ir), pointer_type(ir)};
  LLVMValueRef function =
      start_function(ir, "", LLVMFunctionType(LLVMVoidTypeInContext(ir->context), parameters, counts[abi], false));
  LLVMValueRef first = LLVMGetParam(function, 0);
  if (abi == ADAPTER_AKG) {
    c->data = element_at(ir, KILN_INT64, first, size_constant(ir, 1));
    c->host = adapter_host(c, load_word(ir, pointer_type(ir), first, 0), NULL);
  } else if (abi == ADAPTER_V2_STATIC) {
    c->data = LLVMGetParam(function, 2);
    c->host = adapter_host(c, first, LLVMGetParam(function, 1));
  } else {
    c->data = first;
    c->meta = LLVMGetParam(function, 1);
    c->host = adapter_host(c, NULL, NULL);
  }
  return function;
}

static bool has_direct_call(const struct call *c) {
  size_t written = 0;
  for (size_t i = 0; i < c->port_count; i++) written += port_is_written(c, i);
  return !c->meta && written * c->port_count <= MOST_UNROLLED_PAIRS;
}

static bool must_lie_apart(const struct call *c, size_t a, size_t b) {
  return (port_is_written(c, a) || port_is_written(c, b)) && !LLVMIsNull(port_bytes(c, a)) &&
         !LLVMIsNull(port_bytes(c, b));
}

// Fills in `buffers` too. It has no branches, across which unoptimised code would keep every value on the stack.
static LLVMValueRef some_overlap(const struct call *c, LLVMValueRef buffers) {
  const struct ir *ir = c->ir;
  LLVMValueRef some = ir_int(ir, KILN_BOOL, 0);
  for (size_t a = 0; a < c->port_count; a++) {
    if (port_at(c, a)->fake) continue;
    LLVMValueRef buffer = load_word(ir, pointer_type(ir), c->data, a);
    store_word(ir, buffers, a, buffer);
    for (size_t b = 0; b < a; b++) {
      if (!must_lie_apart(c, a, b)) continue;
      LLVMValueRef other = load_word(ir, pointer_type(ir), c->data, b);
      some = LLVMBuildOr(ir->builder, buffers_overlap(ir, buffer, port_bytes(c, a), other, port_bytes(c, b)), some, "");
    }
  }
  return some;
}

// Returns if the call succeeds. Otherwise the code goes on with its failure, or with MODULE_OK if it was not made.
static LLVMValueRef try_direct_call(const struct call *c) {
  const struct ir *ir = c->ir;
  struct exit general = exit_create(ir);
  LLVMValueRef buffers = stack_bytes(ir, (int64_t)((c->port_count + 1) * sizeof(void *)));
  exit_if(ir, &general, some_overlap(c, buffers), ir_int(ir, KILN_INT32, MODULE_OK));
  LLVMValueRef status = run_module(c, buffers, LLVMConstNull(pointer_type(ir)));
  exit_if(ir, &general, LLVMBuildIsNotNull(ir->builder, status, ""), status);
  LLVMBuildRetVoid(ir->builder);
  LLVMPositionBuilderAtEnd(ir->builder, general.block);
  return general.status;
}

kiln_status emit_adapter(const struct ir *ir, const struct adapter *adapter, const struct manifest *manifest,
                         kiln_error *err) {
  if (manifest->dims->symbol_count && adapter->abi != ADAPTER_V2_DYNAMIC)
    return kiln_fail(err, KILN_UNIMPLEMENTED, "it has dynamic shapes, which only akg_v2's calls pass");
  struct call c = {ir, adapter, manifest, manifest->input_count + manifest->output_count,
                   .weights = constant_bytes(ir, adapter->weights, MODULE_ALIGNMENT)};
  LLVMValueRef function = take_arguments(&c);
  LLVMValueRef status = has_direct_call(&c) ? try_direct_call(&c) : ir_int(ir, KILN_INT32, MODULE_OK);
  LLVMBasicBlockRef here = LLVMGetInsertBlock(ir->builder);
  LLVMValueRef general = emit_general_call(&c);
  if (!general) return kiln_no_memory(err);
  LLVMPositionBuilderAtEnd(ir->builder, here);
  LLVMValueRef args[] = {c.data, c.meta ? c.meta : LLVMConstNull(pointer_type(ir)), c.host, status};
  call_pointer(ir, general, LLVMVoidTypeInContext(ir->context), args, COUNT_OF(args));
  LLVMBuildRetVoid(ir->builder);
  if (LLVMGetNamedFunction(ir->module, adapter->symbol))
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the name '%s' is that of a function that it calls", adapter->symbol);
  LLVMSetValueName2(function, adapter->symbol, strlen(adapter->symbol));
  return KILN_OK;
}
