// The threads that keep long work off the event loop. Thread-safe.
#ifndef KILN_SERVE_NET_WORK_H
#define KILN_SERVE_NET_WORK_H

#include "kiln/module.h"

// Work that takes less than this is best done on the event loop: handing it to a thread and back costs as much.
#define WORK_INLINE_SECONDS 50e-6
// In place of an estimate, for work that mostly waits: for the compiler, a lock or another process. It gets a thread
// that does not count against the cores.
#define WORK_WAITS (-1.0)

// The submitter owns the item, and may free it from the moment that `run` is called.
struct work_item {
  void (*run)(struct work_item *item);
  double seconds; // An estimate, or WORK_WAITS. Short items overtake long ones, though not for ever.
};

struct work;

// At most one computing item runs for each of the context's threads. None starts before it is needed.
kiln_status work_create(kiln_context *context, struct work **out, kiln_error *err);
// Runs what is queued, takes nothing more, and waits for it. NULL is allowed.
void work_release(struct work *work);

// KILN_RESOURCE_EXHAUSTED if the queue is full, and then the item is not run.
kiln_status work_submit(struct work *work, struct work_item *item, kiln_error *err);
// Items that are queued or running.
size_t work_outstanding(struct work *work);

#endif
