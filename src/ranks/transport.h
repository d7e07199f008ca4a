// What Kiln needs of MPI. It lives in a library of its own, libkiln-mpi.so, which only one of several ranks loads.
#ifndef KILN_RANKS_TRANSPORT_H
#define KILN_RANKS_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>

// Sizes count these, since MPI's counts are ints.
enum { TRANSPORT_UNIT = 64 };

// Room for an MPI_Request.
struct transport_request {
  void *handle;
};

enum transport_state { TRANSPORT_PENDING, TRANSPORT_DONE, TRANSPORT_FAILED };

struct transport_place {
  int rank, count;
  int neighbours; // The ranks that share a CPU with this one, itself included.
};

// One thread at a time may call these, and none but the first two waits. False means that MPI reported an error.
struct transport {
  bool (*start)(struct transport_place *out);
  void (*finish)(void);
  // Done only once the peer has begun to receive it.
  bool (*send)(int peer, int tag, const void *data, size_t units, struct transport_request *out);
  enum transport_state (*probe)(int peer, int tag, size_t *units);
  bool (*receive)(int peer, int tag, void *data, size_t units, struct transport_request *out);
  enum transport_state (*test)(struct transport_request *request);
};

#endif
