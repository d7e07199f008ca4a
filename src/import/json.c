#include "import/json.h"

#include <string.h>

#include "import/import.h"

const char *json_skip_string(const char *at, const char *end) {
  for (at++; at < end && *at != '"'; at++) at += *at == '\\' && at + 1 < end;
  return at < end ? at + 1 : end;
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '-' || c == '+' || c == '.';
}

static bool needs_quotes(const char *word, size_t size) {
  if (span_spells((struct span){word, size}, "NaN")) return true;
  size_t sign = *word == '-';
  if (span_spells((struct span){word + sign, size - sign}, "Infinity")) return true;
  for (size_t i = sign; i < size; i++) {
    if (!is_digit(word[i])) return false;
  }
  const char *largest = sign ? "-9223372036854775808" : "9223372036854775807";
  return size == strlen(largest) ? memcmp(word, largest, size) > 0 : size > strlen(largest);
}

// Checks the nesting. If any word needs quotes, writes the text to `quoted` with them.
static kiln_status prepare(struct span text, struct writer *quoted, kiln_error *err) {
  const char *at = text.data, *end = at + text.size, *copied = at;
  for (int depth = 0, line = 1; at < end;) {
    const char *start = at;
    if (*at == '"') {
      at = json_skip_string(at, end);
    } else if (is_in_word(*at)) {
      while (at < end && is_in_word(*at)) at++;
      if (!needs_quotes(start, at - start)) continue;
      write_bytes(quoted, copied, start - copied);
      write_text(quoted, "\"%.*s\"", (int)(at - start), start);
      copied = at;
    } else {
      line += *at == '\n';
      depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
      at++;
      if (depth <= IMPORT_MAX_NESTING) continue;
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "line %d: the JSON is nested past the limit of %d levels", line,
                       IMPORT_MAX_NESTING);
    }
  }
  if (quoted->size) write_bytes(quoted, copied, end - copied);
  return writer_status(quoted, err);
}

static kiln_status load(struct span text, json_t **out, kiln_error *err) {
  json_error_t fault;
  *out = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, &fault);
  if (*out) return KILN_OK;
  // Jansson leaves the text empty for most of its failed allocations.
  if (!fault.text[0] || json_error_code(&fault) == json_error_out_of_memory) return kiln_no_memory(err);
  bool has_zero = json_error_code(&fault) == json_error_null_character; // Its text names a flag of Jansson's.
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "malformed JSON at line %d, column %d: %s", fault.line, fault.column,
                   has_zero ? "a string holds a zero character" : fault.text);
}

kiln_status parse_json(struct span text, json_t **out, kiln_error *err) {
  *out = NULL;
  if (text.size > IMPORT_MAX_DESCRIPTION_BYTES) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the description has %zu bytes, past the limit of %d MiB", text.size,
                     IMPORT_MAX_DESCRIPTION_BYTES >> 20);
  }
  struct writer quoted = {0};
  kiln_status status = prepare(text, &quoted, err);
  if (status == KILN_OK) status = load(quoted.size ? writer_span(&quoted) : text, out, err);
  writer_free(&quoted);
  return status;
}

const char *json_text_at(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}

bool json_says(const json_t *object, const char *key, const char *text) {
  const char *found = json_text_at(object, key);
  return found && strcmp(found, text) == 0;
}
