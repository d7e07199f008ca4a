// Integer arithmetic on sizes and offsets, loops and branches in generated code.
#ifndef KILN_CODEGEN_CONTROL_H
#define KILN_CODEGEN_CONTROL_H

#include "codegen/vec.h"

// All on int64, folded where an operand is a constant that allows it.
LLVMValueRef size_constant(const struct ir *ir, int64_t value);
bool size_is_known(LLVMValueRef size, int64_t *value);
LLVMValueRef size_add(const struct ir *ir, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef size_sub(const struct ir *ir, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef size_mul(const struct ir *ir, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef size_min(const struct ir *ir, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef size_max(const struct ir *ir, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef size_div_up(const struct ir *ir, LLVMValueRef a, LLVMValueRef b); // For a >= 0 and b > 0.
LLVMValueRef size_plus(const struct ir *ir, LLVMValueRef a, int64_t b);
LLVMValueRef size_times(const struct ir *ir, LLVMValueRef a, int64_t b);
LLVMValueRef size_round_up(const struct ir *ir, LLVMValueRef a, int64_t multiple);

LLVMTypeRef pointer_type(const struct ir *ir);
// How elements lie in memory: as ir_type(), but a byte for bool.
LLVMTypeRef memory_type(const struct ir *ir, kiln_dtype dtype);
LLVMValueRef element_at(const struct ir *ir, kiln_dtype dtype, LLVMValueRef base, LLVMValueRef offset);
// Loads the 64-bit word `number` of an array or a struct.
LLVMValueRef load_word(const struct ir *ir, LLVMTypeRef type, LLVMValueRef words, size_t number);
// Calls the function at this offset in struct module_host. The host is args[0].
LLVMValueRef call_host(const struct ir *ir, size_t member, LLVMTypeRef result, LLVMValueRef *args, unsigned count);
// Ends the function with MODULE_NO_MEMORY if the host has none.
LLVMValueRef allocate_or_return(const struct ir *ir, LLVMValueRef host, LLVMValueRef size);
void release_memory(const struct ir *ir, LLVMValueRef host, LLVMValueRef memory);
// Memory on the stack, aligned to MODULE_ALIGNMENT.
LLVMValueRef stack_bytes(const struct ir *ir, int64_t size);

LLVMBasicBlockRef new_block(const struct ir *ir);
LLVMTypeRef task_type(const struct ir *ir);
void return_if(const struct ir *ir, LLVMValueRef condition, int32_t status);
// Adds a function that returns int32, and starts its body.
LLVMValueRef start_function(const struct ir *ir, const char *name, LLVMTypeRef type);

// Values that the body of a loop or a branch replaces. Afterwards they hold the last ones.
struct carry {
  vec *items;
  int count;
};

struct loop {
  LLVMValueRef index;           // After loop_close(), the first index that was not run.
  LLVMBasicBlockRef head, exit; // NULL if the body is known to run once.
  int64_t step;
  struct carry carry;
};

// for (index = begin; index < end; index += step)
struct loop loop_open(const struct ir *ir, LLVMValueRef begin, LLVMValueRef end, int64_t step, struct carry carry);
void loop_close(const struct ir *ir, struct loop *loop);

// if (condition) { ... } else { ... }: open, emit one side, call branch_else(), emit the other, close.
struct branch {
  LLVMBasicBlockRef otherwise, join, first_end;
};

struct branch branch_open(const struct ir *ir, LLVMValueRef condition);
void branch_else(const struct ir *ir, struct branch *branch);
// If `first` is not NULL, *second becomes the value from whichever side ran.
void branch_close(const struct ir *ir, const struct branch *branch, const vec *first, vec *second);
void end_if(const struct ir *ir, struct branch *branch); // Closes one that has no other side.
// branch_close(), for several values.
void branch_join(const struct ir *ir, const struct branch *branch, const vec *first, struct carry second);

// One way out of a function for all its failures, so that what it holds is released in one place.
struct exit {
  LLVMBasicBlockRef block;
  LLVMValueRef status;
};

struct exit exit_create(const struct ir *ir);
void exit_if(const struct ir *ir, const struct exit *exit, LLVMValueRef condition, LLVMValueRef status);
// Ends the normal path, and goes on in the exit's block.
void exit_enter(const struct ir *ir, const struct exit *exit);

#endif
