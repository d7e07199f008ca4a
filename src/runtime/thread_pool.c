// One launch at a time owns the pool. It deals its units into one contiguous share for each thread, the same way every
// time, so that data stays in the same core's cache from call to call. A thread takes half of what is left of its share
// from the front, again and again, and then takes from the backs of the others.
//
// The caller waits for units, never for threads: one that is asleep or off its CPU just finds its share gone. A helper
// reads what to run only after it has claimed units, since the launch cannot end until it reports them.
#include "runtime/thread_pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/float_mode.h"
#include "runtime/lock.h"
#include "runtime/machine.h"

enum {
  APART = 128, // Cache lines are fetched in pairs.
  MAX_ROUND_UNITS = (1 << 30) - 1,
  CALLER_ASLEEP = 1 << 30,
  SPINS_BETWEEN_CLOCKS = 64,
};

// Waking a thread takes tens of microseconds, so each spins for a few times that long before it sleeps.
static const double helper_spin_seconds = 200e-6, caller_spin_seconds = 100e-6, yield_seconds = 20e-6;

// Member 0 is whichever thread launches.
struct member {
  alignas(APART) atomic_uint_least64_t share; // Its first unit in the low half, and its end in the high half.
  alignas(APART) struct thread_pool *pool;
  pthread_t thread;
};

struct thread_pool {
  struct {
    alignas(APART) atomic_uint number; // Helpers spin on this.
    atomic_int member_count, caller_cpu;
    atomic_int result;
    atomic_bool stopping;
    module_task *task;
    const void *frame;
    int64_t first_unit;
  } round;
  struct {
    alignas(APART) atomic_uint unfinished; // Units, plus CALLER_ASLEEP. A futex.
  };
  struct {
    alignas(APART) atomic_bool owned;
    atomic_uint sleepers; // A sleep_bit() for each helper that needs waking. A futex.
    atomic_uint_least64_t shared_launches;
    atomic_int size; // Members, or 0 until they have started.
    atomic_int occupants;
    int requested_size;
    struct member *members;
    struct lock starting;
  };
};

static void futex_wait(atomic_uint *word, unsigned expected, unsigned bits) {
  syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected, NULL, NULL, bits);
}

static void futex_wake(atomic_uint *word, unsigned bits) {
  syscall(SYS_futex, word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL, NULL, bits);
}

static void relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __asm__ volatile("isb");
#endif
}

static unsigned sleep_bit(int member) { return 1U << ((unsigned)member < 31 ? (unsigned)member : 31); }

static uint64_t pack_share(uint64_t begin, uint64_t end) { return begin | end << 32; }

// Runs units from one share until it is empty. Returns how many.
static unsigned drain(struct thread_pool *pool, atomic_uint_least64_t *share, bool from_front) {
  unsigned done = 0;
  for (uint64_t seen = *share;;) {
    uint32_t begin = (uint32_t)seen, end = (uint32_t)(seen >> 32), count = (end - begin + 1) / 2;
    if (count == 0) return done;
    uint64_t rest = from_front ? pack_share(begin + count, end) : pack_share(begin, end - count);
    if (!atomic_compare_exchange_weak(share, &seen, rest)) continue;
    if (pool->round.result == MODULE_OK) {
      int64_t first = pool->round.first_unit + (from_front ? begin : end - count);
      int32_t result = pool->round.task(pool->round.frame, first, first + count);
      if (result != MODULE_OK) pool->round.result = result;
    }
    done += count;
    seen = rest;
  }
}

static void take_part(struct thread_pool *pool, int self, int member_count) {
  unsigned done = 0;
  for (int i = 0; i < member_count; i++) done += drain(pool, &pool->members[(self + i) % member_count].share, i == 0);
  if (done && atomic_fetch_sub(&pool->unfinished, done) - done == CALLER_ASLEEP) futex_wake(&pool->unfinished, ~0U);
}

// The system often wakes a thread on its waker's CPU, and then leaves the two sharing it for many milliseconds. So a
// helper keeps off the caller's CPU while it sleeps, and moves if it finds itself there.
struct detour {
  cpu_set_t usual, narrowed;
  bool taken;
};

static void leave_callers_cpu(const struct thread_pool *pool, struct detour *detour) {
  int cpu = pool->round.caller_cpu;
  detour->taken = false;
  if (cpu < 0 || sched_getaffinity(0, sizeof detour->usual, &detour->usual) != 0) return;
  detour->narrowed = detour->usual;
  CPU_CLR(cpu, &detour->narrowed);
  detour->taken =
      CPU_COUNT(&detour->narrowed) > 0 && sched_setaffinity(0, sizeof detour->narrowed, &detour->narrowed) == 0;
}

// A mask that someone else has set in the meantime stays.
static void end_detour(const struct detour *detour) {
  cpu_set_t now;
  if (detour->taken && sched_getaffinity(0, sizeof now, &now) == 0 && CPU_EQUAL(&now, &detour->narrowed)) {
    sched_setaffinity(0, sizeof detour->usual, &detour->usual);
  }
}

static void sleep_until_needed(struct thread_pool *pool, int self, unsigned seen) {
  struct detour detour;
  leave_callers_cpu(pool, &detour);
  unsigned sleepers = atomic_fetch_or(&pool->sleepers, sleep_bit(self)) | sleep_bit(self);
  if (pool->round.number == seen) futex_wait(&pool->sleepers, sleepers, sleep_bit(self));
  end_detour(&detour);
}

// Spins until a round after `seen` begins, and sleeps instead once it has been idle for long enough.
static unsigned await_round(struct thread_pool *pool, int self, unsigned seen, double *idle_since) {
  double yielded = *idle_since;
  for (unsigned spins = 1;; spins++) {
    unsigned number = pool->round.number;
    if (number != seen) return number;
    relax();
    if (spins % SPINS_BETWEEN_CLOCKS) continue;
    double now = clock_seconds();
    if (*idle_since == 0) yielded = *idle_since = now;
    if (now - *idle_since > helper_spin_seconds) {
      sleep_until_needed(pool, self, seen);
    } else if (now - yielded > yield_seconds) {
      sched_yield(); // With more threads than CPUs, one with real work may be waiting for this one.
      yielded = now;
    }
  }
}

static void *help(void *argument) {
  struct member *member = argument;
  struct thread_pool *pool = member->pool;
  int self = (int)(member - pool->members);
  float_mode_set(FLOAT_MODE_DEFAULT);
  double idle_since = 0;
  for (unsigned seen = 0;;) {
    seen = await_round(pool, self, seen, &idle_since);
    if (pool->round.stopping) return NULL;
    int member_count = pool->round.member_count;
    if (self >= member_count) continue;
    if (sched_getcpu() == pool->round.caller_cpu) {
      struct detour detour;
      leave_callers_cpu(pool, &detour);
      end_detour(&detour);
    }
    take_part(pool, self, member_count);
    idle_since = 0;
  }
}

static void begin_round(struct thread_pool *pool, int member_count) {
  atomic_store_explicit(&pool->round.member_count, member_count, memory_order_relaxed);
  int cpu = sched_getcpu(), last_cpu = pool->round.caller_cpu;
  atomic_store_explicit(&pool->round.caller_cpu, cpu, memory_order_relaxed);
  pool->round.number++;
  unsigned needed = pool->sleepers & (2 * sleep_bit(member_count - 1) - 1);
  if (needed) {
    pool->sleepers &= ~needed;
    futex_wake(&pool->sleepers, needed);
  }
  // A helper may be on this CPU, having kept off the last caller's, and must get to run before it can move.
  if (cpu != last_cpu) sched_yield();
}

static void await_helpers(struct thread_pool *pool) {
  double since = 0;
  for (unsigned spins = 1; pool->unfinished & ~CALLER_ASLEEP; spins++) {
    relax();
    if (spins % SPINS_BETWEEN_CLOCKS) continue;
    double now = clock_seconds();
    if (since == 0) since = now;
    if (now - since < caller_spin_seconds) continue;
    unsigned unfinished = atomic_fetch_or(&pool->unfinished, CALLER_ASLEEP) | CALLER_ASLEEP;
    if (unfinished != CALLER_ASLEEP) futex_wait(&pool->unfinished, unfinished, ~0U);
  }
}

static int32_t run_round(struct thread_pool *pool, int size, module_task *task, const void *frame, int64_t first,
                         int64_t units) {
  int member_count = units < size ? (int)units : size;
  pool->round.task = task;
  pool->round.frame = frame;
  pool->round.first_unit = first;
  atomic_store_explicit(&pool->round.result, MODULE_OK, memory_order_relaxed);
  atomic_store_explicit(&pool->unfinished, (unsigned)units, memory_order_relaxed);
  // Rounding up favours the caller, which starts first.
  for (int64_t i = 0, begin = 0, end; i < member_count; i++, begin = end) {
    end = (units * (i + 1) + member_count - 1) / member_count;
    atomic_store_explicit(&pool->members[i].share, pack_share((uint64_t)begin, (uint64_t)end), memory_order_release);
  }
  begin_round(pool, member_count);
  take_part(pool, 0, member_count);
  await_helpers(pool);
  return pool->round.result;
}

int thread_pool_size(const struct thread_pool *pool) {
  if (pool->size) return pool->size;
  return pool->requested_size ? pool->requested_size : machine_cpus();
}

static void start_helpers(struct thread_pool *pool) {
  int wanted = thread_pool_size(pool), size = 1;
  free(pool->members); // A forked child has its parent's.
  pool->members = aligned_alloc(alignof(struct member), (size_t)wanted * sizeof(struct member));
  for (int i = 0; pool->members && i < wanted; i++) pool->members[i] = (struct member){.pool = pool};
  for (; pool->members && size < wanted; size++) {
    if (thread_start(&pool->members[size].thread, "kiln-kernels", help, &pool->members[size]) != 0) break;
  }
  pool->size = size;
}

int32_t thread_pool_launch(struct thread_pool *pool, module_task *task, const void *frame, int64_t units) {
  if (!pool->size) {
    lock_take(&pool->starting);
    if (!pool->size) start_helpers(pool);
    lock_give(&pool->starting);
  }
  int occupants = pool->occupants, size = pool->size - (occupants > 1 ? occupants - 1 : 0);
  if (size <= 1) return task(frame, 0, units);
  int32_t result = MODULE_OK;
  for (int64_t first = 0, count; first < units && result == MODULE_OK; first += count) {
    count = units - first;
    if (count > 1 && !atomic_exchange(&pool->owned, true)) {
      if (count > MAX_ROUND_UNITS) count = MAX_ROUND_UNITS;
      atomic_store_explicit(&pool->shared_launches, pool->shared_launches + 1, memory_order_relaxed);
      result = run_round(pool, size, task, frame, first, count);
      atomic_store_explicit(&pool->owned, false, memory_order_release);
    } else { // Another caller has the helpers. Work alone for a while, then ask again.
      count = (count + 3) / 4;
      result = task(frame, first, first + count);
    }
  }
  return result;
}

void thread_pool_occupy(struct thread_pool *pool, int change) { pool->occupants += change; }

static void forget_helpers(void *owner) {
  struct thread_pool *pool = owner;
  pool->size = 0;
  pool->occupants = 0;
  pool->owned = false;
  pool->sleepers = 0;
  pool->round.number = 0;
  pool->round.member_count = 0;
}

struct thread_pool *thread_pool_create(int threads) {
  struct thread_pool *pool = aligned_alloc(alignof(struct thread_pool), sizeof *pool);
  if (!pool) return NULL;
  *pool = (struct thread_pool){.requested_size = threads};
  lock_create(&pool->starting, forget_helpers, pool);
  return pool;
}

void thread_pool_release(struct thread_pool *pool) {
  if (!pool) return;
  pool->round.stopping = true;
  if (pool->size > 1) begin_round(pool, pool->size);
  for (int i = 1; i < pool->size; i++) pthread_join(pool->members[i].thread, NULL);
  lock_destroy(&pool->starting);
  free(pool->members);
  free(pool);
}

uint64_t thread_pool_shared_launches(const struct thread_pool *pool) { return pool->shared_launches; }
