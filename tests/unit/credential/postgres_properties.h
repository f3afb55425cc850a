/* What holds of Postgres's parsers for any input. The unit test and the fuzzer share it. */
#pragma once

#include "base/wire.h"
#include "credential/postgres/connection_string.h"
#include "credential/postgres/scram.h"
#include "credential/postgres/startup.h"
#include "gateway/postgres/results.h"

#define RESULTS_VALUE "x7Kq2mZp9Lw4Tb6Vn1Rc8Hd3"
#define RESULTS_PLACEHOLDER "hushbox0123456789abcdefg"

/* The guest's copy is made by replacing what is `written`, so those spans must lie in the text, in order. */
static inline bool string_is_sound(struct span text)
{
    AUTO_CONNECTION_STRING struct connection_string string = { 0 };
    const char *end = text.data;

    connection_string_parse(text, &string);
    FOR_EACH (const struct connection_setting, setting, string.settings, string.count) {
        if (setting->written.len == 0)
            continue;
        if (setting->written.data < end || setting->written.data + setting->written.len > text.data + text.len)
            return false;
        end = setting->written.data + setting->written.len;
    }
    return string.syntax != CONNECTION_NONE || (string.count == 0 && !string.fault);
}

/* Whatever is read was recognised first, and a login that fits has no other user or database anywhere. */
static inline bool startup_is_sound(struct span bytes)
{
    const struct strv facts = { (char *[]){ "user=app", "dbname=shop", NULL }, 2 };
    struct startup startup = startup_parse(bytes);
    AUTO_BUF struct buf why = { 0 };

    if (startup.kind == STARTUP_UNFINISHED || startup.kind == STARTUP_MALFORMED)
        return true;
    if (!startup_may_begin(bytes) || startup_parse(span_head(bytes, startup.packet.len - 1)).kind != STARTUP_UNFINISHED)
        return false;
    if (startup.kind != STARTUP_LOGIN || !startup_fits(&startup, &facts, &why))
        return true;
    for (struct span rest = startup.parameters; rest.len;) {
        struct span key = span_next(&rest, '\0'), value = span_next(&rest, '\0');

        if ((span_is_nocase(key, "user") && !span_is(value, "app")) ||
            (span_is_nocase(key, "database") && !span_is(value, "shop")))
            return false;
    }
    return true;
}

/* Nobody who lacks the key gets through, in either role. The input is up to three messages, one to a line. */
static inline bool scram_is_sound(struct span input)
{
    static const uint8_t key[SALTED_KEY_BYTES] = { 1, 2, 3 };
    struct span first = span_next(&input, '\n'), second = span_next(&input, '\n');
    AUTO_SCRAM struct scram server = { 0 };
    AUTO_SCRAM struct scram client = { 0 };
    AUTO_BUF struct buf out = { 0 };

    if (!scram_read_hello(&server, SPAN(SCRAM_PLAIN), first, SPAN(""))) {
        scram_write_challenge(&server, SPAN("b"), SPAN("salt"), 1, &out);
        if (!scram_read_proof(&server, second) && scram_is_proved(&server, key, &out))
            return false;
    }
    scram_write_hello(&client, SPAN("a"), SPAN(""), false, &out);
    if (scram_read_challenge(&client, first))
        return true;
    scram_write_proof(&client, key, &out);
    return client.iterations && client.iterations <= SCRAM_MAX_ITERATIONS && !scram_is_signed(&client, second);
}

/* Scrubs `bytes`, which arrive in pieces of `step`. */
static inline bool scrub_in_pieces(struct span bytes, size_t step, struct buf *out)
{
    static struct replacer *scrubber;
    AUTO(results_free) struct results results = { 0 };
    AUTO_BUF struct buf in = { 0 };

    if (!scrubber &&
        replacer_add_all_forms(scrubber = replacer_new(), SPAN(RESULTS_VALUE), SPAN(RESULTS_PLACEHOLDER)) < 0)
        abort();
    for (; bytes.len; bytes = span_skip(bytes, step)) {
        buf_add(&in, span_head(bytes, step));

        struct span rest = buf_span(&in);
        if (!results_scrub(&results, scrubber, &rest, out))
            return false;
        buf_consume(&in, buf_len(&in) - rest.len);
    }
    return true;
}

/* Each whole message keeps its header and its place. */
static inline bool results_are_sound(struct span bytes, size_t step)
{
    AUTO_BUF struct buf out = { 0 };
    struct postgres_message message;
    AUTO_BUF struct buf in = { 0 };

    if (!scrub_in_pieces(bytes, step, &out))
        return true;
    buf_add(&in, bytes);
    for (size_t at = 0; postgres_take_message(&in, &message) > 0; at += message.whole.len)
        if (buf_len(&out) < at + message.whole.len ||
            memcmp(buf_string(&out) + at, message.whole.data, POSTGRES_HEADER_BYTES) != 0)
            return false;
    return buf_len(&out) <= bytes.len;
}
