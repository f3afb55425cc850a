#include "credential/foreign/given.h"

#include "base/encoding.h"
#include "base/secret.h"
#include "base/text.h"
#include "base/wire.h"

/* A client may send all of a value, or what it has picked out of a URL, a pair, a list or a file of settings. */
static const char *const separators[] = { "\r\n", "\"'`", " \t,;<>()[]{}", "&?#|@", ":", "=", "/" };

/* Adds `text`, and what it splits into at the separators from `level` on. */
static void add_words(struct buf *out, const struct siphash_key *key, struct span text, size_t level)
{
    if ((text = span_trim(text)).len == 0)
        return;
    wire_put_u64(out, siphash(key, text));
    while (level < COUNT(separators) && span_until(text, separators[level]).len == text.len)
        level++;
    if (level == COUNT(separators))
        return;

    /* In NAME=VALUE, USER:PASSWORD and "Bearer TOKEN", what follows the first sign may well have more signs. */
    for (const char *sign = "=: "; *sign; sign++) {
        struct span rest = text;

        span_next(&rest, *sign);
        if ((rest = span_trim(rest)).len)
            wire_put_u64(out, siphash(key, rest));
    }
    while (text.len)
        add_words(out, key, span_next_of(&text, separators[level]), level + 1);
}

static void add_value(struct buf *out, const struct siphash_key *key, struct span value)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf decoded = { 0 };

    /* A mounted secret keeps its file's bytes, and a client sends the text. */
    if (text_decode_file(value, &text) == 0)
        value = buf_span(&text);
    add_words(out, key, value, 0);
    for (struct span rest = value; span_cut(&rest, SPAN("://"), NULL);) {
        struct span login = span_take_until(&rest, "/ \t\r\n\"'");

        span_take_last(&login, '@');
        while (span_has(login, '%')) {
            buf_clear(&decoded);
            percent_decode(&decoded, span_next(&login, ':'));
            wire_put_u64(out, siphash(key, buf_span(&decoded)));
        }
    }
    out->failed |= decoded.failed;
}

void given_add_variables(struct buf *out, const struct siphash_key *key, const struct strv *variables)
{
    for (size_t i = 0; i < variables->count; i++) {
        struct span value = span_of(variables->items[i]);

        span_next(&value, '=');
        add_value(out, key, value);
    }
}

void given_add_spec(struct buf *out, const struct siphash_key *key, const struct spec *spec)
{
    given_add_variables(out, key, &spec->variables);
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (secret->value && !secret_stays_outside(secret))
            add_value(out, key, secret_expose(secret->value));
        add_words(out, key, span_of(secret->placeholder), COUNT(separators));
        FOR_EACH (const struct secret_part, part, secret->parts, secret->part_count)
            add_words(out, key, span_of(part->placeholder), COUNT(separators));
    }
}
