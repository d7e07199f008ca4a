#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "cli/cli.h"
#include "cli/terminal.h"

// Each prints the next message, if one *came.
typedef kiln_status printer(kiln_queue *queue, double seconds, bool *came, kiln_error *err);

static kiln_status print_tokens(kiln_queue *queue, double seconds, bool *came, kiln_error *err) {
  kiln_token_message message;
  TRY(kiln_queue_receive_tokens(queue, seconds, &message, err));
  *came = message.flag != KILN_NO_MESSAGE;
  if (!*came) return KILN_OK;
  printf("{\"flag\":%" PRId64 ",\"tokens\":[", message.flag);
  for (int64_t i = 0; i < message.count; i++) printf("%s%" PRId64, i ? "," : "", message.tokens[i]);
  puts("]}");
  return KILN_OK;
}

static kiln_status print_signal(kiln_queue *queue, double seconds, bool *came, kiln_error *err) {
  kiln_kv_signal signal;
  TRY(kiln_queue_receive_signal(queue, seconds, &signal, err));
  *came = signal.count >= 0;
  if (!*came) return KILN_OK;
  printf("{\"layer\":%d,\"chunks\":[", signal.layer);
  for (const kiln_kv_chunk *c = signal.chunks; c != signal.chunks + signal.count; c++)
    printf("%s{\"slot\":%d,\"cached\":%d,\"length\":%d}", c == signal.chunks ? "" : ",", c->slot, c->cached, c->length);
  puts("]}");
  return KILN_OK;
}

static enum exit_status print_messages(kiln_queue *queue, printer *print, bool follow) {
  enum exit_status outcome = EXIT_OK;
  kiln_error err;
  // Each message is written out before the next is taken, since taking it is for good.
  for (bool came = true; came && fflush(stdout) == 0;) {
    kiln_status status = print(queue, follow ? KILN_WAIT_FOREVER : 0, &came, &err);
    if (status == KILN_NOT_FOUND) break;
    if (conclude(status, &err) != EXIT_OK) outcome = EXIT_FAILED;
    if (status != KILN_OK && status != KILN_DATA_LOSS) break;
  }
  return outcome;
}

static enum exit_status read_queue(kiln_queue_options options, bool follow) {
  kiln_error err;
  kiln_queue *queue;
  options.must_exist = !follow;
  if (kiln_queue_key(&options, &(int32_t){0}, &err) != KILN_OK) return conclude(err.status, &err);
  kiln_status status = kiln_queue_open_reader(&options, &queue, &err);
  if (status != KILN_OK) return status == KILN_NOT_FOUND ? EXIT_OK : conclude(status, &err);
  enum exit_status outcome =
      print_messages(queue, options.channel == KILN_QUEUE_TOKENS ? print_tokens : print_signal, follow);
  kiln_queue_close(queue);
  return outcome;
}

static enum exit_status tend_queue(const struct settings *settings) {
  const struct command *command = settings->command;
  const char *const *words = settings->operands.items, *id = settings->operands.count > 1 ? words[1] : NULL;
  bool reads = strcmp(words[0], "read") == 0;
  if (!reads && strcmp(words[0], "remove") != 0) return usage_error(command, "unknown action '%s'", words[0]);
  if (settings->operands.count > 2) return usage_error(command, "unexpected argument '%s'", words[2]);

  kiln_error err;
  kiln_queue_options options = settings->queue;
  options.channel = settings->kv_signals ? KILN_QUEUE_KV_SIGNALS : KILN_QUEUE_TOKENS;
  if (id && parse_queue_id(id, &options, &err) != KILN_OK) return usage_error(command, "ID: %s", err.message);
  const char *set_id = setting("INFERENCE_MSG_QUEUE_ID");
  bool needs_id = !settings->kv_signals && options.keying != KILN_KEY_GIVEN;
  if (needs_id && !id && !set_id) return usage_error(command, "missing ID");
  if (reads) return read_queue(options, settings->follow);
  if (needs_id && id && set_id && strcmp(id, set_id) != 0)
    return usage_error(command, "INFERENCE_MSG_QUEUE_ID would have queue %s removed, not %s", set_id, id);
  return conclude(kiln_queue_remove(&options, &err), &err);
}

const struct command queue_command = {
    .name = "queue",
    .synopsis = "read|remove ID [OPTION...]",
    .summary = "Read or remove a queue of tokens or KV signals",
    .description =
        "'read' takes the messages that are waiting, and prints each as a line of JSON.\n"
        "'remove' deletes the queue, with its messages.\n"
        "INFERENCE_MSG_QUEUE_ID, if set, takes the place of a token queue's ID, as it does in FastDeploy.\n"
        "A queue of KV signals has the ID 1024 + rank, unless one is given.",
    .options = {OPTION_FOLLOW, OPTION_KV_SIGNALS, OPTION_RANK, OPTION_EACH_RANK, OPTION_KEY, OPTION_KEY_PATH,
                OPTION_QUEUE_MODE, OPTION_ANY_OWNER},
    .first_operand = "'read' or 'remove'",
    .takes_more_operands = true,
    .run = tend_queue,
};
