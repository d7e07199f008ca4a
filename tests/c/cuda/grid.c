// Runs a launch. A few blocks are resident at a time, and start in an order that changes from launch to launch. Each
// warp runs as far as it can before the next has its turn, which is the worst case for a missing barrier.
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "ptx.h"

enum { RESIDENT_BLOCKS = 3, MAX_WARPS = 32, BANKS = 32, SECTOR_BYTES = 32, MANY_THREADS = -1, MAX_IDLE_ROUNDS = 10000 };
static const lane_set all_lanes = UINT32_MAX;

struct warp {
  lanes *slots;
  int first_thread, next[WARP]; // Each lane's next instruction.
  lane_set ended, waiting;
};

// An era lasts from one barrier to the next.
struct shared_history {
  uint32_t write_era, read_era;
  int writer, reader;
};

struct block {
  const struct grid *grid;
  bool is_running;
  uint32_t number, era, first_era;
  uint64_t launch;
  unsigned char *shared, *local;
  struct shared_history *history;
  struct warp warps[MAX_WARPS];
};

// ---- Memory ----

static void track_shared(struct block *b, const struct instruction *in, size_t at, int thread, bool writes) {
  struct shared_history *h = &b->history[at];
  bool races =
      (h->write_era == b->era && h->writer != thread) || (writes && h->read_era == b->era && h->reader != thread);
  if (races) refuse("line %d: thread %d races with another at byte %zu of shared memory", in->line, thread, at);
  if (!writes && h->write_era < b->first_era)
    refuse("line %d: byte %zu of shared memory is read unwritten", in->line, at);
  if (writes) {
    h->write_era = b->era;
    h->writer = thread;
  } else {
    h->reader = h->read_era == b->era && h->reader != thread ? MANY_THREADS : thread;
    h->read_era = b->era;
  }
}

static enum access global_access(const struct block *b, const struct instruction *in) {
  if (in->opcode == OP_ld) return HAS(in, volatile) ? READ_ANY : HAS(in, nc) ? READ_CONSTANT : READ;
  return in->opcode == OP_atom || b->grid->ptx->has_fences ? WRITE_ANY : WRITE;
}

static unsigned char *locate(struct block *b, const struct instruction *in, uint64_t address, size_t size, int thread) {
  const struct ptx *ptx = b->grid->ptx;
  if (address % size) refuse("line %d: an access of %zu bytes at %#" PRIx64 " is misaligned", in->line, size, address);
  if (HAS(in, global)) {
    struct accessor who = {b->grid->device, b->launch, (uint64_t)b->number * b->grid->threads + (uint64_t)thread};
    return memory_touch(address, size, global_access(b, in), &who);
  }
  size_t limit = HAS(in, shared)  ? ptx->shared_bytes
                 : HAS(in, local) ? ptx->local_bytes
                 : HAS(in, param) ? ptx->parameter_bytes
                                  : 0;
  if (address >= limit || size > limit - address)
    refuse("line %d: byte %" PRId64 " is outside %zu", in->line, address, limit);
  if (HAS(in, param)) return b->grid->parameters + address;
  if (HAS(in, local)) return b->local + (size_t)thread * limit + address;
  for (size_t at = 0; at < size; at += (size_t)in->type.bits / 8)
    track_shared(b, in, address + at, thread, in->opcode != OP_ld);
  return b->shared + address;
}

static uint64_t distinct_values(const uint64_t *values, int count) {
  uint64_t distinct = 0;
  for (int i = 0; i < count; i++) {
    int same = i - 1;
    while (same >= 0 && values[same] != values[i]) same--;
    distinct += same < 0;
  }
  return distinct;
}

static void count_traffic(struct traffic *t, const struct instruction *in, const uint64_t *bases, size_t size,
                          lane_set active) {
  uint64_t places[WARP], by_bank[BANKS];
  int count = 0;
  lane_set used_banks = 0;
  EACH_LANE(lane, HAS(in, global) ? active : 0) places[count++] = (bases[lane] + in->displacement) / SECTOR_BYTES;
  t->global_bytes += count * size;
  t->vector_bytes += size == 16 ? count * size : 0;
  t->sector_bytes += distinct_values(places, count) * SECTOR_BYTES;
  EACH_LANE(lane, HAS(in, shared) && size <= 4 ? active : 0) {
    uint64_t word = (bases[lane] + in->displacement) / 4, bank = word % BANKS;
    t->bank_conflicts += (used_banks >> bank & 1) && by_bank[bank] != word;
    used_banks |= 1U << bank;
    by_bank[bank] = word;
  }
}

static void access_memory(struct block *b, struct warp *w, const struct instruction *in, lane_set active) {
  int count = in->braced_count ? in->braced_count : 1;
  const int *values = in->operands + (in->opcode == OP_st);
  size_t element = (size_t)in->type.bits / 8, size = count * element;
  const uint64_t *bases = w->slots[in->operands[in->opcode == OP_st ? 0 : count]];
  if (size > 16) refuse("line %d: an access of %zu bytes", in->line, size);
  count_traffic(b->grid->traffic, in, bases, size, active);
  EACH_LANE(lane, active) {
    unsigned char *data = locate(b, in, bases[lane] + in->displacement, size, w->first_thread + (int)lane);
    for (int i = 0; i < count; i++, data += element) {
      uint64_t old = 0, *own = &w->slots[values[i]][lane];
      memcpy(&old, data, element);
      if (in->opcode == OP_st) memcpy(data, own, element);
      if (HAS(in, add)) memcpy(data, &(uint64_t){old + w->slots[in->operands[2]][lane]}, element);
      if (HAS(in, cas) && old == extend(w->slots[in->operands[2]][lane], in->type))
        memcpy(data, &w->slots[in->operands[3]][lane], element);
      if (in->opcode != OP_st) *own = extend(old, in->type);
    }
  }
}

// ---- Warps ----

static void shuffle(struct warp *w, const struct instruction *in) {
  lanes values;
  memcpy(values, w->slots[in->operands[1]], sizeof values);
  for (int lane = 0; lane < WARP; lane++) {
    int given = (int)(w->slots[in->operands[2]][lane] % WARP), bounds = (int)w->slots[in->operands[3]][lane];
    int segment = bounds >> 8 & (WARP - 1), first = lane & segment, last = first | (bounds & (WARP - 1) & ~segment);
    if ((lane_set)w->slots[in->operands[4]][lane] != all_lanes)
      refuse("line %d: a shuffle of part of a warp", in->line);
    int source = HAS(in, up) ? lane - given : HAS(in, bfly) ? lane ^ given : first | (given & ~segment);
    w->slots[in->operands[0]][lane] = values[(HAS(in, up) ? source >= last : source <= last) ? source : lane];
  }
}

static lane_set guarded_lanes(const struct warp *w, const struct instruction *in, lane_set group) {
  if (in->guard == NO_SLOT) return group;
  lane_set holding = 0;
  EACH_LANE(lane, group) holding |= (lane_set)(w->slots[in->guard][lane] & 1) << lane;
  return in->guard_is_negated ? group & ~holding : holding;
}

// Runs lanes that are at one instruction, until they part, wait, or reach `stop`. True if they give up their turn.
static bool run_group(struct block *b, struct warp *w, lane_set group, int at, int stop) {
  const struct ptx *ptx = b->grid->ptx;
  bool yields = false;
  for (; group && at < stop && !yields; at++) {
    if ((size_t)at >= ptx->code.count) refuse("a thread runs past the end of its code");
    const struct instruction *in = &ptx->code.items[at];
    lane_set active = guarded_lanes(w, in, group);
    if (in->opcode < OP_ld) {
      compute(in, w->slots, active);
    } else if (in->opcode <= OP_atom) {
      access_memory(b, w, in, active);
      yields = HAS(in, volatile) || in->opcode == OP_atom;
    } else if (in->opcode == OP_shfl && active == all_lanes) {
      shuffle(w, in);
    } else if (in->opcode == OP_bra && active == group) {
      at = in->target - 1;
    } else if (in->opcode != OP_membar && active) {
      if (HAS(in, uni)) refuse("line %d: a uniform branch diverges", in->line);
      EACH_LANE(lane, active) w->next[lane] = in->opcode == OP_bra ? in->target : at;
      if (in->opcode != OP_bra) *(in->opcode == OP_ret ? &w->ended : &w->waiting) |= active;
      group &= ~active;
      stop = 0;
    }
  }
  EACH_LANE(lane, group) w->next[lane] = at;
  return yields;
}

// Returns once the warp has ended, is at a barrier, or gives up its turn. The lanes that are furthest behind go first.
static void run_warp(struct block *b, struct warp *w) {
  for (bool yields = false; !yields;) {
    int at = INT_MAX, stop = INT_MAX;
    lane_set group = 0, ready = ~(w->ended | w->waiting);
    EACH_LANE(lane, ready ? ready : w->waiting) at = w->next[lane] < at ? w->next[lane] : at;
    EACH_LANE(lane, ready ? ready : w->waiting) {
      group |= (lane_set)(w->next[lane] == at) << lane;
      if (w->next[lane] > at && w->next[lane] < stop) stop = w->next[lane];
    }
    if (!ready) {
      if (!group) return;
      const struct instruction *in = &b->grid->ptx->code.items[at];
      if (group != all_lanes) refuse("line %d: only the lanes %#x of a warp come here", in->line, group);
      if (in->opcode == OP_bar) return;
      w->waiting = 0;
    }
    yields = run_group(b, w, group, at, stop);
  }
}

// ---- Blocks ----

static int warp_count(const struct grid *grid) { return (int)grid->threads / WARP; }

// False if the block has to wait for another.
static bool advance(struct block *b) {
  int count = warp_count(b->grid), ended = 0, arrived = 0;
  for (int i = 0; i < count; i++) {
    struct warp *w = &b->warps[(b->number + b->launch) % 2 ? i : count - 1 - i];
    run_warp(b, w);
    ended += w->ended == all_lanes;
    arrived += w->waiting == all_lanes;
  }
  if (ended + arrived < count) return false;
  b->era++;
  b->is_running = ended < count;
  int at = b->warps[0].next[0];
  for (struct warp *w = b->warps; b->is_running && w != b->warps + count; w++) {
    if (ended || w->next[0] != at) refuse("the warps of a block do not all come to the same barrier");
  }
  for (struct warp *w = b->warps; b->is_running && w != b->warps + count; w++) {
    for (int lane = 0; lane < WARP; lane++) w->next[lane]++;
    w->waiting = 0;
  }
  return true;
}

static void start(struct block *b, uint32_t number) {
  b->is_running = true;
  b->number = number;
  b->first_era = ++b->era;
  for (struct warp *w = b->warps; w != b->warps + warp_count(b->grid); w++) {
    if (!w->slots) refuse("a block has no registers");
    *w = (struct warp){w->slots, .first_thread = w->first_thread};
    for (int lane = 0; lane < WARP; lane++) w->slots[SLOT_BLOCK][lane] = number;
  }
}

static void equip(struct block *b, struct arena *arena) {
  const struct ptx *ptx = b->grid->ptx;
  b->shared = arena_zeroed(arena, ptx->shared_bytes, 1);
  b->local = arena_zeroed(arena, ptx->local_bytes, b->grid->threads);
  b->history = ARENA_NEW(arena, struct shared_history, ptx->shared_bytes);
  for (int i = 0; i < warp_count(b->grid); i++) {
    lanes *slots = ARENA_NEW(arena, lanes, ptx->slot_count);
    if (!slots || !b->shared || !b->local || !b->history) refuse("the host has no memory");
    b->warps[i] = (struct warp){slots, .first_thread = i * WARP};
    for (int lane = 0; lane < WARP; lane++) {
      slots[SLOT_THREAD][lane] = (uint64_t)i * WARP + lane;
      for (size_t k = 0; k < ptx->constants.count; k++)
        slots[ptx->constants.items[k].slot][lane] = ptx->constants.items[k].value;
    }
  }
}

void grid_run(const struct grid *grid) {
  static struct arena arena; // A refusal leaves this function at once, so the next launch frees it.
  static struct block blocks[RESIDENT_BLOCKS];
  uint64_t launch = ++grid->traffic->launches;
  uint32_t count = grid->blocks - grid->first_block, started = 0, finished = 0;
  uint32_t resident = !grid->ptx->has_fences ? 1 : count < RESIDENT_BLOCKS ? count : RESIDENT_BLOCKS;
  arena_free(&arena);
  for (uint32_t i = 0; i < resident; i++) {
    blocks[i] = (struct block){grid, .launch = launch};
    equip(&blocks[i], &arena);
  }
  uint64_t random = launch;
  for (int idle = 0; finished < count;) {
    random = random * 6364136223846793005 + 1442695040888963407;
    uint32_t draw = (uint32_t)(random >> 33) % 16; // The first is slow, so that the others overtake it.
    struct block *b = &blocks[resident == 1 || !draw ? 0 : 1 + draw % (resident - 1)];
    if (!b->is_running && started == count) continue;
    if (!b->is_running) start(b, launch % 2 ? grid->blocks - 1 - started++ : grid->first_block + started++);
    idle = advance(b) ? 0 : idle + 1;
    finished += !b->is_running;
    if (idle > MAX_IDLE_ROUNDS) refuse("the resident blocks wait for ever");
  }
}
