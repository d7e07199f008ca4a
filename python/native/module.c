// Contexts, and the modules that they compile or load.
#include "native.h"

// What to compile, and how.
struct request {
  kiln_context *context;
  kiln_graph *graph;
  PyObject *path;  // Owned bytes.
  PyObject *model; // Borrowed bytes.
  kiln_compile_options options;
};

// `source` is a graph, a path as a str, or a model's bytes.
static bool read_source(struct request *request, PyObject *source) {
  if (Py_IS_TYPE(source, &graph_type)) return (request->graph = ((graph_object *)source)->graph);
  if (PyBytes_Check(source)) return (request->model = source);
  return PyUnicode_FSConverter(source, (void *)&request->path);
}

static kiln_status load(const struct request *r, kiln_module **out, kiln_error *err) {
  if (r->graph) return kiln_compile(r->context, r->graph, &r->options, out, err);
  if (r->path) return kiln_load(r->context, PyBytes_AS_STRING(r->path), &r->options, out, err);
  return kiln_load_bytes(r->context, PyBytes_AS_STRING(r->model), PyBytes_GET_SIZE(r->model), &r->options, out, err);
}

static kiln_status explain(const struct request *r, kiln_explanation what, char **out, kiln_error *err) {
  if (r->graph) return kiln_explain_graph(r->context, r->graph, &r->options, what, out, err);
  if (r->path) return kiln_explain(r->context, PyBytes_AS_STRING(r->path), &r->options, what, out, err);
  return kiln_explain_bytes(r->context, PyBytes_AS_STRING(r->model), PyBytes_GET_SIZE(r->model), &r->options, what, out,
                            err);
}

// Names in a model need not be UTF-8.
static PyObject *text_of(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

// ---- Contexts ----

static PyObject *context_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  kiln_context_options options = {0};
  if (!PyArg_ParseTuple(args, "i", &options.threads)) return NULL;
  context_object *self = (context_object *)type->tp_alloc(type, 0);
  kiln_error err;
  if (self && kiln_context_create(&options, &self->context, &err) != KILN_OK) {
    Py_DECREF(self);
    return raise_error(&err);
  }
  return (PyObject *)self;
}

static void context_dealloc(PyObject *self) {
  kiln_context_release(((context_object *)self)->context);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *context_threads(context_object *self, PyObject *Py_UNUSED(none)) {
  return PyLong_FromLong(kiln_context_threads(self->context));
}

static PyObject *context_explain(context_object *self, PyObject *args) {
  struct request request = {.context = self->context};
  PyObject *source;
  int what, tune;
  if (!PyArg_ParseTuple(args, "Osip", &source, &request.options.target, &what, &tune) || !read_source(&request, source))
    return NULL;
  request.options.tune = tune;
  char *text;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = explain(&request, what, &text, &err);
  PyEval_RestoreThread(thread);
  Py_XDECREF(request.path);
  if (status != KILN_OK) return raise_error(&err);
  PyObject *result = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
  free(text);
  return result;
}

static PyMethodDef context_methods[] = {
    {"threads", AS_METHOD(context_threads), METH_NOARGS, NULL},
    {"explain", AS_METHOD(context_explain), METH_VARARGS, NULL},
    {0},
};

PyTypeObject context_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "kiln._native.Context",
    .tp_basicsize = sizeof(context_object),
    .tp_new = context_new,
    .tp_dealloc = context_dealloc,
    .tp_methods = context_methods,
};

// ---- Modules ----

static bool open_ports(module_object *self) {
  const kiln_signature *signature = kiln_module_signature(self->module);
  self->ports = PyMem_Calloc(signature->input_count + signature->output_count + 1, sizeof *self->ports);
  if (!self->ports) return PyErr_NoMemory();
  self->input_count = signature->input_count;
  self->output_count = signature->output_count;
  self->specialises = signature->specialises;
  bool sound = (self->input_numbers = PyDict_New());
  for (size_t i = 0; sound && i < self->input_count; i++) {
    PyObject *name = text_of(signature->inputs[i].name), *number = name ? PyLong_FromSize_t(i) : NULL;
    sound = number && PyDict_SetItem(self->input_numbers, name, number) == 0 &&
            port_view_open(&self->ports[i], &signature->inputs[i], false);
    Py_XDECREF(name);
    Py_XDECREF(number);
  }
  for (size_t i = 0; sound && i < self->output_count; i++) {
    sound = port_view_open(&self->ports[self->input_count + i], &signature->outputs[i], true);
  }
  return sound;
}

static PyObject *module_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  struct request request = {0};
  context_object *context;
  PyObject *source;
  int tune;
  if (!PyArg_ParseTuple(args, "O!Osp", &context_type, &context, &source, &request.options.target, &tune) ||
      !read_source(&request, source)) {
    return NULL;
  }
  request.context = context->context;
  request.options.tune = tune;
  kiln_module *module;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  struct progress progress;
  progress_begin(&progress, &request.options);
  kiln_status status = load(&request, &module, &err);
  progress_end(&progress);
  PyEval_RestoreThread(thread);
  Py_XDECREF(request.path);
  if (status != KILN_OK) return raise_error(&err);

  inherit_vectorcall(type);
  module_object *self = (module_object *)type->tp_alloc(type, 0);
  if (!self) {
    kiln_module_release(module);
    return NULL;
  }
  self->vectorcall = module_vectorcall;
  self->module = module;
  self->is_for_gpu = strncmp(kiln_module_signature(module)->target, "cuda", strlen("cuda")) == 0;
  if (!open_ports(self)) Py_CLEAR(self);
  return (PyObject *)self;
}

static void module_dealloc(PyObject *object) {
  module_object *self = (module_object *)object;
  for (size_t i = 0; i < self->input_count + self->output_count; i++) Py_XDECREF(self->ports[i].descr);
  PyMem_Free(self->ports);
  Py_XDECREF(self->input_numbers);
  kiln_module_release(self->module);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *shape_of_port(const struct port_view *view) {
  const kiln_port *port = view->port;
  if (port->rank < 0) Py_RETURN_NONE;
  PyObject *shape = PyTuple_New(port->rank - view->is_complex);
  for (int axis = 0; shape && axis < PyTuple_GET_SIZE(shape); axis++) {
    PyObject *size = port->shape[axis] < 0 ? text_of(port->shape_text[axis]) : PyLong_FromLongLong(port->shape[axis]);
    PyTuple_SET_ITEM(shape, axis, size);
    if (!size) Py_CLEAR(shape);
  }
  return shape;
}

static PyObject *module_ports(module_object *self, PyObject *which) {
  bool outputs = which == Py_True;
  const struct port_view *views = self->ports + (outputs ? self->input_count : 0);
  PyObject *ports = PyTuple_New((Py_ssize_t)(outputs ? self->output_count : self->input_count));
  for (Py_ssize_t i = 0; ports && i < PyTuple_GET_SIZE(ports); i++) {
    const kiln_port *port = views[i].port;
    PyObject *fields = Py_BuildValue("NONNN", text_of(port->name), views[i].descr, shape_of_port(&views[i]),
                                     PyBool_FromLong(port->assigned), PyBool_FromLong(port->fake));
    PyTuple_SET_ITEM(ports, i, fields);
    if (!fields) Py_CLEAR(ports);
  }
  return ports;
}

static PyObject *module_target(module_object *self, PyObject *Py_UNUSED(none)) {
  return text_of(kiln_module_signature(self->module)->target);
}

static PyObject *module_save(module_object *self, PyObject *argument) {
  PyObject *path;
  if (!PyUnicode_FSConverter(argument, (void *)&path)) return NULL;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = kiln_module_save(self->module, PyBytes_AS_STRING(path), &err);
  PyEval_RestoreThread(thread);
  Py_DECREF(path);
  return status == KILN_OK ? Py_NewRef(Py_None) : raise_error(&err);
}

static PyMethodDef module_methods[] = {
    {"_ports", AS_METHOD(module_ports), METH_O, NULL},
    {"_target", AS_METHOD(module_target), METH_NOARGS, NULL},
    {"_call_on_device", module_call_on_device, METH_VARARGS, NULL},
    {"_save", AS_METHOD(module_save), METH_O, NULL},
    {0},
};

PyTypeObject module_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "kiln._native.Module",
    .tp_basicsize = sizeof(module_object),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = module_new,
    .tp_dealloc = module_dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(module_object, vectorcall),
    .tp_methods = module_methods,
};
