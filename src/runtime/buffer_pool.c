// Idle buffers wait on shelves, by size class. Small ones go back to the shelf of the thread that took them, so that
// threads seldom meet at a lock and scratch memory stays in its core's cache. Large ones share a shelf.
#include "runtime/buffer_pool.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/module_abi.h"
#include "base/pages.h"
#include "runtime/lock.h"
#include "runtime/machine.h"

enum {
  SMALLEST_CLASS_BITS = 8,
  LARGEST_CLASS_BITS = 46,
  CLASS_COUNT = 4 * (LARGEST_CLASS_BITS - SMALLEST_CLASS_BITS) + 1,
  MAPPED_BYTES = 32 << 10, // Buffers above this size have their own pages.
  LARGE_BYTES = 1 << 20,   // And above this one, huge pages.
  // A large buffer stands in for those down to half its size, or a model that is called at many sizes would leave one
  // in every class.
  STAND_IN_CLASSES = 4,
  THREAD_SHELF_BYTES = 32 << 20,
  SHARED_SHELF_BYTES = 1 << 30, // Or an eighth of the memory, if that is less.
  // Buffers that start at equal offsets in their pages compete for the same cache sets, and loads from one seem to
  // depend on stores to another. Each new one is shifted by one more page and 25 more cache lines.
  STAGGER_STEP = 4096 + 25 * MODULE_ALIGNMENT,
  STAGGER_COUNT = 16,
};

enum { THREAD_SHELF_COUNT = 16 };
enum { LARGE_SHELF = THREAD_SHELF_COUNT, ZEROS_SHELF, SHELF_COUNT };

// Sits just before the data.
struct buffer {
  alignas(MODULE_ALIGNMENT) struct shelf *home;
  int size_class;
  void *memory;
  size_t mapped_bytes; // 0 if `memory` is from the heap.
  LIST_ENTRY(buffer) in_class;
  TAILQ_ENTRY(buffer) by_age;
};

struct shelf {
  alignas(MODULE_ALIGNMENT) struct lock lock;
  struct buffer_pool *pool;
  size_t idle_bytes, idle_limit;
  TAILQ_HEAD(, buffer) by_age;              // Oldest first.
  LIST_HEAD(, buffer) classes[CLASS_COUNT]; // Newest first.
};

struct buffer_pool {
  struct shelf shelves[SHELF_COUNT];
  atomic_size_t references; // The owner's, and one for each buffer.
  atomic_size_t memory;     // What the process may use, or 0 until a large buffer is asked for.
  atomic_uint_least64_t system_allocations;
};

// Four classes to each doubling: 256, 320, 384, 448, 512, 640...
static int class_of(size_t size) {
  if (size <= 1 << SMALLEST_CLASS_BITS) return 0;
  int bits = 63 - __builtin_clzll(size - 1);
  return 4 * (bits - SMALLEST_CLASS_BITS) + (int)((size - 1) >> (bits - 2)) - 3;
}

static size_t class_bytes(int size_class) {
  return (size_t)(4 + size_class % 4) << (size_class / 4 + SMALLEST_CLASS_BITS - 2);
}

static bool holds_zeros(const struct shelf *shelf) { return shelf == &shelf->pool->shelves[ZEROS_SHELF]; }

struct buffer_pool *buffer_pool_create(void) {
  struct buffer_pool *pool = aligned_alloc(alignof(struct buffer_pool), sizeof *pool);
  if (!pool) return NULL;
  memset(pool, 0, sizeof *pool);
  pool->references = 1;
  for (int i = 0; i < SHELF_COUNT; i++) {
    struct shelf *shelf = &pool->shelves[i];
    lock_create(&shelf->lock, NULL, NULL);
    shelf->pool = pool;
    shelf->idle_limit = i < THREAD_SHELF_COUNT ? THREAD_SHELF_BYTES : SHARED_SHELF_BYTES;
    TAILQ_INIT(&shelf->by_age);
  }
  return pool;
}

static void drop_references(struct buffer_pool *pool, size_t count) {
  if (count == 0 || atomic_fetch_sub(&pool->references, count) != count) return;
  for (int i = 0; i < SHELF_COUNT; i++) lock_destroy(&pool->shelves[i].lock);
  free(pool);
}

static void take_off(struct shelf *shelf, struct buffer *buffer) {
  LIST_REMOVE(buffer, in_class);
  TAILQ_REMOVE(&shelf->by_age, buffer, by_age);
  shelf->idle_bytes -= class_bytes(buffer->size_class);
}

static void free_buffer(struct buffer *buffer) {
  if (buffer->mapped_bytes) {
    pages_unmap(buffer->memory, buffer->mapped_bytes);
  } else {
    free(buffer->memory);
  }
}

// Frees the oldest buffers of a locked shelf until `limit` bytes or fewer are idle. Returns how many went.
static size_t trim(struct shelf *shelf, size_t limit) {
  size_t count = 0;
  for (struct buffer *oldest = TAILQ_FIRST(&shelf->by_age); shelf->idle_bytes > limit; count++) {
    struct buffer *next = TAILQ_NEXT(oldest, by_age);
    take_off(shelf, oldest);
    free_buffer(oldest);
    oldest = next;
  }
  return count;
}

static size_t empty_shelves(struct buffer_pool *pool, bool for_good) {
  size_t count = 0;
  for (struct shelf *shelf = pool->shelves; shelf < pool->shelves + SHELF_COUNT; shelf++) {
    lock_take(&shelf->lock);
    if (for_good) shelf->idle_limit = 0;
    count += trim(shelf, 0);
    lock_give(&shelf->lock);
  }
  return count;
}

void buffer_pool_release(struct buffer_pool *pool) {
  if (pool) drop_references(pool, empty_shelves(pool, true) + 1);
}

void buffer_pool_drop_idle(struct buffer_pool *pool) { pool->references -= empty_shelves(pool, false); }

static size_t usable_memory(struct buffer_pool *pool) {
  if (pool->memory) return pool->memory;
  size_t memory = machine_memory();
  struct shelf *shelf = &pool->shelves[LARGE_SHELF];
  lock_take(&shelf->lock);
  if (shelf->idle_limit > memory / 8) shelf->idle_limit = memory / 8;
  lock_give(&shelf->lock);
  return pool->memory = memory;
}

static struct buffer *new_buffer(struct shelf *home, int size_class) {
  size_t bytes = class_bytes(size_class), offset = sizeof(struct buffer), mapped_bytes = 0;
  uint64_t serial = ++home->pool->system_allocations;
  if (bytes > MAPPED_BYTES) {
    size_t page = (size_t)getpagesize(), stagger = serial % STAGGER_COUNT * STAGGER_STEP;
    offset += bytes > LARGE_BYTES ? stagger : stagger % page;
    if (holds_zeros(home)) offset = page;
    mapped_bytes = offset + bytes;
    if (bytes > LARGE_BYTES && mapped_bytes < HUGE_PAGE_BYTES) mapped_bytes = HUGE_PAGE_BYTES;
  }
  char *memory = mapped_bytes ? pages_map(mapped_bytes) : aligned_alloc(MODULE_ALIGNMENT, offset + bytes);
  if (!memory) return NULL;
  if (holds_zeros(home)) madvise(memory, mapped_bytes, MADV_NOHUGEPAGE);
  home->pool->references++;
  struct buffer *buffer = (struct buffer *)(memory + offset) - 1;
  *buffer = (struct buffer){.home = home, .size_class = size_class, .memory = memory, .mapped_bytes = mapped_bytes};
  return buffer;
}

static struct buffer *find_idle(struct shelf *shelf, int first_class, int last_class) {
  for (int size_class = first_class; size_class <= last_class && size_class < CLASS_COUNT; size_class++) {
    struct buffer *buffer = LIST_FIRST(&shelf->classes[size_class]);
    if (!buffer) continue;
    take_off(shelf, buffer);
    return buffer;
  }
  return NULL;
}

static void *take_from(struct shelf *shelf, size_t size) {
  // The system would promise more than it has, and kill the process for using it.
  if (size > LARGE_BYTES && (size > usable_memory(shelf->pool) || size >> LARGEST_CLASS_BITS)) return NULL;
  int size_class = class_of(size);
  int reach = shelf == &shelf->pool->shelves[LARGE_SHELF] ? STAND_IN_CLASSES : 0;
  lock_take(&shelf->lock);
  struct buffer *buffer = find_idle(shelf, size_class, size_class + reach);
  struct buffer *outgrown = buffer ? NULL : find_idle(shelf, size_class - reach, size_class - 1);
  lock_give(&shelf->lock);
  if (outgrown) {
    free_buffer(outgrown);
    shelf->pool->references--;
  }
  if (!buffer) buffer = new_buffer(shelf, size_class);
  if (!buffer) {
    buffer_pool_drop_idle(shelf->pool);
    buffer = new_buffer(shelf, size_class);
  }
  return buffer ? buffer + 1 : NULL;
}

static unsigned thread_number(void) {
  static atomic_uint threads_seen;
  static _Thread_local unsigned number;
  if (!number) number = ++threads_seen;
  return number;
}

void *buffer_pool_take(struct buffer_pool *pool, size_t size) {
  return take_from(&pool->shelves[size > LARGE_BYTES ? LARGE_SHELF : thread_number() % THREAD_SHELF_COUNT], size);
}

void *buffer_pool_take_zeros(struct buffer_pool *pool, size_t size) {
  if (size > MAPPED_BYTES) return take_from(&pool->shelves[ZEROS_SHELF], size);
  void *data = buffer_pool_take(pool, size);
  return data ? memset(data, 0, size) : NULL;
}

void kiln_buffer_release(void *data) {
  if (!data) return;
  struct buffer *buffer = (struct buffer *)data - 1;
  struct shelf *shelf = buffer->home;
  struct buffer_pool *pool = shelf->pool;
  size_t bytes = class_bytes(buffer->size_class), freed = 1;
  if (holds_zeros(shelf) && madvise(data, bytes, MADV_DONTNEED) != 0) memset(data, 0, bytes); // Locked pages.
  lock_take(&shelf->lock);
  if (bytes > shelf->idle_limit) {
    free_buffer(buffer);
  } else {
    freed = trim(shelf, shelf->idle_limit - bytes);
    LIST_INSERT_HEAD(&shelf->classes[buffer->size_class], buffer, in_class);
    TAILQ_INSERT_TAIL(&shelf->by_age, buffer, by_age);
    shelf->idle_bytes += bytes;
  }
  lock_give(&shelf->lock);
  drop_references(pool, freed);
}

uint64_t buffer_pool_system_allocations(const struct buffer_pool *pool) { return pool->system_allocations; }
