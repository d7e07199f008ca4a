// One call of a module, on its way.
#ifndef KILN_RUNTIME_CALL_H
#define KILN_RUNTIME_CALL_H

#include "kiln/cuda.h"
#include "runtime/binding.h"
#include "runtime/strided.h"

// Where the module finds one port's data.
enum place {
  IN_PLACE,
  STAGED, // In a dense copy of the caller's tensor.
  POOLED, // In a new buffer that the caller is given.
};

struct argument {
  const kiln_tensor *tensor;
  size_t bytes;         // If it were dense.
  struct extent extent; // Of what the module would use of the caller's memory. It may be empty.
  enum place place;
  bool written;
};

struct call {
  struct binding binding;
  size_t count;
  struct argument *arguments, **by_address;
  void **buffers;
  const kiln_cuda_stream *on_device; // NULL if the tensors are on the host.
  kiln_step_profile *steps;          // NULL unless the call is profiled.
  bool writes_in_place, has_strides, has_copies;
  void *spilled; // Holds the arrays above, if `room` cannot.
  union {
    char bytes[4096];
    struct argument aligned;
  } room;
};

#endif
