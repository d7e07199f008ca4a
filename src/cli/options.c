#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/target.h"
#include "cli/cli.h"
#include "cli/terminal.h"
#include "cli/text.h"

enum { MAX_THREADS = 1024 };

// ---- Each parser stores into a field of struct settings ----

typedef kiln_status parser(const char *text, void *field, kiln_error *err);

static kiln_status expected(const char *what, const char *text, kiln_error *err) {
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected %s, got '%s'", what, text);
}

static kiln_status parse_text(const char *text, void *field, kiln_error *err) {
  (void)err;
  *(const char **)field = text;
  return KILN_OK;
}

static kiln_status parse_path(const char *text, void *field, kiln_error *err) {
  *(const char **)field = text;
  return *text ? KILN_OK : expected("a path", text, err);
}

static kiln_status parse_paths(const char *text, void *field, kiln_error *err) {
  return LIST_PUSH(&cli_arena, (string_list *)field, text) ? KILN_OK : kiln_no_memory(err);
}

static kiln_status parse_natural(const char *text, void *field, kiln_error *err) {
  return parse_natural_number(text, field) ? KILN_OK : expected("a whole number", text, err);
}

static kiln_status parse_naturals(const char *text, void *field, kiln_error *err) {
  for (char *rest = format_text("%s", text); rest;) {
    int64_t number;
    TRY(parse_natural(strsep(&rest, ","), &number, err));
    if (!LIST_PUSH(&cli_arena, (number_list *)field, number)) return kiln_no_memory(err);
  }
  return KILN_OK;
}

static kiln_status parse_threads(const char *text, void *field, kiln_error *err) {
  int64_t count;
  if (parse_natural(text, &count, err) != KILN_OK || count < 1 || count > MAX_THREADS) {
    return expected(format_text("a number from 1 to %d", MAX_THREADS), text, err);
  }
  *(int *)field = (int)count;
  return KILN_OK;
}

static kiln_status parse_threads_or_zero(const char *text, void *field, kiln_error *err) {
  *(int *)field = 0;
  return strcmp(text, "0") == 0 ? KILN_OK : parse_threads(text, field, err);
}

static kiln_status parse_mebibytes(const char *text, void *field, kiln_error *err) {
  int64_t count;
  if (parse_natural(text, &count, err) != KILN_OK || count < 1 || count > INT32_MAX) {
    return expected("a positive number of MiB", text, err);
  }
  *(size_t *)field = (size_t)count << 20;
  return KILN_OK;
}

static kiln_status parse_seconds(const char *text, void *field, kiln_error *err) {
  char *end;
  double seconds = strtod(text, &end);
  *(double *)field = seconds;
  return !*end && isfinite(seconds) && seconds > 0 ? KILN_OK : expected("a positive number of seconds", text, err);
}

static kiln_status parse_size(const char *text, void *field, kiln_error *err) {
  const char *equals = strrchr(text, '=');
  if (!equals || equals == text) return expected("NAME=N", text, err);
  struct named_size size = {format_text("%.*s", (int)(equals - text), text), 0};
  TRY(parse_natural(equals + 1, &size.size, err));
  return LIST_PUSH(&cli_arena, (size_list *)field, size) ? KILN_OK : kiln_no_memory(err);
}

static kiln_status parse_target(const char *text, void *field, kiln_error *err) {
  const struct target *target;
  *(const char **)field = text;
  return target_find(text, &target, err);
}

static kiln_status parse_positive(const char *text, void *field, kiln_error *err) {
  bool sound = parse_natural(text, field, err) == KILN_OK && *(int64_t *)field > 0;
  return sound ? KILN_OK : expected("a positive whole number", text, err);
}

static kiln_status parse_real(const char *text, void *field, kiln_error *err) {
  char *end;
  double number = *(double *)field = strtod(text, &end);
  return end != text && !*end && isfinite(number) && number >= 0 ? KILN_OK : expected("a number, 0 or more", text, err);
}

static kiln_status parse_temperature(const char *text, void *field, kiln_error *err) {
  struct settings *settings = field;
  settings->has_temperature = true;
  return parse_real(text, &settings->request.temperature, err);
}

static kiln_status parse_share(const char *text, void *field, kiln_error *err) {
  bool sound = parse_real(text, field, err) == KILN_OK && *(double *)field > 0 && *(double *)field <= 1;
  return sound ? KILN_OK : expected("a number above 0, and at most 1", text, err);
}

// Also as JSON has them, so that one command's output can be another's prompt.
static kiln_status parse_tokens(const char *text, void *field, kiln_error *err) {
  static const char spaces[] = " \t\r\n";
  const char *at = text + strspn(text, spaces);
  bool bracketed = *at == '[';
  for (at += bracketed;; at++) {
    at += strspn(at, spaces);
    char *end;
    errno = 0;
    int64_t token = strtoll(at, &end, 10);
    if (!isdigit((unsigned char)*at) || errno) return expected("token ids, such as 1,2,3", text, err);
    if (!LIST_PUSH(&cli_arena, (number_list *)field, token)) return kiln_no_memory(err);
    at = end + strspn(end, spaces);
    if (*at != ',') break;
  }
  bool ends = bracketed ? *at == ']' && !at[1 + strspn(at + 1, spaces)] : !*at;
  return ends ? KILN_OK : expected("token ids, such as 1,2,3", text, err);
}

static kiln_status parse_prompt(const char *text, void *field, kiln_error *err) {
  number_list prompt = {0};
  TRY(parse_tokens(text, &prompt, err));
  return LIST_PUSH(&cli_arena, (prompt_list *)field, prompt) ? KILN_OK : kiln_no_memory(err);
}

static bool read_in_base(const char *text, int base, uint32_t most, void *out) {
  char *end;
  unsigned long long number = strtoull(text, &end, base);
  *(uint32_t *)out = (uint32_t)number;
  return isdigit((unsigned char)*text) && !*end && number <= most;
}

static kiln_status parse_word(const char *text, void *field, kiln_error *err) {
  return read_in_base(text, 10, INT32_MAX, field) ? KILN_OK : expected("a whole number below 2^31", text, err);
}

kiln_status parse_queue_id(const char *text, void *field, kiln_error *err) {
  kiln_queue_options *queue = field;
  queue->has_id = true;
  return parse_word(text, &queue->id, err);
}

static kiln_status parse_key(const char *text, void *field, kiln_error *err) {
  kiln_queue_options *queue = field;
  queue->keying = strcmp(text, "ftok") == 0   ? KILN_KEY_FTOK
                  : strcmp(text, "wide") == 0 ? KILN_KEY_WIDE
                                              : KILN_KEY_GIVEN;
  if (queue->keying != KILN_KEY_GIVEN || read_in_base(text, 0, UINT32_MAX, &queue->key)) return KILN_OK;
  return expected("'ftok', 'wide' or a number of 32 bits", text, err);
}

static kiln_status parse_mode(const char *text, void *field, kiln_error *err) {
  bool sound = read_in_base(text, 8, 0777, field) && *(unsigned *)field;
  return sound ? KILN_OK : expected("an octal mode, such as 660", text, err);
}

#define FIELD(name) offsetof(struct settings, name)
// Accepted for the sake of other programs' clients, and left out of the help.
#define IGNORED(name, letter) {name, letter, "VALUE", parse_text, FIELD(ignored), NULL}

// An option with no argument has no parser, and sets a bool.
static const struct option_row {
  const char *name;
  char letter;
  const char *argument;
  parser *parse;
  size_t field;
  const char *help;
} rows[OPTION_COUNT] = {
    [OPTION_ASM] = {"asm", 0, NULL, NULL, FIELD(assembly), "Print the assembly"},
    [OPTION_COMPILE_ONLY] = {"compile-only", 0, NULL, NULL, FIELD(compile_only), "Time compiling and loading alone"},
    [OPTION_DEVICE] = {"device", 0, "D", parse_text, FIELD(device), "Run on 'cpu' (the default), 'cuda' or 'cuda:N'"},
    [OPTION_DOT] = {"dot", 0, NULL, NULL, FIELD(dot), "Print the kernels and buffers for Graphviz"},
    [OPTION_HELP] = {"help", 'h', NULL, NULL, FIELD(help), "Print this help"},
    [OPTION_INPUT] = {"input", 'i', "[NAME=]FILE", parse_paths, FIELD(input_files),
                      "Read inputs as 'kiln run' does; may repeat"},
    [OPTION_JOBS] = {"jobs", 'j', "N", parse_threads, FIELD(context.workers),
                     "Compile in N processes (default: one for each CPU)"},
    [OPTION_JSON] = {"json", 0, NULL, NULL, FIELD(json), "Print the results as JSON"},
    [OPTION_LLVM] = {"llvm", 0, NULL, NULL, FIELD(llvm), "Print the LLVM IR"},
    [OPTION_MEMORY] = {"memory", 0, "MIB", parse_mebibytes, FIELD(memory_bytes),
                       "Give clients at most this much (default: half the memory)"},
    [OPTION_OUTPUT] = {"output", 'o', "DIR", parse_path, FIELD(output_dir), "Write into DIR, which is created"},
    [OPTION_RANDOM] = {"random", 0, NULL, NULL, FIELD(random), "Make up the inputs that are not given"},
    [OPTION_SECONDS] = {"seconds", 0, "S", parse_seconds, FIELD(seconds), "Run each model this long (default: 0.5)"},
    [OPTION_SEED] = {"seed", 0, "N", parse_natural, FIELD(seed), "Seed the random numbers (default: 0)"},
    [OPTION_SIZE] = {"size", 0, "NAME=N", parse_size, FIELD(sizes), "Set a symbolic size of random inputs; may repeat"},
    [OPTION_SPLIT] = {"split", 0, "INPUT", parse_paths, FIELD(split), "Split INPUT on its first axis; may repeat"},
    [OPTION_TARGET] = {"target", 0, "T", parse_target, FIELD(compile.target),
                       "Compile for 'host' (the default), an LLVM CPU name, or 'cuda:sm_XX'"},
    [OPTION_THREADS] = {"threads", 0, "N", parse_threads, FIELD(context.threads),
                        "Run on N threads (default: one for each CPU)"},
    [OPTION_TIMEOUT] = {"timeout", 0, "S", parse_seconds, FIELD(context.compile_seconds),
                        "Give up on a compilation after S seconds (default: 300)"},
    [OPTION_TRACE] = {"trace", 0, "FILE", parse_path, FIELD(trace_path), "Write a trace for Perfetto"},
    [OPTION_TUNE] = {"tune", 0, NULL, NULL, FIELD(compile.tune), "Search for the fastest schedules on this machine"},
    [OPTION_TUNE_SECONDS] = {"tune-seconds", 0, "S", parse_seconds, FIELD(compile.tune_seconds),
                             "Tune, for at most S seconds a model (default: 60)"},
    [OPTION_UNFUSED] = {"unfused", 0, NULL, NULL, FIELD(compile.unfused), "Make one kernel for each operation"},
    [OPTION_GRACE] = {"grace", 0, "S", parse_seconds, FIELD(net.grace_seconds),
                      "On stopping, give calls S seconds (default: 30)"},
    [OPTION_GRPC] = {"grpc", 0, "ADDRESS", parse_text, FIELD(net.grpc_address),
                     "Serve gRPC there (default: 127.0.0.1:8001)"},
    [OPTION_HTTP] = {"http", 0, "ADDRESS", parse_text, FIELD(net.http_address),
                     "Serve HTTP there (default: 127.0.0.1:8000)"},
    [OPTION_INSECURE] = {"insecure", 0, NULL, NULL, FIELD(net.insecure), "Serve other machines with no token"},
    [OPTION_MAX_REQUEST] = {"max-request", 0, "MIB", parse_mebibytes, FIELD(net.request_limit),
                            "Refuse a larger request (default: 1024)"},
    [OPTION_PORT_FILE] = {"port-file", 0, "FILE", parse_path, FIELD(port_file),
                          "Serve one HeTr client, and tell it the port in FILE"},
    [OPTION_PORTS] = {"ports", 0, "N,...", parse_naturals, FIELD(ports), "The gRPC port of each rank"},
    [OPTION_SEEDS] = {"seeds", 0, "N,...", parse_naturals, FIELD(seeds), "The seed of each rank's random numbers"},
    [OPTION_SESSION_TIMEOUT] = {"session-timeout", 0, "S", parse_seconds, FIELD(session_seconds),
                                "End a named HeTr session after S idle seconds (default: 3600)"},
    [OPTION_MODEL_CONTROL] = {"model-control", 0, NULL, NULL, FIELD(model_control),
                              "Let clients load and unload the models that are served"},
    [OPTION_STALL] = {"stall", 0, "S", parse_seconds, FIELD(net.stall_seconds),
                      "Drop a client that stalls for S seconds (default: 60)"},
    [OPTION_TLS_CERT] = {"tls-cert", 0, "FILE", parse_path, FIELD(net.certificate_path),
                         "Serve TLS with this PEM certificate chain"},
    [OPTION_TLS_KEY] = {"tls-key", 0, "FILE", parse_path, FIELD(net.key_path), "Its key, if that is in another file"},
    [OPTION_TOKEN_FILE] = {"token-file", 0, "FILE", parse_path, FIELD(token_path),
                           "Require the bearer token that FILE holds"},
    [OPTION_ANY_OWNER] = {"any-owner", 0, NULL, NULL, FIELD(queue.any_owner), "Accept another user's queue"},
    [OPTION_EACH_RANK] = {"each-rank", 0, NULL, NULL, FIELD(queue.each_rank), "Carry tokens at ranks above 0 too"},
    [OPTION_FOLLOW] = {"follow", 'f', NULL, NULL, FIELD(follow), "Keep waiting, until the queue is removed"},
    [OPTION_IGNORE_STOP] = {"ignore-stop", 0, NULL, NULL, FIELD(ignore_stop), "Go on past the model's stop tokens"},
    [OPTION_KEY] = {"key", 0, "KEY", parse_key, FIELD(queue), "'ftok' (the default), 'wide', or the key itself"},
    [OPTION_KEY_PATH] = {"key-path", 0, "PATH", parse_path, FIELD(queue.path),
                         "Make keys from PATH, not /dev/shm and /opt/"},
    [OPTION_KV_SIGNALS] = {"kv-signals", 0, NULL, NULL, FIELD(kv_signals), "Use the queue of KV signals"},
    [OPTION_MAX_TOKENS] = {"max-tokens", 'n', "N", parse_positive, FIELD(request.max_tokens),
                           "At most N new tokens for each prompt (default: 128)"},
    [OPTION_PREFILL_CHUNK] = {"prefill-chunk", 0, "N", parse_positive, FIELD(prefill_chunk),
                              "Read prompts N tokens at a time (default: 512)"},
    [OPTION_PROMPT_IDS] = {"prompt-ids", 'p', "IDS", parse_prompt, FIELD(prompts),
                           "A prompt, such as 1,2,3; may repeat"},
    [OPTION_QUEUE] = {"queue", 0, "ID", parse_queue_id, FIELD(queue), "Send each step's tokens to this queue"},
    [OPTION_QUEUE_MODE] = {"queue-mode", 0, "MODE", parse_mode, FIELD(queue.mode),
                           "The queue's permissions (default: 600)"},
    [OPTION_QUEUE_TIMEOUT] = {"queue-timeout", 0, "S", parse_seconds, FIELD(queue.send_seconds),
                              "Fail if a queue stays full for S seconds (default: 30)"},
    [OPTION_RANK] = {"rank", 0, "N", parse_word, FIELD(queue.rank), "This worker's rank (default: 0)"},
    [OPTION_SLOTS] = {"slots", 0, "N", parse_positive, FIELD(slots), "Run at most N prompts at once (default: all)"},
    [OPTION_STOP_IDS] = {"stop-ids", 0, "IDS", parse_tokens, FIELD(stop_tokens),
                         "Stop at these, not at the model's stop tokens"},
    [OPTION_TEMPERATURE] = {"temperature", 0, "T", parse_temperature, 0, "Sample; 0 takes the likeliest token"},
    [OPTION_TOP_K] = {"top-k", 0, "K", parse_natural, FIELD(request.top_k), "Sample from the K likeliest tokens"},
    [OPTION_TOP_P] = {"top-p", 0, "P", parse_share, FIELD(request.top_p),
                      "Sample from the fewest that hold this share"},
    [OPTION_DEBUGGING] = {"debugging", 'D', NULL, NULL, FIELD(log), "The same as --log"},
    [OPTION_LOG] = {"log", 'L', NULL, NULL, FIELD(log), "Log each command on stderr"},
    [OPTION_NUM_THREADS] = {"num-threads", 0, "N", parse_threads_or_zero, FIELD(context.threads),
                            "The same as --threads, and 0 is the default"},
    [OPTION_PARAM] = {"param", 0, "NAME=N", parse_text, FIELD(parameter), "Fail, since Kiln has no tuning parameters"},
    [OPTION_PRINT_PARAMS] = {"print-params", 0, NULL, NULL, FIELD(print_parameters),
                             "List the tuning parameters, which are none, and exit"},
    [OPTION_PROFILE] = {"profile", 'P', NULL, NULL, FIELD(profile), "Time each kernel, for the report command"},
    [OPTION_TUNING] = {"tuning", 0, "FILE", parse_path, FIELD(tuning_path), "Fail if FILE sets a tuning parameter"},
    [OPTION_CACHE_FILE] = IGNORED("cache-file", 0),
    [OPTION_FUTHARK_DEVICE] = IGNORED("device", 'd'),
    [OPTION_DEFAULT_THRESHOLD] = IGNORED("default-threshold", 0),
    [OPTION_DEFAULT_THREAD_BLOCK_SIZE] = IGNORED("default-thread-block-size", 0),
    [OPTION_DEFAULT_GRID_SIZE] = IGNORED("default-grid-size", 0),
    [OPTION_DEFAULT_GROUP_SIZE] = IGNORED("default-group-size", 0),
    [OPTION_DEFAULT_NUM_GROUPS] = IGNORED("default-num-groups", 0),
    [OPTION_DEFAULT_TILE_SIZE] = IGNORED("default-tile-size", 0),
    [OPTION_DEFAULT_REG_TILE_SIZE] = IGNORED("default-reg-tile-size", 0),
};

// The command's options, then --help, then NULL.
static const struct option_row *option_at(const struct command *command, int index) {
  if (command->options[index]) return &rows[command->options[index]];
  return index == 0 || command->options[index - 1] ? &rows[OPTION_HELP] : NULL;
}

// What getopt_long() returns for the option.
static int code_of(const struct option_row *row) { return row->letter ? row->letter : 256 + (int)(row - rows); }

static const struct option_row *option_with_code(int code) {
  for (int id = OPTION_NONE + 1; id < OPTION_COUNT; id++) {
    if (code_of(&rows[id]) == code) return &rows[id];
  }
  return NULL;
}

static enum exit_status take_option(int code, const char *word, struct settings *out) {
  const struct option_row *row = option_with_code(code == '?' || code == ':' ? optopt : code);
  bool is_long = strncmp(word, "--", 2) == 0;
  if (!row || (code == '?' && !is_long)) {
    return usage_error(out->command, "unknown option '%s'", optopt ? format_text("-%c", optopt) : word);
  }
  if (code == '?') return usage_error(out->command, "--%s takes no argument", row->name);
  if (code == ':') return usage_error(out->command, "%s needs an argument, %s", word, row->argument);

  void *field = (char *)out + row->field;
  kiln_error err;
  if (!row->parse) {
    *(bool *)field = true;
  } else if (row->parse(optarg, field, &err) != KILN_OK) {
    return usage_error(out->command, "--%s: %s", row->name, err.message);
  }
  return EXIT_OK;
}

static void take_operand(const char *word, struct settings *out) {
  if (!LIST_PUSH(&cli_arena, &out->operands, word)) exit_for_lack_of("memory");
}

enum exit_status options_parse(const struct command *command, int argc, char **argv, struct settings *out) {
  *out = (struct settings){.command = command};
  if (command->respell) command->respell(&argc, argv);
  struct option long_options[OPTION_COUNT] = {0};
  const char *letters = "-:"; // Operands come in order, as code 1, and a missing argument is ':'.
  const struct option_row *row;
  for (int i = 0; (row = option_at(command, i)); i++) {
    long_options[i] = (struct option){row->name, row->parse ? required_argument : no_argument, NULL, code_of(row)};
    if (row->letter) letters = format_text("%s%c%s", letters, row->letter, row->parse ? ":" : "");
  }

  for (int code; (code = getopt_long(argc, argv, letters, long_options, NULL)) != -1;) {
    if (code == 1) {
      take_operand(optarg, out);
    } else if (take_option(code, argv[optind - 1], out) != EXIT_OK) {
      return EXIT_USAGE;
    }
  }
  for (int i = optind; i < argc; i++) take_operand(argv[i], out);

  out->compile.tune |= out->compile.tune_seconds > 0;
  if (out->help) return EXIT_OK;
  if (!out->operands.count && command->first_operand) return usage_error(command, "missing %s", command->first_operand);
  if (out->operands.count > 1 && !command->takes_more_operands) {
    return usage_error(command, "unexpected argument '%s'", out->operands.items[1]);
  }
  return EXIT_OK;
}

void options_print_help(const struct command *command) {
  printf("Usage: kiln %s %s\n\n%s\n\nOptions:\n", command->name, command->synopsis, command->description);
  const struct option_row *row;
  for (int i = 0; (row = option_at(command, i)); i++) {
    if (!row->help) continue;
    printf("  %-3s %-21s%s\n", row->letter ? format_text("-%c,", row->letter) : "",
           format_text("--%s %s", row->name, row->argument ? row->argument : ""), row->help);
  }
}

enum exit_status usage_error(const struct command *command, const char *format, ...) {
  kiln_error err;
  va_list args;
  va_start(args, format);
  error_vset(&err, KILN_INVALID_ARGUMENT, format, args);
  va_end(args);
  say("%s", err.message);
  fprintf(stderr, "Usage: kiln %s %s\nSee 'kiln %s --help'.\n", command->name, command->synopsis, command->name);
  return EXIT_USAGE;
}

enum exit_status conclude(kiln_status status, const kiln_error *err) {
  if (status == KILN_OK) return EXIT_OK;
  say("%s", err->message);
  return EXIT_FAILED;
}
