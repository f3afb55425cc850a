#include "gateway/scrub/replace.h"

#include "gateway/scrub/holdback.h"
#include "gateway/scrub/text_search.h"

/* What is searched at once, which bounds the memory that its matches take. */
#define SLICE_BYTES (64 * KIB)

static void add_replacement(const struct text_match *match, struct buf *out)
{
    if (!match->form) {
        buf_add_char(out, match->byte);
        return;
    }
    if (match->lead >= 0)
        buf_add_char(out, edge_digit(match->form, true, match->lead));
    buf_add(out, match->form->to);
    if (match->tail >= 0)
        buf_add_char(out, edge_digit(match->form, false, match->tail));
}

/* Writes `byte` as an escape that takes at most `room` extra bytes. Returns false if no such escape exists. */
static bool add_escaped(struct buf *out, enum escape escape, uint8_t byte, size_t room)
{
    if (escape == ESCAPE_JSON && room >= 5)
        buf_printf(out, "\\u%04x", byte);
    else if (escape == ESCAPE_HTML && room >= (byte < 100 ? 4 : 5))
        buf_printf(out, "&#%0*u;", (int)(room < 8 ? room - 2 : 2), byte);
    else if ((escape == ESCAPE_PERCENT || escape == ESCAPE_FORM) && room >= 2)
        buf_printf(out, "%%%02X", byte);
    else
        return false;
    return !out->failed;
}

/* Writes exactly `len` bytes. The replacement is stretched with the value's own kind of escape, then with "_". */
static void add_fitted_replacement(const struct text_match *match, size_t len, struct buf *out)
{
    AUTO_BUF struct buf plain = { 0 };
    size_t end = buf_len(out) + len;

    add_replacement(match, &plain);
    out->failed |= plain.failed;
    struct span rest = span_head(buf_span(&plain), len);
    while (rest.len && add_escaped(out, match->outermost, (uint8_t)rest.data[0], end - buf_len(out) - rest.len))
        rest = span_skip(rest, 1);
    buf_add(out, rest);
    while (buf_len(out) < end && !out->failed)
        buf_add_char(out, '_');
}

/* Writes what has not been passed of `text`, up to `cut` or to the end of a match that starts before that. */
static void write_replaced(struct replace_stream *stream, const struct matches *matches, struct span text, size_t cut,
                           struct buf *out)
{
    size_t done = stream->passed;

    out->failed |= matches->failed;
    for (size_t i = 0; i < matches->count && matches->items[i].start < cut; i++) {
        struct text_match match = matches->items[i];

        if (match.end <= done)
            continue;
        /* Two values that touch share a digit in base64, and the first has written it. */
        if (match.start < done)
            match.lead = -1;
        buf_add(out, span_skip(span_head(text, match.start), done));
        if (stream->fixed)
            add_fitted_replacement(&match, match.end - MAX(match.start, done), out);
        else
            add_replacement(&match, out);
        done = match.end;
        stream->replaced++;
    }
    buf_add(out, span_skip(span_head(text, cut), done));
    stream->passed = MAX(cut, done);
}

static void pass_on(struct replace_stream *stream, struct span text, size_t cut, struct buf *out)
{
    if (cut <= stream->passed)
        return;

    struct matches matches = search_text(stream->replacer, text);
    write_replaced(stream, &matches, text, cut, out);
    free(matches.items);
}

static void feed_slice(struct replace_stream *stream, struct span bytes, bool is_last, struct buf *out)
{
    bool was_holding = buf_len(&stream->held);

    if (was_holding) {
        buf_add(&stream->held, bytes);
        bytes = buf_span(&stream->held);
    }
    /* A body of fixed length is no conversation, so no peer is waiting for its last line. */
    pass_on(stream, bytes, holdback_start(stream->replacer, bytes, is_last && !stream->fixed), out);

    size_t dropped = holdback_context(stream->replacer, span_head(bytes, stream->passed));
    if (was_holding)
        buf_consume(&stream->held, dropped);
    else
        buf_add(&stream->held, span_skip(bytes, dropped));
    stream->passed -= dropped;
    out->failed |= stream->held.failed;
}

void replace_feed(struct replace_stream *stream, struct span bytes, struct buf *out)
{
    for (; bytes.len && !out->failed; bytes = span_skip(bytes, SLICE_BYTES))
        feed_slice(stream, span_head(bytes, SLICE_BYTES), bytes.len <= SLICE_BYTES, out);
}

void replace_flush(struct replace_stream *stream, struct buf *out)
{
    pass_on(stream, buf_span(&stream->held), buf_len(&stream->held), out);
    buf_clear(&stream->held);
    stream->passed = 0;
}

void replace_stream_free(struct replace_stream *stream)
{
    buf_free(&stream->held);
    stream->passed = 0;
}

bool replace_whole(const struct replacer *replacer, struct span text, struct buf *out)
{
    struct matches matches = search_text(replacer, text);

    if (matches.count || matches.failed)
        write_replaced(&(struct replace_stream){ replacer }, &matches, text, text.len, out);
    free(matches.items);
    return matches.count || matches.failed;
}
