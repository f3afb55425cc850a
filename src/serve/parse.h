/* The parsers of a client's or a guest's bytes. None of them does I/O. */
#pragma once

#include "base/span.h"
#include "hushbox.h"

#include <jansson.h>

/* Parsed, a value takes up to a hundred times the room of its text. */
#define JSON_MAX_VALUES 20000

/* Malformed bytes become U+FFFD. Unless `unfinished` is NULL, the start of a last character is left out and counted. */
json_t *parse_text(struct span text, size_t *unfinished);
/* Parses a JSON document, or returns NULL. The error echoes no part of the text. */
json_t *parse_json(const char *bytes, size_t len, struct hushbox_error *error);
/* A "*" in the pattern stands for one segment, of which `name` gets as much as fits. */
bool path_matches(const char *pattern, const char *path, char *name, size_t name_size);
