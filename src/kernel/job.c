#include "kernel/job.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <xxhash.h>

#include "kernel/gpu/gpu.h"

// One description of a kernel's bytes serves both directions: each field is written from its place or read into it.
struct codec {
  struct writer *out; // Exactly one of these two is set.
  struct reader *in;
  struct dim_pool *dims;
  struct arena *arena;
  argument_list *arguments;
};

static int64_t code_int(struct codec *c, int64_t value, int64_t low, int64_t high) {
  if (c->in) return read_int_in(c->in, low, high);
  write_int(c->out, value);
  return value;
}

#define CODE(c, field, low, high) ((field) = (__typeof__(field))code_int(c, (int64_t)(field), low, high))

static int64_t argument_number(struct codec *c, dim d) {
  for (size_t i = 0; i < c->arguments->count; i++) {
    if (dim_equal(c->arguments->items[i], d)) return (int64_t)i;
  }
  c->out->failed |= !LIST_PUSH(c->arena, c->arguments, d);
  return (int64_t)c->arguments->count - 1;
}

static void code_dim(struct codec *c, dim *d) {
  int64_t argument = c->in || dim_is_constant(*d) ? NONE : argument_number(c, *d);
  if (CODE(c, argument, NONE, c->dims->symbol_count) == NONE) {
    CODE(c, d->constant, INT64_MIN, INT64_MAX);
  } else if (c->in) {
    char name[24];
    snprintf(name, sizeof name, "a%" PRId64, argument);
    *d = dim_symbol(c->dims, name);
  }
}

static void code_instr(struct codec *c, const struct kernel *k, int number, struct instr *in) {
  CODE(c, in->kind, 0, INSTR_SORT);
  CODE(c, in->dtype, 0, DTYPE_COUNT - 1);
  CODE(c, in->op, 0, OP_COUNT - 1);
  for (int o = 0; o < INSTR_OPERANDS; o++) CODE(c, in->operands[o], NONE, number - 1);
  CODE(c, in->bits, INT64_MIN, INT64_MAX);
  CODE(c, in->buffer, NONE, k->buffer_count - 1);
  CODE(c, in->in_place, 0, 1);
  CODE(c, in->route, 0, ROUTE_KEPT);
  if (!code_int(c, in->steps != NULL, 0, 1)) return;
  if (c->in) in->steps = ARENA_NEW(c->arena, dim, k->axis_count);
  if (!in->steps) {
    c->in->failed = true;
    return;
  }
  code_dim(c, &in->offset);
  for (int axis = 0; axis < k->axis_count; axis++) code_dim(c, &in->steps[axis]);
}

static void code_schedule(struct codec *c, const struct kernel *k, struct schedule *s) {
  CODE(c, s->kind, 0, SCHEDULE_SORT);
  for (int axis = 0; axis < k->axis_count; axis++) code_dim(c, &s->tiles[axis]);
  code_dim(c, &s->partial_step);
  CODE(c, s->vector_axis, NONE, k->axis_count - 1);
  CODE(c, s->lanes, 1, KERNEL_MAX_LANES);
  CODE(c, s->parts, 1, KERNEL_MAX_PARTS);
  CODE(c, s->packed_axes, 0, kernel_axes(k));
  CODE(c, s->group, 1, (int64_t)s->lanes * s->parts);
  CODE(c, s->cross_axis, NONE, k->axis_count - 1);
  CODE(c, s->block, 0, INT_MAX);
  CODE(c, s->wide_sums, 0, 1);
  CODE(c, s->is_large, 0, 1);
  CODE(c, s->prefetch_axis, NONE, k->axis_count - 1);
  code_dim(c, &s->prefetch_distance);
  CODE(c, s->tile_rows, 1, s->kind == SCHEDULE_PRODUCT ? KERNEL_MAX_TILE_ROWS : KERNEL_MAX_PARTS);
  CODE(c, s->tile_columns, 1, KERNEL_MAX_PARTS / s->tile_rows);
  CODE(c, s->row_axes, 0, kernel_axes(k));
  CODE(c, s->column_axes, 0, kernel_axes(k));
  CODE(c, s->columns_outside, 0, 1);
  CODE(c, s->rows_ahead, 0, INT_MAX);
  CODE(c, s->aligns_rows, 0, 1);
  code_dim(c, &s->streaming);
  if (s->kind != SCHEDULE_PRODUCT) return;
  CODE(c, s->left, 0, k->instr_count - 1);
  CODE(c, s->right, 0, k->instr_count - 1);
  CODE(c, s->depth_axis, 0, k->axis_count - 1);
  CODE(c, s->left_access, 0, LEFT_PACKED_ALONG_ROWS);
  CODE(c, s->packed_rows, 0, INT_MAX);
  CODE(c, s->right_is_packed, 0, 1);
}

static void code_gpu_shape(struct codec *c, const struct kernel *k, struct gpu_shape *shape) {
  CODE(c, shape->team, 1, GPU_THREADS);
  CODE(c, shape->held_steps, 0, GPU_MAX_HELD_STEPS);
  CODE(c, shape->row_axis, NONE, k->axis_count - 1);
  CODE(c, shape->left_along_depth, 0, 1);
  CODE(c, shape->right_along_depth, 0, 1);
}

static void code_kernel(struct codec *c, struct kernel *k) {
  CODE(c, k->axis_count, 0, KERNEL_MAX_AXES);
  for (int axis = 0; axis < k->axis_count; axis++) code_dim(c, &k->extents[axis]);
  CODE(c, k->reduced, 0, kernel_axes(k));
  CODE(c, k->buffer_count, 0, INT_MAX);
  if (c->in) {
    size_t count;
    k->instrs = read_array(c->in, c->arena, sizeof *k->instrs, &count);
    k->instr_count = (int)count;
  } else {
    write_int(c->out, k->instr_count);
  }
  for (int i = 0; i < k->instr_count; i++) code_instr(c, k, i, &k->instrs[i]);
  code_schedule(c, k, &k->schedule);
  if (target_is_gpu(k->target)) code_gpu_shape(c, k, &k->schedule.gpu);
}

void job_write_kernel(struct writer *out, const struct kernel *kernel, struct arena *arena, argument_list *arguments) {
  write_int(out, JOB_KERNEL);
  write_string(out, kernel->target->name);
  struct kernel copy = *kernel;
  code_kernel(&(struct codec){.out = out, .dims = kernel->dims, .arena = arena, .arguments = arguments}, &copy);
}

const char *job_symbol(struct span job, struct arena *arena) {
  XXH128_hash_t hash = XXH3_128bits(job.data, job.size);
  return arena_printf(arena, "kiln_kernel_%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

static void write_dims(struct writer *out, const dim *dims, size_t count) {
  write_int(out, (int64_t)count);
  for (size_t i = 0; i < count; i++) dim_write(out, dims[i]);
}

static void write_kernel_launch(struct writer *out, const struct launch *launch) {
  write_string(out, launch->symbol);
  write_int(out, (int64_t)launch->buffer_count);
  for (size_t i = 0; i < launch->buffer_count; i++) {
    write_int(out, launch->buffers[i].entry_buffer);
    dim_write(out, launch->buffers[i].offset);
  }
  write_int(out, launch->faults_before);
  dim_write(out, launch->margin);
}

static void write_launches(struct writer *out, const struct launch *launches, size_t count) {
  write_int(out, (int64_t)count);
  for (const struct launch *launch = launches; launch != launches + count; launch++) {
    write_dims(out, launch->arguments, launch->argument_count);
    dim_write(out, launch->units);
    write_int(out, launch->symbol != NULL);
    if (launch->symbol) {
      write_kernel_launch(out, launch);
      write_launches(out, launch->variants, launch->variant_count);
    } else {
      dim_write(out, launch->band.memory_bytes);
      write_launches(out, launch->band.launches, launch->band.count);
    }
  }
}

void job_write_launch_plan(struct writer *out, const struct launch_plan *plan) {
  write_int(out, JOB_LAUNCH_PLAN);
  write_string(out, plan->target->name);
  dim_write_atoms(out, plan->dims, false);
  dim_write(out, plan->sequence.memory_bytes);
  write_launches(out, plan->sequence.launches, plan->sequence.count);
}

void job_write_adapter(struct writer *out, const struct adapter *adapter) {
  write_int(out, JOB_ADAPTER);
  write_string(out, adapter->target->name);
  write_int(out, adapter->abi);
  write_string(out, adapter->symbol);
  write_span(out, adapter->manifest);
  write_span(out, adapter->weights);
  write_span(out, adapter->program);
}

static void read_kernel_launch(struct reader *in, struct dim_pool *dims, struct launch *launch) {
  launch->symbol = read_string(in);
  struct location *buffers = read_array(in, &dims->arena, sizeof *buffers, &launch->buffer_count);
  for (size_t i = 0; i < launch->buffer_count; i++) {
    buffers[i].entry_buffer = (int)read_int_in(in, IN_BAND_SCRATCH, INT_MAX);
    buffers[i].offset = dim_read(in, dims);
  }
  launch->buffers = buffers;
  launch->faults_before = (int)read_int_in(in, 0, INT_MAX);
  launch->margin = dim_read(in, dims);
}

static const struct launch *read_launches(struct reader *in, struct dim_pool *dims, bool only_kernels, size_t *count) {
  struct launch *launches = read_array(in, &dims->arena, sizeof *launches, count);
  for (struct launch *launch = launches; launch != launches + *count; launch++) {
    dim *arguments = read_array(in, &dims->arena, sizeof *arguments, &launch->argument_count);
    for (size_t i = 0; i < launch->argument_count; i++) arguments[i] = dim_read(in, dims);
    launch->arguments = arguments;
    launch->units = dim_read(in, dims);
    if (read_int_in(in, only_kernels, 1)) {
      read_kernel_launch(in, dims, launch);
      launch->variants = read_launches(in, dims, true, &launch->variant_count);
    } else {
      launch->band.memory_bytes = dim_read(in, dims);
      launch->band.launches = read_launches(in, dims, true, &launch->band.count);
    }
  }
  return launches;
}

kiln_status job_read(struct span bytes, struct job *out, kiln_error *err) {
  struct reader in = {.rest = bytes};
  *out = (struct job){.kind = (enum job_kind)read_int_in(&in, JOB_KERNEL, JOB_KIND_COUNT - 1)};
  TRY(target_find(read_string(&in), &out->target, err));
  if (out->kind == JOB_KERNEL) {
    out->kernel = (struct kernel){.target = out->target, .dims = &out->dims};
    code_kernel(&(struct codec){.in = &in, .dims = &out->dims, .arena = &out->dims.arena}, &out->kernel);
  } else if (out->kind == JOB_ADAPTER) {
    out->adapter.target = out->target;
    out->adapter.abi = (enum adapter_abi)read_int_in(&in, ADAPTER_AKG, ADAPTER_V2_DYNAMIC);
    out->adapter.symbol = read_string(&in);
    out->adapter.manifest = read_span(&in);
    out->adapter.weights = read_span(&in);
    out->adapter.program = read_span(&in);
    TRY(manifest_read(out->adapter.manifest, &out->dims, &out->manifest, err));
  } else {
    out->plan = (struct launch_plan){.target = out->target, .dims = &out->dims};
    dim_read_atoms(&in, &out->dims);
    out->plan.sequence.memory_bytes = dim_read(&in, &out->dims);
    out->plan.sequence.launches = read_launches(&in, &out->dims, false, &out->plan.sequence.count);
  }
  TRY(dim_pool_status(&out->dims, err));
  if (in.failed || in.rest.size)
    return kiln_fail(err, KILN_INTERNAL, "the worker cannot read its job: is it from another version of Kiln?");
  if (out->kind == JOB_KERNEL) kernel_analyse(&out->kernel);
  return KILN_OK;
}
