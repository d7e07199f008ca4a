// What the load client's two protocols share.
#ifndef KILN_BENCH_NET_LOAD_H
#define KILN_BENCH_NET_LOAD_H

#include <event2/buffer.h>
#include <event2/event.h>

#include "base/file.h"

// One request of the round that each lane repeats.
struct step {
  const char *path;
  struct file_contents request, expected; // No reply is expected in particular if `expected` was never read.
};

struct header {
  const char *name, *value;
};

struct load {
  const char *address;
  LIST(struct step) steps;
  LIST(struct header) headers;
  double start, end; // Of the time that counts.
  LIST(double) round_seconds;
  size_t bytes, failures;
  struct arena arena;
  struct event_base *events;
  int active_lanes;
};

struct link {
  struct load *load;
  const struct protocol *protocol;
  int fd;
  void *session;
  struct evbuffer *output;
  struct event *writable;
};

// Makes one call at a time.
struct lane {
  struct link *link;
  size_t step, sent, prefix_received, received, round_bytes;
  double round_start;
  bool succeeded, differs;
};

struct protocol {
  void (*open)(struct link *link);
  void (*send)(struct lane *lane);
  void (*receive)(struct link *link, const char *data, size_t size);
  void (*produce)(struct link *link); // Into the output.
};

extern const struct protocol grpc_protocol, http_protocol;

static inline const struct step *step_of(const struct lane *lane) { return &lane->link->load->steps.items[lane->step]; }
void lane_receive(struct lane *lane, const void *data, size_t size); // The reply's next bytes.
void lane_finish(struct lane *lane);
void require(bool condition, const char *problem); // Or exits.

#endif
