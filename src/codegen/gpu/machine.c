#include <llvm-c/Target.h>
#include <string.h>

#include "codegen/gpu/thread.h"

enum { WORD_BYTES = 4 };

LLVMValueRef thread_id(const struct ir *ir) {
  return ir_intrinsic(ir, "llvm.nvvm.read.ptx.sreg.tid.x", NULL, 0, NULL, 0);
}

LLVMValueRef block_id(const struct ir *ir) {
  return ir_intrinsic(ir, "llvm.nvvm.read.ptx.sreg.ctaid.x", NULL, 0, NULL, 0);
}

void barrier(const struct ir *ir) {
#if LLVM_VERSION_MAJOR >= 21
  LLVMValueRef first = ir_int(ir, KILN_INT32, 0);
  ir_intrinsic(ir, "llvm.nvvm.barrier.cta.sync.aligned.all", NULL, 0, &first, 1);
#else
  ir_intrinsic(ir, "llvm.nvvm.barrier0", NULL, 0, NULL, 0);
#endif
}

// `bounds` is the instruction's third operand: the bits that number a team, above the last lane that may be read.
static LLVMValueRef shuffle(const struct ir *ir, const char *name, LLVMValueRef value, int lane, int bounds) {
  LLVMBuilderRef builder = ir->builder;
  LLVMTypeRef type = LLVMTypeOf(value), word = ir_type(ir, KILN_INT32);
  unsigned bits = (unsigned)LLVMSizeOfTypeInBits(LLVMGetModuleDataLayout(ir->module), type);
  LLVMTypeRef integer = LLVMIntTypeInContext(ir->context, bits);
  LLVMValueRef whole = LLVMBuildBitCast(builder, value, integer, ""), result = NULL;
  for (unsigned low = 0; low < bits; low += 32) {
    LLVMValueRef shift = LLVMConstInt(integer, low, false);
    LLVMValueRef piece =
        LLVMBuildIntCast2(builder, low ? LLVMBuildLShr(builder, whole, shift, "") : whole, word, false, "");
    LLVMValueRef args[] = {LLVMConstAllOnes(word), piece, ir_int(ir, KILN_INT32, lane), ir_int(ir, KILN_INT32, bounds)};
    piece = LLVMBuildIntCast2(builder, ir_intrinsic(ir, name, NULL, 0, args, COUNT_OF(args)), integer, false, "");
    result = low ? LLVMBuildOr(builder, result, LLVMBuildShl(builder, piece, shift, ""), "") : piece;
  }
  return LLVMBuildBitCast(builder, result, type, "");
}

LLVMValueRef shuffle_across(const struct ir *ir, LLVMValueRef value, int distance) {
  return shuffle(ir, "llvm.nvvm.shfl.sync.bfly.i32", value, distance, GPU_WARP - 1);
}

LLVMValueRef shuffle_up(const struct ir *ir, LLVMValueRef value, int distance, int width) {
  return shuffle(ir, "llvm.nvvm.shfl.sync.up.i32", value, distance, (GPU_WARP - width) << 8);
}

LLVMValueRef shuffle_from(const struct ir *ir, LLVMValueRef value, int source, int width) {
  return shuffle(ir, "llvm.nvvm.shfl.sync.idx.i32", value, source, (GPU_WARP - width) << 8 | (GPU_WARP - 1));
}

LLVMValueRef add_variable(const struct ir *ir, const char *name, LLVMValueRef contents, enum address_space space) {
  LLVMValueRef variable = LLVMAddGlobalInAddressSpace(ir->module, LLVMTypeOf(contents), name, space);
  LLVMSetInitializer(variable, contents);
  LLVMSetLinkage(variable, LLVMInternalLinkage);
  LLVMSetAlignment(variable, GPU_ACCESS_BYTES);
  return variable;
}

LLVMValueRef shared_memory(struct thread *t, int64_t offset, int64_t bytes) {
  if (offset + bytes > t->entry->shared_bytes) t->entry->shared_bytes = offset + bytes;
  return element_at(&t->e.ir, KILN_UINT8, t->entry->shared, size_constant(&t->e.ir, offset));
}

// Small elements travel packed in words, since PTX has vectors of at most four.
struct packing {
  LLVMTypeRef element, word, whole;
  int per_word, words;
  unsigned bits;
};

static struct packing packing_of(const struct ir *ir, kiln_dtype dtype, int lanes) {
  int size = (int)kiln_dtype_size(dtype), per_word = size >= WORD_BYTES ? 1 : WORD_BYTES / size;
  struct packing p = {
      .element = memory_type(ir, dtype), .per_word = lanes < per_word ? lanes : per_word, .bits = 8 * size};
  p.word = p.per_word == 1 ? p.element : LLVMIntTypeInContext(ir->context, p.bits * p.per_word);
  p.words = lanes / p.per_word;
  p.whole = ir_lanes_of(p.word, p.words);
  return p;
}

void load_lanes(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, int lanes, bool is_constant,
                LLVMValueRef *out) {
  LLVMBuilderRef builder = ir->builder;
  struct packing p = packing_of(ir, dtype, lanes);
  LLVMValueRef whole = LLVMBuildLoad2(builder, p.whole, address, "");
  LLVMSetAlignment(whole, lanes * p.bits / 8);
  if (is_constant) { // It then goes through the read-only cache, and may move above stores.
    const char *kind = "invariant.load";
    LLVMSetMetadata(whole, LLVMGetMDKindIDInContext(ir->context, kind, strlen(kind)),
                    LLVMMetadataAsValue(ir->context, LLVMMDNodeInContext2(ir->context, NULL, 0)));
  }
  for (int lane = 0; lane < lanes; lane++) {
    LLVMValueRef value =
        p.words == 1 ? whole : LLVMBuildExtractElement(builder, whole, ir_int(ir, KILN_INT32, lane / p.per_word), "");
    unsigned shift = lane % p.per_word * p.bits;
    if (shift) value = LLVMBuildLShr(builder, value, LLVMConstInt(p.word, shift, false), "");
    out[lane] = p.per_word == 1 ? value : LLVMBuildTrunc(builder, value, p.element, "");
    if (dtype == KILN_BOOL) out[lane] = LLVMBuildIsNotNull(builder, out[lane], "");
  }
}

void store_lanes(const struct ir *ir, kiln_dtype dtype, LLVMValueRef address, int lanes, const LLVMValueRef *values) {
  LLVMBuilderRef builder = ir->builder;
  struct packing p = packing_of(ir, dtype, lanes);
  LLVMValueRef whole = LLVMGetPoison(p.whole);
  for (int i = 0; i < p.words; i++) {
    LLVMValueRef word = LLVMBuildZExtOrBitCast(builder, *values++, p.word, "");
    for (int k = 1; k < p.per_word; k++) {
      LLVMValueRef shift = LLVMConstInt(p.word, (uint64_t)k * p.bits, false);
      word = LLVMBuildOr(builder, word, LLVMBuildShl(builder, LLVMBuildZExt(builder, *values++, p.word, ""), shift, ""),
                         "");
    }
    whole = p.words == 1 ? word : LLVMBuildInsertElement(builder, whole, word, ir_int(ir, KILN_INT32, i), "");
  }
  LLVMSetAlignment(LLVMBuildStore(builder, whole, address), lanes * p.bits / 8);
}
