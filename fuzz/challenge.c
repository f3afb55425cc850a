/* A WWW-Authenticate header. What was read comes out the same when it is written down and read again. */
#include "image/registry/challenge.h"
#include "fuzz.h"

static void add_quoted(struct buf *out, const char *name, const struct buf *value)
{
    buf_printf(out, " %s=\"", name);
    for (const char *c = buf_string(value); *c; c++)
        buf_printf(out, "\\%c", *c);
    buf_add_string(out, "\",");
}

static void fuzz(struct span input)
{
    AUTO_CHALLENGE struct challenge first = { 0 };
    AUTO_CHALLENGE struct challenge second = { 0 };
    AUTO_BUF struct buf text = { 0 };

    challenge_read(input, &first);
    buf_add_string(&text, first.scheme == SCHEME_BEARER ? "Bearer" : first.scheme == SCHEME_BASIC ? "Basic" : "Other");
    add_quoted(&text, "realm", &first.realm);
    add_quoted(&text, "service", &first.service);
    add_quoted(&text, "scope", &first.scope);
    challenge_read(buf_span(&text), &second);
    REQUIRE(first.scheme == second.scheme && same(&first.realm, &second.realm));
    REQUIRE(same(&first.service, &second.service) && same(&first.scope, &second.scope));
}
