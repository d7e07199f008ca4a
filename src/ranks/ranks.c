// Joining and leaving the job.
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "ranks/post.h"
#include "runtime/machine.h"

#define LIBRARY_NAME "libkiln-mpi.so"
enum { FINISH_SECONDS = 30 };

// As MPICH's, Intel's, Slurm's and Open MPI's launchers announce it.
static long launched_count(void) {
  const char *count = setting("PMI_SIZE") ? setting("PMI_SIZE") : setting("OMPI_COMM_WORLD_SIZE");
  return count ? strtol(count, NULL, 10) : 1;
}

static kiln_status load_transport(const struct transport **out, kiln_error *err) {
  char program[PATH_MAX], path[PATH_MAX + sizeof LIBRARY_NAME];
  if (!realpath("/proc/self/exe", program)) {
    return kiln_fail(err, KILN_FAILED_PRECONDITION, "cannot look for " LIBRARY_NAME " without /proc");
  }
  snprintf(path, sizeof path, "%.*s/" LIBRARY_NAME, (int)(strrchr(program, '/') - program), program);
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL); // MPI's own plug-ins look for its symbols.
  *out = library ? dlsym(library, "kiln_transport") : NULL;
  if (*out) return KILN_OK;
  return kiln_fail(err, KILN_FAILED_PRECONDITION, "running as several ranks needs a Kiln that was built with MPI: %s",
                   dlerror());
}

static kiln_status start(struct ranks *ranks, long launched, kiln_error *err) {
  TRY(load_transport(&ranks->transport, err));
  if (!ranks->transport->start(&ranks->place)) {
    return kiln_fail(err, KILN_FAILED_PRECONDITION, "this MPI cannot be called from several threads");
  }
  if (ranks->place.count != launched) {
    return kiln_fail(err, KILN_FAILED_PRECONDITION,
                     "mpirun started %ld ranks, but MPI sees %d: use the mpirun of the MPI that Kiln was built with",
                     launched, ranks->place.count);
  }
  ranks->peers = calloc((size_t)ranks->place.count, sizeof *ranks->peers);
  ranks->buffers = buffer_pool_create();
  if (!ranks->peers || !ranks->buffers) return kiln_no_memory(err);
  for (int i = 0; i < ranks->place.count; i++) {
    TAILQ_INIT(&ranks->peers[i].inbox);
    TAILQ_INIT(&ranks->peers[i].outbox);
  }
  ranks->inbox_limit = machine_memory() / 8;
  errno = pthread_create(&ranks->thread, NULL, post_run, ranks);
  return errno ? kiln_fail_errno(err, "cannot start a thread") : KILN_OK;
}

static void free_ranks(struct ranks *ranks) {
  buffer_pool_release(ranks->buffers);
  free(ranks->peers);
  free(ranks);
}

kiln_status ranks_join(struct ranks **out, kiln_error *err) {
  *out = NULL;
  struct ranks *ranks = malloc(sizeof *ranks);
  if (!ranks) return kiln_no_memory(err);
  *ranks = (struct ranks){.place = {.count = 1, .neighbours = 1}, .lock = PTHREAD_MUTEX_INITIALIZER};
  kiln_status status = launched_count() > 1 ? start(ranks, launched_count(), err) : KILN_OK;
  if (status == KILN_OK) {
    *out = ranks;
  } else {
    free_ranks(ranks);
  }
  return status;
}

// A rank may yet be lost. SIGALRM then ends this one, and mpirun the rest.
static void finish_or_give_up(const struct transport *transport) {
  alarm(FINISH_SECONDS);
  transport->finish();
  alarm(0);
}

// Ending MPI waits for every rank, so it is left undone if one is lost. So is freeing what MPI may still be sending.
static void leave_job(struct ranks *ranks) {
  pthread_mutex_lock(&ranks->lock);
  ranks->leaving = true;
  pthread_mutex_unlock(&ranks->lock);
  pthread_join(ranks->thread, NULL);
  bool whole = true;
  for (struct peer *peer = ranks->peers; peer < ranks->peers + ranks->place.count; peer++) {
    whole &= !peer_is_lost(peer);
    for (struct letter *letter = TAILQ_FIRST(&peer->inbox), *next; letter; letter = next) {
      next = TAILQ_NEXT(letter, link);
      kiln_buffer_release(letter);
    }
  }
  if (whole) finish_or_give_up(ranks->transport);
}

void ranks_leave(struct ranks *ranks) {
  if (!ranks) return;
  if (ranks->transport) leave_job(ranks);
  free_ranks(ranks);
}

int ranks_self(const struct ranks *ranks) { return ranks->place.rank; }

int ranks_count(const struct ranks *ranks) { return ranks->place.count; }

int ranks_threads(const struct ranks *ranks, int asked) {
  if (asked || ranks->place.neighbours == 1 || setting("KILN_NUM_THREADS")) return asked;
  int share = machine_cpus() / ranks->place.neighbours;
  return share > 1 ? share : 1;
}
