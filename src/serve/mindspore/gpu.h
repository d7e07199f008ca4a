// Kernels for MindSpore's GPU back end, which launches each just once, on a grid that the metadata gives.
#ifndef KILN_SERVE_MINDSPORE_GPU_H
#define KILN_SERVE_MINDSPORE_GPU_H

#include <jansson.h>

#include "build/builder.h"
#include "serve/mindspore/files.h"

// The newest target that the description's compute capability allows.
kiln_status gpu_description_target(const json_t *description, const struct target **out, kiln_error *err);
// Appends the PTX of the whole program as one kernel, and fills in what the files say of its launch.
kiln_status gpu_build(struct builder *builder, const struct program *program, struct span weights, double deadline,
                      struct kernel_files *files, struct writer *ptx, kiln_error *err);

#endif
