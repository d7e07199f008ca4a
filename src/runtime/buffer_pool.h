// Buffers that are reused, since faulting in a fresh one can cost more than computing its contents. Thread-safe.
#ifndef KILN_RUNTIME_BUFFER_POOL_H
#define KILN_RUNTIME_BUFFER_POOL_H

#include "kiln/module.h"

struct buffer_pool;

struct buffer_pool *buffer_pool_create(void); // NULL when memory runs out.
// Buffers that are still out stay valid. NULL is allowed.
void buffer_pool_release(struct buffer_pool *pool);

// Each is aligned to 64 bytes and ends with kiln_buffer_release(). NULL when memory runs out. `size` may be 0.
void *buffer_pool_take(struct buffer_pool *pool, size_t size);
// Zeros that are unlikely to be touched: a large buffer of them holds no memory until it is.
void *buffer_pool_take_zeros(struct buffer_pool *pool, size_t size);

// Frees every buffer that is not out.
void buffer_pool_drop_idle(struct buffer_pool *pool);

uint64_t buffer_pool_system_allocations(const struct buffer_pool *pool);

#endif
