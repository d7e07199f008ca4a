// What the files of the extension module kiln._native share. Functions follow Python's convention: NULL or false means
// that an exception is set.
#ifndef KILN_PYTHON_NATIVE_H
#define KILN_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL kiln_numpy_api
#ifndef KILN_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "kiln/kiln.h"

// For the flags of a method table to say what the function really takes.
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

// How many ports or slots a call handles without the heap.
enum { FEW = 16 };

static inline int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// ---- native.c ----

extern PyObject *error_type, *argument_error_type;

PyObject *make_error(const kiln_error *err); // A new kiln.Error.
// Raises kiln.Error, and returns NULL.
PyObject *raise_error(const kiln_error *err);
// Replaces the exception that is set by a kiln.Error that starts with this text. Returns NULL.
PyObject *raise_from_current(const char *format, ...);
// Lets a subclass written in Python keep the fast calling convention of its base, as Python 3.12 does by itself.
void inherit_vectorcall(PyTypeObject *type);

// ---- arrays.c ----

// A port as NumPy sees it.
struct port_view {
  const kiln_port *port;
  PyArray_Descr *descr; // Owned.
  bool is_output, is_complex;
};

// What one tensor needs for the length of a call.
struct tensor_room {
  PyArrayObject *array; // Owned, or NULL: a view of a DLPack tensor, or a copy that Kiln can address.
  int64_t strides[KILN_MAX_RANK];
  uint64_t number;
};

extern PyTypeObject buffer_type;

// An "O&" converter from NumPy's dtype to a kiln_dtype.
int convert_dtype(PyObject *object, void *out);
PyArray_Descr *descr_of_dtype(kiln_dtype dtype);
bool port_view_open(struct port_view *view, const kiln_port *port, bool is_output);
// A new reference to `object` as an array over the same memory.
PyArrayObject *array_of_object(PyObject *object);
// Describes `object` for the port. Either way, tensor_room_close() must follow.
bool tensor_of_object(const struct port_view *view, PyObject *object, kiln_tensor *out, struct tensor_room *room);
// Ends the use of a tensor. If it was a copy and the call `succeeded`, what was written goes to the original.
void tensor_room_close(struct tensor_room *room, bool succeeded);
// Takes over the tensor's pooled buffer, even on failure.
PyObject *array_of_tensor(const struct port_view *view, const kiln_tensor *tensor);

// ---- module.c ----

typedef struct {
  PyObject ob_base;
  kiln_context *context;
} context_object;

enum { QUICK_SHAPE_BITS = 5 };

typedef struct {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  kiln_module *module;
  size_t input_count, output_count;
  bool specialises, is_for_gpu;
  struct port_view *ports;                      // The inputs, then the outputs.
  PyObject *input_numbers;                      // By name.
  uint64_t quick_shapes[1 << QUICK_SHAPE_BITS]; // Hashes of input shapes on which a call took next to no time.
} module_object;

extern PyTypeObject context_type, module_type;

// ---- progress.c ----

struct progress {
  int64_t start;
  int width; // Of the bar on the screen, if there is one.
};

void progress_begin(struct progress *progress, kiln_compile_options *options);
void progress_end(const struct progress *progress);

// ---- batch.c ----

PyObject *compile_batch(PyObject *module, PyObject *args);

// ---- queue.c, generate.c ----

extern PyMethodDef queue_functions[], generate_functions[];

// Raises kiln.Error for a failure, unless a callback has raised something already.
bool succeeded(kiln_status status, const kiln_error *err);
// "O&" converters, which borrow: to a kiln_queue, and from an array of int64. For None they do nothing.
struct token_ids {
  const int64_t *items;
  size_t count;
};
int convert_queue(PyObject *object, void *out);
int convert_token_ids(PyObject *object, void *out);
PyObject *list_of_integers(const int64_t *items, size_t count);

// ---- call.c ----

// Calls the module. `outs` is NULL, or has the caller's array or None for each output. Gives one array, or a tuple.
PyObject *module_run(module_object *self, PyObject *const *inputs, PyObject *const *outs);
PyObject *module_vectorcall(PyObject *callable, PyObject *const *args, size_t flagged_count, PyObject *keywords);

// ---- cuda.c ----

enum { DL_CUDA = 2 }; // DLPack's number for that kind of device.

extern PyTypeObject device_memory_type;

// As module_run(), but gives NotImplemented if no tensor is on a GPU.
PyObject *module_try_on_device(module_object *self, PyObject *const *inputs, PyObject *const *outs);
PyObject *module_call_on_device(PyObject *object, PyObject *args);

// ---- graph.c ----

typedef struct {
  PyObject ob_base;
  kiln_graph *graph;
} graph_object;

extern PyTypeObject graph_type, value_type, dim_type;
extern PyMethodDef graph_builders[];

// "O&" converters. The lists have room for one more axis than a port may have.
struct dims {
  int count;
  kiln_dim items[KILN_MAX_RANK + 1];
};
struct axes {
  int count;
  int items[KILN_MAX_RANK + 1];
};
int convert_value(PyObject *object, void *out);
int convert_dim(PyObject *object, void *out);
int convert_dims(PyObject *object, void *out);
int convert_axes(PyObject *object, void *out);
// These raise the graph's error if it has one.
bool graph_check(graph_object *graph);
PyObject *wrap_value(graph_object *graph, kiln_value *value);
PyObject *wrap_dim(graph_object *graph, kiln_dim size);

// ---- outside.c ----

// False, perhaps with an exception, unless all the facts of a Surroundings still hold.
bool is_unchanged(PyObject *bindings, PyObject *copies);

// ---- variant.c, dispatch.c ----

// Of one type and equal, where NaN equals NaN and the two zeros differ.
bool same_value(PyObject *a, PyObject *b);
extern PyTypeObject variant_type, dispatcher_type;

// Runs a Variant of a jitted function. Gives NotImplemented, as a borrowed reference, if it is for other arguments.
PyObject *variant_try(PyObject *variant, PyObject *const *args, Py_ssize_t count, PyObject *keywords);

#endif
