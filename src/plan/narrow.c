// Keeps large weights in 16 bits wherever that loses nothing. Kernels widen them in registers, and read half the bytes.
#include <string.h>

#include "plan/planner.h"

enum {
  FEWEST_ELEMENTS = 64 << 10, // Fewer stay in a cache anyway.
  CHUNK = 1024,               // Most weights are found out within the first.
};

static bool fits_bfloat16(uint32_t bits) { return (bits & 0xffff) == 0; }

static bool fits_float16(uint32_t bits) {
  enum { LOWEST = 103, LOWEST_NORMAL = 113, HIGHEST = 142, DROPPED_BITS = 13 }; // As float32's exponent field.
  uint32_t magnitude = bits & INT32_MAX, exponent = magnitude >> 23;
  if (exponent < LOWEST || exponent > HIGHEST) return magnitude == 0 || magnitude == 0x7f800000;
  uint32_t dropped = DROPPED_BITS + (exponent < LOWEST_NORMAL ? LOWEST_NORMAL - exponent : 0);
  return (bits & ((1U << dropped) - 1)) == 0;
}

static inline bool all_fit(const node *weight, bool fits(uint32_t)) {
  size_t count = (size_t)weight->count.constant;
  for (size_t first = 0; first < count; first += CHUNK) {
    uint32_t bits[CHUNK], misfits = 0;
    memcpy(bits, (const char *)weight->data + sizeof *bits * (first + CHUNK <= count ? first : count - CHUNK),
           sizeof bits);
    for (size_t i = 0; i < CHUNK; i++) misfits |= !fits(bits[i]);
    if (misfits) return false;
  }
  return true;
}

static bool widens_quickly(const struct target *target, kiln_dtype dtype) {
  return dtype == KILN_BFLOAT16 || (dtype == KILN_FLOAT16 && target->has_float16_conversion);
}

node *narrow_weight(const struct planner *p, node *n) {
  if (!n || n->kind != NODE_WEIGHT || n->dtype != KILN_FLOAT32 || n->count.constant < FEWEST_ELEMENTS) return n;
  kiln_dtype narrow = all_fit(n, fits_bfloat16) ? KILN_BFLOAT16 : KILN_FLOAT16;
  if (!widens_quickly(p->options->target, narrow) || (narrow == KILN_FLOAT16 && !all_fit(n, fits_float16))) return n;
  return kiln_cast(p->graph, kiln_cast(p->graph, n, narrow), KILN_FLOAT32);
}

bool is_widened_weight(const struct planner *p, const node *n) {
  return n->kind == NODE_CAST && n->dtype == KILN_FLOAT32 && n->count.constant >= FEWEST_ELEMENTS &&
         widens_quickly(p->options->target, n->operands[0]->dtype) && is_weight(p, without_reshape(n->operands[0]));
}
