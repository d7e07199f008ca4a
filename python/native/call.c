// Calls a module on Python's objects.
#include "native.h"

// Taking the GIL back from a busy thread costs milliseconds, so calls shorter than this keep it.
enum { QUICK_NANOSECONDS = 20000 };

static uint64_t hash_shape(uint64_t hash, const kiln_tensor *tensor) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  for (int axis = 0; axis < tensor->rank; axis++) hash = (hash + (uint64_t)tensor->shape[axis]) * golden_ratio;
  return hash | 1;
}

// The time that a call takes follows from its shapes, so one measurement serves all calls like it. That is not so
// for a module that specialises, where any call may compile.
static bool call_module(module_object *self, kiln_tensor *tensors, uint64_t shapes) {
  uint64_t *known_quick = &self->quick_shapes[shapes >> (64 - QUICK_SHAPE_BITS)];
  PyThreadState *thread = *known_quick == shapes ? NULL : PyEval_SaveThread();
  int64_t start = thread ? nanoseconds() : 0;
  kiln_error err;
  kiln_status status =
      kiln_call(self->module, tensors, self->input_count, tensors + self->input_count, self->output_count, &err);
  if (thread) {
    bool quick =
        status == KILN_OK && !self->specialises && !self->is_for_gpu && nanoseconds() - start < QUICK_NANOSECONDS;
    PyEval_RestoreThread(thread);
    if (quick) *known_quick = shapes;
  }
  return status == KILN_OK || raise_error(&err);
}

static PyObject *given_output(PyObject *const *outs, size_t i) { return outs && outs[i] != Py_None ? outs[i] : NULL; }

static PyObject *output_array(const struct port_view *port, const kiln_tensor *tensor, PyObject *given) {
  return given ? Py_NewRef(given) : array_of_tensor(port, tensor);
}

static PyObject *collect_outputs(module_object *self, const kiln_tensor *tensors, PyObject *const *outs) {
  const struct port_view *ports = self->ports + self->input_count;
  if (self->output_count == 1) return output_array(ports, tensors, given_output(outs, 0));
  PyObject *tuple = PyTuple_New((Py_ssize_t)self->output_count);
  for (size_t i = 0; i < self->output_count; i++) {
    if (tuple) {
      PyObject *array = output_array(&ports[i], &tensors[i], given_output(outs, i));
      PyTuple_SET_ITEM(tuple, i, array);
      if (!array) Py_CLEAR(tuple);
    } else if (!given_output(outs, i)) {
      kiln_buffer_release(tensors[i].data);
    }
  }
  return tuple;
}

static PyObject *run_with(module_object *self, PyObject *const *inputs, PyObject *const *outs, kiln_tensor *tensors,
                          struct tensor_room *rooms) {
  size_t opened = 0;
  uint64_t shapes = 1;
  bool sound = true;
  for (; sound && opened < self->input_count + self->output_count; opened++) {
    PyObject *object = opened < self->input_count ? inputs[opened] : given_output(outs, opened - self->input_count);
    if (object) {
      sound = tensor_of_object(&self->ports[opened], object, &tensors[opened], &rooms[opened]);
      if (sound) shapes = hash_shape(shapes, &tensors[opened]);
    } else {
      tensors[opened].data = NULL;
      rooms[opened].array = NULL;
    }
  }
  sound = sound && call_module(self, tensors, shapes);
  for (size_t i = 0; i < opened; i++) {
    if (rooms[i].array) tensor_room_close(&rooms[i], sound);
  }
  return sound ? collect_outputs(self, tensors + self->input_count, outs) : NULL;
}

PyObject *module_run(module_object *self, PyObject *const *inputs, PyObject *const *outs) {
  if (self->is_for_gpu) {
    PyObject *result = module_try_on_device(self, inputs, outs);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
  }
  size_t count = self->input_count + self->output_count;
  if (count <= FEW) {
    kiln_tensor tensors[FEW];
    struct tensor_room rooms[FEW];
    return run_with(self, inputs, outs, tensors, rooms);
  }
  kiln_tensor *tensors = PyMem_New(kiln_tensor, count);
  struct tensor_room *rooms = PyMem_New(struct tensor_room, count);
  PyObject *result = tensors && rooms ? run_with(self, inputs, outs, tensors, rooms) : PyErr_NoMemory();
  PyMem_Free(tensors);
  PyMem_Free(rooms);
  return result;
}

// ---- Keywords ----

static PyObject *refuse_keyword(module_object *self, PyObject *name) {
  PyObject *names = PyDict_Keys(self->input_numbers);
  if (names) PyErr_Format(argument_error_type, "there is no input %R; the inputs are %R", name, names);
  Py_XDECREF(names);
  return NULL;
}

// Fills the zeroed `inputs`. *out is left alone unless it is given.
static bool bind(module_object *self, PyObject *const *args, size_t count, PyObject *keywords, PyObject **inputs,
                 PyObject **out) {
  if (count > self->input_count) {
    return PyErr_Format(argument_error_type, "expected %zu inputs, got %zu", self->input_count, count);
  }
  for (size_t i = 0; i < count; i++) inputs[i] = args[i];
  for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
    PyObject *name = PyTuple_GET_ITEM(keywords, k), *number = PyDict_GetItem(self->input_numbers, name);
    if (!number && PyUnicode_CompareWithASCIIString(name, "out") != 0) return refuse_keyword(self, name);
    PyObject **place = number ? &inputs[PyLong_AsSize_t(number)] : out;
    if (number && *place) return PyErr_Format(argument_error_type, "input %R is given twice", name);
    *place = args[count + k];
  }
  for (size_t i = count; i < self->input_count; i++) {
    if (!inputs[i]) return PyErr_Format(argument_error_type, "input '%s' is missing", self->ports[i].port->name);
  }
  return true;
}

static PyObject *run_into(module_object *self, PyObject *const *inputs, PyObject *out) {
  if (out == Py_None) return module_run(self, inputs, NULL);
  bool is_sequence = PyTuple_Check(out) || PyList_Check(out);
  if (!is_sequence && self->output_count == 1) return module_run(self, inputs, &out);
  PyObject *outs = is_sequence ? PySequence_Tuple(out) : PyTuple_Pack(1, out), *result = NULL;
  if (outs && (size_t)PyTuple_GET_SIZE(outs) == self->output_count) {
    result = module_run(self, inputs, &PyTuple_GET_ITEM(outs, 0));
  } else if (outs) {
    PyErr_Format(argument_error_type, "out= needs an array or None for each of %zu outputs, got %zd",
                 self->output_count, PyTuple_GET_SIZE(outs));
  }
  Py_XDECREF(outs);
  return result;
}

PyObject *module_vectorcall(PyObject *callable, PyObject *const *args, size_t flagged_count, PyObject *keywords) {
  module_object *self = (module_object *)callable;
  size_t count = (size_t)PyVectorcall_NARGS(flagged_count);
  if (!keywords && count == self->input_count) return module_run(self, args, NULL);
  PyObject *few[FEW] = {0}, *out = Py_None;
  PyObject **inputs = self->input_count <= FEW ? few : (PyObject **)PyMem_Calloc(self->input_count, sizeof(PyObject *));
  if (!inputs) return PyErr_NoMemory();
  PyObject *result = bind(self, args, count, keywords, inputs, &out) ? run_into(self, inputs, out) : NULL;
  if (inputs != few) PyMem_Free((void *)inputs);
  return result;
}
