// Times token messages through Kiln, and through bare msgsnd and msgrcv. How a side waits matters more than anything
// else, since the queue holds seven messages, so the bare calls are timed both yielding, as Kiln does, and sleeping.
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "kiln/queue.h"

enum { MESSAGES = 50000, ROUNDS = 15, SLOTS = 8 };

static int queue_id;
static kiln_queue *writer, *reader;

static struct {
  long type;
  int words[KILN_QUEUE_SLOTS + 2];
} bare = {1, {1, SLOTS}};

// Each moves one message, and says whether that worked.
typedef bool mover(void);

static bool send_sleeping(void) { return msgsnd(queue_id, &bare, sizeof bare.words, 0) == 0; }
static bool receive_sleeping(void) { return msgrcv(queue_id, &bare, sizeof bare.words, 0, 0) > 0; }

static bool send_yielding(void) {
  while (msgsnd(queue_id, &bare, sizeof bare.words, IPC_NOWAIT) != 0) {
    if (errno != EAGAIN) return false;
    sched_yield();
  }
  return true;
}

static bool receive_yielding(void) {
  while (msgrcv(queue_id, &bare, sizeof bare.words, 0, IPC_NOWAIT) < 0) {
    if (errno != ENOMSG) return false;
    sched_yield();
  }
  return true;
}

static bool send_with_kiln(void) {
  static const int64_t tokens[SLOTS];
  return kiln_queue_send_tokens(writer, tokens, SLOTS, true, NULL) == KILN_OK;
}

static bool receive_with_kiln(void) {
  kiln_token_message message;
  return kiln_queue_receive_tokens(reader, KILN_WAIT_FOREVER, &message, NULL) == KILN_OK;
}

static struct pairing {
  const char *name;
  mover *send, *receive;
  bool forks;
  int baseline;
  double rates[ROUNDS];
} pairings[] = {
    {"One process: bare calls", send_sleeping, receive_sleeping, .baseline = 0},
    {"One process: Kiln", send_with_kiln, receive_with_kiln, .baseline = 0},
    {"Two processes: bare calls that yield", send_yielding, receive_yielding, true, .baseline = 2},
    {"Two processes: Kiln", send_with_kiln, receive_with_kiln, true, .baseline = 2},
    {"Two processes: bare calls that sleep", send_sleeping, receive_sleeping, true, .baseline = 2},
};
enum { PAIRINGS = sizeof pairings / sizeof *pairings };

// Either may be NULL.
static bool move_all(mover *send, mover *receive) {
  bool sound = true;
  for (int i = 0; sound && i < MESSAGES; i++) sound = (!send || send()) && (!receive || receive());
  return sound;
}

static bool move_to_child(const struct pairing *pairing) {
  pid_t child = fork();
  if (child == 0) _exit(!move_all(NULL, pairing->receive));
  int outcome = -1;
  if (child > 0 && move_all(pairing->send, NULL)) waitpid(child, &outcome, 0);
  return outcome == 0;
}

static bool measure(struct pairing *pairing, int round) {
  double start = clock_seconds();
  bool sound = pairing->forks ? move_to_child(pairing) : move_all(pairing->send, pairing->receive);
  pairing->rates[round] = MESSAGES / (clock_seconds() - start);
  return sound;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
  kiln_queue_options options = {.keying = KILN_KEY_GIVEN};
  if (getrandom(&options.key, sizeof options.key, 0) < 0) return 1;
  queue_id = msgget(options.key, IPC_CREAT | IPC_EXCL | 0600);
  bool sound = queue_id >= 0 && kiln_queue_open_writer(&options, &writer, NULL) == KILN_OK &&
               kiln_queue_open_reader(&options, &reader, NULL) == KILN_OK;
  for (int i = 0; sound && i < ROUNDS * PAIRINGS; i++) sound = measure(&pairings[i % PAIRINGS], i / PAIRINGS);
  if (!sound) perror("kiln-queue-bench");
  kiln_queue_close(writer);
  kiln_queue_close(reader);
  msgctl(queue_id, IPC_RMID, NULL);
  for (struct pairing *p = pairings; sound && p != pairings + PAIRINGS; p++) {
    qsort(p->rates, ROUNDS, sizeof *p->rates, ascending);
    double median = p->rates[ROUNDS / 2];
    printf("%-38s %8.0f messages/s  %.2fx\n", p->name, median, median / pairings[p->baseline].rates[ROUNDS / 2]);
  }
  return !sound;
}
