// Decoders and generators. Python holds each in a capsule, and keeps two threads from using one generator at once.
#include "native.h"

static int convert_decoder(PyObject *object, void *out) {
  return (*(void **)out = PyCapsule_GetPointer(object, "kiln_decoder")) != NULL;
}

static int convert_generator(PyObject *object, void *out) {
  return (*(void **)out = PyCapsule_GetPointer(object, "kiln_generator")) != NULL;
}

// It borrows the arrays in `fields`.
static int convert_request(PyObject *fields, void *out) {
  struct token_ids prompt = {0}, stops = {0};
  long long max_tokens, top_k;
  unsigned long long seed;
  double temperature, top_p;
  if (!PyArg_ParseTuple(fields, "O&LdLdKO&", convert_token_ids, &prompt, &max_tokens, &temperature, &top_k, &top_p,
                        &seed, convert_token_ids, &stops))
    return false;
  *(kiln_request *)out =
      (kiln_request){prompt.items, prompt.count, max_tokens, temperature, top_k, top_p, seed, stops.items, stops.count};
  return true;
}

static int convert_options(PyObject *fields, void *out) {
  kiln_generator_options *o = out;
  return PyArg_ParseTuple(fields, "nnO&O&", &o->slots, &o->prefill_chunk, convert_queue, &o->tokens, convert_queue,
                          &o->signals);
}

static void release_decoder(PyObject *capsule) { kiln_decoder_release(PyCapsule_GetPointer(capsule, "kiln_decoder")); }

static PyObject *decoder_load(PyObject *Py_UNUSED(module), PyObject *args) {
  context_object *context;
  PyObject *path;
  kiln_compile_options options = {0};
  if (!PyArg_ParseTuple(args, "O!O&s", &context_type, &context, PyUnicode_FSConverter, &path, &options.target))
    return NULL;
  kiln_decoder *decoder;
  kiln_error err;
  struct progress progress;
  PyThreadState *thread = PyEval_SaveThread();
  progress_begin(&progress, &options);
  kiln_status status = kiln_decoder_load(context->context, PyBytes_AS_STRING(path), &options, &decoder, &err);
  progress_end(&progress);
  PyEval_RestoreThread(thread);
  Py_DECREF(path);
  PyObject *capsule = succeeded(status, &err) ? PyCapsule_New(decoder, "kiln_decoder", release_decoder) : NULL;
  if (!capsule) kiln_decoder_release(decoder);
  return capsule;
}

static PyObject *decoder_describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
  kiln_decoder *decoder;
  if (!convert_decoder(capsule, (void *)&decoder)) return NULL;
  const kiln_decoder_info *info = kiln_decoder_describe(decoder);
  int64_t sizes[] = {info->vocabulary, info->layers, info->positions, info->bytes_per_token, info->weight_bytes};
  return Py_BuildValue("NN", list_of_integers(sizes, sizeof sizes / sizeof *sizes),
                       list_of_integers(info->stop_tokens, info->stop_count));
}

static void release_generator(PyObject *capsule) {
  kiln_generator_release(PyCapsule_GetPointer(capsule, "kiln_generator"));
}

static PyObject *generator_create(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_decoder *decoder;
  kiln_generator_options options = {0};
  if (!PyArg_ParseTuple(args, "O&O&", convert_decoder, &decoder, convert_options, &options)) return NULL;
  kiln_generator *generator;
  kiln_error err;
  if (!succeeded(kiln_generator_create(decoder, &options, &generator, &err), &err)) return NULL;
  PyObject *capsule = PyCapsule_New(generator, "kiln_generator", release_generator);
  if (!capsule) kiln_generator_release(generator);
  return capsule;
}

static PyObject *generator_add(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_generator *generator;
  kiln_request request;
  if (!PyArg_ParseTuple(args, "O&O&", convert_generator, &generator, convert_request, &request)) return NULL;
  size_t slot;
  kiln_error err;
  return succeeded(kiln_generator_add(generator, &request, &slot, &err), &err) ? PyLong_FromSize_t(slot) : NULL;
}

static PyObject *generator_cancel(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_generator *generator;
  Py_ssize_t slot;
  if (!PyArg_ParseTuple(args, "O&n", convert_generator, &generator, &slot)) return NULL;
  kiln_generator_cancel(generator, (size_t)slot);
  Py_RETURN_NONE;
}

static PyObject *generator_step(PyObject *Py_UNUSED(module), PyObject *capsule) {
  kiln_generator *generator;
  if (!convert_generator(capsule, (void *)&generator)) return NULL;
  kiln_step step;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = kiln_generator_step(generator, &step, &err);
  PyEval_RestoreThread(thread);
  if (!succeeded(status, &err)) return NULL;
  int64_t finishes[KILN_QUEUE_SLOTS];
  for (size_t i = 0; i < step.slots; i++) finishes[i] = step.finishes[i];
  return Py_BuildValue("NNn", list_of_integers(step.tokens, step.slots), list_of_integers(finishes, step.slots),
                       (Py_ssize_t)step.running);
}

static kiln_status call_sink(void *sink, size_t request, int64_t token, kiln_finish Py_UNUSED(finish),
                             kiln_error *Py_UNUSED(err)) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result = PyObject_CallFunction(sink, "nL", (Py_ssize_t)request, (long long)token);
  kiln_status status = result ? KILN_OK : KILN_UNAVAILABLE; // The exception stays set.
  Py_XDECREF(result);
  PyGILState_Release(gil);
  return status;
}

static PyObject *generate(PyObject *Py_UNUSED(module), PyObject *args) {
  kiln_decoder *decoder;
  kiln_generator_options options = {0};
  PyObject *all, *sink;
  if (!PyArg_ParseTuple(args, "O&O!O&O", convert_decoder, &decoder, &PyTuple_Type, &all, convert_options, &options,
                        &sink))
    return NULL;
  Py_ssize_t count = PyTuple_GET_SIZE(all), done = 0;
  kiln_request *requests = PyMem_Calloc((size_t)count + 1, sizeof *requests);
  if (!requests) return PyErr_NoMemory();
  while (done < count && convert_request(PyTuple_GET_ITEM(all, done), &requests[done])) done++;
  kiln_error err;
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status =
      done < count ? KILN_OK : kiln_generate(decoder, requests, (size_t)count, &options, call_sink, sink, &err);
  PyEval_RestoreThread(thread);
  PyMem_Free(requests);
  return succeeded(status, &err) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef generate_functions[] = {
    {"decoder_load", decoder_load, METH_VARARGS, NULL},
    {"decoder_describe", decoder_describe, METH_O, NULL},
    {"generator_create", generator_create, METH_VARARGS, NULL},
    {"generator_add", generator_add, METH_VARARGS, NULL},
    {"generator_cancel", generator_cancel, METH_VARARGS, NULL},
    {"generator_step", generator_step, METH_O, NULL},
    {"generate", generate, METH_VARARGS, NULL},
    {0},
};
