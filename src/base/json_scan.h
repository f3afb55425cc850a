/*
 * Steps through JSON text and says where each value lies, so that one can be replaced while every other byte stays.
 * It is strict, allocates nothing, and needs no library, unlike base/json.h.
 */
#pragma once

#include "base/buf.h"

#define JSON_SCAN_MAX_DEPTH 256

enum json_token_type {
    JSON_TOKEN_OBJECT, /* its start */
    JSON_TOKEN_ARRAY,
    JSON_TOKEN_END, /* of either */
    JSON_TOKEN_STRING,
    JSON_TOKEN_OTHER, /* a number, true, false or null */
};

/* The spans lie in the scanned text. A key or a string is without its quotes, and still has its escapes. */
struct json_token {
    enum json_token_type type;
    struct span key;  /* empty outside an object, and for an end */
    struct span text; /* for an object, an array or an end, its bracket */
    size_t depth;     /* how many objects and arrays are around it */
};

/* Set `rest`, and zero the others. */
struct json_scanner {
    struct span rest;
    size_t depth;
    bool has_value; /* the innermost object or array has one already */
    uint8_t is_object[JSON_SCAN_MAX_DEPTH / 8];
};

/* Returns 1 with a token, 0 at the end of a whole document, -EINVAL, or -E2BIG past JSON_SCAN_MAX_DEPTH. */
int json_scan_next(struct json_scanner *scanner, struct json_token *out);
/* Undoes the escapes of a key or a string that was scanned. A lone surrogate becomes U+FFFD. */
void json_unescape(struct buf *out, struct span text);
/* Whether a scanned key or string is `wanted`, which is ASCII, once its escapes are undone. */
bool json_text_is(struct span text, const char *wanted);
