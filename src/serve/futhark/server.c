// The table of commands, those that need only a few lines, and the loop.
#include <errno.h>
#include <string.h>

#include "api/context.h"
#include "base/clock.h"
#include "base/file.h"
#include "runtime/machine.h"
#include "serve/futhark/session.h"

enum { KEPT_REPLY_BYTES = 64 << 10 };

static kiln_status do_entry_points(struct session *session, struct words args, kiln_error *err) {
  (void)args, (void)err;
  for (size_t i = 0; i < session->service->entry_count; i++) {
    write_text(&session->reply, "%s\n", session->service->entries[i].name);
  }
  return KILN_OK;
}

static kiln_status do_free(struct session *session, struct words args, kiln_error *err) {
  for (size_t i = 0; i < args.count; i++) {
    struct variable *variable;
    TRY(variable_find(&session->variables, args.items[i], &variable, err));
    variable_free(&session->variables, variable);
  }
  return KILN_OK;
}

static kiln_status do_rename(struct session *session, struct words args, kiln_error *err) {
  struct variable *old, *renamed;
  TRY(variable_find(&session->variables, args.items[0], &old, err));
  TRY(variable_create(&session->variables, args.items[1], old->count, &renamed, err));
  for (size_t i = 0; i < old->count; i++) renamed->parts[i] = part_share(old->parts[i]);
  variable_free(&session->variables, old);
  return KILN_OK;
}

static kiln_status do_clear(struct session *session, struct words args, kiln_error *err) {
  (void)args, (void)err;
  variables_clear(&session->variables);
  context_drop_idle_buffers(session->service->context);
  return KILN_OK;
}

// ---- What Kiln has none of: attributes, tuning parameters, arrays of records, and sums ----

static kiln_status list_nothing(struct session *session, struct words args, kiln_error *err) {
  const struct futhark_entry *entry;
  return entry_find(session, args.items[0], &entry, err);
}

static kiln_status do_set_tuning_param(struct session *session, struct words args, kiln_error *err) {
  (void)session;
  return refuse(err, "Failed to set tuning parameter %s to %s: there is no such parameter", args.items[0],
                args.items[1]);
}

static kiln_status do_tuning_param_class(struct session *session, struct words args, kiln_error *err) {
  (void)session;
  return refuse(err, "Unknown tuning parameter: %s", args.items[0]);
}

static kiln_status do_zip(struct session *session, struct words args, kiln_error *err) {
  struct futhark_type type;
  TRY(array_type_parse(session, args.items[1], &type, err));
  return refuse(err, "Cannot zip this array type");
}

static kiln_status do_unzip(struct session *session, struct words args, kiln_error *err) {
  struct variable *array;
  TRY(array_find(session, args.items[0], &array, err));
  return refuse(err, "Cannot unzip this array type");
}

static kiln_status refuse_sum_type(struct session *session, struct words args, kiln_error *err) {
  struct type type;
  TRY(type_parse(session, args.items[0], &type, err));
  return refuse(err, "Not a sum type");
}

static kiln_status refuse_sum_value(struct session *session, struct words args, kiln_error *err) {
  struct variable *variable;
  TRY(variable_find(&session->variables, args.items[0], &variable, err));
  return refuse(err, "Not a sum type");
}

static kiln_status do_construct(struct session *session, struct words args, kiln_error *err) {
  return refuse_sum_type(session, words_from(args, 1), err);
}

// ---- The loop ----

static const struct command {
  const char *name;
  size_t least_args;
  bool takes_more;
  handler *run;
  const char *usage;
} commands[] = {
    {"call", 1, true, do_call, " ENTRY RESULT... INPUT..."},
    {"free", 0, true, do_free, " VARIABLE..."},
    {"restore", 1, true, do_restore, " FILE [VARIABLE TYPE]..."},
    {"store", 1, true, do_store, " FILE VARIABLE..."},
    {"rename", 2, false, do_rename, " OLD NEW"},
    {"clear", 0, false, do_clear, ""},
    {"entry_points", 0, false, do_entry_points, ""},
    {"types", 0, false, do_types, ""},
    {"inputs", 1, false, do_inputs, " ENTRY"},
    {"outputs", 1, false, do_outputs, " ENTRY"},
    {"output", 1, false, do_output, " ENTRY"},
    {"attributes", 1, false, list_nothing, " ENTRY"},
    {"pause_profiling", 0, false, do_pause_profiling, ""},
    {"unpause_profiling", 0, false, do_unpause_profiling, ""},
    {"report", 0, false, do_report, ""},
    {"tuning_params", 1, false, list_nothing, " ENTRY"},
    {"tuning_param_class", 1, false, do_tuning_param_class, " PARAMETER"},
    {"set_tuning_param", 2, false, do_set_tuning_param, " PARAMETER VALUE"},
    {"kind", 1, false, do_kind, " TYPE"},
    {"type", 1, false, do_type, " VARIABLE"},
    {"fields", 1, false, do_fields, " TYPE"},
    {"new", 2, true, do_new, " VARIABLE TYPE FIELD..."},
    {"project", 3, false, do_project, " TO FROM FIELD"},
    {"shape", 1, false, do_shape, " VARIABLE"},
    {"elemtype", 1, false, do_elemtype, " TYPE"},
    {"rank", 1, false, do_rank, " TYPE"},
    {"index", 2, true, do_index, " TO FROM INDEX..."},
    {"new_array", 2, true, do_new_array, " VARIABLE TYPE SIZE... ELEMENT..."},
    {"set", 2, true, do_set, " ARRAY ELEMENT INDEX..."},
    {"zip", 2, true, do_zip, " VARIABLE TYPE ARRAY..."},
    {"unzip", 1, true, do_unzip, " VARIABLE ARRAY..."},
    {"variants", 1, false, refuse_sum_type, " TYPE"},
    {"variant", 1, false, refuse_sum_value, " VARIABLE"},
    {"construct", 3, true, do_construct, " VARIABLE TYPE VARIANT PAYLOAD..."},
    {"destruct", 1, true, refuse_sum_value, " VARIABLE PAYLOAD..."},
};

static kiln_status dispatch(struct session *session, struct words words, kiln_error *err) {
  struct words args = words_from(words, 1);
  for (const struct command *command = commands; command < commands + COUNT_OF(commands); command++) {
    if (strcmp(command->name, words.items[0]) != 0) continue;
    if (args.count < command->least_args || (args.count > command->least_args && !command->takes_more)) {
      return refuse(err, "Invalid argument count %zu; usage: %s%s", args.count, command->name, command->usage);
    }
    return command->run(session, args, err);
  }
  return refuse(err, "Unknown command: %s", words.items[0]);
}

static void log_command(FILE *log, struct words words, double seconds, const char *outcome) {
  struct writer line = {0};
  for (size_t i = 0; i < words.count; i++) {
    write_printable(&line, words.items[i]);
    write_text(&line, " ");
  }
  write_text(&line, "(%.0f us): ", seconds * 1e6);
  write_printable(&line, outcome);
  if (!line.failed) fprintf(log, "%s\n", line.data);
  writer_free(&line);
}

// A message is one line, and starts with Kiln's own words, so that no name can pass for a marker.
static void answer(struct session *session, struct line_reader *reader) {
  FILE *log = session->service->log;
  double start = log ? clock_seconds() : 0;
  kiln_error err;
  struct words words = {0};
  kiln_status status = line_split(reader, &session->scratch, &words, &err);
  if (status == KILN_OK) status = dispatch(session, words, &err);
  if (status == KILN_OK) {
    variables_commit(&session->variables);
  } else {
    variables_roll_back(&session->variables);
    write_text(&session->reply, "%%%%%% FAILURE\n");
    write_printable(&session->reply, err.message);
    write_text(&session->reply, "\n");
  }
  if (log) log_command(log, words, clock_seconds() - start, status == KILN_OK ? "ok" : err.message);
}

// False, with errno set, on failure.
static bool send_reply(struct session *session) {
  static const char done[] = "%%% OK\n", no_memory[] = "%%% FAILURE\nout of memory\n%%% OK\n";
  struct writer *reply = &session->reply;
  write_bytes(reply, done, strlen(done));
  struct span text = reply->failed ? (struct span){no_memory, strlen(no_memory)} : writer_span(reply);
  if (!file_write_all(session->service->replies_fd, &text, 1)) return false;
  if (reply->failed || reply->capacity > KEPT_REPLY_BYTES) writer_free(reply);
  reply->size = 0;
  return true;
}

static kiln_status converse(struct session *session, struct line_reader *reader, kiln_error *err) {
  // Holding on to the first block spares each command an allocation.
  if (!arena_zeroed(&session->scratch, 1, 1)) return kiln_no_memory(err);
  struct arena mark = session->scratch;
  while (send_reply(session)) {
    arena_restore(&session->scratch, mark);
    if (!line_read(reader)) {
      errno = reader->error;
      return reader->error ? kiln_fail_errno(err, "cannot read commands") : KILN_OK;
    }
    answer(session, reader);
  }
  return errno == EPIPE ? KILN_OK : kiln_fail_errno(err, "cannot write replies");
}

kiln_status futhark_serve(const struct futhark_service *service, kiln_error *err) {
  size_t limit = service->memory_limit ? service->memory_limit : machine_memory() / 2;
  struct session session = {.service = service, .variables = {service->context, .limit = limit}};
  struct line_reader reader = {.fd = service->commands_fd};
  kiln_status status = converse(&session, &reader, err);
  variables_clear(&session.variables);
  writer_free(&session.profile.events);
  writer_free(&session.reply);
  arena_free(&session.scratch);
  writer_free(&reader.line);
  return status;
}
