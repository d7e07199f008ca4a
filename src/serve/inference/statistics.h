// What is counted for each version of a model. Thread-safe.
#ifndef KILN_SERVE_INFERENCE_STATISTICS_H
#define KILN_SERVE_INFERENCE_STATISTICS_H

#include <stdatomic.h>

#include "kiln/base.h"

enum phase { PHASE_QUEUE, PHASE_INPUT, PHASE_COMPUTE, PHASE_OUTPUT, PHASE_COUNT };
enum { LATENCY_BUCKETS = 16 };

extern const double latency_bounds[LATENCY_BUCKETS]; // In seconds. The last is infinite.

struct statistics {
  atomic_uint_least64_t successes, failures, items;
  atomic_uint_least64_t failure_ns, phase_ns[PHASE_COUNT]; // The phases are those of successes.
  atomic_uint_least64_t latencies[LATENCY_BUCKETS];        // Likewise. Each is counted in one bucket.
  atomic_uint_least64_t last_ms;                           // Since the epoch.
};

void statistics_record(struct statistics *statistics, bool succeeded, int64_t items, const double *phase_seconds);
uint64_t statistics_success_ns(const struct statistics *statistics);

#endif
