#include "serve/mindspore/server.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "serve/mindspore/session.h"

#define V2_SCRIPT "kernel_build_server_akg_v2.py"

static const struct {
  const char *command;
  dialogue *run;
} dialogues[] = {
    {"AKG/START", akg_start},     {"AKG/ATTR", akg_attr},   {"AKG/DATA", akg_data}, {"AKG/PID", akg_pid},
    {"AKG/COMPILE", akg_compile}, {"TBE/PRE", tbe_pre},     {"TBE/TUNE", tbe_tune}, {"TBE/START", tbe_start},
    {"TBE/WAIT", tbe_wait},       {"TBE/RESET", tbe_reset}, {"FORMAT", tbe_format}, {"SUPPORT", tbe_support},
};

static void dispatch(struct session *session) {
  for (size_t i = 0; i < COUNT_OF(dialogues); i++) {
    if (!channel_heard(&session->channel, dialogues[i].command)) continue;
    dialogues[i].run(session);
    return;
  }
  channel_refuse(&session->channel, "unknown command '%.64s'", session->channel.line.data);
}

kiln_status mindspore_serve(int requests, int replies, const char *script, const char *python, kiln_error *err) {
  // A child that kept the pipes open would hide the server's end from the client.
  if (fcntl(requests, F_SETFD, FD_CLOEXEC) != 0) return kiln_fail_errno(err, "cannot use descriptor %d", requests);
  if (fcntl(replies, F_SETFD, FD_CLOEXEC) != 0) return kiln_fail_errno(err, "cannot use descriptor %d", replies);
  struct session session = {.channel = {fdopen(requests, "r"), .replies = replies},
                            .client = strcmp(basename(script), V2_SCRIPT) == 0 ? CLIENT_AKG_V2 : CLIENT_AKG,
                            .stock = {python, access(script, F_OK) == 0 ? script : NULL}};
  if (!session.channel.requests) return kiln_fail_errno(err, "cannot read descriptor %d", requests);
  akg_open(&session.akg);
  TAILQ_INIT(&session.tbe.pending);
  while (channel_read(&session.channel)) dispatch(&session);
  fclose(session.channel.requests);
  if (replies != requests) close(replies);
  tbe_close(&session.tbe);
  akg_close(&session.akg);
  writer_free(&session.channel.line);
  *err = session.channel.error;
  return err->status;
}
