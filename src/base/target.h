// The instruction sets that Kiln compiles for. Code depends on the level alone, never on the machine that built it.
#ifndef KILN_BASE_TARGET_H
#define KILN_BASE_TARGET_H

#include "kiln/base.h"

enum architecture { ARCH_X86_64, ARCH_AARCH64, ARCH_CUDA };

enum {
  GPU_THREADS = 256,     // In each block of each kernel.
  GPU_ACCESS_BYTES = 16, // The widest access, and so the alignment of every buffer.
};

struct target {
  const char *name; // As module files record it.
  const char *triple, *llvm_cpu;
  enum architecture architecture;
  int vector_bytes, vector_registers;
  bool has_fma;
  bool has_float16_conversion;
  bool has_rounding; // Vector floor, ceil, trunc and round.
};

// `name` is "host" (or NULL), a target's name, or an LLVM CPU name, which stands for the best level that it has.
// "cuda" is "cuda:sm_75", whose PTX every later GPU runs too.
kiln_status target_find(const char *name, const struct target **out, kiln_error *err);
// The newest target that a GPU of this compute capability, such as 86, can run. NULL if there is none.
const struct target *target_for_gpu(int capability);
static inline bool target_is_gpu(const struct target *target) { return target->architecture == ARCH_CUDA; }
// Whether this CPU runs its code.
bool target_runs_here(const struct target *target);

#endif
