// The device's memory, and what has happened to each byte of it.
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "ptx.h"

enum { MAX_ALLOCATIONS = 4096, SPAN_BITS = 40, START = 256, GARBAGE = 0xa5 };
static const uint64_t device_bit = UINT64_C(1) << 62;

// A byte's history is 0 until it is written. Otherwise it has the allocation's last launch that wrote it or took it for
// a constant, and which thread wrote it.
enum { LAUNCH_SHIFT = 20, LAST_LAUNCH = 4095, WAS_CONSTANT = 1 << 19, THREAD_HASHES = 524269 };

static struct allocation {
  unsigned char *data;
  uint32_t *history; // NULL if the allocation is not tracked.
  size_t size;
  uint64_t launch;
  int device;
  uint32_t launch_count;
} allocations[MAX_ALLOCATIONS];

static void *map(size_t size) {
  void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) refuse("the host has no memory");
  return pages;
}

// Slots are taken in turn, so that a stale address stays wrong for long.
uint64_t memory_allocate(size_t size, int device, bool is_tracked) {
  static size_t next;
  for (size_t tried = 0; tried < MAX_ALLOCATIONS; tried++) {
    size_t slot = next++ % MAX_ALLOCATIONS;
    if (allocations[slot].data) continue;
    allocations[slot] =
        (struct allocation){map(size), is_tracked ? map(size * sizeof(uint32_t)) : NULL, size, .device = device};
    if (is_tracked) memset(allocations[slot].data, GARBAGE, size);
    return device_bit + (slot << SPAN_BITS) + START;
  }
  return 0;
}

static struct allocation *find(uint64_t address, size_t size, size_t *offset) {
  uint64_t slot = (address - device_bit) >> SPAN_BITS;
  *offset = address % (UINT64_C(1) << SPAN_BITS) - START;
  struct allocation *found = slot < MAX_ALLOCATIONS ? &allocations[slot] : NULL;
  if (!found || !found->data) refuse("%#" PRIx64 " is not in any allocation", address);
  if (*offset > found->size || size > found->size - *offset)
    refuse("%zu bytes at offset %td lie outside an allocation of %zu", size, (ptrdiff_t)*offset, found->size);
  return found;
}

void memory_free(uint64_t address) {
  size_t offset;
  struct allocation *a = find(address, 0, &offset);
  if (offset) refuse("only a whole allocation can be freed");
  munmap(a->data, a->size);
  if (a->history) munmap(a->history, a->size * sizeof *a->history);
  *a = (struct allocation){0};
}

size_t memory_allocations(void) {
  size_t count = 0;
  for (size_t i = 0; i < MAX_ALLOCATIONS; i++) count += allocations[i].data != NULL;
  return count;
}

static void track(struct allocation *a, size_t offset, size_t size, enum access access, const struct accessor *who) {
  if (who->launch && who->launch != a->launch) {
    a->launch = who->launch;
    a->launch_count += a->launch_count < LAST_LAUNCH;
  }
  uint32_t *history = a->history + offset, launch = who->launch && a->launch_count < LAST_LAUNCH ? a->launch_count : 0;
  uint32_t mark = launch << LAUNCH_SHIFT | (access == READ_CONSTANT ? WAS_CONSTANT : 1 + who->thread % THREAD_HASHES);
  for (size_t i = 0; i < size; i++) {
    if (history[i] == mark) continue;
    if (!history[i] && access <= READ_CONSTANT)
      refuse("offset %zu of an allocation is read before it is written", offset + i);
    if (launch && history[i] >> LAUNCH_SHIFT == launch && access != READ) {
      if ((history[i] | mark) & WAS_CONSTANT)
        refuse("a launch writes offset %zu, and reads it as a constant", offset + i);
      if (access == WRITE) refuse("two threads write offset %zu of an allocation", offset + i);
    }
    if (access != READ) history[i] = mark;
  }
}

void *memory_touch(uint64_t address, size_t size, enum access access, const struct accessor *who) {
  size_t offset;
  struct allocation *a = find(address, size, &offset);
  if (a->device != who->device) refuse("GPU %d touches the memory of GPU %d", who->device, a->device);
  if (a->history && access != READ_ANY) track(a, offset, size, access, who);
  return a->data + offset;
}
