#include <inttypes.h>
#include <signal.h>

#include "cli/cli.h"
#include "cli/load.h"
#include "cli/terminal.h"
#include "cli/text.h"

static volatile sig_atomic_t stopping_signal;

static void note_signal(int number) { stopping_signal = number; }
static bool is_stopping(void *state) { return (void)state, stopping_signal; }

struct reply {
  number_list tokens;
  bool finished;
};

struct replies {
  struct reply *items;
  size_t count, printed;
};

static void print_reply(const struct reply *reply) {
  for (size_t i = 0; i < reply->tokens.count; i++) printf("%c%" PRId64, i ? ',' : '[', reply->tokens.items[i]);
  puts("]");
  fflush(stdout);
}

static kiln_status take_token(void *state, size_t request, int64_t token, kiln_finish finish, kiln_error *err) {
  struct replies *r = state;
  if (!LIST_PUSH(&cli_arena, &r->items[request].tokens, token)) return kiln_no_memory(err);
  r->items[request].finished = finish != KILN_FINISH_NONE;
  while (r->printed < r->count && r->items[r->printed].finished) print_reply(&r->items[r->printed++]);
  return stopping_signal ? kiln_fail(err, KILN_UNAVAILABLE, "interrupted") : KILN_OK;
}

static kiln_request *make_requests(const struct settings *settings) {
  kiln_request common = settings->request, *requests = CLI_NEW(kiln_request, settings->prompts.count);
  if (!common.max_tokens) common.max_tokens = KILN_USUAL_MAX_TOKENS;
  if (!settings->has_temperature && (common.top_k || common.top_p > 0)) common.temperature = 1;
  common.stop_count = settings->stop_tokens.count;
  common.stop_tokens = common.stop_count || !settings->ignore_stop ? settings->stop_tokens.items : CLI_NEW(int64_t, 1);
  for (size_t i = 0; i < settings->prompts.count; i++) {
    requests[i] = common;
    requests[i].prompt = settings->prompts.items[i].items;
    requests[i].prompt_length = settings->prompts.items[i].count;
    requests[i].seed = (uint64_t)settings->seed + i;
  }
  return requests;
}

static kiln_status open_queues(const struct settings *settings, kiln_generator_options *out, kiln_error *err) {
  kiln_queue_options queue = settings->queue;
  queue.should_stop = is_stopping;
  if (queue.has_id || queue.keying == KILN_KEY_GIVEN) TRY(kiln_queue_open_writer(&queue, &out->tokens, err));
  if (!settings->kv_signals) return KILN_OK;
  queue.channel = KILN_QUEUE_KV_SIGNALS;
  queue.has_id = false;
  queue.key = (int32_t)((uint32_t)queue.key + 1);
  return kiln_queue_open_writer(&queue, &out->signals, err);
}

static kiln_status run_decoder(const struct settings *settings, kiln_decoder *decoder, kiln_error *err) {
  struct replies replies = {CLI_NEW(struct reply, settings->prompts.count), settings->prompts.count, 0};
  const kiln_request *requests = make_requests(settings);
  // A bad prompt must not cost a queue its old messages.
  TRY(kiln_decoder_check(decoder, requests, replies.count, err));
  // The first signal lets the queue's reader hear of the end.
  const struct sigaction once = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
  sigaction(SIGINT, &once, NULL);
  sigaction(SIGTERM, &once, NULL);
  kiln_generator_options options = {.slots = (size_t)settings->slots, .prefill_chunk = (size_t)settings->prefill_chunk};
  kiln_status status = open_queues(settings, &options, err);
  if (status == KILN_OK) status = kiln_generate(decoder, requests, replies.count, &options, take_token, &replies, err);
  kiln_queue_close(options.tokens);
  kiln_queue_close(options.signals);
  if (stopping_signal) raise(stopping_signal);
  return status;
}

static enum exit_status generate(const struct settings *settings) {
  if (!settings->prompts.count) return usage_error(settings->command, "missing --prompt-ids");
  kiln_error err;
  kiln_context *context;
  kiln_decoder *decoder = NULL;
  double start;
  kiln_compile_options compile = with_progress(&settings->compile, &start);
  kiln_status status = kiln_context_create(&settings->context, &context, &err);
  if (status == KILN_OK) status = kiln_decoder_load(context, settings->operands.items[0], &compile, &decoder, &err);
  progress_clear();
  if (status == KILN_OK) status = run_decoder(settings, decoder, &err);
  kiln_decoder_release(decoder);
  kiln_context_release(context);
  return conclude(status, &err);
}

const struct command generate_command = {
    .name = "generate",
    .synopsis = "MODEL --prompt-ids IDS... [OPTION...]",
    .summary = "Generate tokens with a decoder",
    .description =
        "MODEL is an ONNX decoder with past keys and values, or the folder that Optimum exported it to.\n"
        "Prints a JSON array of new token ids for each prompt. It takes the likeliest token unless\n"
        "asked to sample; then prompt i has the seed N + i. With --kv-signals, a signal follows each\n"
        "layer of a prompt, on the queue 1024 + rank, or on the key after the one that --key gives.",
    .options = {OPTION_PROMPT_IDS, OPTION_MAX_TOKENS, OPTION_TEMPERATURE,   OPTION_TOP_K,     OPTION_TOP_P,
                OPTION_SEED,       OPTION_STOP_IDS,   OPTION_IGNORE_STOP,   OPTION_SLOTS,     OPTION_PREFILL_CHUNK,
                OPTION_QUEUE,      OPTION_KV_SIGNALS, OPTION_RANK,          OPTION_EACH_RANK, OPTION_KEY,
                OPTION_KEY_PATH,   OPTION_QUEUE_MODE, OPTION_QUEUE_TIMEOUT, OPTION_ANY_OWNER, OPTION_THREADS,
                OPTION_JOBS,       OPTION_TIMEOUT},
    .first_operand = "MODEL",
    .run = generate,
};
