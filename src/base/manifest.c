#include "base/manifest.h"

#include "base/dtype.h"

enum port_flag { STRIDED = 1, ASSIGNED = 2, FAKE = 4, COMPLEX = 8, ALL_FLAGS = 15 };

static void write_ports(struct writer *out, const struct port *ports, size_t count) {
  write_int(out, (int64_t)count);
  for (const struct port *port = ports; port != ports + count; port++) {
    write_string(out, port->name);
    write_int(out, port->dtype);
    write_int(out, port->rank);
    write_int(out, STRIDED * !!port->strides | ASSIGNED * port->assigned | FAKE * port->fake | COMPLEX * port->complex);
    if (port->assigned) write_int(out, (int64_t)port->written_after);
    for (int i = 0; i < port->rank; i++) dim_write(out, port->shape[i]);
    for (int i = 0; port->strides && i < port->rank; i++) dim_write(out, port->strides[i]);
  }
}

void manifest_write(struct writer *out, const struct manifest *manifest) {
  dim_write_atoms(out, manifest->dims, true);
  write_ports(out, manifest->inputs, manifest->input_count);
  write_ports(out, manifest->outputs, manifest->output_count);
  write_int(out, (int64_t)manifest->requirement_count);
  for (size_t i = 0; i < manifest->requirement_count; i++) {
    dim_write(out, manifest->requirements[i].margin);
    write_string(out, manifest->requirements[i].message);
  }
  write_int(out, (int64_t)manifest->fault_count);
  for (size_t i = 0; i < manifest->fault_count; i++) write_string(out, manifest->faults[i]);
  write_int(out, (int64_t)manifest->step_count);
  for (size_t i = 0; i < manifest->step_count; i++) {
    write_string(out, manifest->steps[i].name);
    dim_write(out, manifest->steps[i].bytes);
    dim_write(out, manifest->steps[i].flops);
  }
}

static const char *read_text(struct reader *in, struct dim_pool *dims) {
  const char *text = arena_string(&dims->arena, read_string(in));
  in->failed |= !text;
  return text;
}

static const dim *read_dims(struct reader *in, struct dim_pool *dims, int count) {
  dim *items = ARENA_NEW(&dims->arena, dim, count);
  in->failed |= !items;
  for (int i = 0; items && i < count; i++) items[i] = dim_read(in, dims);
  return items;
}

static const struct port *read_ports(struct reader *in, struct dim_pool *dims, size_t *count) {
  struct port *ports = read_array(in, &dims->arena, sizeof *ports, count);
  for (size_t i = 0; i < *count; i++) {
    struct port *port = &ports[i];
    port->name = read_text(in, dims);
    port->dtype = (kiln_dtype)read_int_in(in, 0, DTYPE_COUNT - 1);
    port->rank = (int)read_int_in(in, 0, KILN_MAX_RANK);
    int64_t flags = read_int_in(in, 0, ALL_FLAGS);
    port->assigned = flags & ASSIGNED;
    port->fake = flags & FAKE;
    port->complex = flags & COMPLEX;
    if (port->assigned) port->written_after = (size_t)read_int_in(in, 0, INT32_MAX);
    port->shape = read_dims(in, dims, port->rank);
    if (flags & STRIDED) port->strides = read_dims(in, dims, port->rank);
  }
  return ports;
}

kiln_status manifest_read(struct span bytes, struct dim_pool *dims, struct manifest *out, kiln_error *err) {
  struct reader in = {.rest = bytes};
  *out = (struct manifest){.dims = dims};
  dim_read_atoms(&in, dims);
  out->inputs = read_ports(&in, dims, &out->input_count);
  out->outputs = read_ports(&in, dims, &out->output_count);

  struct requirement *requirements = read_array(&in, &dims->arena, sizeof *requirements, &out->requirement_count);
  for (size_t i = 0; i < out->requirement_count; i++) {
    requirements[i].margin = dim_read(&in, dims);
    requirements[i].message = read_text(&in, dims);
  }
  const char **faults = (const char **)read_array(&in, &dims->arena, sizeof *faults, &out->fault_count);
  for (size_t i = 0; i < out->fault_count; i++) faults[i] = read_text(&in, dims);
  struct step_summary *steps = read_array(&in, &dims->arena, sizeof *steps, &out->step_count);
  for (size_t i = 0; i < out->step_count; i++) {
    steps[i].name = read_text(&in, dims);
    steps[i].bytes = dim_read(&in, dims);
    steps[i].flops = dim_read(&in, dims);
  }
  out->requirements = requirements;
  out->faults = faults;
  out->steps = steps;
  TRY(dim_pool_status(dims, err));
  return in.failed || in.rest.size ? kiln_fail(err, KILN_DATA_LOSS, "the module's manifest cannot be read") : KILN_OK;
}
