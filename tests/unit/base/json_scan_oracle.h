/* Compares the scanner with Jansson, for the unit test and the fuzzer. */
#pragma once

#include "base/json_scan.h"

#include <jansson.h>

/* Whether the scanner takes all that Jansson does, with the same strings, and refuses what is not JSON. */
static bool agrees_with_jansson(struct span text)
{
    struct json_scanner scanner = { .rest = text };
    struct json_token token;
    json_error_t why;
    json_t *whole = json_loadb(text.data, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
    bool is_json = whole, agrees = true;
    int r;

    json_decref(whole);
    while ((r = json_scan_next(&scanner, &token)) > 0) {
        AUTO_BUF struct buf plain = { 0 };

        if (!is_json || token.type != JSON_TOKEN_STRING)
            continue;

        json_t *string = json_loadb(token.text.data - 1, token.text.len + 2, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        json_unescape(&plain, token.text);
        agrees &= span_equal(buf_span(&plain), span_make(json_string_value(string), json_string_length(string)));
        json_decref(string);
    }
    if (is_json) /* Jansson ends a text at a NUL after a number or a word */
        return agrees && (r != -EINVAL || span_has(text, '\0'));
    /* Jansson also minds the encoding, the range of numbers, NULs in keys and lone surrogates. */
    return r < 0 || json_error_code(&why) == json_error_invalid_utf8 ||
           json_error_code(&why) == json_error_numeric_overflow || span_contains(text, SPAN("\\u"));
}
