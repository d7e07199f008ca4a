#include "base/file.h"
#include "cli/call.h"
#include "cli/load.h"
#include "cli/paths.h"
#include "cli/split.h"
#include "cli/summary.h"
#include "cli/text.h"
#include "values/npy.h"

struct result {
  const kiln_port *port;
  struct value value;
};

// The outputs that are not fake, then the inputs that were assigned to.
static struct result *list_results(const struct call *call, size_t *count) {
  const kiln_signature *signature = call->signature;
  struct result *results = CLI_NEW(struct result, signature->output_count + signature->input_count);
  *count = 0;
  for (size_t i = 0; i < signature->output_count; i++) {
    const kiln_port *port = &signature->outputs[i];
    if (!port->fake) results[(*count)++] = (struct result){port, value_at(port, &call->outputs[i])};
  }
  for (size_t i = 0; i < signature->input_count; i++) {
    const kiln_port *port = &signature->inputs[i];
    if (port->assigned) results[(*count)++] = (struct result){port, value_at(port, &call->inputs[i])};
  }
  return results;
}

static const char *heading_of(const struct result *result) {
  return format_text("%s: %s%s", printable(result->port->name), value_type(&result->value),
                     result->port->assigned ? " (assigned)" : "");
}

static kiln_status write_results(const struct call *call, const struct result *results, size_t count,
                                 const char *folder, kiln_error *err) {
  const char **paths = CLI_NEW(const char *, count);
  for (size_t i = 0; i < count; i++) paths[i] = results[i].port->name;
  make_safe_stems(paths, count);
  TRY(file_make_directories(folder, 0777, err));
  for (size_t i = 0; i < count; i++) {
    paths[i] = path_in(folder, paths[i], ".npy");
    TRY(check_spares(paths[i], &call->files, err));
  }
  for (size_t i = 0; i < count; i++) {
    TRY(npy_write(paths[i], &results[i].value, err));
    printf("%s -> %s\n", heading_of(&results[i]), printable(paths[i]));
  }
  return KILN_OK;
}

// `ranks` is NULL unless inputs are split.
static kiln_status call_and_report(struct call *call, struct ranks *ranks, const struct settings *settings,
                                   kiln_error *err) {
  if (!LIST_PUSH(&cli_arena, &call->files, settings->operands.items[0])) return kiln_no_memory(err);
  TRY(call_take_sizes(call, &settings->sizes, false, err));
  TRY(call_read_inputs(call, settings->operands.items + 1, settings->operands.count - 1, err));
  TRY(settings->random ? call_make_up_inputs(call, (uint64_t)settings->seed, err) : call_check_complete(call, err));
  TRY(ranks ? split_lead(ranks, call, settings, err) : call_run(call, err));

  size_t count;
  const struct result *results = list_results(call, &count);
  if (settings->output_dir) return write_results(call, results, count, settings->output_dir, err);
  for (size_t i = 0; i < count; i++) {
    puts(heading_of(&results[i]));
    print_summary(&results[i].value);
  }
  return KILN_OK;
}

static kiln_status load_and_report(kiln_context *context, struct ranks *ranks, const struct settings *settings,
                                   kiln_error *err) {
  kiln_module *module;
  TRY(load_with_progress(context, settings->operands.items[0], &settings->compile, &module, err));
  struct call call = call_create(context, module);
  kiln_status status = call_and_report(&call, ranks, settings, err);
  call_release(&call);
  kiln_module_release(module);
  return status;
}

static enum exit_status run(const struct settings *settings) {
  kiln_error err;
  struct ranks *ranks = NULL;
  kiln_context *context = NULL;
  kiln_context_options options = settings->context;
  kiln_status status = settings->split.count ? ranks_join(&ranks, &err) : KILN_OK;
  if (ranks) options.threads = ranks_threads(ranks, options.threads);
  if (status == KILN_OK) status = kiln_context_create(&options, &context, &err);
  if (status == KILN_OK && ranks && ranks_self(ranks)) {
    split_follow(ranks, context, settings);
  } else if (status == KILN_OK) {
    status = load_and_report(context, ranks, settings, &err);
  }
  kiln_context_release(context);
  enum exit_status outcome = conclude(status, &err);
  if (ranks) fflush(stdout); // Leaving waits for the other ranks.
  ranks_leave(ranks);
  return outcome;
}

const struct command run_command = {
    .name = "run",
    .synopsis = "MODEL [[NAME=]FILE...] [--random] [-o DIR]",
    .summary = "Run a model once, on tensor files or random inputs",
    .description =
        "Runs the model once. Each FILE is a .npy, .npz or Futhark value file, or - for\n"
        "standard input. NAME=FILE, and the named arrays of a .npz file, go to the input\n"
        "of that name. The other arrays go to the remaining inputs, in order.\n\n"
        "With -o, writes each output, and each input that the model assigns to, to\n"
        "DIR/<name>.npy. Without it, prints a summary of them.\n\n"
        "Under mpirun, --split shares the rows of some inputs among the ranks.",
    .options = {OPTION_OUTPUT, OPTION_RANDOM, OPTION_SEED, OPTION_SIZE, OPTION_SPLIT, OPTION_THREADS, OPTION_DEVICE,
                OPTION_TARGET, OPTION_UNFUSED, OPTION_TUNE, OPTION_TUNE_SECONDS},
    .first_operand = "MODEL",
    .takes_more_operands = true,
    .run = run,
};
