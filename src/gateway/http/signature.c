#include "gateway/http/signature.h"

#define LIST_KEY "SignedHeaders="

/* The names in the list have ";" between them, or "%3B" in a query. */
static bool lists(struct span text, const char *name)
{
    while (text.len && !span_eat(&text, LIST_KEY))
        text = span_skip(text, 1);
    for (text = span_until(text, "&, "); text.len;) {
        if (span_is_nocase(span_take_until(&text, ";%"), name))
            return true;
        text = span_skip(text, span_starts(text, "%") ? strlen("%3B") : 1);
    }
    return false;
}

bool signature_covers(const struct http_head *request, const char *name)
{
    struct span authorization = http_head_get(request, "authorization");

    /* Azure's signature covers a fixed set of fields, of which the gateway changes only Range. */
    if (span_starts(authorization, "SharedKey"))
        return strcmp(name, "range") == 0;
    return lists(authorization, name) || lists(request->target, name);
}
