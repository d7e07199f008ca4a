// From a graph to the stand-in for the CUDA driver, so that the sanitizers see that path and its failures.
#include <math.h>

#include "kiln/kiln.h"
#include "runtime/cuda_driver.h"
#include "support/check.h"

size_t mock_allocations(void);

enum { ROWS = 3, TABLE_ROWS = 5, WIDTH = 40 };

// The softmax of some rows of a weight whose element (i, j) is i * j / 16, transposed.
static kiln_module *compile_lookup(void) {
  float table[TABLE_ROWS][WIDTH];
  for (int i = 0; i < TABLE_ROWS; i++) {
    for (int j = 0; j < WIDTH; j++) table[i][j] = (float)(i * j) / 16;
  }
  kiln_graph *g = kiln_graph_create();
  kiln_value *weight = kiln_constant(g, &(kiln_tensor){table, KILN_FLOAT32, 2, {TABLE_ROWS, WIDTH}, NULL});
  kiln_value *rows = kiln_input(g, "rows", KILN_INT32, 1, (kiln_dim[]){kiln_symbol(g, "n")});
  kiln_output(g, "y", kiln_transpose(g, kiln_softmax(g, kiln_gather(g, weight, rows, 0), 1), (int[]){1, 0}));
  kiln_context *context;
  kiln_module *module;
  assert_ok(kiln_context_create(&(kiln_context_options){.cache_dir = ""}, &context, ERR));
  assert_ok(kiln_compile(context, g, &(kiln_compile_options){.target = "cuda"}, &module, ERR));
  kiln_graph_release(g);
  kiln_context_release(context);
  return module;
}

static void assert_looked_up(const float *y, const int32_t *rows) {
  for (int i = 0; i < ROWS; i++) {
    double total = 0;
    for (int j = 0; j < WIDTH; j++) total += exp(rows[i] * j / 16.0);
    for (int j = 0; j < WIDTH; j++) assert_true(fabs(y[j * ROWS + i] * total / exp(rows[i] * j / 16.0) - 1) < 1e-5);
  }
}

static void end(kiln_module *module) {
  kiln_module_release(module);
  assert_ok(kiln_cuda_wait(0, ERR));
  assert_int_equal(mock_allocations(), 0);
}

static void tensors_on_the_host_go_there_and_back(void **state) {
  (void)state;
  kiln_module *module = compile_lookup();
  int32_t rows[ROWS] = {4, 0, 2};
  kiln_tensor input = {rows, KILN_INT32, 1, {ROWS}, NULL}, y = {0};
  kiln_step_profile steps[8];
  assert_true(kiln_module_signature(module)->step_count <= COUNT_OF(steps));
  assert_ok(kiln_call_profiled(module, &input, 1, &y, 1, steps, ERR));
  assert_looked_up(y.data, rows);
  assert_true(steps[0].seconds > 0);
  kiln_buffer_release(y.data);
  rows[1] = TABLE_ROWS;
  assert_fails(kiln_call(module, &input, 1, &(kiln_tensor){0}, 1, ERR), KILN_OUT_OF_RANGE, "out of range");
  end(module);
}

static void tensors_on_the_device_stay_there(void **state) {
  (void)state;
  kiln_module *module = compile_lookup();
  const int32_t spaced[] = {1, 99, 3, 99, 4};
  float result[WIDTH * ROWS];
  kiln_cuda_stream stream = {0};
  struct cuda_visit visit;
  cuda_address address;
  assert_ok(cuda_enter(stream, &visit, ERR));
  assert_ok(cuda_allocate(&visit, sizeof spaced, &address, ERR));
  assert_int_equal(visit.driver->upload(address, spaced, sizeof spaced, NULL), 0);
  kiln_tensor input = {pointer_to_device(address), KILN_INT32, 1, {ROWS}, (int64_t[]){2}}, y = {0};
  assert_ok(kiln_cuda_call(module, stream, &input, 1, &y, 1, ERR));
  assert_int_equal(visit.driver->download(result, address_on_device(y.data), sizeof result, NULL), 0);
  assert_ok(kiln_cuda_wait(0, ERR));
  assert_looked_up(result, (int32_t[]){1, 3, 4});
  input.strides = NULL;
  assert_fails(kiln_cuda_call(module, stream, &input, 1, &(kiln_tensor){0}, 1, ERR), KILN_OUT_OF_RANGE, "out of range");
  kiln_cuda_release(stream, y.data);
  kiln_cuda_release(stream, input.data);
  cuda_leave(&visit, KILN_OK);
  end(module);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tensors_on_the_host_go_there_and_back),
      cmocka_unit_test(tensors_on_the_device_stay_there),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
