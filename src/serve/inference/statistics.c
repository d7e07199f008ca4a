#include "serve/inference/statistics.h"

#include <math.h>
#include <time.h>

const double latency_bounds[LATENCY_BUCKETS] = {1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                                                0.05, 0.1,    0.25, 0.5,  1,      2.5,  10,   INFINITY};

void statistics_record(struct statistics *statistics, bool succeeded, int64_t items, const double *phase_seconds) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  statistics->last_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
  double seconds = 0;
  for (int phase = 0; phase < PHASE_COUNT; phase++) {
    seconds += phase_seconds[phase];
    if (succeeded) statistics->phase_ns[phase] += (uint64_t)(1e9 * phase_seconds[phase]);
  }
  if (!succeeded) {
    statistics->failure_ns += (uint64_t)(1e9 * seconds);
    statistics->failures++;
    return;
  }
  int bucket = 0;
  while (bucket < LATENCY_BUCKETS - 1 && seconds > latency_bounds[bucket]) bucket++;
  statistics->latencies[bucket]++;
  statistics->items += (uint64_t)items;
  statistics->successes++;
}

uint64_t statistics_success_ns(const struct statistics *statistics) {
  uint64_t total = 0;
  for (int phase = 0; phase < PHASE_COUNT; phase++) total += statistics->phase_ns[phase];
  return total;
}
