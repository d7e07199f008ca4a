// An interpreter of PTX that is stricter than a GPU. It stands behind the mock driver, so the tests run the very text
// that a real driver would get.
//
// It refuses: an instruction that it does not know; arithmetic that the assembler may fuse; an access that is
// misaligned, outside its allocation or of memory that nothing has written; a barrier or shuffle that not every thread
// reaches; a race in shared memory; two threads writing one place; and a read through the read-only cache of what the
// launch writes.
#ifndef KILN_TESTS_PTX_H
#define KILN_TESTS_PTX_H

#include <setjmp.h>

#include "base/bytes.h"
#include "base/table.h"

enum { WARP = 32, MAX_OPERANDS = 6, MAX_PARAMETERS = 512, NO_SLOT = -1 };
typedef uint32_t lane_set;
typedef uint64_t lanes[WARP];

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `lane`.
#define EACH_LANE(lane, set) \
  for (lane_set rest_ = (set), lane; rest_ && (lane = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
#define OPCODES(X)                                                                                                  \
  X(mov) X(cvt) X(selp) X(setp) X(add) X(addc) X(sub) X(subc) X(mul) X(mad) X(madc) X(fma) X(div) X(rem) X(abs) X(neg) \
  X(min) X(max) X(and) X(or) X(xor) X(not) X(shl) X(shr) X(shf) X(bfe) X(bfi) X(prmt) X(clz) X(popc) X(sqrt) X(rsqrt)  \
  X(rcp) X(ex2) X(lg2) X(copysign) X(ld) X(st) X(atom) X(shfl) X(bar) X(membar) X(bra) X(ret)
#define MODIFIERS(X)                                                                                                \
  X(rn) X(rz) X(rm) X(rp) X(rni) X(rzi) X(rmi) X(rpi) X(approx) X(full) X(ftz) X(sat) X(lo) X(hi) X(wide) X(cc) X(eq)  \
  X(ne) X(lt) X(le) X(gt) X(ge) X(equ) X(neu) X(ltu) X(leu) X(gtu) X(geu) X(num) X(nan) X(param) X(global) X(shared)  \
  X(local) X(nc) X(volatile) X(v2) X(v4) X(add) X(cas) X(sync) X(bfly) X(up) X(idx) X(gl) X(uni) X(l) X(r) X(wrap)    \
  X(clamp)
// clang-format on

// NOLINTBEGIN(readability-identifier-naming): these are spelled as in PTX.
#define AS_OPCODE(name) OP_##name,
#define AS_MODIFIER(name) MOD_##name,
enum opcode { OPCODES(AS_OPCODE) OPCODE_COUNT };
enum modifier { MODIFIERS(AS_MODIFIER) MODIFIER_COUNT };
// NOLINTEND(readability-identifier-naming)
#define HAS(in, modifier) (((in)->modifiers >> MOD_##modifier & 1) != 0)

struct type {
  char kind; // 'b', 'u', 's', 'f', or 'p' for a predicate.
  int bits;
};

// Every operand is a slot: registers, constants and the addresses of variables alike.
struct instruction {
  enum opcode opcode;
  uint64_t modifiers;
  struct type type, source_type;
  int guard;
  bool guard_is_negated;
  int operands[MAX_OPERANDS], operand_count;
  int braced_at, braced_count; // The operands between braces.
  int64_t displacement;        // Of the address.
  const char *label;
  int target, line;
};

enum { SLOT_THREAD, SLOT_BLOCK, SLOT_CARRY, FIXED_SLOTS };

struct constant {
  int slot;
  uint64_t value;
};

struct parameter {
  size_t offset, size;
};

// A module with one entry.
struct ptx {
  struct arena arena;
  const char *name;
  int capability, max_threads, slot_count;
  bool has_fences;
  size_t shared_bytes, local_bytes, parameter_bytes;
  LIST(struct parameter) parameters;
  LIST(struct instruction) code;
  LIST(struct constant) constants;
  LIST(uint64_t) variables; // Their allocations.
};

// ---- driver.c ----

// Ends the current driver call, or the queued work, with this reason.
_Noreturn void refuse(const char *format, ...) PRINTF_LIKE(1, 2);

// ---- parse.c ----

void ptx_parse(struct ptx *ptx, const char *text, int device);
void ptx_free(struct ptx *ptx);

// ---- arithmetic.c ----

// Any instruction that touches only registers.
void compute(const struct instruction *in, lanes *slots, lane_set active);
static inline uint64_t extend(uint64_t value, struct type type) {
  int spare = 64 - type.bits;
  return type.kind == 's' ? (uint64_t)((int64_t)(value << spare) >> spare) : value << spare >> spare;
}

// ---- memory.c ----

// Addresses on the device mean nothing on the host, and allocations lie far apart.
uint64_t memory_allocate(size_t size, int device, bool is_tracked);
void memory_free(uint64_t address);
size_t memory_allocations(void);

enum access { READ, READ_CONSTANT, READ_ANY, WRITE, WRITE_ANY }; // The two "any" allow races, and unwritten memory.

struct accessor {
  int device;
  uint64_t launch, thread; // The launch is 0 for a copy.
};

void *memory_touch(uint64_t address, size_t size, enum access access, const struct accessor *who);

// ---- grid.c ----

struct traffic {
  uint64_t global_bytes, vector_bytes; // As threads ask for them; the second, in accesses of 16 bytes.
  uint64_t sector_bytes;               // As warps move them.
  uint64_t bank_conflicts, launches;
};

struct grid {
  const struct ptx *ptx;
  int device;
  uint32_t first_block, blocks, threads;
  unsigned char *parameters;
  struct traffic *traffic;
};

void grid_run(const struct grid *grid);

#endif
