// What the commands share: their table rows, their options and their exit statuses.
#ifndef KILN_CLI_CLI_H
#define KILN_CLI_CLI_H

#include <stdio.h>

#include "base/arena.h"
#include "kiln/kiln.h"
#include "serve/net/options.h"

enum exit_status { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

struct named_size {
  const char *name;
  int64_t size;
};

typedef LIST(const char *) string_list;
typedef LIST(int64_t) number_list;
typedef LIST(struct named_size) size_list;
typedef LIST(number_list) prompt_list;

// The command line, parsed. Zero is the default of each option.
struct settings {
  const struct command *command;
  string_list operands, input_files, split;
  size_list sizes;
  kiln_context_options context;
  kiln_compile_options compile;
  const char *device, *output_dir, *trace_path;
  const char *parameter, *tuning_path, *ignored;
  bool log, profile, print_parameters;
  size_t memory_bytes;
  struct net_options net;
  const char *token_path;
  bool model_control;
  const char *port_file;
  number_list ports, seeds; // One for each rank.
  double session_seconds;
  prompt_list prompts;
  number_list stop_tokens;
  kiln_request request;
  bool has_temperature;
  kiln_queue_options queue;
  int64_t slots, prefill_chunk;
  bool kv_signals, follow, ignore_stop;
  int64_t seed;
  double seconds;
  bool help, random, json, compile_only, dot, llvm, assembly;
};

enum option_id {
  OPTION_NONE,
  OPTION_ASM,
  OPTION_COMPILE_ONLY,
  OPTION_DEVICE,
  OPTION_DOT,
  OPTION_HELP,
  OPTION_INPUT,
  OPTION_JOBS,
  OPTION_JSON,
  OPTION_LLVM,
  OPTION_MEMORY,
  OPTION_OUTPUT,
  OPTION_RANDOM,
  OPTION_SECONDS,
  OPTION_SEED,
  OPTION_SIZE,
  OPTION_SPLIT,
  OPTION_TARGET,
  OPTION_THREADS,
  OPTION_TIMEOUT,
  OPTION_TRACE,
  OPTION_TUNE,
  OPTION_TUNE_SECONDS,
  OPTION_UNFUSED,
  // Those of the network server.
  OPTION_GRACE,
  OPTION_GRPC,
  OPTION_HTTP,
  OPTION_INSECURE,
  OPTION_MAX_REQUEST,
  OPTION_PORT_FILE,
  OPTION_PORTS,
  OPTION_SEEDS,
  OPTION_SESSION_TIMEOUT,
  OPTION_MODEL_CONTROL,
  OPTION_STALL,
  OPTION_TLS_CERT,
  OPTION_TLS_KEY,
  OPTION_TOKEN_FILE,
  // Those of generation and its queues.
  OPTION_ANY_OWNER,
  OPTION_EACH_RANK,
  OPTION_FOLLOW,
  OPTION_IGNORE_STOP,
  OPTION_KEY,
  OPTION_KEY_PATH,
  OPTION_KV_SIGNALS,
  OPTION_MAX_TOKENS,
  OPTION_PREFILL_CHUNK,
  OPTION_PROMPT_IDS,
  OPTION_QUEUE,
  OPTION_QUEUE_MODE,
  OPTION_QUEUE_TIMEOUT,
  OPTION_RANK,
  OPTION_SLOTS,
  OPTION_STOP_IDS,
  OPTION_TEMPERATURE,
  OPTION_TOP_K,
  OPTION_TOP_P,
  // Those of a Futhark server executable.
  OPTION_CACHE_FILE,
  OPTION_DEBUGGING,
  OPTION_DEFAULT_GRID_SIZE,
  OPTION_DEFAULT_GROUP_SIZE,
  OPTION_DEFAULT_NUM_GROUPS,
  OPTION_DEFAULT_REG_TILE_SIZE,
  OPTION_DEFAULT_THREAD_BLOCK_SIZE,
  OPTION_DEFAULT_THRESHOLD,
  OPTION_DEFAULT_TILE_SIZE,
  OPTION_FUTHARK_DEVICE,
  OPTION_LOG,
  OPTION_NUM_THREADS,
  OPTION_PARAM,
  OPTION_PRINT_PARAMS,
  OPTION_PROFILE,
  OPTION_TUNING,
  OPTION_COUNT
};

struct command {
  const char *name, *synopsis, *summary, *description;
  enum option_id options[OPTION_COUNT]; // In the order of the help. Every command takes --help too.
  const char *first_operand;            // What it is, for when it is missing. NULL if it may be.
  bool takes_more_operands;
  void (*respell)(int *argc, char **argv); // If not NULL, first rewrites what getopt_long() could not read.
  enum exit_status (*run)(const struct settings *settings);
};

extern const struct command run_command, bench_command, explain_command, build_command, build_server_command,
    cache_command, futhark_server_command, generate_command, queue_command, serve_command;

// argv[0] is the command's name.
enum exit_status options_parse(const struct command *command, int argc, char **argv, struct settings *out);
// Reads a queue's id into a kiln_queue_options.
kiln_status parse_queue_id(const char *text, void *field, kiln_error *err);
void options_print_help(const struct command *command);
// Says what is wrong and how the command is used. Returns EXIT_USAGE.
enum exit_status usage_error(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);
// Says what went wrong, unless `status` is KILN_OK.
enum exit_status conclude(kiln_status status, const kiln_error *err);

#endif
