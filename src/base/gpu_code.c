#include "base/gpu_code.h"

#include <string.h>

#define ENTRY_MARK ".entry "

void gpu_plan_write(struct writer *out, const struct gpu_code *code) {
  dim_write_atoms(out, code->dims, false);
  dim_write(out, code->arena_bytes);
  write_int(out, (int64_t)code->launch_count);
  for (const struct gpu_launch *launch = code->launches; launch != code->launches + code->launch_count; launch++) {
    write_string(out, launch->symbol);
    dim_write(out, launch->blocks);
    write_int(out, launch->faults_before);
    write_int(out, (int64_t)launch->step);
    dim_write(out, launch->margin);
    write_int(out, (int64_t)launch->parameter_count);
    for (size_t i = 0; i < launch->parameter_count; i++) {
      write_int(out, launch->parameters[i].buffer);
      dim_write(out, launch->parameters[i].value);
    }
  }
}

static void read_launch(struct reader *in, size_t buffer_count, const struct gpu_code *code, struct gpu_launch *out) {
  out->symbol = read_string(in);
  while (out->kernel < code->kernels.count && strcmp(code->kernels.items[out->kernel].symbol, out->symbol) != 0)
    out->kernel++;
  out->blocks = dim_read(in, code->dims);
  out->faults_before = (int)read_int_in(in, 0, INT32_MAX);
  out->step = (size_t)read_int_in(in, 0, INT32_MAX);
  out->margin = dim_read(in, code->dims);
  out->parameters = read_array(in, &code->dims->arena, sizeof *out->parameters, &out->parameter_count);
  for (size_t i = 0; i < out->parameter_count; i++) {
    out->parameters[i].buffer = (int)read_int_in(in, GPU_PLAIN_VALUE, (int64_t)buffer_count - 1);
    out->parameters[i].value = dim_read(in, code->dims);
  }
  in->failed |= out->kernel == code->kernels.count || out->parameter_count + GPU_FAULT_PARAMETERS > GPU_MAX_PARAMETERS;
}

kiln_status gpu_code_read(struct span bytes, size_t buffer_count, struct dim_pool *dims, struct gpu_code *out,
                          kiln_error *err) {
  *out = (struct gpu_code){.dims = dims};
  struct reader whole = {.rest = bytes}, in = {.rest = read_span(&whole)};
  for (; whole.rest.size && !whole.failed; in = (struct reader){.rest = read_span(&whole)}) {
    const char *ptx = in.rest.data, *name = in.rest.size && !ptx[in.rest.size - 1] ? strstr(ptx, ENTRY_MARK) : NULL;
    if ((whole.failed = !name)) break;
    name += strlen(ENTRY_MARK);
    struct gpu_kernel kernel = {arena_printf(&dims->arena, "%.*s", (int)strcspn(name, "("), name), ptx};
    if (!kernel.symbol || !LIST_PUSH(&dims->arena, &out->kernels, kernel)) return kiln_no_memory(err);
  }
  dim_read_atoms(&in, dims);
  out->arena_bytes = dim_read(&in, dims);
  out->launches = read_array(&in, &dims->arena, sizeof *out->launches, &out->launch_count);
  for (size_t i = 0; i < out->launch_count; i++) read_launch(&in, buffer_count, out, &out->launches[i]);
  TRY(dim_pool_status(dims, err));
  if (whole.failed || in.failed || in.rest.size != 1)
    return kiln_fail(err, KILN_DATA_LOSS, "the module's code cannot be read");
  return KILN_OK;
}
