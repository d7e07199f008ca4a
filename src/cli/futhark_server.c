#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/load.h"
#include "cli/paths.h"
#include "cli/text.h"
#include "serve/futhark/server.h"

static const char *safe_name(const char *name) {
  make_safe_stems(&name, 1);
  return name;
}

// An operand is MODEL or NAME=MODEL. Paths may hold '=' too.
static const char *split_operand(const char *operand, const char **name) {
  const char *equals = strchr(operand, '=');
  *name = equals ? format_text("%.*s", (int)(equals - operand), operand) : NULL;
  if (*name && strcmp(safe_name(*name), *name) == 0 && access(operand, F_OK) != 0) return equals + 1;
  *name = safe_name(path_stem(operand));
  return operand;
}

static kiln_status refuse_parameter(const char *assignment, kiln_error *err) {
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "unknown tuning parameter '%.*s': Kiln has none; see --tune",
                   (int)strcspn(assignment, "=\r\n"), assignment);
}

// Any line but a blank one or a comment sets a parameter.
static kiln_status check_tuning_file(const char *path, kiln_error *err) {
  struct file_contents contents;
  TRY(file_read(path, 1 << 20, &contents, err));
  const char *at = contents.bytes.data;
  at += byte_order_mark_size(at);
  while (at += strspn(at, " \t\r\n"), strncmp(at, "--", 2) == 0) at += strcspn(at, "\n");
  kiln_status status = *at ? refuse_parameter(at, err) : KILN_OK;
  file_release(&contents);
  return status == KILN_OK ? KILN_OK : kiln_wrap(err, status, "%s", path);
}

static kiln_status load_and_serve(const struct settings *settings, struct futhark_entry *entries, const char **paths,
                                  kiln_error *err) {
  if (settings->parameter) return refuse_parameter(settings->parameter, err);
  if (settings->tuning_path) TRY(check_tuning_file(settings->tuning_path, err));
  struct futhark_service service = {.entries = entries,
                                    .entry_count = settings->operands.count,
                                    .commands_fd = STDIN_FILENO,
                                    .replies_fd = STDOUT_FILENO,
                                    .memory_limit = settings->memory_bytes,
                                    .profile = settings->profile,
                                    .log = settings->log ? stderr : NULL};
  kiln_module **modules = CLI_NEW(kiln_module *, service.entry_count);
  kiln_status status = kiln_context_create(&settings->context, &service.context, err);
  for (size_t i = 0; status == KILN_OK && i < service.entry_count; i++) {
    status = load_with_progress(service.context, paths[i], &settings->compile, &modules[i], err);
    entries[i].module = modules[i];
  }
  if (status == KILN_OK) status = futhark_serve(&service, err);
  for (size_t i = 0; i < service.entry_count; i++) kiln_module_release(modules[i]);
  kiln_context_release(service.context);
  return status;
}

static enum exit_status run(const struct settings *settings) {
  if (settings->print_parameters) return EXIT_OK;
  size_t count = settings->operands.count;
  struct futhark_entry *entries = CLI_NEW(struct futhark_entry, count);
  const char **paths = CLI_NEW(const char *, count);
  for (size_t i = 0; i < count; i++) {
    paths[i] = split_operand(settings->operands.items[i], &entries[i].name);
    for (size_t k = 0; k < i; k++) {
      if (strcmp(entries[k].name, entries[i].name) != 0) continue;
      return usage_error(settings->command, "%s and %s would both be the entry point '%s'; name one with NAME=MODEL",
                         paths[k], paths[i], entries[i].name);
    }
  }
  kiln_error err;
  return conclude(load_and_serve(settings, entries, paths, &err), &err);
}

const struct command futhark_server_command = {
    .name = "futhark-server",
    .synopsis = "[NAME=]MODEL...",
    .summary = "Serve models over Futhark's protocol, on stdin and stdout",
    .description =
        "Reads commands of Futhark's server protocol, one to a line, until its input ends.\n"
        "Each model is an entry point, named NAME or else after its file.\n\n"
        "Futhark's --cache-file, --device and --default-* options are accepted and ignored.",
    .options = {OPTION_PROFILE,
                OPTION_LOG,
                OPTION_DEBUGGING,
                OPTION_MEMORY,
                OPTION_THREADS,
                OPTION_NUM_THREADS,
                OPTION_TARGET,
                OPTION_UNFUSED,
                OPTION_TUNE,
                OPTION_TUNE_SECONDS,
                OPTION_PRINT_PARAMS,
                OPTION_PARAM,
                OPTION_TUNING,
                OPTION_CACHE_FILE,
                OPTION_FUTHARK_DEVICE,
                OPTION_DEFAULT_THRESHOLD,
                OPTION_DEFAULT_THREAD_BLOCK_SIZE,
                OPTION_DEFAULT_GRID_SIZE,
                OPTION_DEFAULT_GROUP_SIZE,
                OPTION_DEFAULT_NUM_GROUPS,
                OPTION_DEFAULT_TILE_SIZE,
                OPTION_DEFAULT_REG_TILE_SIZE},
    .first_operand = "MODEL",
    .takes_more_operands = true,
    .run = run,
};
