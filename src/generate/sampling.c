#include "generate/sampling.h"

#include <math.h>

// Tokens less likely than e to this power, beside the likeliest, are never drawn. A million of them hold 1e-8 in all.
static const double least_log_weight = -32;

// SplitMix64's finaliser. A draw depends on no earlier one, and so on nothing else in the batch.
static uint64_t mix(uint64_t x) {
  x += UINT64_C(0x9e3779b97f4a7c15);
  x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
  return x ^ x >> 31;
}

static double uniform(uint64_t seed, uint64_t number) { return (double)(mix(mix(seed) + number) >> 11) * 0x1p-53; }

static int64_t likeliest(const float *logits, size_t count) {
  int64_t best = 0;
  float most = -INFINITY;
  for (size_t i = 0; i < count; i++) {
    if (__builtin_expect(logits[i] <= most, true)) continue;
    if (isnan(logits[i])) return KILN_TOKEN_FAILED;
    most = logits[best = (int64_t)i];
  }
  return isfinite(most) ? best : KILN_TOKEN_FAILED;
}

static bool is_likelier(struct candidate a, struct candidate b) {
  return a.score > b.score || (a.score == b.score && a.token < b.token);
}

// The heap has its likeliest candidate on top, or its least likely.
static void sift_down(struct candidate *heap, size_t count, size_t at, bool likeliest_on_top) {
  struct candidate moving = heap[at];
  for (size_t child; (child = 2 * at + 1) < count; at = child) {
    child += child + 1 < count && is_likelier(heap[child + 1], heap[child]) == likeliest_on_top;
    if (is_likelier(moving, heap[child]) == likeliest_on_top) break;
    heap[at] = heap[child];
  }
  heap[at] = moving;
}

static void make_heap(struct candidate *heap, size_t count, bool likeliest_on_top) {
  for (size_t at = count / 2; at-- > 0;) sift_down(heap, count, at, likeliest_on_top);
}

// The likeliest `limit` of the tokens whose logits reach `least`. Returns their count.
static size_t shortlist(const float *logits, size_t count, float least, size_t limit, struct candidate *out) {
  size_t kept = 0, i = 0;
  for (; i < count && kept < limit; i++) {
    out[kept] = (struct candidate){logits[i], (int32_t)i};
    kept += logits[i] >= least;
  }
  if (i < count) make_heap(out, kept, false);
  for (; i < count; i++) {
    if (logits[i] <= out[0].score) continue;
    out[0] = (struct candidate){logits[i], (int32_t)i};
    sift_down(out, kept, 0, false);
  }
  return kept;
}

// Moves to the end the fewest candidates that weigh `share` of *total, which becomes their weight. Returns the first.
static size_t keep_nucleus(struct candidate *candidates, size_t *count, double share, double *total) {
  // All that are this light together weigh less than what is left out, so they need no ordering.
  double light = (1 - share) * *total / (double)*count, wanted = share * *total;
  size_t heavy = 0;
  for (size_t i = 0; i < *count; i++) {
    candidates[heavy] = candidates[i];
    heavy += candidates[i].score >= light;
  }
  *count = heavy;
  make_heap(candidates, heavy, true);
  *total = 0;
  do {
    struct candidate top = candidates[0];
    candidates[0] = candidates[--heavy];
    sift_down(candidates, heavy, 0, true);
    candidates[heavy] = top;
    *total += top.score;
  } while (heavy && *total < wanted);
  return heavy;
}

int64_t sample_token(const float *logits, size_t count, const kiln_request *request, uint64_t number,
                     struct candidate *room) {
  int64_t best = likeliest(logits, count);
  if (best < 0 || request->temperature == 0) return best;
  double temperature = request->temperature, most = logits[best], total = 0;
  float least = (float)fmax(most + least_log_weight * temperature, -__FLT_MAX__);
  size_t first = 0, end = shortlist(logits, count, least, request->top_k ? (size_t)request->top_k : count, room);
  for (size_t i = 0; i < end; i++) total += room[i].score = expf((float)((room[i].score - most) / temperature));
  if (request->top_p > 0 && request->top_p < 1) first = keep_nucleus(room, &end, request->top_p, &total);
  double left = uniform(request->seed, number) * total;
  for (size_t i = first; i < end; i++) {
    left -= room[i].score;
    if (left < 0) return room[i].token;
  }
  return best; // The sum was rounded the other way.
}
