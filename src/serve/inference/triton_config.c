// The file is in protobuf's text format. Most of it tunes Triton or repeats what the model says, and is skipped.
#include "serve/inference/triton_config.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "serve/net/text.h"

enum { MAX_FILE_BYTES = 1 << 20 };

// Ignoring one of these would give clients other results than Triton does.
static const char *const unsupported[] = {"reshape", "ensemble_scheduling", "sequence_batching"};

struct parser {
  const char *at;
  struct arena *arena;
  struct triton_config *config;
  int depth;
  const char *section, *field; // The last name outside any braces, and the last of all.
  kiln_error *err;
};

static bool is(const char *text, const char *word) { return strcmp(text, word) == 0; }

static kiln_status take_name(struct parser *p, const char *name) {
  p->field = name;
  if (!p->depth) p->section = name;
  for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
    if (is(name, unsupported[i])) return kiln_fail(p->err, KILN_UNIMPLEMENTED, "'%s' is not supported", name);
  }
  if (is(p->section, "version_policy") && (is(name, "all") || is(name, "specific"))) {
    p->config->latest_count = 0;
    p->config->is_specific = is(name, "specific");
  }
  return KILN_OK;
}

static kiln_status take_word(struct parser *p) {
  size_t size = strcspn(p->at, " \t\r\n:,;[]{}<>#\"'");
  const char *word = arena_printf(p->arena, "%.*s", (int)size, p->at);
  if (!word) return kiln_no_memory(p->err);
  p->at += size;
  int64_t number;
  if (!natural_from_text(word, &number)) return take_name(p, word);
  if (!is(p->section, "version_policy")) return KILN_OK;
  if (is(p->field, "num_versions")) p->config->latest_count = number;
  if (is(p->field, "versions") && !LIST_PUSH(p->arena, &p->config->versions, number)) return kiln_no_memory(p->err);
  return KILN_OK;
}

static kiln_status take_string(struct parser *p) {
  const char *start = p->at + 1, *end = start;
  while (*end && *end != *p->at) end += 1 + (*end == '\\' && end[1]);
  if (!*end) return kiln_fail(p->err, KILN_INVALID_ARGUMENT, "a string has no end");
  p->at = end + 1;
  if (p->depth || !is(p->field, "default_model_filename") || end == start) return KILN_OK;
  const char *name = arena_printf(p->arena, "%.*s", (int)(end - start), start);
  if (!name) return kiln_no_memory(p->err);
  if (strpbrk(name, "/\\") || is(name, "..")) {
    return kiln_fail(p->err, KILN_INVALID_ARGUMENT, "default_model_filename must be a plain name, not '%s'", name);
  }
  p->config->file_name = name;
  return KILN_OK;
}

static kiln_status parse(struct parser *p) {
  while (p->depth >= 0 && *(p->at += strspn(p->at, " \t\r\n:,;[]"))) {
    if (*p->at == '#') {
      p->at += strcspn(p->at, "\n");
    } else if (strchr("{<>}", *p->at)) {
      p->depth += strchr("{<", *p->at++) ? 1 : -1;
    } else {
      TRY(strchr("\"'", *p->at) ? take_string(p) : take_word(p));
    }
  }
  return p->depth ? kiln_fail(p->err, KILN_INVALID_ARGUMENT, "its braces do not match") : KILN_OK;
}

static kiln_status parse_file(struct triton_config *config, struct arena *arena, kiln_error *err) {
  struct file_contents file;
  TRY(file_read(config->path, MAX_FILE_BYTES, &file, err));
  const char *text = file.bytes.data;
  kiln_status status = strlen(text) == file.bytes.size
                           ? parse(&(struct parser){text + byte_order_mark_size(text), arena, config, 0, "", "", err})
                           : kiln_fail(err, KILN_INVALID_ARGUMENT, "it is not UTF-8 text");
  file_release(&file);
  return status == KILN_OK ? status : kiln_wrap(err, status, "%s", config->path);
}

kiln_status triton_config_read(const char *folder, struct arena *arena, struct triton_config *out, kiln_error *err) {
  *out = (struct triton_config){0};
  const char *path = arena_printf(arena, "%s/config.pbtxt", folder);
  if (!path) return kiln_no_memory(err);
  struct stat file;
  if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) return KILN_OK;
  *out = (struct triton_config){path, .latest_count = 1}; // Triton's default.
  kiln_error problem;
  if (parse_file(out, arena, &problem) == KILN_OK) return KILN_OK;
  return (out->problem = arena_string(arena, problem.message)) ? KILN_OK : kiln_no_memory(err);
}

bool triton_config_allows(const struct triton_config *config, int64_t version) {
  for (size_t i = 0; i < config->versions.count; i++) {
    if (config->versions.items[i] == version) return true;
  }
  return !config->is_specific;
}
