// Parses a description with Jansson, within Kiln's limits.
#ifndef KILN_IMPORT_JSON_H
#define KILN_IMPORT_JSON_H

#include <jansson.h>

#include "base/bytes.h"

// Jansson has no place for NaN, Infinity, -Infinity and integers past int64, which other writers give as bare words.
// They arrive as strings of the same spelling. The caller ends *out with json_decref().
kiln_status parse_json(struct span text, json_t **out, kiln_error *err);

// Where the string that opens at `at` ends, or `end`.
const char *json_skip_string(const char *at, const char *end);

const char *json_text_at(const json_t *object, const char *key); // NULL unless there is a string.
bool json_says(const json_t *object, const char *key, const char *text);

#endif
