// Events and peak memory, for report.
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "serve/futhark/session.h"

enum { MAX_EVENTS = 1 << 20 }; // A client that never asks for a report must not fill the memory.

struct event {
  const struct futhark_entry *entry;
  kiln_step_profile step;
};

void profile_record(struct profile *profile, const struct futhark_entry *entry, const kiln_step_profile *steps,
                    size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (profile->events.size == MAX_EVENTS * sizeof(struct event)) {
      profile->dropped_events++;
    } else {
      write_bytes(&profile->events, &(struct event){entry, steps[i]}, sizeof(struct event));
    }
  }
}

kiln_status do_pause_profiling(struct session *session, struct words args, kiln_error *err) {
  (void)args, (void)err;
  session->profile.is_paused = true;
  return KILN_OK;
}

kiln_status do_unpause_profiling(struct session *session, struct words args, kiln_error *err) {
  (void)args, (void)err;
  session->profile.is_paused = false;
  return KILN_OK;
}

// 0 if the system does not say. getrusage() would count the parent's memory from before exec().
static uint64_t peak_resident_bytes(void) {
  struct file_contents status;
  if (file_read("/proc/self/status", 1 << 20, &status, NULL) != KILN_OK) return 0;
  const char *field = strstr(status.bytes.data, "VmHWM:");
  uint64_t kibibytes = field ? strtoull(field + strlen("VmHWM:"), NULL, 10) : 0;
  file_release(&status);
  return kibibytes << 10;
}

static int append_json(const char *text, size_t size, void *writer) {
  write_bytes(writer, text, size);
  return 0;
}

static void write_event(struct writer *out, const struct event *event) {
  const kiln_step_profile *step = &event->step;
  struct writer name = {0};
  write_printable(&name, step->name);
  json_t *object = json_pack("{s:s, s:f, s:s, s:{s:I, s:I}}", "name", name.data ? name.data : "", "duration",
                             step->seconds * 1e6, "provenance", event->entry->name, "details", "bytes",
                             (json_int_t)step->bytes, "float_operations", (json_int_t)step->float_operations);
  int flags = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9);
  if (!object || name.failed || json_dump_callback(object, append_json, out, (size_t)flags) != 0) out->failed = true;
  json_decref(object);
  writer_free(&name);
}

// Each event is reported once.
kiln_status do_report(struct session *session, struct words args, kiln_error *err) {
  (void)args, (void)err;
  struct writer *reply = &session->reply, *events = &session->profile.events;
  write_text(reply, "{\"memory\":{\"variables\":%zu", session->variables.peak_bytes);
  uint64_t resident = peak_resident_bytes();
  if (resident) write_text(reply, ",\"process\":%" PRIu64, resident);
  write_text(reply, "},\"events\":[");
  for (size_t at = 0; at < events->size; at += sizeof(struct event)) {
    struct event event;
    memcpy(&event, events->data + at, sizeof event);
    if (at) write_text(reply, ",");
    write_event(reply, &event);
  }
  write_text(reply, "],\"dropped_events\":%zu}\n", session->profile.dropped_events);
  session->profile.dropped_events = 0;
  reply->failed |= events->failed;
  writer_free(events);
  return KILN_OK;
}
