// Finds, opens and waits on queues.
#include "generate/queue.h"

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/msg.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum { FIRST_SIGNAL_ID = 1024, PERMISSIONS = 0777 };

static const double yielding_seconds = 100e-6, longest_pause_seconds = 1e-3;
static const double reader_seconds = 1; // A reader that takes no message for this long may be given up on.

// ---- Options and keys ----

static kiln_status read_setting(const char *name, int32_t *out, kiln_error *err) {
  const char *text = setting(name);
  if (!text) return KILN_OK;
  char *end;
  long long value = strtoll(text, &end, 10);
  *out = (int32_t)value;
  if (end != text && !*end && value == *out) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s must be a 32-bit integer, but is '%.64s'", name, text);
}

static kiln_status make_key(kiln_queue_options *o, kiln_error *err) {
  bool tokens = o->channel == KILN_QUEUE_TOKENS;
  if (!o->has_id) o->id = tokens ? 1 : FIRST_SIGNAL_ID + o->rank;
  if (tokens) TRY(read_setting("INFERENCE_MSG_QUEUE_ID", &o->id, err));
  const char *path = o->path ? o->path : tokens ? "/dev/shm" : "/opt/";
  struct stat file;
  if (stat(path, &file)) return kiln_fail_errno(err, "cannot make a queue's key from %s", path);
  uint32_t device = (uint32_t)file.st_dev, inode = (uint32_t)file.st_ino, id = (uint32_t)o->id;
  o->key =
      o->keying == KILN_KEY_FTOK ? ftok(path, o->id) : (int32_t)(device << 28 | (inode & 0xff) << 20 | (id & 0xfffff));
  return KILN_OK;
}

static kiln_status complete_options(const kiln_queue_options *given, kiln_queue_options *o, kiln_error *err) {
  *o = given ? *given : (kiln_queue_options){0};
  if (!o->mode) o->mode = S_IRUSR | S_IWUSR;
  if (!o->slots) o->slots = KILN_QUEUE_SLOTS;
  if (o->send_seconds == 0) o->send_seconds = 30;
  if (o->channel > KILN_QUEUE_KV_SIGNALS || o->keying > KILN_KEY_GIVEN || isnan(o->send_seconds))
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "a queue's channel, keying or time limit is not valid");
  if (o->rank < 0 || o->rank > INT32_MAX - FIRST_SIGNAL_ID)
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "%d is not a rank", o->rank);
  if (o->mode > PERMISSIONS || (~o->mode & (S_IRUSR | S_IWUSR)))
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "a queue's mode must be from 0600 to 0777, but is %#o", o->mode);
  if (o->slots != KILN_QUEUE_SLOTS && o->slots != KILN_QUEUE_XPU_SLOTS)
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "a message has 512 or 256 slots, not %d", o->slots);
  if (o->keying != KILN_KEY_GIVEN) TRY(make_key(o, err));
  o->path = NULL; // It was borrowed.
  if (o->key != IPC_PRIVATE) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "the key 0 is IPC_PRIVATE, which no other process can open");
}

static kiln_status choose_message_id(kiln_queue_options *o, kiln_error *err) {
  if (!o->message_id) {
    o->message_id = 1;
    TRY(read_setting("INFERENCE_MSG_ID", &o->message_id, err));
  }
  if (o->message_id > 0 && o->message_id != -KILN_NO_MESSAGE) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT,
                   "the message id (INFERENCE_MSG_ID) must be positive and not 2, but is %d", o->message_id);
}

kiln_status kiln_queue_key(const kiln_queue_options *options, int32_t *out, kiln_error *err) {
  kiln_queue_options complete;
  TRY(complete_options(options, &complete, err));
  *out = complete.key;
  return KILN_OK;
}

kiln_status queue_blame(const kiln_queue *queue, kiln_status status, kiln_error *err) {
  const kiln_queue_options *o = &queue->options;
  const char *kind = o->channel == KILN_QUEUE_TOKENS ? "token" : "KV signal";
  if (status == KILN_OK) return status;
  if (o->keying == KILN_KEY_GIVEN) return kiln_wrap(err, status, "%s queue with key %#010x", kind, (unsigned)o->key);
  return kiln_wrap(err, status, "%s queue %d (key %#010x)", kind, o->id, (unsigned)o->key);
}

// ---- Waiting ----

static kiln_status report_errno(const char *action, kiln_error *err) {
  if (errno == ENOENT) return kiln_fail(err, KILN_NOT_FOUND, "it does not exist");
  if (errno == EIDRM || errno == EINVAL) return kiln_fail(err, KILN_NOT_FOUND, "it has been removed");
  return kiln_fail_errno(err, "cannot %s", action);
}

static kiln_status ask_to_go_on(const kiln_queue *queue, kiln_error *err) {
  const kiln_queue_options *o = &queue->options;
  bool stops = o->should_stop && o->should_stop(o->should_stop_state);
  return stops ? kiln_fail(err, KILN_UNAVAILABLE, "the wait was interrupted") : KILN_OK;
}

// The system's calls have no time limit, and a library may not use a timer's signal, so a limited wait polls. A peer
// that keeps up is waited for by yielding, and any other with pauses that are short beside the wait so far.
static kiln_status pause_after(const kiln_queue *queue, double waited, kiln_error *err) {
  if (waited < yielding_seconds) {
    sched_yield();
    return KILN_OK;
  }
  nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * fmin(waited / 4, longest_pause_seconds))}, NULL);
  // A writer that is told to stop still owes a live reader its last messages.
  return queue->writes && waited < reader_seconds ? KILN_OK : ask_to_go_on(queue, err);
}

// *start is 0 before the first call.
static double seconds_since(double *start) {
  double now = clock_seconds();
  if (*start == 0) *start = now;
  return now - *start;
}

static kiln_status report_unsent(const kiln_queue *queue, size_t bytes, kiln_error *err) {
  if (errno != EINVAL || msgctl(queue->id, IPC_STAT, &(struct msqid_ds){0})) return report_errno("send", err);
  return kiln_fail(err, KILN_FAILED_PRECONDITION, "a message of %zu bytes is more than kernel.msgmax", bytes);
}

kiln_status queue_send(kiln_queue *queue, size_t bytes, kiln_error *err) {
  double seconds = queue->options.send_seconds, start = 0;
  queue->message.type = 1;
  while (msgsnd(queue->id, &queue->message, bytes, IPC_NOWAIT)) {
    if (errno != EAGAIN && errno != EINTR) return report_unsent(queue, bytes, err);
    double waited = seconds_since(&start);
    if (seconds >= 0 && waited >= seconds)
      return kiln_fail(err, KILN_DEADLINE_EXCEEDED, "it has been full for %g s: no process is reading it", seconds);
    TRY(pause_after(queue, waited, err));
  }
  return KILN_OK;
}

kiln_status queue_receive(kiln_queue *queue, double seconds, ptrdiff_t *bytes, kiln_error *err) {
  // Without MSG_NOERROR, a message that is too long would stay at the head for good.
  for (double start = 0;;) {
    double waited = start == 0 ? 0 : seconds_since(&start);
    bool blocks = seconds < 0 && waited >= yielding_seconds;
    if (blocks) TRY(ask_to_go_on(queue, err)); // A signal that has come already would not end the call.
    *bytes =
        msgrcv(queue->id, &queue->message, sizeof queue->message.words, 0, MSG_NOERROR | (blocks ? 0 : IPC_NOWAIT));
    if (*bytes >= 0) return KILN_OK;
    if (errno != ENOMSG && errno != EINTR) return report_errno("receive", err);
    if (seconds >= 0 && waited >= seconds) return KILN_OK;
    if (!blocks) TRY(pause_after(queue, seconds_since(&start), err));
  }
}

// ---- Opening ----

static kiln_status attach(kiln_queue *queue, struct msqid_ds *state, kiln_error *err) {
  const kiln_queue_options *o = &queue->options;
  // Asking for no access finds another user's queue, so that the refusal can say whose it is.
  queue->id = msgget(o->key, 0);
  if (queue->id < 0 && !o->must_exist) queue->id = msgget(o->key, IPC_CREAT | (int)o->mode);
  if (queue->id < 0) return report_errno("open it", err);
  if (msgctl(queue->id, IPC_STAT, state)) {
    return errno == EACCES ? kiln_fail(err, KILN_PERMISSION_DENIED, "it belongs to another user, and is private")
                           : report_errno("inspect it", err);
  }
  // Its creator keeps every right, even after giving it away.
  uid_t owner = state->msg_perm.uid != geteuid() ? state->msg_perm.uid : state->msg_perm.cuid;
  if (owner == geteuid() || o->any_owner) return KILN_OK;
  return kiln_fail(err, KILN_PERMISSION_DENIED, "it belongs to another user (%u)", (unsigned)owner);
}

// A name in the abstract socket namespace is a lock that needs no file and ends with its process.
static kiln_status claim(kiln_queue *queue, kiln_error *err) {
  struct stat space = {0};
  stat("/proc/self/ns/ipc", &space);
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "kiln-queue-%ju-%d", (uintmax_t)space.st_ino, queue->id);
  queue->claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (queue->claim >= 0 && bind(queue->claim, (struct sockaddr *)&name, sizeof name) == 0) return KILN_OK;
  if (errno != EADDRINUSE) return kiln_fail_errno(err, "cannot claim it");
  return kiln_fail(err, KILN_FAILED_PRECONDITION, "it has another writer%s",
                   queue->options.keying == KILN_KEY_FTOK ? "; ids that are 256 apart have the same key" : "");
}

// A reader in another PID namespace shows as process 0, and is taken to be alive.
static bool last_reader_lives(const struct msqid_ds *state) {
  return state->msg_rtime && (!state->msg_lrpid || kill(state->msg_lrpid, 0) == 0 || errno == EPERM);
}

// Only the earlier run's reader is waited for. Any other would take those messages for this run's.
static kiln_status clear_old_messages(kiln_queue *queue, struct msqid_ds *state, kiln_error *err) {
  for (double start = 0; state->msg_qnum && last_reader_lives(state) && seconds_since(&start) < reader_seconds;) {
    msgqnum_t before = state->msg_qnum;
    TRY(pause_after(queue, seconds_since(&start), err));
    if (msgctl(queue->id, IPC_STAT, state)) return report_errno("inspect it", err);
    if (state->msg_qnum > before) return kiln_fail(err, KILN_FAILED_PRECONDITION, "it has another writer");
    if (state->msg_qnum < before) start = 0;
  }
  size_t count = 0;
  while (count < state->msg_qnum && msgrcv(queue->id, &queue->message, 0, 0, MSG_NOERROR | IPC_NOWAIT) >= 0) count++;
  if (!count) return KILN_OK;
  kiln_error note;
  error_set(&note, KILN_DATA_LOSS, "discarded %zu unread message%s of an earlier run", count, count == 1 ? "" : "s");
  queue_blame(queue, note.status, &note);
  log_line(LOG_WARNING, "%s", note.message);
  return KILN_OK;
}

static kiln_status connect_queue(kiln_queue *queue, kiln_error *err) {
  struct msqid_ds state = {0};
  TRY(attach(queue, &state, err));
  if (!queue->writes) return KILN_OK;
  TRY(claim(queue, err));
  // FastDeploy's reader may have come first, and lets anyone read and write.
  if (state.msg_perm.uid == geteuid() && (state.msg_perm.mode & PERMISSIONS) != queue->options.mode) {
    state.msg_perm.mode = queue->options.mode;
    if (msgctl(queue->id, IPC_SET, &state)) return report_errno("set its mode", err);
  }
  return clear_old_messages(queue, &state, err);
}

static kiln_status start_queue(kiln_queue *queue, const kiln_queue_options *options, kiln_error *err) {
  kiln_queue_options *o = &queue->options;
  TRY(complete_options(options, o, err));
  bool tokens = o->channel == KILN_QUEUE_TOKENS;
  if (tokens && queue->writes) TRY(choose_message_id(o, err));
  queue->silent = tokens && o->rank > 0 && !o->each_rank;
  return queue->silent ? KILN_OK : queue_blame(queue, connect_queue(queue, err), err);
}

static kiln_status open_queue(const kiln_queue_options *options, bool writes, kiln_queue **out, kiln_error *err) {
  *out = malloc(sizeof **out);
  if (!*out) return kiln_no_memory(err);
  **out = (kiln_queue){.writes = writes, .claim = -1};
  kiln_status status = start_queue(*out, options, err);
  if (status != KILN_OK) {
    kiln_queue_close(*out);
    *out = NULL;
  }
  return status;
}

kiln_status kiln_queue_open_reader(const kiln_queue_options *options, kiln_queue **out, kiln_error *err) {
  return open_queue(options, false, out, err);
}

kiln_status kiln_queue_open_writer(const kiln_queue_options *options, kiln_queue **out, kiln_error *err) {
  return open_queue(options, true, out, err);
}

void kiln_queue_close(kiln_queue *queue) {
  if (queue && queue->claim >= 0) close(queue->claim);
  free(queue);
}

kiln_status kiln_queue_remove(const kiln_queue_options *options, kiln_error *err) {
  kiln_queue queue = {0};
  TRY(complete_options(options, &queue.options, err));
  queue.options.must_exist = true;
  kiln_status status = attach(&queue, &(struct msqid_ds){0}, err);
  if (status == KILN_OK && msgctl(queue.id, IPC_RMID, NULL)) status = report_errno("remove it", err);
  return queue_blame(&queue, status, err);
}
