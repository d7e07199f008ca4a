#include "serve/futhark/variables.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum { PART_OVERHEAD = 512, VARIABLE_OVERHEAD = 64 }; // With what the pool, the tree and malloc() add.

size_t variables_room(const struct variables *all) { return all->limit - all->bytes - all->overhead; }

kiln_status variables_check_room(const struct variables *all, size_t count, double bytes, kiln_error *err) {
  if (bytes + (double)count * PART_OVERHEAD <= (double)variables_room(all)) return KILN_OK;
  return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "%.0f more bytes would pass the memory limit of %zu MiB", bytes,
                   all->limit >> 20);
}

static size_t variable_overhead(const char *name, size_t count) {
  return VARIABLE_OVERHEAD + sizeof(struct variable) + count * sizeof(struct shared_value *) + strlen(name);
}

// The tree's keys are variables, and so pointers to names.
static int compare_names(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

kiln_status variable_find(const struct variables *all, const char *name, struct variable **out, kiln_error *err) {
  struct variable **node = tfind(&name, &all->tree, compare_names);
  if (!node) return kiln_fail(err, KILN_NOT_FOUND, "Unknown variable: %s", name);
  *out = *node;
  return KILN_OK;
}

kiln_status variable_create(struct variables *all, const char *name, size_t count, struct variable **out,
                            kiln_error *err) {
  TRY(variables_check_room(all, 0, (double)variable_overhead(name, count), err));
  size_t name_at = sizeof(struct variable) + count * sizeof(struct shared_value *), name_size = strlen(name) + 1;
  struct variable *variable = calloc(1, name_at + name_size);
  if (!variable) return kiln_no_memory(err);
  variable->name = memcpy((char *)variable + name_at, name, name_size);
  variable->count = count;
  struct variable **node = tsearch(variable, &all->tree, compare_names);
  if (!node || *node != variable) {
    free(variable);
    return node ? kiln_fail(err, KILN_INVALID_ARGUMENT, "Variable already exists: %s", name) : kiln_no_memory(err);
  }
  all->overhead += variable_overhead(name, count);
  variable->previous_new = all->last_new;
  *out = all->last_new = variable;
  return KILN_OK;
}

static void part_release(struct variables *all, struct shared_value *part) {
  if (!part || --part->references) return;
  all->bytes -= value_bytes(&part->value);
  all->overhead -= PART_OVERHEAD;
  kiln_buffer_release(part->value.tensor.data);
  free(part);
}

void variable_free(struct variables *all, struct variable *variable) {
  tdelete(variable, &all->tree, compare_names);
  all->overhead -= variable_overhead(variable->name, variable->count);
  for (size_t i = 0; i < variable->count; i++) part_release(all, variable->parts[i]);
  free(variable);
}

void variables_commit(struct variables *all) { all->last_new = NULL; }

void variables_roll_back(struct variables *all) {
  for (struct variable *variable; (variable = all->last_new);) {
    all->last_new = variable->previous_new;
    variable_free(all, variable);
  }
}

void variables_clear(struct variables *all) {
  while (all->tree) variable_free(all, *(struct variable **)all->tree); // The root is a node like any other.
}

kiln_status part_adopt(struct variables *all, const kiln_tensor *tensor, struct shared_value **part, kiln_error *err) {
  *part = malloc(sizeof **part);
  if (!*part) {
    kiln_buffer_release(tensor->data);
    return kiln_no_memory(err);
  }
  **part = (struct shared_value){1, {.tensor = *tensor}};
  all->bytes += value_bytes(&(*part)->value);
  all->overhead += PART_OVERHEAD;
  if (all->bytes > all->peak_bytes) all->peak_bytes = all->bytes;
  return KILN_OK;
}

kiln_status part_allocate(struct variables *all, const kiln_tensor *like, struct shared_value **part, kiln_error *err) {
  struct value value = {.tensor = *like};
  if (!value_size_fits(&value)) return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "The array's sizes are too large");
  TRY(variables_check_room(all, 1, (double)value_bytes(&value), err));
  value.tensor.data = kiln_buffer_allocate(all->context, value_bytes(&value));
  return value.tensor.data ? part_adopt(all, &value.tensor, part, err) : kiln_no_memory(err);
}

struct shared_value *part_share(struct shared_value *part) {
  part->references++;
  return part;
}

kiln_status part_unshare(struct variables *all, struct shared_value **part, kiln_error *err) {
  if ((*part)->references == 1) return KILN_OK;
  const struct value *old = &(*part)->value;
  struct shared_value *copy;
  TRY(part_allocate(all, &old->tensor, &copy, err));
  if (value_bytes(old)) memcpy(copy->value.tensor.data, old->tensor.data, value_bytes(old));
  (*part)->references--;
  *part = copy;
  return KILN_OK;
}
