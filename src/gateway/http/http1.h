/*
 * HTTP/1's syntax. What two readers could frame differently is refused, and what is accepted is written afresh, so the
 * next reader never sees the sender's own framing.
 */
#pragma once

#include "gateway/limits.h"

#include <sys/types.h>

/* Each parser fills `head` afresh. Returns the head's length, 0 if incomplete, -EMSGSIZE past a limit, or -EBADMSG. */
ssize_t http1_parse_request(struct span bytes, struct http_head *head);
ssize_t http1_parse_response(struct span bytes, struct http_head *head);
ssize_t http1_parse_trailers(struct span bytes, struct http_head *head);

enum body_kind {
    BODY_SIZED,
    BODY_CHUNKED,
    BODY_UNTIL_CLOSE,
};

struct http1_body {
    enum body_kind kind;
    uint64_t left; /* of the body or the chunk. The caller subtracts what it takes */
    bool in_chunk, at_trailers;
};

enum body_next {
    BODY_DATA, /* up to `left` bytes of data follow */
    BODY_NEEDS_MORE,
    BODY_TRAILERS, /* trailers follow, and then the body ends */
    BODY_END,
    BODY_BROKEN,
};

/* Finds how the body that follows `head` is framed. False if the framing is ambiguous or invalid. */
bool http1_find_body(const struct http_head *head, struct http1_body *out);
/* Removes or marks the hop-by-hop fields. Returns whether the sender would use the connection again. */
bool http1_take_hop_fields(struct http_head *head);
/* Consumes any chunk framing at the front of `bytes`, and says what comes next. */
enum body_next http1_body_next(struct http1_body *body, struct span *bytes);

/* Writes the fields, except those marked as hop-by-hop, and without the empty line that ends a head. */
void http1_write_fields(struct buf *out, const struct http_head *head);
void http1_write_chunk(struct buf *out, struct span data);
/* The gateway's own answer, after which it closes the connection. */
void http1_write_answer(struct buf *out, const struct http_head *head, struct span body, bool is_to_head);
