/* Fields and parameters that frameworks obey in place of the request line, where no rule would see them. */
#pragma once

#include "gateway/http/head.h"

bool override_is_in(const struct http_head *head);

enum override_syntax {
    OVERRIDE_NONE,
    OVERRIDE_FORM,
    OVERRIDE_MULTIPART,
    OVERRIDE_JSON,
};
#define OVERRIDE_SYNTAX_COUNT 3

/* Looks for a parameter named _method in a body, a byte at a time, in fixed memory. Zeroed but for `syntax`. */
struct override_scan {
    enum override_syntax syntax;
    bool is_found;

    bool in_name, has_failed; /* the second: this name is another */
    size_t matched;           /* bytes of "_method" */
    unsigned escape_digits, escape_value;

    bool in_value;                          /* a form */
    size_t disposition_matched, line_bytes; /* multipart */
    bool in_string, after_backslash;        /* JSON */
    size_t depth;
};

/* Starts a scan for each way that a framework could read this request's body, a form's first. `out` is zeroed. */
void override_begin(const struct http_head *head, struct override_scan out[OVERRIDE_SYNTAX_COUNT]);
/* Returns whether one has been found. It is by the end of its name, so before any of its value. */
bool override_scan(struct override_scan *scan, struct span bytes);
