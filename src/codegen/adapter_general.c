// A call with none of what MindSpore does not promise: sizes that fit together, buffers that lie apart, and success.
#include <string.h>

#include "codegen/adapter_parts.h"

enum { STDERR = 2, WRONG_SHAPES = -3 };

// What is known of a port beforehand.
enum trait { READ = 1, WRITTEN = 2, POISONED = 4 };

// Arrays with an item for each port. `used` has the buffers that the module gets, in place of those `given`.
struct ports {
  struct call call;
  LLVMValueRef given, used, bytes, moves, traits;
  struct exit exit;
};

static LLVMValueRef buffer_in(const struct ir *ir, LLVMValueRef buffers, LLVMValueRef port) {
  return load_word(ir, pointer_type(ir), element_at(ir, KILN_INT64, buffers, port), 0);
}

static LLVMValueRef number_in(const struct ir *ir, LLVMValueRef numbers, LLVMValueRef port) {
  return load_word(ir, ir_type(ir, KILN_INT64), element_at(ir, KILN_INT64, numbers, port), 0);
}

static void set_item(const struct ir *ir, LLVMValueRef items, LLVMValueRef port, LLVMValueRef item) {
  LLVMBuildStore(ir->builder, item, element_at(ir, KILN_INT64, items, port));
}

static LLVMValueRef has_trait(const struct ports *p, LLVMValueRef port, enum trait trait) {
  const struct ir *ir = p->call.ir;
  LLVMValueRef traits = load_word(ir, ir_type(ir, KILN_UINT8), element_at(ir, KILN_UINT8, p->traits, port), 0);
  return LLVMBuildIsNotNull(ir->builder, LLVMBuildAnd(ir->builder, traits, ir_int(ir, KILN_UINT8, trait), ""), "");
}

static struct loop each_port(const struct ports *p) {
  const struct ir *ir = p->call.ir;
  return loop_open(ir, size_constant(ir, 0), size_constant(ir, (int64_t)p->call.port_count), 1, (struct carry){0});
}

static int traits_of(const struct call *c, size_t number) {
  int written = port_is_written(c, number) ? WRITTEN : 0;
  if (number < c->manifest->input_count) return written | READ;
  return written && dtype_is(port_at(c, number)->dtype, TYPES_FLOAT) ? written | POISONED : written;
}

static bool describe_ports(struct ports *p) {
  const struct call *c = &p->call;
  const struct ir *ir = c->ir;
  char *traits = ARENA_NEW(&c->manifest->dims->arena, char, c->port_count);
  if (!traits) return false;
  int64_t array_bytes = (int64_t)((c->port_count + 1) * sizeof(int64_t));
  p->given = c->data;
  p->used = stack_bytes(ir, array_bytes);
  p->bytes = stack_bytes(ir, array_bytes);
  p->moves = stack_bytes(ir, array_bytes);
  for (size_t i = 0; i < c->port_count; i++) {
    traits[i] = (char)traits_of(c, i);
    store_word(ir, p->bytes, i, port_bytes(c, i));
  }
  p->traits = constant_bytes(ir, (struct span){traits, c->port_count}, 1);
  struct loop port = each_port(p);
  set_item(ir, p->used, port.index, buffer_in(ir, p->given, port.index));
  set_item(ir, p->moves, port.index, size_constant(ir, 0));
  loop_close(ir, &port);
  return true;
}

// Of two ports that overlap, one of them written, the later must move.
static void find_overlaps(const struct ports *p) {
  const struct ir *ir = p->call.ir;
  struct loop port = each_port(p);
  struct branch written = branch_open(ir, has_trait(p, port.index, WRITTEN));
  struct loop other = each_port(p);
  LLVMValueRef overlap = buffers_overlap(ir, buffer_in(ir, p->given, port.index), number_in(ir, p->bytes, port.index),
                                         buffer_in(ir, p->given, other.index), number_in(ir, p->bytes, other.index));
  LLVMValueRef is_another = LLVMBuildICmp(ir->builder, LLVMIntNE, port.index, other.index, "");
  struct branch clash = branch_open(ir, LLVMBuildAnd(ir->builder, overlap, is_another, ""));
  set_item(ir, p->moves, size_max(ir, port.index, other.index), size_constant(ir, 1));
  end_if(ir, &clash);
  loop_close(ir, &other);
  end_if(ir, &written);
  loop_close(ir, &port);
}

static void copy_port_if(const struct ports *p, LLVMValueRef condition, LLVMValueRef port, LLVMValueRef to,
                         LLVMValueRef from) {
  const struct ir *ir = p->call.ir;
  struct branch branch = branch_open(ir, condition);
  LLVMValueRef args[] = {buffer_in(ir, to, port), buffer_in(ir, from, port), number_in(ir, p->bytes, port)};
  call_pointer(ir, c_function(ir, "memcpy"), pointer_type(ir), args, COUNT_OF(args));
  end_if(ir, &branch);
}

static void move_apart(const struct ports *p) {
  const struct ir *ir = p->call.ir;
  struct loop port = each_port(p);
  struct branch moves = branch_open(ir, LLVMBuildIsNotNull(ir->builder, number_in(ir, p->moves, port.index), ""));
  LLVMValueRef room = call_host(ir, offsetof(struct module_host, allocate), pointer_type(ir),
                                (LLVMValueRef[]){p->call.host, number_in(ir, p->bytes, port.index)}, 2);
  exit_if(ir, &p->exit, LLVMBuildIsNull(ir->builder, room, ""), ir_int(ir, KILN_INT32, MODULE_NO_MEMORY));
  set_item(ir, p->used, port.index, room);
  copy_port_if(p, has_trait(p, port.index, READ), port.index, p->used, p->given);
  end_if(ir, &moves);
  loop_close(ir, &port);
}

static void move_back(const struct ports *p, LLVMValueRef succeeded) {
  const struct ir *ir = p->call.ir;
  struct loop port = each_port(p);
  LLVMValueRef used = buffer_in(ir, p->used, port.index);
  struct branch moved =
      branch_open(ir, LLVMBuildICmp(ir->builder, LLVMIntNE, used, buffer_in(ir, p->given, port.index), ""));
  copy_port_if(p, LLVMBuildAnd(ir->builder, succeeded, has_trait(p, port.index, WRITTEN), ""), port.index, p->given,
               p->used);
  release_memory(ir, p->call.host, used);
  end_if(ir, &moved);
  loop_close(ir, &port);
}

static bool complain_if(const struct ports *p, LLVMIntPredicate predicate, int status, const char *cause) {
  const struct ir *ir = p->call.ir;
  const char *line =
      arena_printf(&p->call.manifest->dims->arena, "kiln: %s failed, and its float outputs are NaN: %s\n",
                   p->call.adapter->symbol, cause);
  if (!line) return false;
  struct branch branch =
      branch_open(ir, LLVMBuildICmp(ir->builder, predicate, p->exit.status, ir_int(ir, KILN_INT32, status), ""));
  LLVMValueRef args[] = {ir_int(ir, KILN_INT32, STDERR), constant_bytes(ir, (struct span){line, strlen(line)}, 1),
                         size_constant(ir, (int64_t)strlen(line))};
  call_pointer(ir, c_function(ir, "write"), ir_type(ir, KILN_INT64), args, COUNT_OF(args));
  end_if(ir, &branch);
  return true;
}

// No convention has a result, so a failure shows on stderr and in the outputs. All ones is a NaN in each float type.
static bool report_failure(const struct ports *p) {
  const struct ir *ir = p->call.ir;
  struct loop port = each_port(p);
  struct branch poisoned = branch_open(ir, has_trait(p, port.index, POISONED));
  LLVMValueRef args[] = {buffer_in(ir, p->given, port.index), ir_int(ir, KILN_INT32, UINT8_MAX),
                         number_in(ir, p->bytes, port.index)};
  call_pointer(ir, c_function(ir, "memset"), pointer_type(ir), args, COUNT_OF(args));
  end_if(ir, &poisoned);
  loop_close(ir, &port);
  return complain_if(p, LLVMIntEQ, MODULE_NO_MEMORY, "out of memory") &&
         (!p->call.meta || complain_if(p, LLVMIntSLT, MODULE_NO_MEMORY, "the tensors' shapes do not fit together")) &&
         (!p->call.manifest->fault_count || complain_if(p, LLVMIntSGT, MODULE_OK, "an index is out of range"));
}

static void exit_on_failure(const struct ports *p, LLVMValueRef status) {
  exit_if(p->call.ir, &p->exit, LLVMBuildIsNotNull(p->call.ir->builder, status, ""), status);
}

LLVMValueRef emit_general_call(const struct call *caller) {
  const struct ir *ir = caller->ir;
  LLVMTypeRef parameters[] = {pointer_type(ir), pointer_type(ir), pointer_type(ir), ir_type(ir, KILN_INT32)};
  LLVMValueRef function =
      start_helper(ir, "kiln_general", LLVMVoidTypeInContext(ir->context), parameters, COUNT_OF(parameters));
  struct ports p = {*caller, .exit = exit_create(ir)};
  p.call.data = LLVMGetParam(function, 0);
  p.call.meta = caller->meta ? LLVMGetParam(function, 1) : NULL;
  p.call.host = LLVMGetParam(function, 2);
  if (!describe_ports(&p)) return NULL;
  exit_on_failure(&p, LLVMGetParam(function, 3));
  LLVMValueRef symbols = stack_bytes(ir, (caller->manifest->dims->symbol_count + 1) * (int64_t)sizeof(int64_t));
  if (caller->meta) {
    LLVMValueRef are_wrong = bind_symbols(&p.call, symbols);
    if (!are_wrong) return NULL;
    exit_if(ir, &p.exit, are_wrong, ir_int(ir, KILN_INT32, WRONG_SHAPES));
  }
  find_overlaps(&p);
  move_apart(&p);
  exit_on_failure(&p, run_module(&p.call, p.used, symbols));
  exit_enter(ir, &p.exit);
  move_back(&p, LLVMBuildIsNull(ir->builder, p.exit.status, ""));
  struct branch failed = branch_open(ir, LLVMBuildIsNotNull(ir->builder, p.exit.status, ""));
  if (!report_failure(&p)) return NULL;
  end_if(ir, &failed);
  LLVMBuildRetVoid(ir->builder);
  return function;
}
