// MindSpore's own server, for the kernels that only it can build. It reads its requests from a file, so there is no
// dialogue to get out of step.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "serve/mindspore/session.h"

enum { REQUESTS, REPLIES, FILE_COUNT };
enum { CANNOT_RUN = 127 };

#define SUCCESS "[~]True\n"

// Only fork() lets the child ask to die with its parent. In a group of its own, it can be killed with its workers.
static pid_t start(const struct stock *stock, const int *files) {
  char numbers[FILE_COUNT][sizeof "-2147483648"];
  for (int i = 0; i < FILE_COUNT; i++) snprintf(numbers[i], sizeof numbers[i], "%d", files[i]);
  pid_t pid = fork();
  if (pid != 0) return pid;
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int i = 0; i < FILE_COUNT; i++) fcntl(files[i], F_SETFD, 0);
  execlp(stock->python, stock->python, stock->script, numbers[REQUESTS], numbers[REPLIES], NULL);
  _exit(CANNOT_RUN);
}

static kiln_status await_end(pid_t pid, double deadline, kiln_error *err) {
  struct pollfd ending = {pidfd_open(pid, 0), POLLIN, 0};
  int ended = ending.fd < 0 ? -1 : (int)TEMP_FAILURE_RETRY(poll(&ending, 1, milliseconds_until(deadline)));
  kiln_status status = ended < 0 ? kiln_fail_errno(err, "cannot wait for the stock compiler") : KILN_OK;
  if (ending.fd >= 0) close(ending.fd);
  kill(-pid, SIGKILL);
  kill(pid, SIGKILL);
  waitpid(pid, NULL, 0);
  return ended ? status : kiln_fail(err, KILN_DEADLINE_EXCEEDED, "the stock compiler missed the deadline");
}

static kiln_status converse(const struct stock *stock, const int *files, double deadline, kiln_error *err) {
  lseek(files[REQUESTS], 0, SEEK_SET);
  pid_t pid = start(stock, files);
  if (pid < 0) return kiln_fail_errno(err, "cannot start the stock compiler");
  TRY(await_end(pid, deadline, err));
  char last[sizeof SUCCESS] = {0};
  off_t size = sizeof last - 1;
  if (pread(files[REPLIES], last, (size_t)size, lseek(files[REPLIES], 0, SEEK_END) - size) == size &&
      strcmp(last, SUCCESS) == 0) {
    return KILN_OK;
  }
  return kiln_fail(err, KILN_UNAVAILABLE, "the stock compiler, run by '%s', failed", stock->python);
}

kiln_status stock_run(const struct stock *stock, struct span requests, double deadline, kiln_error *err) {
  int files[FILE_COUNT] = {-1, -1};
  kiln_status status = file_in_memory("requests", requests, &files[REQUESTS], err);
  if (status == KILN_OK) status = file_in_memory("replies", (struct span){0}, &files[REPLIES], err);
  if (status == KILN_OK) status = converse(stock, files, deadline, err);
  for (int i = 0; i < FILE_COUNT; i++) {
    if (files[i] >= 0) close(files[i]);
  }
  return status;
}
