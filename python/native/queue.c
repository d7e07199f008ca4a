// FastDeploy's queues. Python holds each in a capsule, and keeps two threads from using one at once.
#include "native.h"

// Runs Python's signal handlers. Once one has raised, no wait goes on.
static bool handlers_raised(void *Py_UNUSED(state)) {
  PyGILState_STATE gil = PyGILState_Ensure();
  bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
  PyGILState_Release(gil);
  return raised;
}

bool succeeded(kiln_status status, const kiln_error *err) {
  if (status != KILN_OK && !PyErr_Occurred()) raise_error(err);
  return !PyErr_Occurred();
}

int convert_queue(PyObject *object, void *out) {
  return object == Py_None || (*(void **)out = PyCapsule_GetPointer(object, "kiln_queue"));
}

int convert_token_ids(PyObject *object, void *out) {
  if (object == Py_None) return true;
  PyArrayObject *array = (PyArrayObject *)object;
  if (!PyArray_Check(object) || PyArray_TYPE(array) != NPY_INT64 || !PyArray_ISCARRAY_RO(array)) {
    PyErr_SetString(PyExc_TypeError, "expected a dense array of int64");
    return false;
  }
  *(struct token_ids *)out = (struct token_ids){PyArray_DATA(array), (size_t)PyArray_SIZE(array)};
  return true;
}

PyObject *list_of_integers(const int64_t *items, size_t count) {
  PyObject *list = PyList_New((Py_ssize_t)count);
  for (size_t i = 0; list && i < count; i++) {
    PyObject *item = PyLong_FromLongLong(items[i]);
    PyList_SET_ITEM(list, (Py_ssize_t)i, item);
    if (!item) Py_CLEAR(list);
  }
  return list;
}

static int convert_options(PyObject *fields, void *out) {
  kiln_queue_options *o = out;
  int channel, has_id, each_rank, keying, any_owner;
  Py_ssize_t path_length;
  if (!PyArg_ParseTuple(fields, "iipipiIz#Ipiid", &channel, &o->id, &has_id, &o->rank, &each_rank, &keying, &o->key,
                        &o->path, &path_length, &o->mode, &any_owner, &o->message_id, &o->slots, &o->send_seconds))
    return false;
  o->channel = channel;
  o->keying = keying;
  o->has_id = has_id;
  o->each_rank = each_rank;
  o->any_owner = any_owner;
  o->should_stop = handlers_raised;
  return true;
}

static void close_queue(PyObject *capsule) { kiln_queue_close(PyCapsule_GetPointer(capsule, "kiln_queue")); }

static PyObject *queue_open(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_queue_options options = {0};
  int writes;
  if (!PyArg_ParseTuple(args, "O&p", convert_options, &options, &writes)) return NULL;
  kiln_queue *queue;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = (writes ? kiln_queue_open_writer : kiln_queue_open_reader)(&options, &queue, &err);
  PyEval_RestoreThread(thread);
  PyObject *capsule = succeeded(status, &err) ? PyCapsule_New(queue, "kiln_queue", close_queue) : NULL;
  if (!capsule) kiln_queue_close(queue);
  return capsule;
}

static PyObject *queue_key(PyObject *Py_UNUSED(module), PyObject *fields) {
  kiln_queue_options options = {0};
  kiln_error err;
  int32_t key;
  if (!convert_options(fields, &options) || !succeeded(kiln_queue_key(&options, &key, &err), &err)) return NULL;
  return PyLong_FromLong(key);
}

static PyObject *queue_remove(PyObject *Py_UNUSED(module), PyObject *fields) {
  kiln_queue_options options = {0};
  kiln_error err;
  return convert_options(fields, &options) && succeeded(kiln_queue_remove(&options, &err), &err) ? Py_NewRef(Py_None)
                                                                                                 : NULL;
}

static PyObject *send_tokens(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_queue *queue = NULL;
  struct token_ids tokens = {0};
  int running;
  if (!PyArg_ParseTuple(args, "O&O&p", convert_queue, &queue, convert_token_ids, &tokens, &running)) return NULL;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = kiln_queue_send_tokens(queue, tokens.items, tokens.count, running, &err);
  PyEval_RestoreThread(thread);
  return succeeded(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *send_signal(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_queue *queue = NULL;
  PyObject *triples;
  int layer;
  if (!PyArg_ParseTuple(args, "O&iO!", convert_queue, &queue, &layer, &PyTuple_Type, &triples)) return NULL;
  kiln_kv_chunk chunks[KILN_QUEUE_SLOTS];
  Py_ssize_t count = PyTuple_GET_SIZE(triples);
  for (Py_ssize_t i = 0; i < count && i < KILN_QUEUE_SLOTS; i++) { // Any more are refused unread.
    if (!PyArg_Parse(PyTuple_GET_ITEM(triples, i), "(iii)", &chunks[i].slot, &chunks[i].cached, &chunks[i].length))
      return NULL;
  }
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = kiln_queue_send_signal(queue, layer, chunks, (size_t)count, &err);
  PyEval_RestoreThread(thread);
  return succeeded(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *receive_tokens(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_queue *queue = NULL;
  double seconds;
  if (!PyArg_ParseTuple(args, "O&d", convert_queue, &queue, &seconds)) return NULL;
  kiln_token_message message;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = kiln_queue_receive_tokens(queue, seconds, &message, &err);
  PyEval_RestoreThread(thread);
  if (!succeeded(status, &err)) return NULL;
  return Py_BuildValue("LLN", (long long)message.flag, (long long)message.count,
                       list_of_integers(message.tokens, (size_t)message.count));
}

static PyObject *receive_signal(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_queue *queue = NULL;
  double seconds;
  if (!PyArg_ParseTuple(args, "O&d", convert_queue, &queue, &seconds)) return NULL;
  kiln_kv_signal signal;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = kiln_queue_receive_signal(queue, seconds, &signal, &err);
  PyEval_RestoreThread(thread);
  PyObject *chunks = succeeded(status, &err) ? PyList_New(signal.count < 0 ? 0 : signal.count) : NULL;
  for (int i = 0; chunks && i < signal.count; i++) {
    PyObject *chunk = Py_BuildValue("iii", signal.chunks[i].slot, signal.chunks[i].cached, signal.chunks[i].length);
    PyList_SET_ITEM(chunks, i, chunk);
    if (!chunk) Py_CLEAR(chunks);
  }
  return chunks ? Py_BuildValue("iiN", signal.count, signal.layer, chunks) : NULL;
}

PyMethodDef queue_functions[] = {
    {"queue_open", queue_open, METH_VARARGS, NULL},         {"queue_key", queue_key, METH_O, NULL},
    {"queue_remove", queue_remove, METH_O, NULL},           {"send_tokens", send_tokens, METH_VARARGS, NULL},
    {"send_signal", send_signal, METH_VARARGS, NULL},       {"receive_tokens", receive_tokens, METH_VARARGS, NULL},
    {"receive_signal", receive_signal, METH_VARARGS, NULL}, {0},
};
