// A tensor's elements as a JSON array, with no tree in between.
#ifndef KILN_SERVE_INFERENCE_JSON_TENSORS_H
#define KILN_SERVE_INFERENCE_JSON_TENSORS_H

#include "serve/net/message.h"

// A list_reader. The array is flat, or nested as the tensor's shape is.
kiln_status json_read_elements(struct span array, const kiln_tensor *tensor, size_t count, kiln_error *err);
// Appends a flat array. Each float reads back as itself; NaN and the infinities are bare words, as Python has them.
kiln_status json_write_elements(struct reply *reply, kiln_dtype dtype, const struct block *elements, kiln_error *err);

#endif
