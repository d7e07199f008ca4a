// Runs the units of a kernel on several threads, the caller's among them. Thread-safe.
#ifndef KILN_RUNTIME_THREAD_POOL_H
#define KILN_RUNTIME_THREAD_POOL_H

#include "base/module_abi.h"

enum { THREAD_POOL_MAX_THREADS = 1024 };

struct thread_pool;

// `threads` counts the caller; 0 means machine_cpus(). None starts before the first launch. NULL when memory runs out.
struct thread_pool *thread_pool_create(int threads);
void thread_pool_release(struct thread_pool *pool); // NULL is allowed.

// As module_host's launch. If the system refuses to start threads, fewer do the work.
int32_t thread_pool_launch(struct thread_pool *pool, module_task *task, const void *frame, int64_t units);

// Adds `change` to the count of callers that are computing, if a program keeps one. A launch leaves a thread out for
// each of them but its own.
void thread_pool_occupy(struct thread_pool *pool, int change);

int thread_pool_size(const struct thread_pool *pool);
// Launches that were offered to other threads.
uint64_t thread_pool_shared_launches(const struct thread_pool *pool);

#endif
