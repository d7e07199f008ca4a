#include "api/context.h"

#include <stdlib.h>

kiln_status kiln_context_create(const kiln_context_options *options, kiln_context **out, kiln_error *err) {
  *out = NULL;
  kiln_context *context = malloc(sizeof *context);
  if (!context) return kiln_no_memory(err);
  context->references = 1;
  kiln_status status = builder_open(&context->builder, options ? options : &(kiln_context_options){0}, err);
  if (status == KILN_OK) {
    *out = context;
  } else {
    kiln_context_release(context);
  }
  return status;
}

kiln_context *context_retain(kiln_context *context) {
  context->references++;
  return context;
}

void kiln_context_release(kiln_context *context) {
  if (!context || --context->references) return;
  builder_close(&context->builder);
  free(context);
}

int kiln_context_threads(const kiln_context *context) {
  return thread_pool_size(context->builder.runtime->host.threads);
}

void kiln_context_counters(const kiln_context *context, kiln_counters *out) {
  const struct builder *builder = &context->builder;
  *out = (kiln_counters){
      .modules_built = builder->modules_built,
      .modules_cached = builder->modules_cached,
      .kernels_built = builder->kernels_built,
      .kernels_cached = builder->kernels_cached,
      .kernels_searched = builder->kernels_searched,
      .parallel_launches = thread_pool_shared_launches(builder->runtime->host.threads),
      .system_allocations = buffer_pool_system_allocations(builder->runtime->host.buffers),
  };
}

void *kiln_buffer_allocate(kiln_context *context, size_t size) {
  return buffer_pool_take(context->builder.runtime->host.buffers, size);
}

void context_drop_idle_buffers(kiln_context *context) { buffer_pool_drop_idle(context->builder.runtime->host.buffers); }

kiln_status kiln_cache_info(kiln_context *context, kiln_cache_usage *out, kiln_error *err) {
  return cache_info(&context->builder.cache, out, err);
}

kiln_status kiln_cache_clear(kiln_context *context, kiln_error *err) {
  return cache_clear(&context->builder.cache, err);
}
