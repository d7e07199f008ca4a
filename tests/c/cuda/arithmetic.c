// The instructions that touch only registers, as the PTX manual defines them. Approximate ones are exact here.
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "ptx.h"

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;
__extension__ typedef _Float16 half;

#define AS(type, from, value) \
  (((union {                  \
     from given;              \
     type wanted;             \
   }){value})                 \
       .wanted)

// Every float32 and float16 is a double, exactly.
static inline double to_real(uint64_t bits, int width, bool flushes) {
  if (width == 64) return AS(double, uint64_t, bits);
  if (width == 16) return AS(half, uint16_t, (uint16_t)bits);
  float value = AS(float, uint32_t, (uint32_t)bits);
  return flushes && fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value;
}

// A GPU keeps neither the sign nor the payload of a float32 NaN.
static inline uint64_t from_real(double value, int width, bool flushes) {
  if (width == 64) return AS(uint64_t, double, value);
  if (width == 16) return isnan(value) ? 0x7fff : AS(uint16_t, half, (half)value);
  float narrow = (float)value;
  if (flushes && fpclassify(narrow) == FP_SUBNORMAL) narrow = copysignf(0, narrow);
  return isnan(narrow) ? 0x7fffffff : AS(uint32_t, float, narrow);
}

// Gives each active lane a result. In `expression`, a, b and c are its operands.
#define FOR_LANES(type, read, write, expression)                  \
  EACH_LANE(lane, active) {                                       \
    type a = read(x[lane]), b = read(y[lane]), c = read(z[lane]); \
    (void)a, (void)b, (void)c, result[lane] = write(expression);  \
  }                                                               \
  return
#define READ_REAL(bits) to_real(bits, width, flushes)
#define WRITE_REAL(value) from_real(value, width, flushes)
#define READ_INTEGER(bits) extend(bits, type)
#define AS_IT_IS(bits) (bits)
#define REALS(expression) FOR_LANES(double, READ_REAL, WRITE_REAL, expression)
#define INTEGERS(expression) FOR_LANES(uint64_t, READ_INTEGER, AS_IT_IS, expression)
#define BITS(expression) FOR_LANES(uint64_t, AS_IT_IS, AS_IT_IS, expression)
#define TAKE_OPERANDS                        \
  uint64_t *result = slots[in->operands[0]]; \
  const uint64_t *x = slots[in->operands[1]], *y = slots[in->operands[2]], *z = slots[in->operands[3]]

// The approximate float64 instructions give only the upper half.
static double roughly(const struct instruction *in, double value) {
  bool is_rough = in->type.bits == 64 && HAS(in, approx) && HAS(in, ftz);
  return is_rough ? AS(double, uint64_t, AS(uint64_t, double, value) >> 32 << 32) : value;
}

// Rounding through a double changes no float32 sum, product, quotient or root.
static void compute_reals(const struct instruction *in, lanes *slots, lane_set active) {
  TAKE_OPERANDS;
  int width = in->type.bits;
  bool flushes = HAS(in, ftz);
  if (HAS(in, sat)) refuse("line %d: saturating arithmetic is not emulated", in->line);
  switch (in->opcode) {
    case OP_add: REALS(a + b);
    case OP_sub: REALS(a - b);
    case OP_mul: REALS(a * b);
    case OP_div: REALS(a / b);
    case OP_fma: REALS(width == 64 ? fma(a, b, c) : fmaf((float)a, (float)b, (float)c));
    case OP_abs: REALS(fabs(a));
    case OP_neg: REALS(-a);
    case OP_min: REALS(fmin(a, b));
    case OP_max: REALS(fmax(a, b));
    case OP_copysign: REALS(copysign(b, a));
    case OP_sqrt: REALS(sqrt(a));
    case OP_rsqrt: REALS(roughly(in, 1 / sqrt(a)));
    case OP_rcp: REALS(roughly(in, 1 / a));
    case OP_ex2: REALS(exp2(a));
    case OP_lg2: REALS(log2(a));
    default: refuse("line %d: this instruction takes no floats", in->line);
  }
}

static inline bool is_less(uint64_t a, uint64_t b, struct type type) {
  return type.kind == 's' ? (int64_t)a < (int64_t)b : a < b;
}

static inline uint64_t multiply(const struct instruction *in, uint64_t a, uint64_t b) {
  if (!HAS(in, hi)) return a * b;
  return (uint64_t)((in->type.kind == 's' ? (uint128)((int128)(int64_t)a * (int64_t)b) : (uint128)a * b) >>
                    in->type.bits);
}

// A GPU gives an unspecified value for a zero divisor.
static uint64_t divide(uint64_t a, uint64_t b, struct type type, bool wants_rest) {
  if (!b) return 0x5a5a5a5a5a5a5a5a;
  if (type.kind != 's') return wants_rest ? a % b : a / b;
  return (uint64_t)(wants_rest ? (int128)(int64_t)a % (int64_t)b : (int128)(int64_t)a / (int64_t)b);
}

static inline uint64_t shift_right(uint64_t a, uint64_t count, struct type type) {
  return type.kind == 's' ? (uint64_t)((int64_t)a >> (count < 63 ? count : 63)) : count < 64 ? a >> count : 0;
}

static uint64_t extract_field(uint64_t a, uint8_t start, uint8_t length, struct type type) {
  return length ? extend(shift_right(a, start, type), (struct type){type.kind, length < 64 ? length : 64}) : 0;
}

static uint64_t insert_field(uint64_t field, uint64_t whole, uint8_t start, uint8_t length) {
  uint64_t mask = start < 64 ? (length < 64 ? (UINT64_C(1) << length) - 1 : UINT64_MAX) << start : 0;
  return (whole & ~mask) | (field << (start % 64) & mask);
}

static uint64_t permute_bytes(uint64_t both, uint64_t picks) {
  uint64_t result = 0;
  for (int i = 0; i < 4; i++, picks >>= 4) {
    uint8_t byte = (uint8_t)(both >> 8 * (picks & 7));
    result |= (uint64_t)(picks & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static uint64_t funnel_shift(const struct instruction *in, uint64_t both, uint64_t count) {
  count = HAS(in, wrap) ? count % 32 : count < 32 ? count : 32;
  return HAS(in, l) ? both << count >> 32 : both >> count;
}

static void add_with_carry(const struct instruction *in, lanes *slots, lane_set active) {
  TAKE_OPERANDS;
  struct type type = {'u', in->type.bits};
  enum opcode op = in->opcode;
  EACH_LANE(lane, active) {
    uint128 a = extend(x[lane], type), b = extend(y[lane], type);
    uint64_t carry = op == OP_addc || op == OP_subc || op == OP_madc ? slots[SLOT_CARRY][lane] : 0;
    if (op == OP_mad || op == OP_madc) {
      a = extend(multiply(in, extend(x[lane], in->type), extend(y[lane], in->type)), type);
      b = extend(z[lane], type);
    }
    uint128 sum = op == OP_sub || op == OP_subc ? a - b - carry : a + b + carry;
    result[lane] = (uint64_t)sum;
    if (HAS(in, cc)) slots[SLOT_CARRY][lane] = (uint64_t)(sum >> type.bits & 1);
  }
}

static void compute_integers(const struct instruction *in, lanes *slots, lane_set active) {
  TAKE_OPERANDS;
  struct type type = in->type;
  switch (in->opcode) {
    case OP_add: BITS(a + b);
    case OP_sub: BITS(a - b);
    case OP_neg: BITS(-a);
    case OP_and: BITS(a & b);
    case OP_or: BITS(a | b);
    case OP_xor: BITS(a ^ b);
    case OP_not: BITS(~a);
    case OP_shl: BITS((uint32_t)b < 64 ? a << (uint32_t)b : 0);
    case OP_shr: INTEGERS(shift_right(a, (uint32_t)y[lane], type));
    case OP_mul: INTEGERS(multiply(in, a, b));
    case OP_mad: INTEGERS(multiply(in, a, b) + z[lane]);
    case OP_div: INTEGERS(divide(a, b, type, false));
    case OP_rem: INTEGERS(divide(a, b, type, true));
    case OP_abs: INTEGERS((int64_t)a < 0 ? -a : a);
    case OP_min: INTEGERS(is_less(a, b, type) ? a : b);
    case OP_max: INTEGERS(is_less(a, b, type) ? b : a);
    case OP_bfe: INTEGERS(extract_field(a, (uint8_t)b, (uint8_t)c, type));
    case OP_bfi: INTEGERS(insert_field(a, b, (uint8_t)c, (uint8_t)slots[in->operands[4]][lane]));
    case OP_prmt: INTEGERS(permute_bytes(b << 32 | a, c));
    case OP_shf: INTEGERS(funnel_shift(in, b << 32 | a, c));
    case OP_clz: INTEGERS((uint64_t)(a ? __builtin_clzll(a) - (64 - type.bits) : type.bits));
    case OP_popc: INTEGERS((uint64_t)__builtin_popcountll(a));
    default: refuse("line %d: this instruction takes no integers", in->line);
  }
}

static void compare(const struct instruction *in, lanes *slots, lane_set active) {
  TAKE_OPERANDS;
  struct type type = in->type;
  bool unequal = HAS(in, ne) || HAS(in, neu) || HAS(in, num);
  bool at_most = HAS(in, le) || HAS(in, leu), at_least = HAS(in, ge) || HAS(in, geu);
  bool if_less = unequal || at_most || HAS(in, lt) || HAS(in, ltu);
  bool if_greater = unequal || at_least || HAS(in, gt) || HAS(in, gtu);
  bool if_equal = at_most || at_least || HAS(in, eq) || HAS(in, equ) || HAS(in, num);
  bool if_nan =
      HAS(in, nan) || HAS(in, equ) || HAS(in, neu) || HAS(in, ltu) || HAS(in, leu) || HAS(in, gtu) || HAS(in, geu);
  if (HAS(in, lo) || HAS(in, hi)) refuse("line %d: this comparison is not emulated", in->line);
  if (type.kind != 'f') {
    INTEGERS(a == b ? if_equal : is_less(a, b, type) ? if_less : if_greater);
  }
  int width = type.bits;
  bool flushes = HAS(in, ftz);
  FOR_LANES(double, READ_REAL, AS_IT_IS, a<b ? if_less : a> b ? if_greater : a == b ? if_equal : if_nan);
}

static uint64_t saturate(double whole, struct type to, struct type from) {
  double limit = ldexp(1, to.bits - (to.kind == 's'));
  uint64_t highest = UINT64_MAX >> (64 - to.bits + (to.kind == 's'));
  if (isnan(whole)) return to.bits == 64 || from.bits == 64 ? UINT64_C(1) << (to.bits - 1) : 0;
  if (whole >= limit) return highest;
  return to.kind == 's' ? (uint64_t)(int64_t)fmax(whole, -limit) : (uint64_t)fmax(whole, 0);
}

static uint64_t convert(const struct instruction *in, uint64_t bits) {
  struct type to = in->type, from = in->source_type;
  if (from.kind != 'f') {
    uint64_t value = extend(bits, from);
    if (to.kind != 'f') return extend(value, to);
    if (to.bits == 32) return from_real(from.kind == 's' ? (float)(int64_t)value : (float)value, 32, false);
    return from_real(from.kind == 's' ? (double)(int64_t)value : (double)value, to.bits, false);
  }
  double real = to_real(bits, from.bits, HAS(in, ftz));
  real = HAS(in, rni)   ? nearbyint(real)
         : HAS(in, rzi) ? trunc(real)
         : HAS(in, rmi) ? floor(real)
         : HAS(in, rpi) ? ceil(real)
                        : real;
  if (to.kind != 'f') return saturate(real, to, from);
  return from_real(HAS(in, sat) ? fmin(fmax(real, 0), 1) : real, to.bits, HAS(in, ftz));
}

// One register to or from the pieces between braces.
static void repack(const struct instruction *in, lanes *slots, lane_set active) {
  struct type piece = {'u', in->type.bits / in->braced_count};
  const int *pieces = in->operands + in->braced_at;
  EACH_LANE(lane, active) {
    uint64_t whole = in->braced_at ? 0 : slots[in->operands[in->braced_count]][lane];
    for (int i = 0; i < in->braced_count; i++) {
      if (in->braced_at) whole |= extend(slots[pieces[i]][lane], piece) << i * piece.bits;
      if (!in->braced_at) slots[pieces[i]][lane] = whole >> i * piece.bits;
    }
    if (in->braced_at) slots[in->operands[0]][lane] = whole;
  }
}

static void dispatch(const struct instruction *in, lanes *slots, lane_set active) {
  TAKE_OPERANDS;
  if (in->braced_count) {
    repack(in, slots, active);
    return;
  }
  switch (in->opcode) {
    case OP_mov: BITS(a);
    case OP_selp: BITS(c & 1 ? a : b);
    case OP_cvt: BITS(convert(in, a));
    default: break;
  }
  bool carries = HAS(in, cc) || in->opcode == OP_addc || in->opcode == OP_subc || in->opcode == OP_madc;
  (in->opcode == OP_setp  ? compare
   : in->type.kind == 'f' ? compute_reals
   : carries              ? add_with_carry
                          : compute_integers)(in, slots, active);
}

void compute(const struct instruction *in, lanes *slots, lane_set active) {
  int rounding = HAS(in, rz) ? FE_TOWARDZERO : HAS(in, rm) ? FE_DOWNWARD : HAS(in, rp) ? FE_UPWARD : FE_TONEAREST;
  if (rounding != FE_TONEAREST) fesetround(rounding);
  dispatch(in, slots, active);
  if (rounding != FE_TONEAREST) fesetround(FE_TONEAREST);
}
