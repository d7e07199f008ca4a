#include "api/held_model.h"

#include "runtime/module_file.h"

static size_t size_limit(struct span head) { return module_file_begins(head) ? SIZE_MAX : import_size_limit(head); }
static size_t no_limit(struct span head) { return (void)head, SIZE_MAX; }

// A module's bytes are in use for as long as it is, and its file may be overwritten meanwhile.
static bool is_read_only_while_loading(struct span head) { return !module_file_begins(head); }

static struct file_contents *add_file(struct held_model *held, const char *path) {
  struct held_file file = {.path = path ? arena_string(&held->arena, path) : NULL};
  if ((path && !file.path) || !LIST_PUSH(&held->arena, &held->files, file)) return NULL;
  return &held->files.items[held->files.count - 1].contents;
}

static void point_at_files(struct held_model *held) {
  held->model.bytes = held->files.items[0].contents.bytes;
  for (size_t i = 1; i < held->files.count; i++) held->model.files[i - 1].bytes = held->files.items[i].contents.bytes;
}

kiln_status held_model_open(struct held_model *held, const char *path, kiln_error *err) {
  *held = (struct held_model){0};
  struct file_contents *contents = add_file(held, path);
  if (!contents) return kiln_no_memory(err);
  TRY(file_view(path, size_limit, is_read_only_while_loading, contents, err));
  point_at_files(held);
  return KILN_OK;
}

kiln_status held_model_of_bytes(struct held_model *held, struct span bytes, kiln_error *err) {
  *held = (struct held_model){0};
  if (module_file_begins(bytes)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "a .kiln module holds native code, so it is loaded only from a file");
  }
  if (bytes.size > size_limit(bytes)) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the model has %zu bytes; the limit is %zu MiB", bytes.size,
                     size_limit(bytes) >> 20);
  }
  struct file_contents *contents = add_file(held, NULL);
  if (!contents) return kiln_no_memory(err);
  contents->bytes = bytes.size ? bytes : (struct span){"", 0};
  point_at_files(held);
  return KILN_OK;
}

void held_model_close(struct held_model *held) {
  for (size_t i = 0; i < held->files.count; i++) file_release(&held->files.items[i].contents);
  arena_free(&held->arena);
  *held = (struct held_model){0};
}

kiln_status held_model_open_data(struct held_model *held, kiln_error *err) {
  TRY(import_external_files(&held->model, held->files.items[0].path, &held->arena, err));
  for (size_t i = 0; i < held->model.file_count; i++) {
    const char *path = held->model.files[i].path;
    struct file_contents *contents = add_file(held, path);
    if (!contents) return kiln_no_memory(err);
    TRY(file_view(path, no_limit, is_read_only_while_loading, contents, err));
  }
  point_at_files(held);
  return KILN_OK;
}

kiln_status held_model_detach(struct held_model *held, kiln_error *err) {
  for (struct held_file *file = held->files.items; file < held->files.items + held->files.count; file++) {
    struct held_file before = *file;
    if (!file_detach(&file->contents)) return kiln_no_memory(err);
    TRY(check_files_unchanged(&before, 1, err));
  }
  point_at_files(held);
  return KILN_OK;
}

struct key held_model_key(const struct held_model *held, struct thread_pool *threads) {
  struct key_maker maker = key_begin(held->model.rewrite ? held->model.rewrite->name : "files");
  for (size_t i = 0; i < held->files.count; i++) key_add_contents(&maker, &held->files.items[i].contents, threads);
  return key_end(&maker, ENTRY_MODULE);
}
