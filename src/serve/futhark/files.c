// restore and store.
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/context.h"
#include "serve/futhark/session.h"
#include "values/futhark.h"
#include "values/futhark_store.h"

static bool is_open_as(const struct stat *file, int fd) {
  struct stat open_file;
  return fstat(fd, &open_file) == 0 && open_file.st_dev == file->st_dev && open_file.st_ino == file->st_ino;
}

// Values read from the commands, or written among the replies, would put the client out of step for good.
static kiln_status check_path(const struct session *session, const char *path, kiln_error *err) {
  struct stat file;
  bool is_taken = stat(path, &file) == 0 &&
                  (is_open_as(&file, session->service->commands_fd) || is_open_as(&file, session->service->replies_fd));
  return is_taken ? refuse(err, "Failed to open %s: it carries the commands or the replies", path) : KILN_OK;
}

static kiln_status restore_part(struct session *session, struct futhark_reader *reader, struct futhark_type type,
                                struct shared_value **part, kiln_error *err) {
  struct value described;
  size_t text_room = variables_room(&session->variables) / 2; // Text is converted, and then copied.
  TRY(futhark_describe(reader, type, text_room, &described, err));
  TRY(part_allocate(&session->variables, &described.tensor, part, err));
  return futhark_read(reader, &(*part)->value, err);
}

static kiln_status restore_all(struct session *session, struct futhark_reader *reader, const char *path,
                               struct words pairs, kiln_error *err) {
  for (size_t i = 0; i < pairs.count; i += 2) {
    struct type type;
    struct variable *variable;
    TRY(type_parse(session, pairs.items[i + 1], &type, err));
    TRY(variable_create(&session->variables, pairs.items[i], type.count, &variable, err));
    for (size_t k = 0; k < type.count; k++) {
      kiln_status status = restore_part(session, reader, type.parts[k], &variable->parts[k], err);
      if (status != KILN_OK) {
        return kiln_wrap(err, status, "Failed to restore variable %s from %s", variable->name, path);
      }
    }
  }
  if (futhark_input_peek(&reader->in) < 0) return KILN_OK;
  return refuse(err, "Expected EOF after reading %zu values from %s", pairs.count / 2, path);
}

kiln_status do_restore(struct session *session, struct words args, kiln_error *err) {
  const char *path = args.items[0];
  if (args.count % 2 == 0) return refuse(err, "Invalid argument count: %s has no type", args.items[args.count - 1]);
  TRY(check_path(session, path, err));
  int fd = TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (fd < 0) return kiln_fail_errno(err, "Failed to open %s", path);
  struct futhark_reader reader = {0};
  struct thread_pool *threads = session->service->context->builder.runtime->host.threads;
  kiln_status status = futhark_input_of_file(fd, threads, &reader.in, err);
  if (status == KILN_OK) status = restore_all(session, &reader, path, words_from(args, 1), err);
  errno = reader.in.error;
  if (reader.in.error) status = kiln_fail_errno(err, "Failed to read %s", path);
  futhark_reader_close(&reader);
  close(fd);
  return status;
}

kiln_status do_store(struct session *session, struct words args, kiln_error *err) {
  LIST(const struct value *) values = {0};
  for (size_t i = 1; i < args.count; i++) {
    struct variable *variable;
    TRY(variable_find(&session->variables, args.items[i], &variable, err));
    if (values.count + variable->count > MAX_WORDS) return refuse(err, "Too many values: the limit is %d", MAX_WORDS);
    for (size_t k = 0; k < variable->count; k++) {
      if (!LIST_PUSH(&session->scratch, &values, &variable->parts[k]->value)) return kiln_no_memory(err);
    }
  }
  TRY(check_path(session, args.items[0], err));
  return futhark_store(args.items[0], values.items, values.count, err);
}
