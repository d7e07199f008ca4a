// Calls on tensors that stay on a GPU. kiln/_cuda.py chooses the stream and speaks DLPack's protocol; this has its
// structs.
#include "native.h"

enum { DL_READ_ONLY = 1, DL_MAJOR_VERSION = 1, DL_THREAD_STREAM = 2 };
enum dl_code { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };

struct dl_type {
  uint8_t code, bits;
  uint16_t lanes;
};

struct dl_tensor {
  void *data;
  int32_t device_type, device, rank;
  struct dl_type type;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct dl_managed {
  struct dl_tensor tensor;
  void *owner;
  void (*release)(struct dl_managed *self);
};

struct dl_versioned {
  uint32_t major, minor;
  void *owner;
  void (*release)(struct dl_versioned *self);
  uint64_t flags;
  struct dl_tensor tensor;
};

static struct dl_type type_of_port(const struct port_view *view) {
  kiln_dtype dtype = view->port->dtype;
  enum dl_code code = view->is_complex         ? DL_COMPLEX
                      : dtype == KILN_BOOL     ? DL_BOOL
                      : dtype <= KILN_INT64    ? DL_INT
                      : dtype <= KILN_UINT64   ? DL_UINT
                      : dtype == KILN_BFLOAT16 ? DL_BFLOAT
                                               : DL_FLOAT;
  return (struct dl_type){code, (uint8_t)(8 * PyDataType_ELSIZE(view->descr)), 1};
}

// ---- Results ----

typedef struct {
  PyObject ob_base;
  kiln_cuda_stream stream;
  PyObject *stream_owner; // Keeps the stream alive.
  bool is_shared;         // With another stream, whose work may outlast this object.
  struct dl_tensor tensor;
  int64_t shape[KILN_MAX_RANK], strides[KILN_MAX_RANK];
} memory_object;

static void memory_dealloc(PyObject *object) {
  memory_object *self = (memory_object *)object;
  PyThreadState *thread = PyEval_SaveThread();
  if (self->is_shared) kiln_cuda_wait(self->stream.device, NULL);
  kiln_cuda_release(self->stream, self->tensor.data);
  PyEval_RestoreThread(thread);
  Py_DECREF(self->stream_owner);
  PyObject_Free(self);
}

static void release_export(struct dl_managed *managed) {
  if (Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)managed->owner);
    PyGILState_Release(state);
  }
  free(managed);
}

// A consumer renames the capsule that it takes.
static void drop_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) release_export(PyCapsule_GetPointer(capsule, "dltensor"));
}

// The argument is the consumer's stream, or -1 if it will see to the order itself.
static PyObject *memory_export(PyObject *object, PyObject *argument) {
  memory_object *self = (memory_object *)object;
  void *consumer = PyLong_AsVoidPtr(argument);
  if (PyErr_Occurred()) return NULL;
  kiln_error err;
  if (consumer != self->stream.handle) {
    self->is_shared = true;
    if ((intptr_t)consumer != -1 && kiln_cuda_order(self->stream, consumer, &err) != KILN_OK) return raise_error(&err);
  }
  struct dl_managed *managed = malloc(sizeof *managed);
  if (!managed) return PyErr_NoMemory();
  *managed = (struct dl_managed){self->tensor, Py_NewRef(object), release_export};
  PyObject *capsule = PyCapsule_New(managed, "dltensor", drop_capsule);
  if (!capsule) release_export(managed);
  return capsule;
}

static PyObject *memory_shape(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  const memory_object *self = (memory_object *)object;
  return PyArray_IntTupleFromIntp(self->tensor.rank, self->shape);
}

PyTypeObject device_memory_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "kiln._native.DeviceMemory",
    .tp_basicsize = sizeof(memory_object),
    .tp_dealloc = memory_dealloc,
    .tp_methods =
        (PyMethodDef[]){{"export", memory_export, METH_O, NULL}, {"shape", memory_shape, METH_NOARGS, NULL}, {0}},
};

// Takes over the tensor's memory, even on failure.
static PyObject *memory_of_tensor(const struct port_view *view, const kiln_tensor *tensor, kiln_cuda_stream stream,
                                  PyObject *stream_owner) {
  memory_object *self = PyObject_New(memory_object, &device_memory_type);
  if (!self) {
    kiln_cuda_release(stream, tensor->data);
    return NULL;
  }
  self->stream = stream;
  self->stream_owner = Py_NewRef(stream_owner);
  self->is_shared = (intptr_t)stream.handle == DL_THREAD_STREAM; // That is another stream on each thread.
  self->tensor = (struct dl_tensor){tensor->data,       DL_CUDA,     stream.device, tensor->rank - view->is_complex,
                                    type_of_port(view), self->shape, self->strides, 0};
  for (int64_t axis = self->tensor.rank, stride = 1; axis-- > 0; stride *= self->shape[axis]) {
    self->shape[axis] = tensor->shape[axis];
    self->strides[axis] = stride;
  }
  return (PyObject *)self;
}

// ---- Arguments ----

// The capsule stays its producer's, which frees the tensor when the capsule is dropped.
static const struct dl_tensor *tensor_in_capsule(PyObject *capsule, bool is_written) {
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return PyCapsule_GetPointer(capsule, "dltensor");
  const struct dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (versioned->major != DL_MAJOR_VERSION) {
    PyErr_Format(PyExc_ValueError, "DLPack's version %u is unknown", versioned->major);
  } else if (is_written && versioned->flags & DL_READ_ONLY) {
    PyErr_SetString(PyExc_ValueError, "the call writes to it, but the tensor is read-only");
  }
  return PyErr_Occurred() ? NULL : &versioned->tensor;
}

static bool describe(const struct port_view *view, PyObject *capsule, kiln_tensor *out, int64_t *strides) {
  const struct dl_tensor *given = tensor_in_capsule(capsule, view->is_output || view->port->assigned);
  if (!given) return false;
  struct dl_type wanted = type_of_port(view);
  if (given->type.code != wanted.code || given->type.bits != wanted.bits || given->type.lanes != 1) {
    static const char *const kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
    return PyErr_Format(PyExc_TypeError, "expected %S, got %s%d", view->descr,
                        given->type.code <= DL_BOOL ? kinds[given->type.code] : "a type of size ", given->type.bits);
  }
  if (given->rank < 0 || given->rank + view->is_complex > KILN_MAX_RANK)
    return PyErr_Format(PyExc_ValueError, "rank %d is past the limit of %d", given->rank, KILN_MAX_RANK);
  *out = (kiln_tensor){given->data ? (char *)given->data + given->byte_offset : NULL, view->port->dtype,
                       given->rank + view->is_complex, .strides = given->strides ? strides : NULL};
  for (int axis = 0; axis < out->rank; axis++) {
    out->shape[axis] = axis < given->rank ? given->shape[axis] : 2;
    if (given->strides) strides[axis] = axis < given->rank ? given->strides[axis] * (1 + view->is_complex) : 1;
  }
  return true;
}

static PyObject *collect(const module_object *self, const kiln_tensor *tensors, PyObject *capsules,
                         kiln_cuda_stream stream, PyObject *stream_owner) {
  PyObject *results = PyTuple_New((Py_ssize_t)self->output_count);
  for (size_t i = self->input_count; i < self->input_count + self->output_count; i++) {
    bool is_given = PyTuple_GET_ITEM(capsules, i) != Py_None;
    if (!results) {
      if (!is_given) kiln_cuda_release(stream, tensors[i].data);
      continue;
    }
    PyObject *result =
        is_given ? Py_NewRef(Py_None) : memory_of_tensor(&self->ports[i], &tensors[i], stream, stream_owner);
    PyTuple_SET_ITEM(results, i - self->input_count, result);
    if (!result) Py_CLEAR(results);
  }
  return results;
}

static bool describe_all(const module_object *self, PyObject *capsules, kiln_tensor *tensors,
                         struct tensor_room *rooms) {
  for (size_t i = 0; i < self->input_count + self->output_count; i++) {
    const struct port_view *view = &self->ports[i];
    PyObject *capsule = PyTuple_GET_ITEM(capsules, i);
    if (view->is_output && capsule == Py_None) continue;
    if (!describe(view, capsule, &tensors[i], rooms[i].strides))
      return raise_from_current("%s '%s'", view->is_output ? "output" : "input", view->port->name);
    if (view->is_output && !tensors[i].data) tensors[i].data = &rooms[i].number; // It is empty, but it is given.
  }
  return true;
}

PyObject *module_call_on_device(PyObject *object, PyObject *args) {
  const module_object *self = (module_object *)object;
  size_t count = self->input_count + self->output_count;
  PyObject *capsules, *handle, *stream_owner;
  kiln_cuda_stream stream;
  int waits;
  if (!PyArg_ParseTuple(args, "O!iOOp", &PyTuple_Type, &capsules, &stream.device, &handle, &stream_owner, &waits))
    return NULL;
  stream.handle = PyLong_AsVoidPtr(handle);
  if (PyErr_Occurred()) return NULL;
  if ((size_t)PyTuple_GET_SIZE(capsules) != count) return PyErr_Format(PyExc_TypeError, "expected %zu capsules", count);
  kiln_tensor *tensors = PyMem_Calloc(count, sizeof *tensors);
  struct tensor_room *rooms = PyMem_New(struct tensor_room, count);
  PyObject *results = tensors && rooms ? NULL : PyErr_NoMemory();
  if (tensors && rooms && describe_all(self, capsules, tensors, rooms)) {
    kiln_error err;
    PyThreadState *thread = PyEval_SaveThread();
    kiln_status called = kiln_cuda_call(self->module, stream, tensors, self->input_count, tensors + self->input_count,
                                        self->output_count, &err);
    kiln_status status = called == KILN_OK && waits ? kiln_cuda_wait(stream.device, &err) : called;
    PyEval_RestoreThread(thread);
    if (called == KILN_OK) results = collect(self, tensors, capsules, stream, stream_owner);
    if (status != KILN_OK) Py_XSETREF(results, raise_error(&err));
  }
  PyMem_Free(tensors);
  PyMem_Free(rooms);
  return results;
}

PyObject *module_try_on_device(module_object *self, PyObject *const *inputs, PyObject *const *outs) {
  PyObject *tensors = PyTuple_New((Py_ssize_t)(self->input_count + self->output_count));
  for (size_t i = 0; tensors && i < self->input_count + self->output_count; i++) {
    PyObject *given = i < self->input_count ? inputs[i] : outs ? outs[i - self->input_count] : Py_None;
    PyTuple_SET_ITEM(tensors, i, Py_NewRef(given));
  }
  return tensors ? PyObject_CallMethod((PyObject *)self, "_try_on_device", "(N)", tensors) : NULL;
}
