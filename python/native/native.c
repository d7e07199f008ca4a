// The extension module, and its exceptions.
#define KILN_IMPORTS_NUMPY
#include "native.h"

PyObject *error_type, *argument_error_type;

static const char *const status_names[] = {
    [KILN_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
    [KILN_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
    [KILN_NOT_FOUND] = "NOT_FOUND",
    [KILN_PERMISSION_DENIED] = "PERMISSION_DENIED",
    [KILN_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
    [KILN_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
    [KILN_OUT_OF_RANGE] = "OUT_OF_RANGE",
    [KILN_UNIMPLEMENTED] = "UNIMPLEMENTED",
    [KILN_INTERNAL] = "INTERNAL",
    [KILN_UNAVAILABLE] = "UNAVAILABLE",
    [KILN_DATA_LOSS] = "DATA_LOSS",
};

PyObject *make_error(const kiln_error *err) {
  PyObject *message = PyUnicode_DecodeUTF8(err->message, (Py_ssize_t)strlen(err->message), "replace");
  return PyObject_CallFunction(error_type, "Ns", message, status_names[err->status]);
}

PyObject *raise_error(const kiln_error *err) {
  PyObject *error = make_error(err);
  if (error) PyErr_SetObject(error_type, error);
  Py_XDECREF(error);
  return NULL;
}

PyObject *raise_from_current(const char *format, ...) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
  PyObject *type, *cause, *traceback;
  PyErr_Fetch(&type, &cause, &traceback);
  PyErr_NormalizeException(&type, &cause, &traceback);
  va_list args;
  va_start(args, format);
  PyObject *place = PyUnicode_FromFormatV(format, args);
  va_end(args);
  if (place) PyErr_Format(error_type, "%U: %S", place, cause);
  Py_XDECREF(place);
  Py_XDECREF(type);
  Py_XDECREF(cause);
  Py_XDECREF(traceback);
  return NULL;
}

void inherit_vectorcall(PyTypeObject *type) {
  if (type->tp_call == PyVectorcall_Call) type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

static PyObject *as_array(PyObject *Py_UNUSED(module), PyObject *object) { return (PyObject *)array_of_object(object); }

static PyObject *axis_size(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  long axis = count == 2 && PyArray_Check(args[0]) ? PyLong_AsLong(args[1]) : -1;
  if (axis >= 0 && axis < PyArray_NDIM((PyArrayObject *)args[0])) {
    return PyLong_FromSsize_t(PyArray_DIM((PyArrayObject *)args[0], (int)axis));
  }
  return PyErr_Format(PyExc_TypeError, "expected an array and one of its axes");
}

static PyObject *check_facts(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *bindings, *copies;
  if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &bindings, &PyTuple_Type, &copies)) return NULL;
  bool unchanged = is_unchanged(bindings, copies);
  return PyErr_Occurred() ? NULL : PyBool_FromLong(unchanged);
}

static PyMethodDef functions[] = {
    {"as_array", as_array, METH_O, NULL},
    {"axis_size", AS_METHOD(axis_size), METH_FASTCALL, NULL},
    {"is_unchanged", check_facts, METH_VARARGS, NULL},
    {"compile_batch", compile_batch, METH_VARARGS, NULL},
    {0},
};

static bool find_errors(void) {
  PyObject *errors = PyImport_ImportModule("kiln._errors");
  bool found = errors && (error_type = PyObject_GetAttrString(errors, "Error")) &&
               (argument_error_type = PyObject_GetAttrString(errors, "ArgumentError"));
  Py_XDECREF(errors);
  return found;
}

PyMODINIT_FUNC PyInit__native(void); // NOLINT(readability-identifier-naming)

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kiln._native", .m_size = -1, .m_methods = functions};
  if (PyArray_ImportNumPyAPI() < 0 || !find_errors() || PyType_Ready(&buffer_type) < 0) return NULL;
  PyObject *module = PyModule_Create(&definition);
  bool sound = module && PyModule_AddStringConstant(module, "VERSION", KILN_VERSION) == 0 &&
               PyModule_AddFunctions(module, queue_functions) == 0 &&
               PyModule_AddFunctions(module, generate_functions) == 0;
  PyTypeObject *types[] = {&context_type, &module_type,     &graph_type,         &value_type, &dim_type,
                           &variant_type, &dispatcher_type, &device_memory_type, NULL};
  for (PyTypeObject **type = types; sound && *type; type++) sound = PyModule_AddType(module, *type) == 0;
  if (!sound) Py_CLEAR(module);
  return module;
}
