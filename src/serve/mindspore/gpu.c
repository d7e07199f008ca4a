#include "serve/mindspore/gpu.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "import/json.h"
#include "kernel/gpu/one_launch.h"

kiln_status gpu_description_target(const json_t *description, const struct target **out, kiln_error *err) {
  const char *text = json_text_at(json_object_get(description, "target_info"), "compute_capability");
  if (!text) text = json_text_at(description, "compute_capability");
  if (!text || !*text) return target_find("cuda", out, err);
  char *end;
  double capability = strtod(text, &end);
  *out = !*end && capability > 0 && capability < 100 ? target_for_gpu((int)(10 * capability + 0.5)) : NULL;
  if (*out) return KILN_OK;
  return kiln_fail(err, KILN_UNIMPLEMENTED, "its compute capability is '%.32s', and Kiln needs 6.0 or more", text);
}

// A name in PTX has no '-', and starts with no digit.
static void name_entry(struct kernel_files *files) {
  snprintf(files->entry, sizeof files->entry, "%s%s_kernel0", isdigit((unsigned char)*files->name) ? "_" : "",
           files->name);
  for (char *dash = files->entry; (dash = strchr(dash, '-'));) *dash = '_';
}

static kiln_status compile_adapter(struct builder *builder, const struct adapter *adapter, double deadline,
                                   struct writer *ptx, kiln_error *err) {
  struct writer job = {0}, linked = {0};
  job_write_adapter(&job, adapter);
  struct span bytes = writer_span(&job);
  kiln_status status = writer_status(&job, err);
  if (status == KILN_OK)
    status = builder_link(builder, &(struct program){.target = adapter->target, .jobs = &bytes}, bytes, deadline,
                          &linked, err);
  struct span text = read_span(&(struct reader){.rest = writer_span(&linked)});
  if (text.size) write_bytes(ptx, text.data, text.size - 1); // Without its closing zero.
  writer_free(&job);
  writer_free(&linked);
  return status == KILN_OK ? writer_status(ptx, err) : status;
}

kiln_status gpu_build(struct builder *builder, const struct program *program, struct span weights, double deadline,
                      struct kernel_files *files, struct writer *ptx, kiln_error *err) {
  struct writer jobs = {0};
  for (size_t i = 0; i < program->job_count; i++) write_span(&jobs, program->jobs[i]);
  struct one_launch launch = {0};
  kiln_status status = writer_status(&jobs, err);
  if (status == KILN_OK) status = one_launch_arrange(writer_span(&jobs), &launch, err);
  name_entry(files);
  files->blocks = launch.blocks;
  files->workspace_bytes = launch.workspace_bytes;
  struct adapter adapter = {program->target, ADAPTER_AKG, files->entry, program->manifest, weights, writer_span(&jobs)};
  if (status == KILN_OK) status = compile_adapter(builder, &adapter, deadline, ptx, err);
  one_launch_free(&launch);
  writer_free(&jobs);
  return status;
}
