// call, in both forms: with one variable for each result, or with one for a tuple of them.
#include <string.h>

#include "base/clock.h"
#include "serve/futhark/session.h"

struct call {
  struct session *session;
  const struct futhark_entry *entry;
  const kiln_signature *signature;
  struct variable **arguments;
  struct shared_value ***results; // Where each output goes.
  kiln_tensor *inputs, *outputs;  // Any pooled data of outputs and of bfloat16 inputs is the call's to release.
};

kiln_status entry_find(const struct session *session, const char *name, const struct futhark_entry **out,
                       kiln_error *err) {
  for (size_t i = 0; i < session->service->entry_count; i++) {
    *out = &session->service->entries[i];
    if (strcmp((*out)->name, name) == 0) return KILN_OK;
  }
  return kiln_fail(err, KILN_NOT_FOUND, "Unknown entry point: %s", name);
}

static kiln_status check_word_count(const kiln_signature *signature, size_t count, kiln_error *err) {
  size_t inputs = signature->input_count, outputs = signature->output_count;
  if (count == 1 + inputs || count == outputs + inputs) return KILN_OK;
  if (outputs == 1) {
    return refuse(err, "Invalid argument count: expected 1 result and %zu inputs, got %zu names", inputs, count);
  }
  return refuse(err, "Invalid argument count: expected 1 tuple or %zu results, and %zu inputs, got %zu names", outputs,
                inputs, count);
}

static kiln_status find_arguments(struct call *call, struct words names, kiln_error *err) {
  for (size_t i = 0; i < names.count; i++) {
    struct futhark_type type = port_carrier(&call->signature->inputs[i]);
    TRY(variable_find(&call->session->variables, names.items[i], &call->arguments[i], err));
    if (variable_is(call->arguments[i], type)) continue;
    return refuse(err, "Wrong input type.  Expected %s, got %s.", futhark_type_name(type).text,
                  variable_type_name(call->session, call->arguments[i]));
  }
  return KILN_OK;
}

// Before the call, so that a name that is taken leaves assigned inputs as they were.
static kiln_status create_results(struct call *call, struct words names, kiln_error *err) {
  size_t each = names.count == 1 ? call->signature->output_count : 1;
  for (size_t i = 0; i < names.count; i++) {
    struct variable *result;
    TRY(variable_create(&call->session->variables, names.items[i], each, &result, err));
    for (size_t k = 0; k < each; k++) call->results[i + k] = &result->parts[k];
  }
  return KILN_OK;
}

static kiln_status prepare_assignment(struct call *call, size_t input, kiln_error *err) {
  for (size_t i = 0; i < input; i++) {
    if (!call->signature->inputs[i].assigned || call->arguments[i] != call->arguments[input]) continue;
    return refuse(err, "variable %s is given for two inputs that are both assigned", call->arguments[i]->name);
  }
  return part_unshare(&call->session->variables, &call->arguments[input]->parts[0], err);
}

static kiln_status prepare_inputs(struct call *call, kiln_error *err) {
  const kiln_port *ports = call->signature->inputs;
  for (size_t i = 0; i < call->signature->input_count; i++) {
    if (ports[i].assigned) TRY(prepare_assignment(call, i, err));
    const struct value *argument = &call->arguments[i]->parts[0]->value;
    kiln_tensor *input = &call->inputs[i];
    *input = argument->tensor;
    if (ports[i].dtype != KILN_BFLOAT16) continue;
    input->dtype = KILN_BFLOAT16;
    input->data = kiln_buffer_allocate(call->session->service->context, value_bytes(argument) / 2);
    if (!input->data) return kiln_no_memory(err);
    bfloat16_narrow(argument->tensor.data, input->data, value_count(argument));
  }
  return KILN_OK;
}

// This also compiles a model that specialises, which so stays out of the call's time.
static kiln_status check_room_for_results(struct call *call, kiln_error *err) {
  size_t count = call->signature->output_count;
  TRY(kiln_output_shapes(call->entry->module, call->inputs, call->signature->input_count, call->outputs, count, err));
  double bytes = 0;
  for (size_t i = 0; i < count; i++) {
    struct value output = {.tensor = call->outputs[i]};
    bytes += (double)value_count(&output) * (double)kiln_dtype_size(futhark_carrier(output.tensor.dtype));
  }
  return variables_check_room(&call->session->variables, count, bytes, err);
}

static kiln_status run(struct call *call, kiln_error *err) {
  struct session *session = call->session;
  const kiln_module *module = call->entry->module;
  size_t inputs = call->signature->input_count, outputs = call->signature->output_count;
  kiln_step_profile *steps = NULL;
  if (session->service->profile && !session->profile.is_paused) {
    steps = ARENA_NEW(&session->scratch, kiln_step_profile, call->signature->step_count);
    if (!steps) return kiln_no_memory(err);
  }
  TRY(check_room_for_results(call, err));
  double start = clock_seconds();
  kiln_status status = steps ? kiln_call_profiled(module, call->inputs, inputs, call->outputs, outputs, steps, err)
                             : kiln_call(module, call->inputs, inputs, call->outputs, outputs, err);
  long microseconds = (long)((clock_seconds() - start) * 1e6) + 1; // Never 0, which clients divide by.
  write_text(&session->reply, "runtime: %ld\n", microseconds);
  if (status == KILN_OK && steps) profile_record(&session->profile, call->entry, steps, call->signature->step_count);
  return status;
}

static void widen_into(const struct value *wide, const kiln_tensor *narrow) {
  bfloat16_widen(narrow->data, wide->tensor.data, value_count(wide));
}

static kiln_status collect_results(struct call *call, kiln_error *err) {
  for (size_t i = 0; i < call->signature->output_count; i++) {
    kiln_tensor output = call->outputs[i];
    if (output.dtype == KILN_BFLOAT16) {
      output.dtype = KILN_FLOAT32;
      TRY(part_allocate(&call->session->variables, &output, call->results[i], err));
      widen_into(&(*call->results[i])->value, &call->outputs[i]);
    } else {
      call->outputs[i].data = NULL;
      TRY(part_adopt(&call->session->variables, &output, call->results[i], err));
    }
  }
  for (size_t i = 0; i < call->signature->input_count; i++) {
    const kiln_port *port = &call->signature->inputs[i];
    if (port->assigned && port->dtype == KILN_BFLOAT16) {
      widen_into(&call->arguments[i]->parts[0]->value, &call->inputs[i]);
    }
  }
  return KILN_OK;
}

static void release_buffers(const struct call *call) {
  for (size_t i = 0; i < call->signature->output_count; i++) kiln_buffer_release(call->outputs[i].data);
  for (size_t i = 0; i < call->signature->input_count; i++) {
    if (call->inputs[i].dtype == KILN_BFLOAT16) kiln_buffer_release(call->inputs[i].data);
  }
}

kiln_status do_call(struct session *session, struct words args, kiln_error *err) {
  struct call call = {.session = session};
  TRY(entry_find(session, args.items[0], &call.entry, err));
  call.signature = kiln_module_signature(call.entry->module);
  size_t inputs = call.signature->input_count, outputs = call.signature->output_count;
  struct words names = words_from(args, 1);
  TRY(check_word_count(call.signature, names.count, err));
  call.arguments = ARENA_NEW(&session->scratch, struct variable *, inputs);
  call.results = ARENA_NEW(&session->scratch, struct shared_value **, outputs);
  call.inputs = ARENA_NEW(&session->scratch, kiln_tensor, inputs);
  call.outputs = ARENA_NEW(&session->scratch, kiln_tensor, outputs);
  if (!call.arguments || !call.results || !call.inputs || !call.outputs) return kiln_no_memory(err);
  TRY(find_arguments(&call, words_from(names, names.count - inputs), err));
  TRY(create_results(&call, (struct words){names.items, names.count - inputs}, err));

  kiln_status status = prepare_inputs(&call, err);
  if (status == KILN_OK) status = run(&call, err);
  if (status == KILN_OK) status = collect_results(&call, err);
  release_buffers(&call);
  return status == KILN_OK ? KILN_OK : kiln_wrap(err, status, "Failed to call %s", call.entry->name);
}
