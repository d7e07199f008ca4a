// Named values. A value is one tensor, or a tuple of any other number of them.
//
// Variables behave as if each had its own copy. In fact they share tensors, and whatever writes to one unshares it
// first.
#ifndef KILN_SERVE_FUTHARK_VARIABLES_H
#define KILN_SERVE_FUTHARK_VARIABLES_H

#include "kiln/module.h"
#include "values/value.h"

struct shared_value {
  size_t references;
  struct value value; // With pooled data. Never bfloat16.
};

struct variable {
  char *name;
  struct variable *previous_new; // Among those that are not committed.
  size_t count;
  struct shared_value *parts[]; // NULL until given.
};

// Set `context` and `limit`, and zero the rest.
struct variables {
  kiln_context *context;
  size_t limit;             // On `bytes` and `overhead` together.
  size_t bytes, peak_bytes; // Of elements.
  size_t overhead;          // Of names and bookkeeping, roughly.
  void *tree;
  struct variable *last_new;
};

size_t variables_room(const struct variables *all);
// Whether `count` more tensors, of `bytes` in all, stay within the limit. A double cannot overflow.
kiln_status variables_check_room(const struct variables *all, size_t count, double bytes, kiln_error *err);

kiln_status variable_find(const struct variables *all, const char *name, struct variable **out, kiln_error *err);
// The caller gives it its parts. It lasts only if the command is committed.
kiln_status variable_create(struct variables *all, const char *name, size_t count, struct variable **out,
                            kiln_error *err);
void variable_free(struct variables *all, struct variable *variable);

// One of these ends each command.
void variables_commit(struct variables *all);
void variables_roll_back(struct variables *all);

void variables_clear(struct variables *all);

// Makes a part from a tensor's pooled data, which it takes over even on failure. The caller has checked for room.
kiln_status part_adopt(struct variables *all, const kiln_tensor *tensor, struct shared_value **part, kiln_error *err);
// Makes a part of that type and shape, with elements yet to be written.
kiln_status part_allocate(struct variables *all, const kiln_tensor *like, struct shared_value **part, kiln_error *err);
struct shared_value *part_share(struct shared_value *part);
// After this no other variable sees writes to *part.
kiln_status part_unshare(struct variables *all, struct shared_value **part, kiln_error *err);

#endif
