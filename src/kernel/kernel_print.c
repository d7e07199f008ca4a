// A scheduled kernel as text.
#include "kernel/gpu/gpu.h"

static void print_place(struct writer *out, const struct kernel *k, const struct instr *in) {
  dim place = in->offset;
  EACH_AXIS(axis, kernel_axes(k))
    place = dim_add(k->dims, place, dim_mul(k->dims, in->steps[axis], dim_index(k->dims, axis)));
  dim_print(out, k->dims, place);
  if (in->operands[OPERAND_DISPLACEMENT] != NONE) write_text(out, " + v%d", in->operands[OPERAND_DISPLACEMENT]);
}

static void print_element(struct writer *out, const struct kernel *k, const struct instr *in,
                          const char *const *names) {
  write_text(out, "%s[", names[in->buffer]);
  print_place(out, k, in);
  write_text(out, "]");
}

static void print_instr(struct writer *out, const struct kernel *k, int number, const char *const *names) {
  static const char *const routes[] = {"", "", "  (transposed in blocks)", "  (as vectors)",
                                       "  (kept for later phases)"};
  const struct instr *in = &k->instrs[number];
  const char *op = op_info(in->op)->name;
  int value = in->operands[OPERAND_VALUE];
  write_text(out, "    ");
  if (instr_writes(in)) {
    print_element(out, k, in, names);
  } else {
    write_text(out, "v%d: %s = ", number, kiln_dtype_name(in->dtype));
  }
  switch (in->kind) {
    case INSTR_CONSTANT: write_text(out, "%.9g", element_to_double(in->dtype, in->bits)); break;
    case INSTR_INDEX: print_place(out, k, in); break;
    case INSTR_LOAD: print_element(out, k, in, names); break;
    case INSTR_CAST: write_text(out, "cast v%d", value); break;
    case INSTR_CHECK: write_text(out, "check v%d below v%d", value, in->operands[OPERAND_BOUND]); break;
    case INSTR_REDUCE: write_text(out, "reduce v%d by %s", value, op); break;
    case INSTR_SCAN: write_text(out, "scan v%d by %s", value, op); break;
    case INSTR_STORE: write_text(out, " = v%d", value); break;
    case INSTR_SCATTER: write_text(out, " takes in v%d by %s", value, op); break;
    case INSTR_SORT:
      write_text(out, " = indices of the first v%d of v%d by %s", in->operands[OPERAND_COUNT], value, op);
      break;
    case INSTR_MAP:
      write_text(out, "%s", op);
      for (int o = 0; o < op_info(in->op)->arity; o++) write_text(out, "%s v%d", o ? "," : "", in->operands[o]);
      break;
  }
  if ((in->kind == INSTR_LOAD || in->kind == INSTR_CHECK) && in->operands[OPERAND_GUARD] != NONE)
    write_text(out, " if v%d", in->operands[OPERAND_GUARD]);
  write_text(out, "%s\n", routes[in->route]);
}

void schedule_print(struct writer *out, const struct kernel *k) {
  if (target_is_gpu(k->target)) {
    gpu_print_schedule(out, k);
    return;
  }
  static const char *const kinds[] = {"one sweep", "row by row", "across rows", "thin tiles", "register-tiled product",
                                      "sort"};
  const struct schedule *s = &k->schedule;
  write_text(out, "  schedule: %s", kinds[s->kind]);
  if (k->phase_count > 1) write_text(out, ", %d phases", k->phase_count);
  if (s->kind == SCHEDULE_ROWS && s->tile_rows > 1) write_text(out, " on %d rows at once", s->tile_rows);
  if (s->kind == SCHEDULE_THIN) write_text(out, " of %d by %d", s->tile_rows, s->tile_columns);
  if (s->kind == SCHEDULE_PRODUCT) write_text(out, ", %d rows by", s->tile_rows);
  if (s->vector_axis != NONE) {
    write_text(out, "%s %d x %d lanes along i%d", s->kind == SCHEDULE_PRODUCT ? "" : ",", s->parts, s->lanes,
               s->vector_axis);
  }
  EACH_AXIS(axis, s->packed_axes) write_text(out, " and i%d", axis);
  if (s->cross_axis != NONE) write_text(out, ", transposing from i%d", s->cross_axis);
  if (s->left_access != LEFT_DIRECT) write_text(out, ", left operand packed");
  if (s->right_is_packed) write_text(out, ", weights packed beforehand");
  if (s->wide_sums) write_text(out, ", blocks summed in float64");
  if (s->prefetch_axis != NONE) write_text(out, ", prefetching along i%d", s->prefetch_axis);
  if (!dim_is(s->streaming, 0)) write_text(out, ", streaming stores%s", dim_is(s->streaming, 1) ? "" : " when large");
  write_text(out, "\n  tiles: ");
  shape_print(out, k->dims, s->tiles, k->axis_count);
  write_text(out, "\n");
}

void kernel_print(struct writer *out, const struct kernel *k, const char *const *buffer_names) {
  write_text(out, "  axes:%s", k->axis_count ? "" : " none");
  for (int axis = 0; axis < k->axis_count; axis++) {
    write_text(out, "%s i%d < ", axis ? "," : "", axis);
    dim_print(out, k->dims, k->extents[axis]);
    if (has_axis(k->reduced, axis)) write_text(out, " (reduced)");
  }
  write_text(out, "\n");
  schedule_print(out, k);
  for (int i = 0; i < k->instr_count; i++) print_instr(out, k, i, buffer_names);
}
