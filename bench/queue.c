// Times token messages between two processes: through Kiln, and through bare msgsnd and msgrcv.
#include <stdio.h>
#include <stdlib.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "kiln/queue.h"

enum { MESSAGES = 100000, ROUNDS = 9, SLOTS = 8 };

static kiln_queue_options options = {.keying = KILN_KEY_GIVEN};
static int queue_id;

static struct {
  long type;
  int words[KILN_QUEUE_SLOTS + 2];
} bare = {1, {1, SLOTS}};

// Each moves all the messages, and says whether that worked.

static bool send_bare(void) {
  bool sound = true;
  for (int i = 0; sound && i < MESSAGES; i++) sound = msgsnd(queue_id, &bare, sizeof bare.words, 0) == 0;
  return sound;
}

static bool receive_bare(void) {
  bool sound = true;
  for (int i = 0; sound && i < MESSAGES; i++) sound = msgrcv(queue_id, &bare, sizeof bare.words, 0, 0) > 0;
  return sound;
}

static bool send_with_kiln(void) {
  kiln_queue *queue;
  const int64_t tokens[SLOTS] = {0};
  bool sound = kiln_queue_open_writer(&options, &queue, NULL) == KILN_OK;
  for (int i = 0; sound && i < MESSAGES; i++)
    sound = kiln_queue_send_tokens(queue, tokens, SLOTS, true, NULL) == KILN_OK;
  kiln_queue_close(queue);
  return sound;
}

static bool receive_with_kiln(void) {
  kiln_queue *queue;
  kiln_token_message message;
  bool sound = kiln_queue_open_reader(&options, &queue, NULL) == KILN_OK;
  for (int i = 0; sound && i < MESSAGES; i++)
    sound = kiln_queue_receive_tokens(queue, KILN_WAIT_FOREVER, &message, NULL) == KILN_OK;
  kiln_queue_close(queue);
  return sound;
}

static struct pairing {
  const char *name;
  bool (*send)(void), (*receive)(void);
  double rates[ROUNDS];
} pairings[] = {
    {"msgsnd to msgrcv", send_bare, receive_bare, {0}},
    {"Kiln to msgrcv", send_with_kiln, receive_bare, {0}},
    {"msgsnd to Kiln", send_bare, receive_with_kiln, {0}},
    {"Kiln to Kiln", send_with_kiln, receive_with_kiln, {0}},
};
enum { PAIRINGS = sizeof pairings / sizeof *pairings };

static bool measure(struct pairing *pairing, int round) {
  double start = clock_seconds();
  pid_t reader = fork();
  if (reader == 0) _exit(!pairing->receive());
  int outcome = -1;
  if (reader > 0 && pairing->send()) waitpid(reader, &outcome, 0);
  pairing->rates[round] = MESSAGES / (clock_seconds() - start);
  return outcome == 0;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
  if (getrandom(&options.key, sizeof options.key, 0) < 0) return 1;
  queue_id = msgget(options.key, IPC_CREAT | IPC_EXCL | 0600);
  bool sound = queue_id >= 0;
  for (int i = 0; sound && i < ROUNDS * PAIRINGS; i++) sound = measure(&pairings[i % PAIRINGS], i / PAIRINGS);
  if (!sound) perror("kiln-queue-bench");
  msgctl(queue_id, IPC_RMID, NULL);
  for (struct pairing *p = pairings; sound && p != pairings + PAIRINGS; p++) {
    qsort(p->rates, ROUNDS, sizeof *p->rates, ascending);
    double median = p->rates[ROUNDS / 2];
    printf("%-18s %8.0f messages/s  %.2fx\n", p->name, median, median / pairings[0].rates[ROUNDS / 2]);
  }
  return !sound;
}
