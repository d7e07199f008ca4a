#include "serve/net/text.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DIGITS = 18 };

// The bytes in the character at `text`, or 0 if it is malformed.
static size_t character_size(const char *text) {
  const uint8_t *bytes = (const uint8_t *)text;
  if (bytes[0] < 0x80) return 1;
  if (bytes[0] < 0xc2 || bytes[0] > 0xf4) return 0;
  size_t size = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
  uint32_t code = bytes[0] & (0x7fU >> size);
  for (size_t i = 1; i < size; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3fU);
  }
  static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  return code >= smallest[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? size : 0;
}

bool is_utf8(const char *text) {
  for (size_t size; *text; text += size) {
    if (!(size = character_size(text))) return false;
  }
  return true;
}

void make_utf8(char *text) {
  for (; *text; text += character_size(text)) {
    if (!character_size(text)) *text = '?';
  }
}

void write_json_string(struct writer *out, const char *text) {
  write_bytes(out, "\"", 1);
  while (*text) {
    const char *plain = text;
    while ((uint8_t)*text >= ' ' && *text != '"' && *text != '\\' && character_size(text)) text += character_size(text);
    write_bytes(out, plain, (size_t)(text - plain));
    if (!*text) break;
    write_text(out, *text == '"' || *text == '\\' ? "\\%c" : "\\u%04x", character_size(text) ? *text : '?');
    text++;
  }
  write_bytes(out, "\"", 1);
}

bool natural_from_text(const char *text, int64_t *out) {
  return parse_natural_number(text, out) && strlen(text) <= MAX_DIGITS;
}
