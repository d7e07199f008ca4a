// Text from outside: reading it, and making it safe to send.
#ifndef KILN_SERVE_NET_TEXT_H
#define KILN_SERVE_NET_TEXT_H

#include "base/bytes.h"

bool is_utf8(const char *text);
// Replaces each byte that is not part of a UTF-8 character by '?'.
void make_utf8(char *text);
// In quotes, and with such bytes replaced.
void write_json_string(struct writer *out, const char *text);

// False unless the text is a decimal number.
bool natural_from_text(const char *text, int64_t *out);

#endif
