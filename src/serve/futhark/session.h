// What the commands share. A handler appends its lines to the reply and knows nothing of the framing.
#ifndef KILN_SERVE_FUTHARK_SESSION_H
#define KILN_SERVE_FUTHARK_SESSION_H

#include "serve/futhark/lines.h"
#include "serve/futhark/server.h"
#include "serve/futhark/variables.h"
#include "values/futhark_type.h"

struct profile {
  bool is_paused;
  struct writer events; // Of struct event.
  size_t dropped_events;
};

struct session {
  const struct futhark_service *service;
  struct variables variables;
  struct profile profile;
  struct arena scratch; // Emptied after each command.
  struct writer reply;
};

// `args` are the words after the command's name. If it fails, the variables that it created are removed.
typedef kiln_status handler(struct session *session, struct words args, kiln_error *err);

#define refuse(err, ...) kiln_fail(err, KILN_INVALID_ARGUMENT, __VA_ARGS__)

// ---- types.c ----

// A tensor's type if there is one part, and otherwise a tuple's.
struct type {
  struct futhark_type *parts;
  size_t count;
};

// What these give is in the scratch arena.
kiln_status type_parse(struct session *session, const char *name, struct type *out, kiln_error *err);
kiln_status array_type_parse(struct session *session, const char *name, struct futhark_type *out, kiln_error *err);
const char *variable_type_name(struct session *session, const struct variable *variable); // "?" if memory runs out.

static inline struct futhark_type port_carrier(const kiln_port *port) {
  return (struct futhark_type){futhark_carrier(port->dtype), port->rank};
}

static inline bool variable_is(const struct variable *variable, struct futhark_type type) {
  return variable->count == 1 && futhark_type_admits(type, &variable->parts[0]->value.tensor);
}

handler do_types, do_inputs, do_outputs, do_output, do_kind, do_type, do_fields, do_elemtype, do_rank;

// ---- calls.c ----

kiln_status entry_find(const struct session *session, const char *name, const struct futhark_entry **out,
                       kiln_error *err);
handler do_call;

// ---- files.c ----

handler do_restore, do_store;

// ---- parts.c ----

kiln_status array_find(struct session *session, const char *name, struct variable **out, kiln_error *err);
handler do_new, do_project, do_shape, do_index, do_new_array, do_set;

// ---- profile.c ----

// Keeps a call's steps for the next report.
void profile_record(struct profile *profile, const struct futhark_entry *entry, const kiln_step_profile *steps,
                    size_t count);
handler do_pause_profiling, do_unpause_profiling, do_report;

#endif
