// What the parts of the server share.
#ifndef KILN_SERVE_MINDSPORE_SESSION_H
#define KILN_SERVE_MINDSPORE_SESSION_H

#include <stdio.h>

#include "serve/mindspore/queue.h"

struct channel {
  FILE *requests;
  int replies;
  struct writer line; // The last request, without its line feed.
  bool is_held;       // The next read gives it again.
  bool is_over;
  kiln_error error; // Why, unless the client chose to end.
};

struct akg_state {
  struct queue *queue;
  int workers;
  double seconds;
  struct writer platform, attributes; // Each is empty unless it was sent.
};

struct tbe_state {
  struct queue *queue;
  TAILQ_HEAD(tbe_tasks, tbe_task) pending;
  int last_id;
  bool tunes;
};

// MindSpore's own server.
struct stock {
  const char *python;
  const char *script; // NULL if it is not installed.
};

struct session {
  struct channel channel;
  enum client client;
  struct stock stock;
  struct akg_state akg;
  struct tbe_state tbe;
};

// ---- channel.c. Once the dialogue is over, nothing is read or written ----

// False if it is over. FINISH, an empty line and the end of the input end it anywhere.
bool channel_read(struct channel *channel);
bool channel_heard(const struct channel *channel, const char *word);
void channel_reply(struct channel *channel, const char *format, ...) PRINTF_LIKE(2, 3);
// Acknowledges the last request, and reads the next.
bool channel_proceed(struct channel *channel);
// Replies ERR, and ends the dialogue for this reason.
void channel_refuse(struct channel *channel, const char *format, ...) PRINTF_LIKE(2, 3);

// ---- Each of these takes a dialogue from its first line, which has been read, to its last reply ----

typedef void dialogue(struct session *session);

// akg_commands.c
dialogue akg_start, akg_attr, akg_data, akg_pid, akg_compile;
void akg_open(struct akg_state *akg);
void akg_close(struct akg_state *akg);

// tbe_commands.c
dialogue tbe_pre, tbe_tune, tbe_start, tbe_wait, tbe_reset, tbe_format, tbe_support;
void tbe_close(struct tbe_state *tbe);

// ---- stock.c ----

// Runs it on these requests, and waits for it. An error unless its last reply is True.
kiln_status stock_run(const struct stock *stock, struct span requests, double deadline, kiln_error *err);

#endif
