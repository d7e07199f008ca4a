#include <string.h>
#include <unistd.h>

#include "base/table.h"
#include "cli/call.h"
#include "cli/terminal.h"
#include "cli/text.h"
#include "values/value_file.h"

enum { NAMES_SHOWN = 8 };

struct input_file {
  const char *path;
  const kiln_port *port; // For NAME=FILE.
  struct value_file values;
  struct table members; // Entries by name.
};

static const kiln_port *find_input(const kiln_signature *signature, const char *name, size_t length) {
  for (size_t i = 0; i < signature->input_count; i++) {
    const kiln_port *port = &signature->inputs[i];
    if (strncmp(port->name, name, length) == 0 && !port->name[length]) return port;
  }
  return NULL;
}

static const char *list_inputs(const struct call *call, bool only_missing) {
  struct writer out = {0};
  for (size_t i = 0; i < call->signature->input_count; i++) {
    const kiln_port *port = &call->signature->inputs[i];
    if (only_missing && call->sources[i]) continue;
    write_text(&out, "%s'%s' (%s)", out.size ? ", " : "", port->name, port_type(port));
  }
  return out.size ? text_of(&out) : "none";
}

// Both names and paths may hold '='.
static kiln_status split_argument(const struct call *call, const char *argument, struct input_file *file,
                                  kiln_error *err) {
  file->path = argument;
  for (const char *equals = strchr(argument, '='); equals; equals = strchr(equals + 1, '=')) {
    const kiln_port *port = find_input(call->signature, argument, (size_t)(equals - argument));
    if (port) *file = (struct input_file){.path = equals + 1, .port = port};
  }
  if (strcmp(file->path, "-") == 0) file->path = "/dev/stdin";
  if (file->port || !strchr(argument, '=') || access(argument, F_OK) == 0) return KILN_OK;
  return kiln_fail(err, KILN_NOT_FOUND, "no input is named '%.*s', and no file '%s'; the inputs are %s",
                   (int)strcspn(argument, "="), argument, argument, list_inputs(call, false));
}

static kiln_status open_argument(struct call *call, const char *argument, struct input_file *file, kiln_error *err) {
  TRY(split_argument(call, argument, file, err));
  TRY(value_file_open(file->path, &file->values, err));
  for (size_t i = 0; i < file->values.entries.count; i++) {
    struct value_entry *entry = &file->values.entries.items[i];
    if (entry->name && !table_put(&file->members, &cli_arena, entry->name, strlen(entry->name), entry)) {
      return kiln_no_memory(err);
    }
  }
  return LIST_PUSH(&cli_arena, &call->files, file->path) ? KILN_OK : kiln_no_memory(err);
}

static const struct value_entry *find_member(const struct input_file *file, const char *name) {
  return table_get(&file->members, name, strlen(name));
}

static kiln_status read_entry(struct call *call, const kiln_port *port, struct input_file *file,
                              const struct value_entry *entry, kiln_error *err) {
  size_t input = (size_t)(port - call->signature->inputs);
  const char *source = entry->name ? format_text("%s['%s']", file->path, entry->name) : file->path;
  if (call->sources[input]) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "input '%s' is given twice, by %s and by %s", port->name,
                     call->sources[input], source);
  }
  file->values.wanted_dtype = port->dtype;
  file->values.wanted_rank = port->rank;
  struct value value;
  kiln_status status = value_file_describe(&file->values, entry, &value, err);
  if (status == KILN_OK) status = call_allocate_input(call, input, &value, source, err);
  if (status == KILN_OK) status = value_file_read(&file->values, entry, call->inputs[input].data, err);
  return status == KILN_OK ? KILN_OK : kiln_wrap(err, status, "%s", source);
}

// numpy.savez() calls the arrays that have no name arr_0, arr_1 and so on.
static const struct value_entry *unnamed_entry(const struct input_file *file, size_t index) {
  if (index >= file->values.entries.count) return NULL;
  const struct value_entry *entry = &file->values.entries.items[index];
  return entry->name ? find_member(file, format_text("arr_%zu", index)) : entry;
}

static bool is_input(const struct call *call, const char *name) {
  return name && find_input(call->signature, name, strlen(name));
}

static kiln_status read_named(struct call *call, struct input_file *file, kiln_error *err) {
  const struct value_entry *entries = file->values.entries.items;
  size_t count = file->values.entries.count;
  if (file->port) {
    const struct value_entry *entry = count == 1 ? entries : find_member(file, file->port->name);
    if (entry) return read_entry(call, file->port, file, entry, err);
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s: holds %s, and none is named '%s'", file->path,
                     format_count(count, "array"), file->port->name);
  }
  for (size_t i = 0; i < count; i++) {
    if (!is_input(call, entries[i].name)) continue;
    TRY(read_entry(call, find_input(call->signature, entries[i].name, strlen(entries[i].name)), file, &entries[i],
                   err));
  }
  return KILN_OK;
}

static kiln_status read_unnamed(struct call *call, struct input_file *file, bool *used, kiln_error *err) {
  size_t input = 0;
  const struct value_entry *entry;
  for (size_t i = 0; (entry = unnamed_entry(file, i)); i++) {
    if (is_input(call, entry->name)) continue;
    while (input < call->signature->input_count && call->sources[input]) input++;
    if (input == call->signature->input_count) {
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s: too many arrays: the model takes %s", file->path,
                       format_count(input, "input"));
    }
    TRY(read_entry(call, &call->signature->inputs[input], file, entry, err));
    used[entry - file->values.entries.items] = true;
  }
  return KILN_OK;
}

// An archive may hold more than the inputs, but a misspelt name must not pass in silence.
static kiln_status read_rest(struct call *call, struct input_file *file, kiln_error *err) {
  size_t count = file->values.entries.count, unused = 0;
  if (!count) return KILN_OK;
  bool *used = CLI_NEW(bool, count);
  TRY(read_unnamed(call, file, used, err));
  struct writer names = {0};
  for (size_t i = 0; i < count; i++) {
    const char *name = file->values.entries.items[i].name;
    if (used[i] || is_input(call, name) || unused++ > NAMES_SHOWN) continue;
    write_text(&names, "%s%s", unused > 1 ? ", " : "", unused > NAMES_SHOWN ? "..." : format_text("'%s'", name));
  }
  if (unused == count) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s: no array is named after an input: it holds %s; the inputs are %s",
                     file->path, text_of(&names), list_inputs(call, false));
  }
  if (unused) say("%s: ignoring what is not an input: %s", file->path, text_of(&names));
  return KILN_OK;
}

static kiln_status read_files(struct call *call, const char *const *arguments, struct input_file *files, size_t count,
                              kiln_error *err) {
  for (size_t i = 0; i < count; i++) {
    TRY(open_argument(call, arguments[i], &files[i], err));
    TRY(read_named(call, &files[i], err));
  }
  for (size_t i = 0; i < count; i++) {
    if (!files[i].port) TRY(read_rest(call, &files[i], err));
  }
  return KILN_OK;
}

kiln_status call_read_inputs(struct call *call, const char *const *arguments, size_t count, kiln_error *err) {
  struct input_file *files = CLI_NEW(struct input_file, count);
  kiln_status status = read_files(call, arguments, files, count, err);
  for (size_t i = 0; i < count; i++) value_file_close(&files[i].values);
  return status;
}

kiln_status call_check_complete(const struct call *call, kiln_error *err) {
  for (size_t i = 0; i < call->signature->input_count; i++) {
    if (call->sources[i]) continue;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "missing inputs; give a file for each, or --random: %s",
                     list_inputs(call, true));
  }
  return KILN_OK;
}
