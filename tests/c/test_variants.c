// Every change to the schedules of a spread of kernels, and chains of changes, must give the default's bits and touch
// nothing outside the buffers and the scratch memory.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/pages.h"
#include "build/search.h"
#include "graph/compose_layers.h"
#include "kernel/variants.h"
#include "kiln/kiln.h"
#include "support/check.h"

enum { N = -1, M = -2 }; // Symbolic sizes.
enum { CHAINS = 6, MAX_VARIANTS = 1 + CHANGE_COUNT + CHAINS };

// ---- The graphs ----

struct sample {
  kiln_value *(*build)(kiln_graph *g, const struct sample *s);
  int64_t sizes[5]; // Of the axes a to e.
  const char *first, *second, *result;
  kiln_dtype dtype;
};

static kiln_value *input(kiln_graph *g, const struct sample *s, const char *name, const char *axes, kiln_dtype dtype) {
  kiln_dim shape[4];
  for (size_t i = 0; axes[i]; i++) {
    int64_t size = s->sizes[axes[i] - 'a'];
    shape[i] = size < 0 ? kiln_symbol(g, size == N ? "n" : "m") : kiln_size(size);
  }
  return kiln_input(g, name, dtype, (int)strlen(axes), shape);
}

static kiln_value *first(kiln_graph *g, const struct sample *s) { return input(g, s, "x", s->first, s->dtype); }

static kiln_value *weight(kiln_graph *g, const struct sample *s) {
  kiln_tensor tensor = {.dtype = s->dtype, .rank = (int)strlen(s->second)};
  size_t count = 1;
  for (int i = 0; i < tensor.rank; i++) count *= (size_t)(tensor.shape[i] = s->sizes[s->second[i] - 'a']);
  tensor.data = calloc(count, kiln_dtype_size(s->dtype));
  kiln_value *constant = kiln_constant(g, &tensor);
  free(tensor.data);
  return constant;
}

static kiln_value *contract(kiln_graph *g, const struct sample *s, kiln_value *x, kiln_value *y) {
  char equation[32];
  snprintf(equation, sizeof equation, "%s,%s->%s", s->first, s->second, s->result);
  return kiln_einsum(g, equation, (kiln_value *[]){x, y}, 2);
}

static kiln_value *einsum(kiln_graph *g, const struct sample *s) {
  return contract(g, s, first(g, s), input(g, s, "y", s->second, s->dtype));
}

static kiln_value *dense(kiln_graph *g, const struct sample *s) {
  return kiln_unary(g, KILN_SQRT, contract(g, s, first(g, s), weight(g, s)));
}

static kiln_value *with_prologue(kiln_graph *g, const struct sample *s) {
  return contract(g, s, kiln_unary(g, KILN_SQRT, first(g, s)), input(g, s, "y", s->second, s->dtype));
}

static kiln_value *convolution(kiln_graph *g, const struct sample *s) {
  struct window window = {kiln_size(3), 1, 1, kiln_size(1), kiln_size(1), false};
  kiln_value *taps = graph_windows(
      g,
      kiln_reshape(g, first(g, s), 4,
                   (kiln_dim[]){kiln_size(1), kiln_size(s->sizes[0]), kiln_size(s->sizes[1]), kiln_size(s->sizes[2])}),
      (struct window[]){window, window}, kiln_scalar(g, s->dtype, 0));
  return kiln_einsum(g, "nahwij,daij->ndhw", (kiln_value *[]){taps, input(g, s, "y", "daee", s->dtype)}, 2);
}

// These work along the axis that `result` names.
static int axis_of(const struct sample *s) { return (int)(strchr(s->first, *s->result) - s->first); }
static kiln_value *softmax(kiln_graph *g, const struct sample *s) { return kiln_softmax(g, first(g, s), axis_of(s)); }
static kiln_value *sort(kiln_graph *g, const struct sample *s) { return kiln_argsort(g, first(g, s), axis_of(s)); }

static kiln_value *scan(kiln_graph *g, const struct sample *s) {
  return kiln_scan(g, KILN_ADD, first(g, s), axis_of(s), false, false);
}

static kiln_value *gather(kiln_graph *g, const struct sample *s) {
  return kiln_gather(g, first(g, s), input(g, s, "i", s->second, KILN_INT32), axis_of(s));
}

static kiln_value *scatter(kiln_graph *g, const struct sample *s) {
  return kiln_scatter_nd(g, KILN_ADD, first(g, s), input(g, s, "i", s->second, KILN_INT64),
                         input(g, s, "y", s->result, s->dtype));
}

static kiln_value *update(kiln_graph *g, const struct sample *s) {
  kiln_value *x = kiln_strided_input(g, "x", s->dtype, 2, (kiln_dim[]){kiln_size(s->sizes[0]), kiln_size(s->sizes[1])});
  kiln_value *y = input(g, s, "y", s->second, s->dtype);
  kiln_assign(g, x, kiln_binary(g, KILN_ADD, x, kiln_unary(g, KILN_EXP, y)));
  return kiln_scalar(g, s->dtype, 0);
}

static const struct sample samples[] = {
    // Sweeps: plain, streamed, ragged, with short axes, and transposing.
    {einsum, {100003}, "a", "a", "a", KILN_FLOAT16},
    {einsum, {1100, 1024}, "ab", "b", "ab", KILN_FLOAT32},
    {einsum, {2311, 1003}, "ab", "a", "ab", KILN_FLOAT32},
    {einsum, {N, M}, "ab", "a", "ab", KILN_FLOAT32},
    {einsum, {20011, 3}, "ab", "b", "a", KILN_FLOAT32},
    {einsum, {3, 301, 533}, "acb", "abc", "abc", KILN_FLOAT32},
    {einsum, {N, M}, "ba", "ab", "ab", KILN_INT8},
    {update, {211, 307}, NULL, "ab", NULL, KILN_FLOAT32},
    {gather, {97, 45, 2003}, "ab", "c", "a", KILN_FLOAT32},
    // Rows.
    {softmax, {301, 1003}, "ab", NULL, "b", KILN_FLOAT32},
    {softmax, {N, M}, "ab", NULL, "b", KILN_FLOAT32},
    {einsum, {41, 53, 131}, "abc", "abc", "b", KILN_INT32},
    {einsum, {3, 400009}, "ab", "ab", "a", KILN_FLOAT64},
    {scan, {203, 517}, "ab", NULL, "b", KILN_FLOAT32},
    // Columns.
    {softmax, {5, 67, 2309}, "abc", NULL, "b", KILN_FLOAT32},
    {einsum, {5003, 301}, "ab", "ab", "b", KILN_FLOAT32},
    {einsum, {N, M}, "ab", "ab", "b", KILN_FLOAT32},
    {scan, {101, 1301}, "ab", NULL, "a", KILN_FLOAT64},
    {scatter, {61, 203, 509, 1}, "ab", "cd", "cb", KILN_FLOAT32},
    // Thin tiles: dots with their columns along either axis, and vectors along the columns.
    {einsum, {1003, 203, 5}, "ab", "cb", "ac", KILN_FLOAT32},
    {einsum, {1003, 203, 17}, "cab", "cb", "ac", KILN_FLOAT32},
    {einsum, {2311, 70, 3}, "ba", "bc", "ac", KILN_FLOAT32},
    // Products.
    {einsum, {211, 601, 157}, "ab", "bc", "ac", KILN_FLOAT32},
    {einsum, {131, 203, 301}, "ba", "cb", "ac", KILN_FLOAT64},
    {einsum, {N, 70, M}, "ab", "bc", "ac", KILN_FLOAT32},
    {einsum, {7, 43, 37, 101}, "abc", "acd", "abd", KILN_INT32},
    {with_prologue, {23, 24, 97, 131}, "acb", "cd", "abd", KILN_FLOAT32},
    {with_prologue, {N, 11, 45, 75}, "bac", "cd", "abd", KILN_FLOAT32},
    {dense, {N, 801, 193}, "ab", "bc", "ac", KILN_FLOAT32}, // In 16 bits, with one column in the last panel.
    {convolution, {19, 29, 45, 37, 3}, "abc", NULL, NULL, KILN_FLOAT32},
    {sort, {301, 97}, "ab", NULL, "b", KILN_FLOAT32},
};

// ---- Guarded memory ----

struct guarded {
  char *pages;
  size_t size;
};

// The memory touches an unreadable page at one end.
static char *guard(size_t size, bool at_end, struct guarded *out) {
  size_t page = (size_t)getpagesize(), room = round_up_to(size, page);
  *out = (struct guarded){pages_map(room + 2 * page), room + 2 * page};
  if (!out->pages || mprotect(out->pages, page, PROT_NONE) || mprotect(out->pages + page + room, page, PROT_NONE))
    abort();
  return out->pages + page + (at_end ? room - size : 0);
}

static void *allocate_scratch(const struct module_host *host, size_t size) {
  (void)host;
  struct guarded whole;
  char *memory = guard(round_up_to(size, MODULE_ALIGNMENT) + MODULE_ALIGNMENT, true, &whole);
  memcpy(memory, &whole, sizeof whole);
  return memory + MODULE_ALIGNMENT;
}

static void release_scratch(const struct module_host *host, void *memory) {
  (void)host;
  const struct guarded *whole = (struct guarded *)((char *)memory - MODULE_ALIGNMENT);
  pages_unmap(whole->pages, whole->size);
}

// ---- Trying the variants ----

static struct builder builder;
static struct host guarding_host;
static int changes_made[CHANGE_COUNT], kinds_tried[SCHEDULE_SORT + 1];

struct variants {
  struct kernel kernels[MAX_VARIANTS]; // The first is the default.
  char names[MAX_VARIANTS][200];
  struct runnable runnables[MAX_VARIANTS];
  size_t count;
};

static bool vary(struct variants *v, int change) {
  if (!kernel_vary(&v->kernels[v->count], change)) return false;
  char *name = v->names[v->count];
  snprintf(name + strlen(name), sizeof *v->names - strlen(name), "%s; ", change_name(change));
  changes_made[change]++;
  return true;
}

static void list_variants(const struct kernel *k, struct variants *v) {
  static unsigned seed = 1;
  for (int i = 0; i < MAX_VARIANTS; i++) v->kernels[i] = *k;
  v->count = 1;
  for (int change = 0; change < CHANGE_COUNT; change++) v->count += vary(v, change);
  for (int chain = 0; chain < CHAINS; chain++) {
    int made = 0;
    for (int tries = 0; tries < 100 && made < MAX_CHANGES; tries++) made += vary(v, rand_r(&seed) % CHANGE_COUNT);
    v->count += made > 0;
  }
}

static void fail_on(const struct kernel *k, const char *problem) {
  const char **names = ARENA_NEW(&k->dims->arena, const char *, k->buffer_count);
  for (int b = 0; b < k->buffer_count; b++) names[b] = arena_printf(&k->dims->arena, "b%d", b);
  struct writer text = {0};
  kernel_print(&text, k, names);
  fprintf(stderr, "%s", text.data);
  fail_msg("on %s: %s", k->target->name, problem);
}

static void compare_results(struct trial *t, const struct variants *v, bool guards_end) {
  int count = t->kernel->buffer_count;
  struct trial_buffer *own = t->buffers;
  struct guarded *guards = ARENA_NEW(&t->arena, struct guarded, count);
  t->buffers = arena_copy(&t->arena, own, count, sizeof *own);
  for (int b = 0; b < count; b++) {
    size_t size = (size_t)(t->reaches[b].end - t->reaches[b].begin);
    t->buffers[b].memory = memcpy(guard(size, guards_end, &guards[b]), own[b].memory, size);
  }
  uint64_t expected = 0, digest;
  for (size_t i = 0; i < v->count; i++) {
    assert_true(trial_check(t, &v->runnables[i], i ? &digest : &expected));
    if (i && digest != expected) fail_on(&v->kernels[i], v->names[i]);
  }
  for (int b = 0; b < count; b++) pages_unmap(guards[b].pages, guards[b].size);
  t->buffers = own;
}

static void try_kernel(const struct kernel *k, const struct tunable *plan) {
  static const int64_t symbols[] = {333, 64, 1};
  struct trial trials[COUNT_OF(symbols)];
  struct variants *v = calloc(1, sizeof *v);
  list_variants(k, v);
  size_t count = k->dims->symbol_count ? COUNT_OF(symbols) : 1;
  for (size_t n = 0; n < count; n++) {
    struct trial *t = &trials[n];
    if (!trial_open(t, k, plan, symbols[n], &guarding_host) || !trial_allocate(t)) fail_on(k, "there is no trial");
    struct runnable *runnables[MAX_VARIANTS];
    for (size_t i = 0; i < v->count; i++) {
      module_task *task = v->runnables[i].task;
      assert_true(trial_describe(t, &v->kernels[i], runnables[i] = &v->runnables[i]));
      v->runnables[i].task = task;
    }
    if (n == 0) assert_ok(trial_compile(t, builder.workers, runnables, v->count, ERR));
    compare_results(t, v, true);
    compare_results(t, v, false);
  }
  for (size_t n = 0; n < count; n++) trial_close(&trials[n]);
  kinds_tried[k->schedule.kind]++;
  free(v);
}

static kiln_status try_kernels(void *state, const struct tunable *plan, kiln_error *err) {
  (void)state, (void)err;
  assert_true(plan->kernel_count > 0);
  for (size_t i = 0; i < plan->kernel_count; i++) try_kernel(plan->kernels[i], plan);
  return KILN_OK;
}

static void plan_sample(const struct sample *s, const struct plan_options *options) {
  kiln_graph *g = kiln_graph_create();
  kiln_output(g, "result", s->build(g, s));
  struct program program;
  assert_ok(plan_program(g, options, &program, ERR));
  program_free(&program);
  kiln_graph_release(g);
}

static void every_variant_gives_the_same_bits(void **state) {
  (void)state;
  static const char *const targets[] = {"x86-64", "x86-64-v3", "x86-64-v4", "aarch64"};
  for (size_t t = 0; t < COUNT_OF(targets); t++) {
    struct plan_options options = {.tune = try_kernels};
    assert_ok(target_find(targets[t], &options.target, ERR));
    for (size_t i = 0; i < COUNT_OF(samples) && target_runs_here(options.target); i++)
      plan_sample(&samples[i], &options);
  }
  for (int kind = 0; kind <= SCHEDULE_SORT; kind++) assert_true(kinds_tried[kind]);
  for (int change = 0; change < CHANGE_COUNT; change++) {
    bool is_for_x86 = strstr(change_name(change), "stores");
    if (!changes_made[change] && !is_for_x86) fail_msg("nothing was tried with %s", change_name(change));
  }
}

static kiln_status regroup_sums(void *state, const struct tunable *plan, kiln_error *err) {
  (void)state;
  struct kernel regrouped = *plan->kernels[0];
  regrouped.schedule.parts = regrouped.schedule.parts == 1 ? 2 : 1;
  struct trial t;
  struct runnable a, b;
  uint64_t digests[2];
  assert_true(trial_open(&t, plan->kernels[0], plan, 1, &guarding_host) && trial_allocate(&t));
  assert_true(trial_describe(&t, plan->kernels[0], &a) && trial_describe(&t, &regrouped, &b));
  TRY(trial_compile(&t, builder.workers, (struct runnable *[]){&a, &b}, 2, err));
  assert_true(trial_check(&t, &a, &digests[0]) && trial_check(&t, &b, &digests[1]));
  assert_int_not_equal(digests[0], digests[1]);
  trial_close(&t);
  return KILN_OK;
}

static void a_trial_notices_a_sum_in_another_order(void **state) {
  (void)state;
  struct plan_options options = {.tune = regroup_sums};
  assert_ok(target_find("host", &options.target, ERR));
  plan_sample(&(struct sample){einsum, {100, 200}, "ab", "ab", "a", KILN_FLOAT32}, &options);
}

int main(void) {
  if (builder_open(&builder, &(kiln_context_options){.threads = 2, .cache_dir = ""}, NULL) != KILN_OK) return 1;
  guarding_host = builder.runtime->host;
  guarding_host.table.allocate = allocate_scratch;
  guarding_host.table.release = release_scratch;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_variant_gives_the_same_bits),
      cmocka_unit_test(a_trial_notices_a_sum_in_another_order),
  };
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  builder_close(&builder);
  return failures;
}
