// One kernel on its way from a description to MindSpore's files.
#ifndef KILN_SERVE_MINDSPORE_TASK_H
#define KILN_SERVE_MINDSPORE_TASK_H

#include "api/context.h"
#include "serve/mindspore/description.h"

struct task {
  struct span text;
  const char *folder; // With `is_cache`, the one that holds MindSpore's folder.
  bool is_cache;
  enum client client;
  double deadline; // In clock_seconds(). If it is 0, the task has `seconds` from when it begins.
  double seconds;
  double tune_seconds; // 0 for no tuning.
  struct names *names; // Of its batch, or NULL.

  // The outcome.
  char name[KILN_KERNEL_NAME_SIZE];
  kiln_error error;
  bool is_indispensable; // MindSpore cannot do without it.

  // The queue's.
  enum { TASK_WAITING, TASK_RUNNING, TASK_DONE } state;
  TAILQ_ENTRY(task) link;
};

// The code that a batch has written under each name, so that no kernel replaces another. A zeroed one is empty.
struct names {
  struct table digests;
  struct arena arena;
};

// What tasks that run at once share.
struct workshop {
  kiln_context *context;
  struct lock lock;
  LIST_HEAD(, claim) claims; // The programs that are being compiled.
};

void task_run(struct task *task, struct workshop *workshop);

#endif
