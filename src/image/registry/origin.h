/* Where a pull may connect. The caller named the registry; every other place is named by the registry. No I/O. */
#pragma once

#include "base/error.h"
#include "policy/name.h"
#include "policy/ranges.h"

struct origin {
    bool is_tls;
    struct authority at; /* with its port */
};

/* Returned by value, so that it can be used inside a call. */
struct origin_text {
    char text[NAME_MAX_BYTES + sizeof(":65535")];
};

/* Parses an http or https URL without a login. It uses libcurl's parser, as libcurl will dial the URL. */
bool origin_parse(const char *url, struct origin *out);
bool origin_equal(const struct origin *a, const struct origin *b);
/* Judges by the origin's text: a name that merely resolves to loopback does not count. */
bool origin_is_loopback(const struct origin *origin);
/* HOST:PORT. */
struct origin_text origin_text(const struct authority *at);

/* Refuses a `target` that a pull may not connect to. `address`, unless NULL, is one that the target resolved to. */
int origin_check(const struct origin *target, const struct address *address, const struct origin *registry,
                 const struct ranges *ranges, struct error *error);
