// The readers of tensor files on damaged and unusual input. tests/test_cli_files.py covers what NumPy really saves.
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "support/check.h"
#include "values/npy.h"

#define HEADER(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape ", }\n"

static const int16_t elements[] = {1, -2, 3, -4, 5, -6};

static struct writer npy_of(const char *header, size_t data_size) {
  struct writer out = {0};
  write_bytes(&out, "\x93NUMPY\1\0", 8);
  write_bytes(&out, &(uint16_t){(uint16_t)strlen(header)}, 2);
  write_text(&out, "%s", header);
  write_bytes(&out, elements, data_size);
  return out;
}

static struct writer sound_npy(void) { return npy_of(HEADER("'<i2'", "(2, 3)"), sizeof elements); }

// An archive whose one member, x.npy, holds `npy`, which this frees.
static struct writer npz_of(struct writer npy, int method) {
  const char *path = scratch_path("archive.npz");
  zip_t *archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
  assert_int_equal(zip_file_add(archive, "x.npy", zip_source_buffer(archive, npy.data, npy.size, 0), 0), 0);
  assert_int_equal(zip_set_file_compression(archive, 0, method, 0), 0);
  assert_int_equal(zip_close(archive), 0);
  struct file_contents contents;
  assert_ok(file_read(path, 1 << 20, &contents, ERR));
  struct writer out = {0};
  write_bytes(&out, contents.bytes.data, contents.bytes.size);
  file_release(&contents);
  writer_free(&npy);
  return out;
}

struct outcome {
  struct value value;
  int16_t data[COUNT_OF(elements)];
};

// Reads every entry, from and into buffers of exact size, so that a sanitizer sees any overrun. Keeps the last.
static kiln_status read_all(struct span bytes, struct outcome *out) {
  *out = (struct outcome){0};
  void *copy = memcpy(malloc(bytes.size + !bytes.size), bytes.data, bytes.size);
  struct value_file file;
  kiln_status status = value_file_open_bytes((struct span){copy, bytes.size}, &file, ERR);
  for (size_t i = 0; status == KILN_OK && i < file.entries.count; i++) {
    status = value_file_describe(&file, &file.entries.items[i], &out->value, ERR);
    if (status != KILN_OK) break;
    size_t size = value_bytes(&out->value);
    assert_true(size <= 1032 * bytes.size);
    void *data = malloc(size + !size);
    status = value_file_read(&file, &file.entries.items[i], data, ERR);
    if (status == KILN_OK && size <= sizeof out->data) memcpy(out->data, data, size);
    free(data);
  }
  value_file_close(&file);
  free(copy);
  return status;
}

static kiln_status read_and_free(struct writer bytes, struct outcome *out) {
  kiln_status status = read_all(writer_span(&bytes), out);
  writer_free(&bytes);
  return status;
}

static void headers_may_be_spelt_in_any_way_that_python_reads(void **state) {
  (void)state;
  const char *headers[] = {
      "{'descr':'<i2','fortran_order':False,'shape':(2,3)}",
      "{\"shape\": (2, 3,), \"descr\": \"=i2\", \"fortran_order\": False}   \n",
      " {\r\n'fortran_order' : False ,\t'shape' : ( 2L , 3L ) , 'descr' : 'i2' , }",
  };
  for (size_t i = 0; i < COUNT_OF(headers); i++) {
    struct outcome out;
    assert_ok(read_and_free(npy_of(headers[i], sizeof elements), &out));
    assert_int_equal(out.value.tensor.dtype, KILN_INT16);
    assert_int_equal(out.value.tensor.rank, 2);
    assert_int_equal(out.value.tensor.shape[1], 3);
    assert_memory_equal(out.data, elements, sizeof elements);
  }
}

static void bad_headers_are_refused_by_name(void **state) {
  (void)state;
  const struct {
    const char *header;
    kiln_status status;
    const char *message;
  } cases[] = {
      {HEADER("'|O'", "(6,)"), KILN_UNIMPLEMENTED, "Python objects"},
      {HEADER("'<U3'", "(1,)"), KILN_UNIMPLEMENTED, "strings"},
      {HEADER("'<M8[ns]'", "(1,)"), KILN_UNIMPLEMENTED, "dates"},
      {HEADER("'<f16'", "(1,)"), KILN_UNIMPLEMENTED, "'<f16'"},
      {HEADER("''", "(1,)"), KILN_UNIMPLEMENTED, "''"},
      {HEADER("[('a', '<i2')]", "(6,)"), KILN_UNIMPLEMENTED, "structured"},
      {HEADER("'<i2'", "(7,)"), KILN_DATA_LOSS, "should take 14 bytes, but only 12 follow"},
      {HEADER("'<i2'", "(5,)"), KILN_DATA_LOSS, "2 more bytes follow"},
      {HEADER("'<i2'", "(1099511627776,)"), KILN_DATA_LOSS, "truncated"},
      {HEADER("'<i2'", "(4294967296, 4294967296)"), KILN_RESOURCE_EXHAUSTED, "too large"},
      {HEADER("'<i2'", "(0, 4294967296, 4294967296)"), KILN_RESOURCE_EXHAUSTED, "too large"},
      {HEADER("'<i2'", "(99999999999999999999,)"), KILN_RESOURCE_EXHAUSTED, "too large"},
      {HEADER("'<i2'", "(6,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), KILN_RESOURCE_EXHAUSTED, "more than 16 axes"},
      {HEADER("'<c8'", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), KILN_RESOURCE_EXHAUSTED, "more than 16 axes"},
      {HEADER("'<i2'", "(-6,)"), KILN_DATA_LOSS, "expected a size"},
      {HEADER("'<i2'", "(2 3)"), KILN_DATA_LOSS, "expected ',' or ')'"},
      {HEADER("'<i2'", "6"), KILN_DATA_LOSS, "expected a shape"},
      {HEADER("'<i2'", "(2,), 'shape': (3,)"), KILN_DATA_LOSS, "repeated key 'shape'"},
      {HEADER("'<i2'", "(6,)") "x", KILN_DATA_LOSS, "expected the end"},
      {"{'descr': '<i2', 'shape': (6,)}", KILN_DATA_LOSS, "no 'fortran_order'"},
      {"{'fortran_order': 1}", KILN_DATA_LOSS, "True or False"},
      {"{'descr': '<i2", KILN_DATA_LOSS, "expected a type"},
      {"", KILN_DATA_LOSS, "expected '{'"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct outcome out;
    assert_fails(read_and_free(npy_of(cases[i].header, sizeof elements), &out), cases[i].status, cases[i].message);
    assert_fails(read_and_free(npz_of(npy_of(cases[i].header, sizeof elements), ZIP_CM_STORE), &out), cases[i].status,
                 strstr(cases[i].message, "more bytes") ? "more bytes" : cases[i].message);
  }
}

static void other_files_are_refused_by_name(void **state) {
  (void)state;
  struct outcome out;
  assert_fails(read_all((struct span){"", 0}, &out), KILN_DATA_LOSS, "empty");
  assert_fails(read_all((struct span){"x,y,z\n", 6}, &out), KILN_INVALID_ARGUMENT, "not a .npy or .npz file");
  assert_fails(read_all((struct span){"\x93NUMPY\4\0\0\0\0\0", 12}, &out), KILN_UNIMPLEMENTED, "version 4.0");
  assert_fails(read_all((struct span){"\x93NUMPY\2\0\xff\xff\xff\xff", 12}, &out), KILN_RESOURCE_EXHAUSTED, "limit");
}

static void a_member_cannot_claim_more_than_the_archive_holds(void **state) {
  (void)state;
  const int methods[] = {ZIP_CM_STORE, ZIP_CM_DEFLATE};
  for (size_t i = 0; i < COUNT_OF(methods); i++) {
    struct writer npz = npz_of(npy_of(HEADER("'<i2'", "(1000000000,)"), sizeof elements), methods[i]);
    char *directory = memmem(npz.data, npz.size, "PK\1\2", 4);
    assert_non_null(directory);
    memcpy(directory + 24, &(uint32_t){2100000000}, 4); // The size once unpacked.
    struct outcome out;
    assert_fails(read_and_free(npz, &out), KILN_DATA_LOSS, "claims 2100000000 bytes");
  }
}

static void every_truncation_is_refused(void **state) {
  (void)state;
  struct writer files[] = {sound_npy(), npz_of(sound_npy(), ZIP_CM_STORE), npz_of(sound_npy(), ZIP_CM_DEFLATE)};
  for (size_t i = 0; i < COUNT_OF(files); i++) {
    struct outcome out;
    for (size_t size = 0; size < files[i].size; size++) {
      assert_int_not_equal(read_all((struct span){files[i].data, size}, &out), KILN_OK);
    }
    assert_ok(read_and_free(files[i], &out));
    assert_memory_equal(out.data, elements, sizeof elements);
  }
}

// A .npy file has no checksum, so there the test is that nothing crashes or overruns.
static void no_flipped_bit_in_an_archive_gives_other_data(void **state) {
  (void)state;
  struct writer files[] = {sound_npy(), npz_of(sound_npy(), ZIP_CM_STORE), npz_of(sound_npy(), ZIP_CM_DEFLATE)};
  for (size_t i = 0; i < COUNT_OF(files); i++) {
    uint8_t *bytes = (uint8_t *)files[i].data;
    for (size_t bit = 0; bit < 8 * files[i].size; bit++) {
      struct outcome out;
      bytes[bit / 8] ^= 1 << bit % 8;
      bool was_read = read_all(writer_span(&files[i]), &out) == KILN_OK;
      if (was_read && i > 0) assert_memory_equal(out.data, elements, sizeof elements);
      bytes[bit / 8] ^= 1 << bit % 8;
    }
    writer_free(&files[i]);
  }
}

static void a_failed_write_leaves_nothing(void **state) {
  (void)state;
  const char *folder = scratch_path("written");
  assert_ok(file_make_directories(folder, 0700, ERR));
  struct value value = {{.data = (void *)elements, .dtype = KILN_FLOAT16, .rank = 2, .shape = {3, 2}}, true};
  assert_fails(npy_write(scratch_path("written/z.npy"), &value, ERR), KILN_UNIMPLEMENTED, "no complex type");
  value.is_complex = false;
  assert_fails(npy_write(scratch_path("written/absent/z.npy"), &value, ERR), KILN_NOT_FOUND, "absent/z.npy");
  assert_int_equal(count_entries(folder), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(headers_may_be_spelt_in_any_way_that_python_reads),
      cmocka_unit_test(bad_headers_are_refused_by_name),
      cmocka_unit_test(other_files_are_refused_by_name),
      cmocka_unit_test(a_member_cannot_claim_more_than_the_archive_holds),
      cmocka_unit_test(every_truncation_is_refused),
      cmocka_unit_test(no_flipped_bit_in_an_archive_gives_other_data),
      cmocka_unit_test(a_failed_write_leaves_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
