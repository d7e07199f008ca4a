// The queue under a stream of signals, and its keys.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kiln/queue.h"
#include "support/check.h"

enum { MESSAGES = 1000000, MESSAGES_BETWEEN_NAPS = 2000 };

static volatile sig_atomic_t signals_seen;
static kiln_queue_options options = {.keying = KILN_KEY_GIVEN, .send_seconds = 300};
static int queue_id;

static int make_queue(void **state) {
  (void)state;
  do {
    if (getrandom(&options.key, sizeof options.key, 0) < 0) return -1;
    queue_id = msgget(options.key, IPC_CREAT | IPC_EXCL | 0600);
  } while (queue_id < 0 && errno == EEXIST);
  return queue_id < 0;
}

static int remove_queue(void **state) { return (void)state, msgctl(queue_id, IPC_RMID, NULL); }

static void count_signal(int number) { signals_seen += number == SIGALRM; }

static void set_signal_interval(long microseconds) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static void nap(void) {
  struct timespec left = {0, 1000000};
  while (nanosleep(&left, &left)) continue;
}

// Each gives the token of the next message, or -1.

static int64_t receive_plainly(kiln_queue *unused) {
  (void)unused;
  struct {
    long type;
    int words[KILN_QUEUE_SLOTS + 2];
  } message;
  ssize_t size;
  do size = msgrcv(msgget(options.key, 0), &message, sizeof message.words, 0, 0);
  while (size < 0 && errno == EINTR);
  return size == sizeof message.words && message.words[0] == 1 && message.words[1] == 1 ? message.words[2] : -1;
}

static int64_t receive_with_kiln(kiln_queue *queue) {
  kiln_token_message message;
  bool came = kiln_queue_receive_tokens(queue, KILN_WAIT_FOREVER, &message, NULL) == KILN_OK && message.count == 1;
  return came ? message.tokens[0] : -1;
}

static bool reads_all(int64_t receive(kiln_queue *), int64_t count) {
  kiln_queue *queue;
  if (kiln_queue_open_reader(&options, &queue, NULL) != KILN_OK) return false;
  set_signal_interval(200);
  bool in_order = true;
  for (int64_t i = 0; i < count; i++) {
    if (i % MESSAGES_BETWEEN_NAPS == 0) nap();
    in_order &= receive(queue) == i;
  }
  return in_order && signals_seen;
}

static void check_delivery(int64_t receive(kiln_queue *), int64_t count) {
  kiln_queue *queue;
  assert_int_equal(kiln_queue_open_writer(&options, &queue, NULL), KILN_OK);
  pid_t reader = fork();
  if (reader == 0) _exit(!reads_all(receive, count));
  signals_seen = 0;
  set_signal_interval(200);
  int64_t sent = 0;
  for (; sent < count && kiln_queue_send_tokens(queue, &sent, 1, true, NULL) == KILN_OK; sent++) {
    if (receive == receive_with_kiln && sent % MESSAGES_BETWEEN_NAPS == MESSAGES_BETWEEN_NAPS / 2) nap();
  }
  set_signal_interval(0);
  kiln_queue_close(queue);
  assert_int_equal(sent, count);
  int outcome = -1;
  while (waitpid(reader, &outcome, 0) < 0 && errno == EINTR) continue;
  assert_int_equal(outcome, 0);
  assert_true(signals_seen > 0);
  print_message("%lld messages arrived in order, through %d signals\n", (long long)count, (int)signals_seen);
}

static void a_million_messages_reach_a_slow_plain_reader(void **state) {
  (void)state;
  check_delivery(receive_plainly, MESSAGES);
}

static void a_blocked_reader_outlasts_signals(void **state) {
  (void)state;
  check_delivery(receive_with_kiln, MESSAGES / 10);
}

static void default_keys_are_fastdeploys(void **state) {
  (void)state;
  int32_t key;
  assert_int_equal(kiln_queue_key(NULL, &key, NULL), KILN_OK);
  assert_int_equal(key, ftok("/dev/shm", 1));
  kiln_queue_options signals = {.channel = KILN_QUEUE_KV_SIGNALS, .rank = 3};
  assert_int_equal(kiln_queue_key(&signals, &key, NULL), KILN_OK);
  assert_int_equal(key, ftok("/opt/", 1027));
}

int main(void) {
  unsetenv("INFERENCE_MSG_QUEUE_ID");
  unsetenv("INFERENCE_MSG_ID");
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(a_million_messages_reach_a_slow_plain_reader, make_queue, remove_queue),
      cmocka_unit_test_setup_teardown(a_blocked_reader_outlasts_signals, make_queue, remove_queue),
      cmocka_unit_test(default_keys_are_fastdeploys),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
