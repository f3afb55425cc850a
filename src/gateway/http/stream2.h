/* The streams of an HTTP/2 session. Each of the guest's has one to the server, and bytes wait here between the two. */
#pragma once

#include "gateway/http/exchange.h"

#include <nghttp2/nghttp2.h>

enum side {
    GUEST,
    SERVER
};

static inline enum side other_side(enum side side)
{
    return side == GUEST ? SERVER : GUEST;
}

/*
 * A stream at one side, and what has come from there. The stream gets credit only for what has been passed on. Its
 * connection gets it at once, or a few streams that nobody reads would stop all the others.
 */
struct stream_end {
    int32_t id;
    bool is_open;
    struct buf received, filtered;
    struct buf trailers;
    bool has_head, has_ended;
    bool has_data; /* the head did not end the stream */
    bool filter_has_more, is_finished;
    bool was_answered; /* the last frame to this side has gone out */
    uint32_t cut_code; /* for the other side, once what came before the cut is passed on */
};

struct stream {
    LIST_ENTRY(stream) entry;
    struct streams *streams;
    struct stream_end ends[2];
    struct exchange exchange;
    bool is_refused, is_wide;
    size_t head_bytes, downloaded_bytes;
};

struct streams {
    struct session *session;
    nghttp2_session *peers[2];
    LIST_HEAD(, stream) list;
    size_t count, wide_count;
};

/* For a request of the guest's. NULL, with the request reset, past the limits. */
struct stream *stream_new(struct streams *streams, int32_t id);
void stream_free(struct stream *stream);
/* How much of the guest's requests has yet to go to the server. A request's end counts as a byte. */
size_t streams_count_held(const struct streams *streams);

/* A block of fields is each name and value as a wire blob, and a byte that is set if it came as never to be indexed. An
 * empty block stands for one that was past the limits. */
void stream_take_fields(struct stream *stream, enum side from, struct span block, bool ends_stream);
void stream_take_data(struct stream *stream, enum side from, struct span data);
void stream_take_end(struct stream *stream, enum side from);
/* The `resume` of struct engine. */
void stream_resume(struct exchange *exchange, bool of_response);
void stream_note_answered(struct stream *stream, enum side side);
/* May free the stream. */
void stream_note_closed(struct stream *stream, enum side side, uint32_t code);
