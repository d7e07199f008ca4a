#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "runtime/machine.h"
#include "runtime/runtime.h"
#include "support/check.h"

enum { MAX_UNITS = 300 };

static int32_t count_visits(const void *frame, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i++) ((int *)frame)[i]++;
  return MODULE_OK;
}

static bool each_unit_runs_once(void *pool, int caller) {
  for (int turn = 0; turn < 3000; turn++) {
    int visits[MAX_UNITS] = {0}, units = 2 + (turn * 7 + caller) % (turn % 2 ? 9 : MAX_UNITS - 2);
    if (thread_pool_launch(pool, count_visits, visits, units) != MODULE_OK) return false;
    for (int i = 0; i < MAX_UNITS; i++) {
      if (visits[i] != (i < units)) return false;
    }
    if (turn % 500 == 0) usleep(1000); // The helpers fall asleep.
  }
  return true;
}

static void any_callers_and_threads_run_each_unit_once(void **state) {
  (void)state;
  const int sizes[] = {1, 2, 4, 40};
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    struct thread_pool *pool = thread_pool_create(sizes[i]);
    assert_true(each_unit_runs_once(pool, 0));
    assert_on_threads(8, each_unit_runs_once, pool);
    thread_pool_release(pool);
  }
}

static int32_t add_up(const void *frame, int64_t begin, int64_t end) {
  *(atomic_int_least64_t *)frame += end - begin;
  return MODULE_OK;
}

static int32_t fail_at_17(const void *frame, int64_t begin, int64_t end) {
  (void)frame;
  return begin <= 17 && 17 < end ? 5 : MODULE_OK;
}

static void results_and_counts_past_32_bits_come_back(void **state) {
  (void)state;
  struct thread_pool *pool = thread_pool_create(3);
  assert_int_equal(thread_pool_launch(pool, fail_at_17, NULL, 20), 5);
  atomic_int_least64_t total = 0;
  assert_int_equal(thread_pool_launch(pool, add_up, &total, INT64_C(5) << 32), MODULE_OK);
  assert_int_equal(total, INT64_C(5) << 32);
  thread_pool_release(pool);
}

static void a_launch_leaves_the_threads_of_other_callers_alone(void **state) {
  (void)state;
  struct thread_pool *pool = thread_pool_create(3);
  atomic_int_least64_t total = 0;
  for (int callers = 1; callers <= 4; callers++) {
    thread_pool_occupy(pool, 1);
    assert_int_equal(thread_pool_launch(pool, add_up, &total, 100), MODULE_OK);
    assert_int_equal(thread_pool_shared_launches(pool), callers < 3 ? callers : 2);
  }
  assert_int_equal(total, 400);
  thread_pool_release(pool);
}

struct meeting {
  pthread_barrier_t everyone;
  pthread_t caller;
  atomic_int helpers_that_take_signals;
  atomic_int helper;
};

// Ends only if each unit gets a thread of its own.
static int32_t meet(const void *frame, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  struct meeting *meeting = (struct meeting *)frame;
  pthread_barrier_wait(&meeting->everyone);
  if (pthread_equal(pthread_self(), meeting->caller)) return MODULE_OK;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  meeting->helpers_that_take_signals += !sigismember(&blocked, SIGINT) || !sigismember(&blocked, SIGALRM);
  meeting->helper = gettid();
  usleep(2000); // The caller falls asleep.
  return MODULE_OK;
}

static bool is_asleep(int thread) {
  struct writer path = {0};
  write_text(&path, "/proc/self/task/%d/stat", thread);
  struct file_contents stat;
  assert_ok(file_read(path.data, SIZE_MAX, &stat, ERR));
  bool asleep = strstr(stat.bytes.data, ") S ") != NULL;
  file_release(&stat);
  writer_free(&path);
  return asleep;
}

static void helpers_start_late_block_signals_sleep_and_wake(void **state) {
  (void)state;
  enum { THREADS = 35 };
  int threads_before = count_entries("/proc/self/task");
  struct thread_pool *pool = thread_pool_create(THREADS);
  assert_in_range(count_entries("/proc/self/task"), 1, threads_before);
  struct meeting meeting = {.caller = pthread_self()};
  pthread_barrier_init(&meeting.everyone, NULL, THREADS);
  for (int turn = 0; turn < 5; turn++) {
    assert_int_equal(thread_pool_launch(pool, meet, &meeting, THREADS), MODULE_OK);
    while (!is_asleep(meeting.helper)) usleep(1000);
  }
  assert_int_equal(meeting.helpers_that_take_signals, 0);
  pthread_barrier_destroy(&meeting.everyone);
  thread_pool_release(pool);
}

static bool launch_in_child(void *pool) {
  bool right = each_unit_runs_once(pool, 0) && count_entries("/proc/self/task") == 3;
  thread_pool_release(pool);
  return right;
}

static int32_t fork_in_unit_0(const void *pool, int64_t begin, int64_t end) {
  (void)end;
  if (begin == 0) assert_in_child(launch_in_child, (void *)pool);
  return MODULE_OK;
}

static void a_child_forked_during_a_launch_starts_its_own_threads(void **state) {
  (void)state;
  struct thread_pool *pool = thread_pool_create(3);
  struct meeting meeting = {.caller = pthread_self()}; // Every helper has finished starting before the fork.
  pthread_barrier_init(&meeting.everyone, NULL, 3);
  assert_int_equal(thread_pool_launch(pool, meet, &meeting, 3), MODULE_OK);
  assert_int_equal(thread_pool_launch(pool, fork_in_unit_0, pool, 3), MODULE_OK);
  pthread_barrier_destroy(&meeting.everyone);
  thread_pool_release(pool);
}

static int chosen_threads(int option) {
  struct runtime *runtime;
  assert_ok(runtime_create(option, &runtime, ERR));
  int threads = thread_pool_size(runtime->host.threads);
  runtime_release(runtime);
  return threads;
}

static void the_size_follows_the_option_the_environment_and_the_mask(void **state) {
  (void)state;
  struct runtime *runtime;
  setenv("KILN_NUM_THREADS", "two", 1);
  assert_fails(runtime_create(0, &runtime, ERR), KILN_INVALID_ARGUMENT, "KILN_NUM_THREADS is 'two'");
  assert_fails(runtime_create(-1, &runtime, ERR), KILN_INVALID_ARGUMENT, "-1 threads");
  setenv("KILN_NUM_THREADS", "7", 1);
  assert_int_equal(chosen_threads(0), 7);
  assert_int_equal(chosen_threads(5), 5);
  unsetenv("KILN_NUM_THREADS");
  cpu_set_t all, one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  assert_int_equal(sched_getaffinity(0, sizeof all, &all) | sched_setaffinity(0, sizeof one, &one), 0);
  assert_int_equal(chosen_threads(0), 1);
  assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

static void put(const char *name, const char *text) {
  char *folder = (char *)scratch_path(name);
  *strrchr(folder, '/') = '\0';
  assert_ok(file_make_directories(folder, 0700, ERR));
  write_file(scratch_path(name), text, strlen(text));
}

static void cgroup_limits_are_the_tightest_on_the_way_up(void **state) {
  (void)state;
  assert_true(isinf(cgroup_cpus(scratch_path("none"))));

  put("v2/proc/self/cgroup", "0::/pods/mine\n");
  put("v2/sys/fs/cgroup/pods/mine/cpu.max", "max 100000\n");
  put("v2/sys/fs/cgroup/pods/mine/memory.max", "1048576\n");
  put("v2/sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  put("v2/sys/fs/cgroup/pods/memory.max", "max\n");
  put("v2/sys/fs/cgroup/cpu.max", "800000 100000\n");
  assert_true(cgroup_cpus(scratch_path("v2")) == 2.5 && cgroup_memory(scratch_path("v2")) == 1048576);

  put("v1/proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/docker/unseen\n3:memory:/\n");
  put("v1/sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1\n");
  put("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  put("v1/sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  put("v1/sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  assert_true(cgroup_cpus(scratch_path("v1")) == 2 && cgroup_memory(scratch_path("v1")) == 4096);
  put("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  assert_true(isinf(cgroup_cpus(scratch_path("v1"))));
}

int main(void) {
  alarm(120); // A hang fails.
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_callers_and_threads_run_each_unit_once),
      cmocka_unit_test(results_and_counts_past_32_bits_come_back),
      cmocka_unit_test(a_launch_leaves_the_threads_of_other_callers_alone),
      cmocka_unit_test(helpers_start_late_block_signals_sleep_and_wake),
      cmocka_unit_test(a_child_forked_during_a_launch_starts_its_own_threads),
      cmocka_unit_test(the_size_follows_the_option_the_environment_and_the_mask),
      cmocka_unit_test(cgroup_limits_are_the_tightest_on_the_way_up),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
