#include "ranks/transport.h"

#include <assert.h>
#include <limits.h>
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

static_assert(sizeof(MPI_Request) <= sizeof(struct transport_request), "a request must fit");

enum { SETTLING_MICROSECONDS = 50000 };

static MPI_Datatype unit;

static int count_neighbours(void) {
  MPI_Comm host;
  int size, neighbours = 0;
  cpu_set_t own = {0};
  sched_getaffinity(0, sizeof own, &own);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &size);
  for (int rank = 0; rank < size; rank++) {
    cpu_set_t shared = own;
    MPI_Bcast(&shared, sizeof shared, MPI_BYTE, rank, host);
    CPU_AND(&shared, &shared, &own);
    neighbours += CPU_COUNT(&shared) > 0;
  }
  MPI_Comm_free(&host);
  return neighbours ? neighbours : size;
}

// Until the last line, MPI itself reports an error and ends the job.
static bool start(struct transport_place *out) {
  int threading;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
  MPI_Comm_rank(MPI_COMM_WORLD, &out->rank);
  MPI_Comm_size(MPI_COMM_WORLD, &out->count);
  out->neighbours = count_neighbours();
  MPI_Type_contiguous(TRANSPORT_UNIT, MPI_BYTE, &unit);
  MPI_Type_commit(&unit);
  return MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN) == MPI_SUCCESS &&
         threading >= MPI_THREAD_SERIALIZED;
}

// With MPICH over TCP, each rank's MPI_Finalize() needs an answer from the others, and stops answering once it has had
// theirs. So no rank may still be in an earlier call, where it would answer before it has asked.
static void finish(void) {
  MPI_Type_free(&unit);
  MPI_Barrier(MPI_COMM_WORLD);
  usleep(SETTLING_MICROSECONDS);
  MPI_Finalize();
}

static enum transport_state state_of(int result, int done) {
  if (result != MPI_SUCCESS) return TRANSPORT_FAILED;
  return done ? TRANSPORT_DONE : TRANSPORT_PENDING;
}

static bool send_units(int peer, int tag, const void *data, size_t units, struct transport_request *out) {
  return units <= INT_MAX &&
         MPI_Issend(data, (int)units, unit, peer, tag, MPI_COMM_WORLD, (MPI_Request *)out) == MPI_SUCCESS;
}

static enum transport_state probe(int peer, int tag, size_t *units) {
  int found = 0, count = 0;
  MPI_Status status;
  int result = MPI_Iprobe(peer, tag, MPI_COMM_WORLD, &found, &status);
  if (result == MPI_SUCCESS && found) result = MPI_Get_count(&status, unit, &count);
  *units = (size_t)count;
  return state_of(result, found);
}

static bool receive_units(int peer, int tag, void *data, size_t units, struct transport_request *out) {
  return MPI_Irecv(data, (int)units, unit, peer, tag, MPI_COMM_WORLD, (MPI_Request *)out) == MPI_SUCCESS;
}

static enum transport_state test(struct transport_request *request) {
  int done = 0;
  int result = MPI_Test((MPI_Request *)request, &done, MPI_STATUS_IGNORE);
  return state_of(result, done);
}

__attribute__((visibility("default")))
const struct transport kiln_transport = {start, finish, send_units, probe, receive_units, test};
