#include "codegen/control.h"

#include <string.h>

#include "base/error.h"
#include "base/module_abi.h"

LLVMValueRef size_constant(const struct ir *ir, int64_t value) { return ir_int(ir, KILN_INT64, value); }

bool size_is_known(LLVMValueRef size, int64_t *value) {
  *value = LLVMIsAConstantInt(size) ? LLVMConstIntGetSExtValue(size) : 0;
  return LLVMIsAConstantInt(size);
}

static bool size_is(LLVMValueRef size, int64_t wanted) {
  int64_t value;
  return size_is_known(size, &value) && value == wanted;
}

LLVMValueRef size_add(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) {
  return size_is(a, 0) ? b : size_is(b, 0) ? a : LLVMBuildAdd(ir->builder, a, b, "");
}

LLVMValueRef size_sub(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) {
  return a == b ? size_constant(ir, 0) : size_is(b, 0) ? a : LLVMBuildSub(ir->builder, a, b, "");
}

LLVMValueRef size_mul(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) {
  if (size_is(a, 1) || size_is(b, 0)) return b;
  return size_is(b, 1) || size_is(a, 0) ? a : LLVMBuildMul(ir->builder, a, b, "");
}

static LLVMValueRef first_if(const struct ir *ir, LLVMIntPredicate predicate, LLVMValueRef a, LLVMValueRef b) {
  return a == b ? a : LLVMBuildSelect(ir->builder, LLVMBuildICmp(ir->builder, predicate, a, b, ""), a, b, "");
}

LLVMValueRef size_min(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) { return first_if(ir, LLVMIntSLT, a, b); }

LLVMValueRef size_max(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) { return first_if(ir, LLVMIntSGT, a, b); }

LLVMValueRef size_plus(const struct ir *ir, LLVMValueRef a, int64_t b) { return size_add(ir, a, size_constant(ir, b)); }

LLVMValueRef size_times(const struct ir *ir, LLVMValueRef a, int64_t b) {
  return size_mul(ir, a, size_constant(ir, b));
}

LLVMValueRef size_div_up(const struct ir *ir, LLVMValueRef a, LLVMValueRef b) {
  return size_is(b, 1) ? a : LLVMBuildUDiv(ir->builder, size_add(ir, a, size_plus(ir, b, -1)), b, "");
}

LLVMValueRef size_round_up(const struct ir *ir, LLVMValueRef a, int64_t multiple) {
  return size_times(ir, size_div_up(ir, a, size_constant(ir, multiple)), multiple);
}

LLVMTypeRef pointer_type(const struct ir *ir) { return LLVMPointerTypeInContext(ir->context, 0); }

LLVMTypeRef memory_type(const struct ir *ir, kiln_dtype dtype) {
  return ir_type(ir, dtype == KILN_BOOL ? KILN_UINT8 : dtype);
}

LLVMValueRef element_at(const struct ir *ir, kiln_dtype dtype, LLVMValueRef base, LLVMValueRef offset) {
  return size_is(offset, 0) ? base : LLVMBuildGEP2(ir->builder, memory_type(ir, dtype), base, &offset, 1, "");
}

LLVMValueRef load_word(const struct ir *ir, LLVMTypeRef type, LLVMValueRef words, size_t number) {
  return LLVMBuildLoad2(ir->builder, type, element_at(ir, KILN_INT64, words, size_constant(ir, (int64_t)number)), "");
}

LLVMValueRef call_host(const struct ir *ir, size_t member, LLVMTypeRef result, LLVMValueRef *args, unsigned count) {
  LLVMTypeRef types[4];
  for (unsigned i = 0; i < count; i++) types[i] = LLVMTypeOf(args[i]);
  LLVMValueRef function = load_word(ir, pointer_type(ir), args[0], member / sizeof(int64_t));
  return LLVMBuildCall2(ir->builder, LLVMFunctionType(result, types, count, false), function, args, count, "");
}

LLVMValueRef stack_bytes(const struct ir *ir, int64_t size) {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(ir->builder),
                    first = LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(current));
  LLVMPositionBuilder(ir->builder, first, LLVMGetFirstInstruction(first));
  LLVMValueRef memory = LLVMBuildAlloca(ir->builder, LLVMArrayType2(ir_type(ir, KILN_UINT8), (uint64_t)size), "");
  LLVMPositionBuilderAtEnd(ir->builder, current);
  LLVMSetAlignment(memory, MODULE_ALIGNMENT);
  return memory;
}

LLVMBasicBlockRef new_block(const struct ir *ir) {
  return LLVMAppendBasicBlockInContext(ir->context, LLVMGetBasicBlockParent(LLVMGetInsertBlock(ir->builder)), "");
}

// Blocks stay in the order of their code, which keeps the IR readable.
static void continue_in(const struct ir *ir, LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(ir->builder));
  LLVMPositionBuilderAtEnd(ir->builder, block);
}

LLVMTypeRef task_type(const struct ir *ir) {
  LLVMTypeRef parameters[] = {pointer_type(ir), ir_type(ir, KILN_INT64), ir_type(ir, KILN_INT64)};
  return LLVMFunctionType(ir_type(ir, KILN_INT32), parameters, COUNT_OF(parameters), false);
}

void return_if(const struct ir *ir, LLVMValueRef condition, int32_t status) {
  if (LLVMIsNull(condition)) return;
  LLVMBasicBlockRef leaving = new_block(ir), onward = new_block(ir);
  LLVMBuildCondBr(ir->builder, condition, leaving, onward);
  continue_in(ir, leaving);
  LLVMBuildRet(ir->builder, ir_int(ir, KILN_INT32, status));
  continue_in(ir, onward);
}

LLVMValueRef allocate_or_return(const struct ir *ir, LLVMValueRef host, LLVMValueRef size) {
  LLVMValueRef memory =
      call_host(ir, offsetof(struct module_host, allocate), pointer_type(ir), (LLVMValueRef[]){host, size}, 2);
  return_if(ir, LLVMBuildIsNull(ir->builder, memory, ""), MODULE_NO_MEMORY);
  return memory;
}

void release_memory(const struct ir *ir, LLVMValueRef host, LLVMValueRef memory) {
  call_host(ir, offsetof(struct module_host, release), LLVMVoidTypeInContext(ir->context),
            (LLVMValueRef[]){host, memory}, 2);
}

LLVMValueRef start_function(const struct ir *ir, const char *name, LLVMTypeRef type) {
  static const char *const settings[][2] = {
      {"min-legal-vector-width", "512"}, {"prefer-vector-width", "512"}, {"probe-stack", "inline-asm"}};
  static const struct {
    const char *name;
    uint64_t value;
  } flags[] = {{"nounwind", 0}, {"uwtable", 2}};
  LLVMValueRef function = LLVMAddFunction(ir->module, name, type);
  for (size_t i = 0; i < COUNT_OF(settings); i++)
    LLVMAddTargetDependentFunctionAttr(function, settings[i][0], settings[i][1]);
  for (size_t i = 0; i < COUNT_OF(flags); i++) {
    unsigned kind = LLVMGetEnumAttributeKindForName(flags[i].name, strlen(flags[i].name));
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(ir->context, kind, flags[i].value));
  }
  LLVMPositionBuilderAtEnd(ir->builder, LLVMAppendBasicBlockInContext(ir->context, function, ""));
  return function;
}

static LLVMValueRef phi_from(const struct ir *ir, LLVMValueRef value, LLVMBasicBlockRef from) {
  LLVMValueRef phi = LLVMBuildPhi(ir->builder, LLVMTypeOf(value), "");
  LLVMAddIncoming(phi, &value, &from, 1);
  return phi;
}

struct loop loop_open(const struct ir *ir, LLVMValueRef begin, LLVMValueRef end, int64_t step, struct carry carry) {
  struct loop loop = {.index = begin, .step = step, .carry = carry};
  int64_t first, last;
  if (size_is_known(begin, &first) && size_is_known(end, &last) && first < last && last - first <= step) return loop;
  LLVMBasicBlockRef before = LLVMGetInsertBlock(ir->builder), body = new_block(ir);
  loop.head = new_block(ir);
  loop.exit = new_block(ir);
  LLVMBuildBr(ir->builder, loop.head);
  continue_in(ir, loop.head);
  loop.index = phi_from(ir, begin, before);
  for (vec *v = carry.items; v != carry.items + carry.count; v++) {
    for (int part = 0; part < v->count; part++) v->parts[part] = phi_from(ir, v->parts[part], before);
  }
  LLVMBuildCondBr(ir->builder, LLVMBuildICmp(ir->builder, LLVMIntSLT, loop.index, end, ""), body, loop.exit);
  continue_in(ir, body);
  return loop;
}

void loop_close(const struct ir *ir, struct loop *loop) {
  LLVMValueRef next = LLVMBuildNSWAdd(ir->builder, loop->index, size_constant(ir, loop->step), "");
  if (!loop->head) {
    loop->index = next;
    return;
  }
  LLVMBasicBlockRef latch = LLVMGetInsertBlock(ir->builder);
  LLVMValueRef phi = loop->index;
  LLVMAddIncoming(phi, &next, &latch, 1);
  for (vec *v = loop->carry.items; v != loop->carry.items + loop->carry.count; v++) {
    for (int part = 0; part < v->count; part++) {
      phi = LLVMGetNextInstruction(phi);
      LLVMAddIncoming(phi, &v->parts[part], &latch, 1);
      v->parts[part] = phi;
    }
  }
  LLVMBuildBr(ir->builder, loop->head);
  continue_in(ir, loop->exit);
}

struct branch branch_open(const struct ir *ir, LLVMValueRef condition) {
  LLVMBasicBlockRef first = new_block(ir);
  struct branch branch = {.otherwise = new_block(ir), .join = new_block(ir)};
  LLVMBuildCondBr(ir->builder, condition, first, branch.otherwise);
  continue_in(ir, first);
  return branch;
}

void branch_else(const struct ir *ir, struct branch *branch) {
  branch->first_end = LLVMGetInsertBlock(ir->builder);
  LLVMBuildBr(ir->builder, branch->join);
  continue_in(ir, branch->otherwise);
}

void branch_join(const struct ir *ir, const struct branch *branch, const vec *first, struct carry second) {
  LLVMBasicBlockRef second_end = LLVMGetInsertBlock(ir->builder);
  LLVMBuildBr(ir->builder, branch->join);
  continue_in(ir, branch->join);
  for (int i = 0; i < second.count; i++) {
    for (int part = 0; part < first[i].count; part++) {
      LLVMValueRef phi = phi_from(ir, first[i].parts[part], branch->first_end);
      LLVMAddIncoming(phi, &second.items[i].parts[part], &second_end, 1);
      second.items[i].parts[part] = phi;
    }
  }
}

void branch_close(const struct ir *ir, const struct branch *branch, const vec *first, vec *second) {
  branch_join(ir, branch, first, (struct carry){second, first != NULL});
}

void end_if(const struct ir *ir, struct branch *branch) {
  branch_else(ir, branch);
  branch_close(ir, branch, NULL, NULL);
}

struct exit exit_create(const struct ir *ir) {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(ir->builder);
  struct exit exit = {.block = new_block(ir)};
  LLVMPositionBuilderAtEnd(ir->builder, exit.block);
  exit.status = LLVMBuildPhi(ir->builder, ir_type(ir, KILN_INT32), "");
  LLVMPositionBuilderAtEnd(ir->builder, current);
  return exit;
}

void exit_if(const struct ir *ir, const struct exit *exit, LLVMValueRef condition, LLVMValueRef status) {
  LLVMBasicBlockRef from = LLVMGetInsertBlock(ir->builder), onward = new_block(ir);
  LLVMAddIncoming(exit->status, &status, &from, 1);
  LLVMBuildCondBr(ir->builder, condition, exit->block, onward);
  continue_in(ir, onward);
}

void exit_enter(const struct ir *ir, const struct exit *exit) {
  LLVMBasicBlockRef from = LLVMGetInsertBlock(ir->builder);
  LLVMValueRef status = ir_int(ir, KILN_INT32, MODULE_OK);
  LLVMAddIncoming(exit->status, &status, &from, 1);
  LLVMBuildBr(ir->builder, exit->block);
  continue_in(ir, exit->block);
}
