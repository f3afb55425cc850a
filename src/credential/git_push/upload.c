#include "credential/git_push/upload.h"

#define ZLIB_CONST
#include <zlib.h>

#define GZIP_FIRST_BYTE '\x1f'
#define GZIP_WINDOW (16 + MAX_WBITS)
#define INFLATER_BYTES (48 * KIB)
#define PIECE_BYTES (32 * KIB)

static size_t all_charged_bytes;

/* Some servers read a packet's length with strtol() or its like, which passes over blanks and a sign. */
static bool may_begin_length(char c)
{
    return ascii_hex(c) >= 0 || ascii_in(c, "+- \t\r\n\v\f");
}

static bool is_within_limits(struct push_upload *upload)
{
    size_t bytes = MAX(buf_len(&upload->held), upload->decoded_bytes);

    all_charged_bytes -= upload->charged_bytes;
    upload->charged_bytes = bytes + (upload->inflater ? INFLATER_BYTES : 0);
    all_charged_bytes += upload->charged_bytes;
    return bytes <= LIMIT_PUSH_COMMANDS_BYTES && all_charged_bytes <= LIMIT_ALL_PUSH_COMMANDS_BYTES;
}

static enum push_reading take_decoded(struct push_upload *upload, struct span text)
{
    if (upload->decoded_bytes == 0 && text.len && !upload->is_declared && !may_begin_length(text.data[0]) &&
        text.data[0] != GZIP_FIRST_BYTE)
        return PUSH_NONE;
    upload->decoded_bytes += text.len;
    buf_add(&upload->unread, text);

    struct span rest = buf_span(&upload->unread);
    enum push_reading result = push_commands_read(&upload->commands, &rest);
    buf_consume(&upload->unread, buf_len(&upload->unread) - rest.len);
    return upload->unread.failed || (result == PUSH_INCOMPLETE && !is_within_limits(upload)) ? PUSH_TOO_LARGE : result;
}

static enum push_reading take_compressed(struct push_upload *upload, struct span piece)
{
    z_stream *stream = upload->inflater;
    uint8_t text[PIECE_BYTES];

    stream->next_in = (const uint8_t *)piece.data;
    stream->avail_in = (uInt)piece.len;
    do {
        stream->next_out = text;
        stream->avail_out = sizeof(text);

        int status = inflate(stream, Z_SYNC_FLUSH);
        enum push_reading result = take_decoded(upload, span_make(text, sizeof(text) - stream->avail_out));
        if (result != PUSH_INCOMPLETE)
            return result;
        /* Servers differ on whether a second member counts. */
        if (status == Z_STREAM_END ? stream->avail_in != 0 : status != Z_OK && status != Z_BUF_ERROR)
            return PUSH_MALFORMED;
    } while (stream->avail_in || stream->avail_out == 0);
    return PUSH_INCOMPLETE;
}

static enum push_reading take_piece(struct push_upload *upload, struct span piece)
{
    /* The bytes decide, since a server may know other ways than Content-Encoding to be told. */
    if (buf_len(&upload->held) == 0 && piece.data[0] == GZIP_FIRST_BYTE &&
        (!(upload->inflater = calloc(1, sizeof(z_stream))) || inflateInit2(upload->inflater, GZIP_WINDOW) != Z_OK))
        return PUSH_TOO_LARGE;
    buf_add(&upload->held, piece);
    if (upload->held.failed)
        return PUSH_TOO_LARGE;
    return upload->inflater ? take_compressed(upload, piece) : take_decoded(upload, piece);
}

enum push_reading push_upload_take(struct push_upload *upload, struct span piece, bool is_last)
{
    enum push_reading result = PUSH_INCOMPLETE;

    /* In small steps, so that the limit is about the commands, and not about how much of the pack came with them. */
    for (; piece.len && result == PUSH_INCOMPLETE; piece = span_skip(piece, PIECE_BYTES))
        result = take_piece(upload, span_head(piece, PIECE_BYTES));
    buf_add(&upload->held, piece);
    if (upload->held.failed)
        return PUSH_TOO_LARGE;
    if (result != PUSH_INCOMPLETE || !is_last)
        return result;
    return upload->commands.section == PUSH_AFTER_NOTHING || buf_len(&upload->held) == 0 ? PUSH_COMPLETE
                                                                                         : PUSH_MALFORMED;
}

void push_upload_free(struct push_upload *upload)
{
    if (upload->inflater)
        inflateEnd(upload->inflater);
    free(TAKE(upload->inflater));
    buf_free(&upload->held);
    buf_free(&upload->unread);
    buf_free(&upload->commands.list);
    all_charged_bytes -= upload->charged_bytes;
    upload->charged_bytes = 0;
}
