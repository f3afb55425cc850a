#include "image/registry/challenge.h"

void challenge_free(struct challenge *challenge)
{
    buf_free(&challenge->realm);
    buf_free(&challenge->service);
    buf_free(&challenge->scope);
    challenge->scheme = SCHEME_NONE;
}

static bool take_value(struct span *rest, struct buf *out)
{
    if (!span_eat(rest, "\"")) {
        buf_add(out, span_take_until(rest, ", \t"));
        return true;
    }
    while (rest->len) {
        if (span_eat(rest, "\""))
            return true;
        span_eat(rest, "\\");
        buf_add(out, span_head(*rest, 1));
        *rest = span_skip(*rest, 1);
    }
    return false;
}

static struct buf *find_parameter(struct challenge *challenge, struct span name)
{
    return span_is_nocase(name, "realm")     ? &challenge->realm
           : span_is_nocase(name, "service") ? &challenge->service
           : span_is_nocase(name, "scope")   ? &challenge->scope
                                             : NULL;
}

void challenge_read(struct span value, struct challenge *best)
{
    bool is_best = false;

    /* Commas part both the challenges and their parameters. A word that no "=" follows is a scheme. */
    for (span_eat_all(&value, ", \t"); value.len; span_eat_all(&value, ", \t")) {
        AUTO_BUF struct buf text = { 0 };
        struct span word = span_take_until(&value, "=, \t");

        span_eat_all(&value, " \t");
        if (!span_eat(&value, "=")) {
            enum scheme scheme = span_is_nocase(word, "Bearer")  ? SCHEME_BEARER
                                 : span_is_nocase(word, "Basic") ? SCHEME_BASIC
                                                                 : SCHEME_NONE;

            if ((is_best = scheme > best->scheme)) {
                challenge_free(best);
                best->scheme = scheme;
            }
            continue;
        }
        span_eat_all(&value, " \t");
        if (!take_value(&value, &text) || text.failed || span_has(buf_span(&text), '\0'))
            return;

        struct buf *parameter = is_best ? find_parameter(best, word) : NULL;
        if (parameter && buf_len(parameter) == 0)
            buf_add(parameter, buf_span(&text));
    }
}
