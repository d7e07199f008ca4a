#include "serve/mindspore/description.h"

#include <string.h>

#include "import/json.h"
#include "import/tbe/tbe.h"
#include "serve/mindspore/gpu.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

static const char *text_or_empty(const json_t *object, const char *key) {
  const char *text = json_text_at(object, key);
  return text ? text : "";
}

kiln_status description_name(const json_t *description, char name[KILN_KERNEL_NAME_SIZE], kiln_error *err) {
  const char *given = tbe_describes(description) ? tbe_kernel_name(description) : json_text_at(description, "op");
  if (!given || !*given) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the description has no kernel name");
  size_t length = strspn(given, NAME_LETTERS);
  if (given[length] || length >= KILN_KERNEL_NAME_SIZE) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the kernel name '%.100s' is not 1 to %d letters, digits, '_' or '-'",
                     given, KILN_KERNEL_NAME_SIZE - 1);
  }
  memcpy(name, given, length + 1);
  return KILN_OK;
}

static const struct target *level(const char *name) {
  const struct target *target;
  target_find(name, &target, NULL);
  return target;
}

// Levels of one architecture lie in order.
static const struct target *lower(const struct target *a, const struct target *b) {
  return a->architecture == b->architecture && b < a ? b : a;
}

// A feature vouches for one level, and lets a CPU's name raise that as far as vectors of the same width go.
static const struct target *x86_level(const json_t *info) {
  static const struct {
    const char *feature, *least, *most;
  } features[] = {{"", "x86-64", "x86-64-v4"},
                  {"sse", "x86-64", "x86-64-v2"},
                  {"avx", "x86-64-v2", "x86-64-v3"},
                  {"avx2", "x86-64-v3", "x86-64-v3"},
                  {"avx512", "x86-64-v4", "x86-64-v4"}};
  const struct target *cpu = json_says(info, "cpu", "host") ? NULL : level(text_or_empty(info, "cpu"));
  for (size_t i = 0; i < COUNT_OF(features); i++) {
    if (strcmp(text_or_empty(info, "feature"), features[i].feature) != 0) continue;
    const struct target *least = level(features[i].least);
    return cpu && cpu->architecture == ARCH_X86_64 && cpu > least ? lower(cpu, level(features[i].most)) : least;
  }
  return level("x86-64");
}

kiln_status description_target(const json_t *description, const struct target **out, kiln_error *err) {
  const struct target *host = *out = level("host");
  if (tbe_describes(description)) return KILN_OK;
  if (json_says(description, "process", "cuda")) return gpu_description_target(description, out, err);
  if (!json_says(description, "process", "cpu")) {
    return kiln_fail(err, KILN_UNIMPLEMENTED, "its 'process' is '%.32s', but Kiln builds only for 'cpu' and 'cuda'",
                     text_or_empty(description, "process"));
  }
  const json_t *info = json_object_get(description, "target_info");
  if (json_says(info, "arch", "arm")) return kiln_fail(err, KILN_UNIMPLEMENTED, "Kiln does not build for 32-bit Arm");
  if (json_says(info, "arch", "aarch64")) {
    *out = level("aarch64");
  } else if (json_says(info, "arch", "x86_64")) {
    *out = lower(x86_level(info), host); // MindSpore names AVX2 whatever the CPU has.
  } else {
    *out = lower(host, level("x86-64-v3")); // What it names by default.
  }
  return KILN_OK;
}

// `tensors` is a tensor or nested lists of them.
static bool has_dynamic_size(const json_t *tensors) {
  for (size_t i = 0; i < json_array_size(tensors); i++) {
    if (has_dynamic_size(json_array_get(tensors, i))) return true;
  }
  const json_t *shape = json_object_get(tensors, "shape");
  for (size_t i = 0; i < json_array_size(shape); i++) {
    if (json_integer_value(json_array_get(shape, i)) < 0) return true;
  }
  return false;
}

enum adapter_abi description_abi(const json_t *description, enum client client) {
  bool is_v2 = client == CLIENT_UNKNOWN ? json_says(description, "platform", "AKG_V2") : client == CLIENT_AKG_V2;
  if (!is_v2) return ADAPTER_AKG;
  bool is_dynamic = has_dynamic_size(json_object_get(description, "input_desc")) ||
                    has_dynamic_size(json_object_get(description, "output_desc"));
  return is_dynamic ? ADAPTER_V2_DYNAMIC : ADAPTER_V2_STATIC;
}

bool description_can_be_declined(const json_t *description) {
  static const char *const prefixes[] = {"Custom", "CSR", "PadAkg", "UnPadAkg", "ElemAny"};
  const json_t *ops = json_object_get(description, "op_desc");
  for (size_t i = 0; i < json_array_size(ops); i++) {
    const char *name = text_or_empty(json_array_get(ops, i), "name");
    for (size_t k = 0; k < COUNT_OF(prefixes); k++) {
      if (strncmp(name, prefixes[k], strlen(prefixes[k])) == 0) return false;
    }
  }
  return !json_is_false(json_object_get(description, "composite"));
}
