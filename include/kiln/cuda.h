// Runs modules on NVIDIA GPUs. Compile them for the target "cuda", or "cuda:sm_90" and the like.
//
// kiln_call() takes such a module too: it copies the tensors to the GPU and back. The functions here leave them there.
// The first that needs the driver loads it. None works in a child after fork(), since CUDA does not.
#ifndef KILN_CUDA_H
#define KILN_CUDA_H

#include "kiln/module.h"

// Where work is queued. Kiln uses each device's primary context, as the CUDA runtime does.
typedef struct kiln_cuda_stream {
  int device;
  void *handle; // A CUstream or a cudaStream_t. NULL is the default stream.
} kiln_cuda_stream;

// Fails, saying why, if there is no driver or no GPU.
KILN_API kiln_status kiln_cuda_device_count(int *out, kiln_error *err);
// Chooses the GPU that kiln_call() uses on this thread. It is 0 at first.
KILN_API void kiln_cuda_choose_device(int device);

// kiln_call(), for tensors in the memory of the stream's device. It queues the work and returns, unless the model
// checks indices: then it waits, so that it can report one that is out of range.
//
// An output whose `data` is NULL gets memory that the caller ends with kiln_cuda_release(). Tensors that are not dense,
// or not aligned to 16 bytes, are copied on the device. A module that specialises is refused.
KILN_API kiln_status kiln_cuda_call(const kiln_module *module, kiln_cuda_stream stream, const kiln_tensor *inputs,
                                    size_t input_count, kiln_tensor *outputs, size_t output_count, kiln_error *err);
// Frees the memory once the stream gets this far. NULL is allowed.
KILN_API void kiln_cuda_release(kiln_cuda_stream stream, void *data);
// Makes later work on the stream `waiting`, of the same device, wait for what `stream` holds now.
KILN_API kiln_status kiln_cuda_order(kiln_cuda_stream stream, void *waiting, kiln_error *err);
// Waits for all the work on a device.
KILN_API kiln_status kiln_cuda_wait(int device, kiln_error *err);

#endif
