// The dialogues that start with AKG/.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "import/json.h"
#include "serve/mindspore/session.h"

enum { DEFAULT_SECONDS = 300, MOST_TUNE_SECONDS = 60 };

struct batch {
  struct arena arena;
  LIST(struct task) tasks;
};

void akg_open(struct akg_state *akg) { *akg = (struct akg_state){.seconds = DEFAULT_SECONDS}; }

void akg_close(struct akg_state *akg) {
  queue_release(akg->queue);
  writer_free(&akg->platform);
  writer_free(&akg->attributes);
}

static bool read_number(struct channel *channel, const char *what, double *out) {
  if (!channel_proceed(channel)) return false;
  char *end;
  *out = strtod(channel->line.data, &end);
  if (*end || !(*out >= 0)) channel_refuse(channel, "expected %s, got '%.64s'", what, channel->line.data);
  return !channel->is_over;
}

static void keep_line(struct channel *channel, struct writer *out) {
  writer_free(out);
  write_bytes(out, channel->line.data, channel->line.size);
  if (out->failed) channel_refuse(channel, "out of memory");
  channel_reply(channel, "ACK");
}

void akg_start(struct session *session) {
  struct channel *channel = &session->channel;
  struct akg_state *akg = &session->akg;
  double asked;
  if (!read_number(channel, "a number of workers", &asked)) return;
  int workers = (int)fmax(1, fmin(asked, WORKER_POOL_MAX_WORKERS));
  if (workers != akg->workers) {
    queue_release(akg->queue);
    akg->queue = NULL;
    akg->workers = workers;
  }
  if (!read_number(channel, "a number of seconds", &akg->seconds) || !channel_proceed(channel)) return;
  // Before 2.3 no platform follows, and the line is the next command.
  const char *line = channel->line.data;
  channel->is_held = strchr(line, '/') || channel_heard(channel, "FORMAT") || channel_heard(channel, "SUPPORT");
  writer_free(&akg->platform);
  if (!channel->is_held) keep_line(channel, &akg->platform);
}

void akg_attr(struct session *session) {
  struct channel *channel = &session->channel;
  if (!channel_proceed(channel)) return;
  json_t *attributes;
  kiln_error err;
  // Without them the kernels would go to the wrong folder.
  if (parse_json(writer_span(&channel->line), &attributes, &err) != KILN_OK)
    channel_refuse(channel, "AKG/ATTR: %s", err.message);
  json_decref(attributes);
  keep_line(channel, &session->akg.attributes);
}

void akg_pid(struct session *session) { channel_reply(&session->channel, "%d", getpid()); }

static bool add_kernel(struct channel *channel, struct batch *batch) {
  struct task task = {
      .text = {arena_copy(&batch->arena, channel->line.data, channel->line.size, 1), channel->line.size}};
  if (task.text.data && LIST_PUSH(&batch->arena, &batch->tasks, task)) return true;
  channel_refuse(channel, "out of memory");
  return false;
}

static kiln_status run_tasks(struct session *session, struct batch *batch, kiln_error *err) {
  struct akg_state *akg = &session->akg;
  if (!akg->queue) TRY(queue_create(akg->workers, &akg->queue, err));
  json_t *attributes = NULL;
  if (akg->attributes.size) TRY(parse_json(writer_span(&akg->attributes), &attributes, err));
  const char *cache = json_text_at(attributes, "compile_cache");
  if (!cache || !*cache) cache = setting("MS_COMPILER_CACHE_PATH");
  bool tunes = json_integer_value(json_object_get(attributes, "online_tuning")) > 0;
  for (size_t i = 0; i < batch->tasks.count; i++) {
    struct task *task = &batch->tasks.items[i];
    task->folder = cache ? cache : ".";
    task->is_cache = true;
    task->client = session->client;
    task->tune_seconds = tunes ? fmin(MOST_TUNE_SECONDS, akg->seconds / 2 / (double)batch->tasks.count) : 0;
  }
  queue_run_batch(akg->queue, batch->tasks.items, batch->tasks.count, akg->seconds);
  json_decref(attributes);
  return KILN_OK;
}

// Puts the batch's settings to the stock server as the client put them.
static kiln_status hand_over(const struct session *session, struct span kernels, double deadline, kiln_error *err) {
  const struct akg_state *akg = &session->akg;
  struct writer requests = {0};
  write_text(&requests, "AKG/START\n%d\n%.0f\n", akg->workers, ceil(akg->seconds));
  if (akg->platform.size) write_text(&requests, "%s\n", akg->platform.data);
  if (akg->attributes.size) write_text(&requests, "AKG/ATTR\n%s\n", akg->attributes.data);
  write_text(&requests, "AKG/DATA\n");
  write_bytes(&requests, kernels.data, kernels.size);
  write_text(&requests, "AKG/WAIT\n");
  kiln_status status = writer_status(&requests, err);
  if (status == KILN_OK) status = stock_run(&session->stock, writer_span(&requests), deadline, err);
  writer_free(&requests);
  return status;
}

// Whether all the kernels were built.
static bool build(struct session *session, struct batch *batch) {
  struct akg_state *akg = &session->akg;
  double start = clock_seconds();
  bool is_for_stock = session->stock.script && akg->platform.size && strcmp(akg->platform.data, "ASCEND") == 0;
  kiln_error err;
  if (!is_for_stock && run_tasks(session, batch, &err) != KILN_OK) {
    log_line(LOG_WARNING, "declined %zu kernels: %s", batch->tasks.count, err.message);
    return false;
  }
  struct writer handed = {0};
  bool built = true;
  for (size_t i = 0; i < batch->tasks.count; i++) {
    const struct task *task = &batch->tasks.items[i];
    bool failed = task->error.status != KILN_OK;
    if (is_for_stock || (failed && task->is_indispensable && session->stock.script)) {
      if (failed) log_line(LOG_INFO, "%s goes to the stock compiler: %s", task->name, task->error.message);
      write_bytes(&handed, task->text.data, task->text.size);
      write_text(&handed, "\n");
    } else if (failed) {
      log_line(LOG_WARNING, "declined %s: %s", *task->name ? task->name : "a kernel", task->error.message);
      built = false;
    }
  }
  if (handed.size && hand_over(session, writer_span(&handed), start + akg->seconds, &err) != KILN_OK) {
    log_line(LOG_WARNING, "%s", err.message);
    built = false;
  }
  writer_free(&handed);
  return built;
}

// The answer is True whatever was built. MindSpore runs the ops of a kernel that has no files one at a time.
void akg_data(struct session *session) {
  struct channel *channel = &session->channel;
  struct batch batch = {0};
  while (channel_proceed(channel) && channel->line.data[0] == '{' && add_kernel(channel, &batch)) continue;
  bool is_wait = !channel->is_over && channel_heard(channel, "AKG/WAIT");
  if (is_wait) build(session, &batch);
  channel_reply(channel, "%s", is_wait ? "True" : "ERR");
  arena_free(&batch.arena);
}

void akg_compile(struct session *session) {
  struct channel *channel = &session->channel;
  struct batch batch = {0};
  if (channel_proceed(channel) && add_kernel(channel, &batch) && !build(session, &batch))
    channel_refuse(channel, "AKG/COMPILE has no way to decline a kernel");
  channel_reply(channel, "ACK");
  arena_free(&batch.arena);
}
