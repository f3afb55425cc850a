/*
 * Writes JSON onto a buffer, and places every comma, bracket and quote itself. Text comes out as ASCII, so that a
 * guest's bytes can neither break the document nor act on a terminal. It needs no library, unlike base/json.h.
 *
 * `key` names a member of an object, and is NULL for an element of an array and for the outermost value. A line end
 * follows the outermost object or array. Failure sticks in the buffer.
 */
#pragma once

#include "base/strv.h"

#define JSON_MAX_DEPTH 16

/* Set `out` and any option, and leave the rest zero. */
struct json_writer {
    struct buf *out;
    bool breaks_lines; /* each element of the outermost array has a line of its own */
    bool keeps_utf8;   /* only for text that text_plain() has made harmless */

    bool needs_comma;
    size_t depth;
    char closers[JSON_MAX_DEPTH];
};

/* For adding to an object or an array whose brackets are in someone else's text. */
struct json_writer json_continue(struct buf *out, bool needs_comma);

void json_begin_object(struct json_writer *json, const char *key);
void json_begin_array(struct json_writer *json, const char *key);
/* Closes the innermost object or array. */
void json_end(struct json_writer *json);

void json_add_span(struct json_writer *json, const char *key, struct span text);
/* A NULL `text` is written as JSON's null. */
void json_add_string(struct json_writer *json, const char *key, const char *text);
void json_add_strv(struct json_writer *json, const char *key, const struct strv *list);
void json_add_int(struct json_writer *json, const char *key, int64_t value);
void json_add_uint(struct json_writer *json, const char *key, uint64_t value);
void json_add_bool(struct json_writer *json, const char *key, bool value);
/* Adds the time as a string in the format of text_add_time(). */
void json_add_time(struct json_writer *json, const char *key, uint64_t wall_ms);
