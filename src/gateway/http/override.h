/* Fields and parameters that frameworks obey in place of the request line, where no rule would see them. */
#pragma once

#include "gateway/scrub/decoder.h"
#include "net/http_head.h"

bool override_is_in(const struct http_head *head);

enum override_syntax {
    OVERRIDE_NONE,
    OVERRIDE_FORM,
    OVERRIDE_MULTIPART,
    OVERRIDE_JSON,
};
#define OVERRIDE_SYNTAX_COUNT 3

/* Looks for a parameter named _method in a body, a byte at a time, in fixed memory. Set `syntax`; zero the rest. */
struct override_scan {
    enum override_syntax syntax;
    bool is_found;

    bool in_name, has_failed; /* has_failed: the name being read is not _method */
    size_t matched;           /* bytes of "_method" */
    unsigned escape_digits, escape_value;

    bool in_value;                          /* a form */
    size_t disposition_matched, line_bytes; /* multipart */
    bool in_string, after_backslash;        /* JSON */
    size_t depth;
};

/* Returns whether a _method has been found. The scan knows at the end of the name, before any byte of the value. */
bool override_scan(struct override_scan *scan, struct span bytes);

/* A request's body, with a scan for each way that a framework could read it. Zeroed, it finds nothing. */
struct override_body {
    /* A server may or may not obey a Content-Encoding, so both the raw and the decoded bytes are scanned. */
    struct override_scan raw[OVERRIDE_SYNTAX_COUNT], decoded[OVERRIDE_SYNTAX_COUNT];
    struct decoder *decoder; /* or NULL */
    size_t encoded_bytes, decoded_bytes;
};

/* These two return why the request is refused, or NULL. */
const char *override_body_begin(struct override_body *body, const struct http_head *head);
const char *override_body_take(struct override_body *body, struct span bytes);
/* Call as soon as the body has ended. A second call is harmless. */
void override_body_free(struct override_body *body);

static inline bool override_body_is_searched(const struct override_body *body)
{
    return body->raw[0].syntax != OVERRIDE_NONE;
}
