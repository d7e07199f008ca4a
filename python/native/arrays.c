// Between NumPy's arrays and Kiln's tensors.
#include "native.h"

static const int type_numbers[] = {
    [KILN_BOOL] = NPY_BOOL,       [KILN_INT8] = NPY_INT8,       [KILN_INT16] = NPY_INT16,
    [KILN_INT32] = NPY_INT32,     [KILN_INT64] = NPY_INT64,     [KILN_UINT8] = NPY_UINT8,
    [KILN_UINT16] = NPY_UINT16,   [KILN_UINT32] = NPY_UINT32,   [KILN_UINT64] = NPY_UINT64,
    [KILN_FLOAT16] = NPY_FLOAT16, [KILN_BFLOAT16] = NPY_NOTYPE, [KILN_FLOAT32] = NPY_FLOAT32,
    [KILN_FLOAT64] = NPY_FLOAT64,
};

static bool has_type(const PyArray_Descr *descr, int type_number) {
  return descr->type_num == type_number || (PyTypeNum_ISINTEGER(descr->type_num) && PyTypeNum_ISINTEGER(type_number) &&
                                            PyArray_EquivTypenums(descr->type_num, type_number));
}

int convert_dtype(PyObject *object, void *out) {
  const PyArray_Descr *descr = PyArray_DescrCheck(object) ? (PyArray_Descr *)object : NULL;
  for (kiln_dtype dtype = 0; descr && kiln_dtype_name(dtype); dtype++) {
    if (dtype == KILN_BFLOAT16
            ? PyTypeNum_ISUSERDEF(descr->type_num) && strcmp(descr->typeobj->tp_name, "ml_dtypes.bfloat16") == 0
            : has_type(descr, type_numbers[dtype])) {
      *(kiln_dtype *)out = dtype;
      return true;
    }
  }
  PyErr_Format(error_type, "Kiln does not compute with %S", object);
  return false;
}

PyArray_Descr *descr_of_dtype(kiln_dtype dtype) {
  if (dtype != KILN_BFLOAT16) return PyArray_DescrFromType(type_numbers[dtype]);
  PyObject *package = PyImport_ImportModule("ml_dtypes");
  if (!package) return (PyArray_Descr *)raise_from_current("bfloat16 arrays need the package ml_dtypes");
  PyObject *type = PyObject_GetAttrString(package, "bfloat16");
  PyArray_Descr *descr = NULL;
  if (type) PyArray_DescrConverter(type, &descr);
  Py_XDECREF(type);
  Py_DECREF(package);
  return descr;
}

bool port_view_open(struct port_view *view, const kiln_port *port, bool is_output) {
  bool is_complex = port->is_complex && (port->dtype == KILN_FLOAT32 || port->dtype == KILN_FLOAT64);
  PyArray_Descr *descr = is_complex
                             ? PyArray_DescrFromType(port->dtype == KILN_FLOAT32 ? NPY_COMPLEX64 : NPY_COMPLEX128)
                             : descr_of_dtype(port->dtype);
  *view = (struct port_view){port, descr, is_output, is_complex};
  return descr != NULL;
}

// ---- Arguments ----

// PyTorch negates some tensors by a flag alone, which its DLPack export drops.
static bool check_not_negated(PyObject *tensor) {
  if (!PyObject_HasAttrString(tensor, "is_neg")) return true;
  PyObject *negated = PyObject_CallMethod(tensor, "is_neg", NULL);
  if (negated == Py_True) PyErr_SetString(PyExc_ValueError, "the tensor's negative bit is set; call resolve_neg()");
  Py_XDECREF(negated);
  return !PyErr_Occurred();
}

// For when NumPy has refused a tensor. Its message would not say what to do.
static void explain_if_on_gpu(PyObject *tensor) {
  PyObject *type, *refusal, *traceback;
  PyErr_Fetch(&type, &refusal, &traceback);
  PyObject *place = PyObject_CallMethod(tensor, "__dlpack_device__", NULL);
  int kind = 0, number;
  if (place && PyTuple_Check(place)) PyArg_ParseTuple(place, "ii", &kind, &number);
  Py_XDECREF(place);
  PyErr_Restore(type, refusal, traceback);
  if (kind == DL_CUDA)
    PyErr_SetString(PyExc_ValueError, "it is on a GPU, so it needs a model loaded with target=\"cuda\"");
}

PyArrayObject *array_of_object(PyObject *object) {
  if (PyArray_Check(object)) return (PyArrayObject *)Py_NewRef(object);
  if (PyArray_IsScalar(object, Generic)) {
    PyArrayObject *array = (PyArrayObject *)PyArray_FromScalar(object, NULL);
    if (array) PyArray_CLEARFLAGS(array, NPY_ARRAY_WRITEABLE); // The scalar would not change with it.
    return array;
  }
  if (!PyObject_HasAttrString(object, "__dlpack__")) {
    return (PyArrayObject *)PyErr_Format(PyExc_TypeError, "expected a NumPy array or an object with DLPack, got %s",
                                         Py_TYPE(object)->tp_name);
  }
  if (!check_not_negated(object)) return NULL;
  PyObject *numpy = PyImport_ImportModule("numpy");
  PyObject *array = numpy ? PyObject_CallMethod(numpy, "from_dlpack", "(O)", object) : NULL;
  Py_XDECREF(numpy);
  if (!array) explain_if_on_gpu(object);
  return (PyArrayObject *)array;
}

static bool is_written(const struct port_view *view) { return view->is_output || view->port->assigned; }

// A Python number has no width of its own, so it suits any type of its kind or a wider kind.
static bool takes_number(const struct port_view *view, PyObject *object) {
  kiln_dtype dtype = view->port->dtype;
  if (view->port->rank > 0 || is_written(view)) return false;
  if (PyFloat_CheckExact(object)) return dtype >= KILN_FLOAT16 && dtype <= KILN_FLOAT64;
  return dtype == KILN_BOOL ? PyBool_Check(object) : PyLong_CheckExact(object);
}

static bool describe_number(const struct port_view *view, PyObject *number, kiln_tensor *out,
                            struct tensor_room *room) {
  out->data = &room->number;
  out->rank = 0;
  return PyArray_Pack(view->descr, &room->number, number) == 0;
}

static bool check_array(const struct port_view *view, PyArrayObject *array) {
  if (!has_type(PyArray_DESCR(array), view->descr->type_num)) {
    return PyErr_Format(PyExc_TypeError, "expected %S, got %S", view->descr, PyArray_DESCR(array));
  }
  if (PyArray_NDIM(array) + view->is_complex > KILN_MAX_RANK) {
    return PyErr_Format(PyExc_ValueError, "rank %d is past the limit of %d", PyArray_NDIM(array), KILN_MAX_RANK);
  }
  if (is_written(view) && !PyArray_ISWRITEABLE(array)) {
    return PyErr_Format(PyExc_ValueError, "the call writes to it, but the array is read-only");
  }
  return true;
}

static void describe_array(const struct port_view *view, PyArrayObject *array, kiln_tensor *out,
                           struct tensor_room *room) {
  int rank = PyArray_NDIM(array);
  out->data = PyArray_DATA(array);
  out->rank = rank + view->is_complex;
  for (int axis = 0; axis < rank; axis++) out->shape[axis] = PyArray_DIM(array, axis);
  if (view->is_complex) out->shape[rank] = 2;
  if (PyArray_IS_C_CONTIGUOUS(array)) return;
  npy_intp element_size = (npy_intp)kiln_dtype_size(out->dtype);
  for (int axis = 0; axis < rank; axis++) room->strides[axis] = PyArray_STRIDE(array, axis) / element_size;
  if (view->is_complex) room->strides[rank] = 1;
  out->strides = room->strides;
}

static bool describe(const struct port_view *view, PyObject *object, kiln_tensor *out, struct tensor_room *room) {
  PyArrayObject *array = (PyArrayObject *)object;
  if (!PyArray_CheckExact(object)) {
    if (takes_number(view, object)) return describe_number(view, object, out, room);
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object)) {
      return PyErr_Format(PyExc_TypeError, "expected an array of %S, got a Python %s", view->descr,
                          Py_TYPE(object)->tp_name);
    }
    if (PyArray_Check(object) && PyObject_HasAttrString(object, "filled")) {
      return PyErr_Format(PyExc_TypeError,
                          "the mask of a masked array would be ignored; pass its filled() or its data");
    }
    if (!(array = room->array = array_of_object(object))) return false;
  }
  if (!check_array(view, array)) return false;
  if (!PyArray_ISBEHAVED_RO(array)) { // It is unaligned or byte-swapped.
    int flags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_ENSURECOPY | (is_written(view) ? NPY_ARRAY_WRITEBACKIFCOPY : 0);
    array = (PyArrayObject *)PyArray_FromArray(array, (PyArray_Descr *)Py_NewRef(view->descr), flags);
    Py_XSETREF(room->array, array);
    if (!array) return false;
  }
  describe_array(view, array, out, room);
  return true;
}

bool tensor_of_object(const struct port_view *view, PyObject *object, kiln_tensor *out, struct tensor_room *room) {
  room->array = NULL;
  out->dtype = view->port->dtype;
  out->strides = NULL;
  return describe(view, object, out, room) ||
         raise_from_current("%s '%s'", view->is_output ? "output" : "input", view->port->name);
}

void tensor_room_close(struct tensor_room *room, bool succeeded) {
  if (!room->array) return;
  if (succeeded) {
    PyArray_ResolveWritebackIfCopy(room->array); // A copy between two forms of one numeric type cannot fail.
  } else {
    PyArray_DiscardWritebackIfCopy(room->array);
  }
  Py_DECREF(room->array);
}

// ---- Results ----

// The base of a result, which gives its memory back to the pool.
typedef struct {
  PyObject ob_base;
  void *data;
  Py_ssize_t size;
} buffer_object;

static void buffer_dealloc(PyObject *self) {
  kiln_buffer_release(((buffer_object *)self)->data);
  PyObject_Free(self);
}

// NumPy asks this before it lets a result that was made read-only be written again.
static int buffer_get(PyObject *self, Py_buffer *view, int flags) {
  return PyBuffer_FillInfo(view, self, ((buffer_object *)self)->data, ((buffer_object *)self)->size, false, flags);
}

PyTypeObject buffer_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "kiln._native.Buffer",
    .tp_basicsize = sizeof(buffer_object),
    .tp_dealloc = buffer_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = buffer_get},
};

PyObject *array_of_tensor(const struct port_view *view, const kiln_tensor *tensor) {
  buffer_object *buffer = PyObject_New(buffer_object, &buffer_type);
  if (!buffer) {
    kiln_buffer_release(tensor->data);
    return NULL;
  }
  int rank = tensor->rank - view->is_complex;
  buffer->data = tensor->data;
  buffer->size = PyDataType_ELSIZE(view->descr);
  for (int axis = 0; axis < rank; axis++) buffer->size *= tensor->shape[axis];
  PyObject *array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(view->descr), rank, tensor->shape,
                                         NULL, tensor->data, NPY_ARRAY_CARRAY, NULL);
  if (!array) {
    Py_DECREF(buffer);
  } else if (PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)buffer) < 0) {
    Py_CLEAR(array);
  }
  return array;
}
