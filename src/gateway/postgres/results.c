#include "gateway/postgres/results.h"

#include "base/wire.h"
#include "spec/key_shapes.h"

#define COLUMN_LENGTH_BYTES 4
#define NULL_COLUMN UINT32_MAX

enum progress {
    BROKEN = -1,
    STARVED,
    MOVED,
};

void results_free(struct results *results)
{
    replace_stream_free(&results->stream);
}

static bool is_row(const struct results *results)
{
    return results->type == 'D';
}

/* CopyData and a function's result are one run of any bytes. */
static bool is_one_run(const struct results *results)
{
    return results->type == 'd' || results->type == 'V';
}

/* Each field of an error or a notice starts with a byte that says which it is. */
static bool has_fields(const struct results *results)
{
    return results->type == 'E' || results->type == 'N';
}

static struct span take(struct results *results, struct span *in, size_t len)
{
    struct span taken = span_head(*in, len);

    *in = span_skip(*in, len);
    results->message_left -= (uint32_t)taken.len;
    return taken;
}

static enum progress begin_message(struct results *results, struct span *in, struct buf *out)
{
    struct reader reader = reader_of(*in);
    char type = (char)wire_get_u8(&reader);
    uint32_t len = wire_get_u32(&reader);

    if (reader.failed)
        return STARVED;
    if (len < 4)
        return BROKEN;
    buf_add(out, span_head(*in, POSTGRES_HEADER_BYTES));
    *in = reader.rest;
    results->type = type;
    results->message_left = len - 4;
    /* A count of columns; a process's id; a result's length. */
    results->unread_left = type == 'D' ? 2 : type == 'A' || type == 'V' ? 4 : 0;
    return MOVED;
}

static enum progress begin_text(struct results *results, const struct replacer *scrubber, struct span *in,
                                struct buf *out)
{
    if (is_row(results)) {
        struct reader reader = reader_of(*in);
        uint32_t len = wire_get_u32(&reader);

        if (results->message_left < COLUMN_LENGTH_BYTES)
            return BROKEN;
        if (reader.failed)
            return STARVED;
        buf_add(out, take(results, in, COLUMN_LENGTH_BYTES));
        results->text_left = len == NULL_COLUMN ? 0 : len;
        if (results->text_left > results->message_left)
            return BROKEN;
    } else {
        buf_add(out, take(results, in, has_fields(results) ? 1 : 0));
        results->text_left = results->message_left;
    }
    results->is_in_text = results->text_left;
    results->stream.replacer = results->text_left < KEY_SHAPES_MIN_BYTES ? NULL : scrubber;
    results->stream.fixed = true;
    return MOVED;
}

static void pass_text(struct results *results, struct span *in, struct buf *out)
{
    struct span piece = span_head(*in, results->text_left);
    const char *nul = is_row(results) || is_one_run(results) ? NULL : memchr(piece.data, '\0', piece.len);

    piece = take(results, in, nul ? (size_t)(nul - piece.data) : piece.len);
    results->text_left -= (uint32_t)piece.len;
    results->is_in_text = !nul && results->text_left;

    bool is_whole = !results->is_in_text && buf_len(&results->stream.held) == 0;
    if (!results->stream.replacer || (is_whole && piece.len < KEY_SHAPES_MIN_BYTES)) {
        buf_add(out, piece);
    } else {
        replace_feed(&results->stream, piece, out);
        if (!results->is_in_text)
            replace_flush(&results->stream, out);
    }
    if (nul)
        buf_add(out, take(results, in, 1));
}

static enum progress advance(struct results *results, const struct replacer *scrubber, struct span *in, struct buf *out)
{
    if (results->message_left == 0)
        return begin_message(results, in, out);
    if (results->unread_left) {
        buf_add(out, take(results, in, 1));
        results->unread_left--;
    } else if (results->is_in_text) {
        pass_text(results, in, out);
    } else {
        return begin_text(results, scrubber, in, out);
    }
    return MOVED;
}

bool results_scrub(struct results *results, const struct replacer *scrubber, struct span *in, struct buf *out)
{
    enum progress progress = MOVED;

    while (in->len && progress == MOVED)
        progress = advance(results, scrubber, in, out);
    return progress != BROKEN;
}
