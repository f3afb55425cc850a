/*
 * HTTP/1's syntax. What two readers could frame differently is refused, and what is accepted is written afresh, so the
 * next reader never sees the sender's own framing.
 */
#pragma once

#include "gateway/limits.h"

#include <sys/types.h>

/* Each starts `head` afresh, fills it, and returns its length; 0 for more; -EMSGSIZE past a limit; or -EBADMSG. */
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
    BODY_DATA, /* up to `left` bytes of it */
    BODY_NEEDS_MORE,
    BODY_TRAILERS, /* and after them the end */
    BODY_END,
    BODY_BROKEN,
};

/* How the body that follows `head` is framed. False if that is not beyond doubt. */
bool http1_find_body(const struct http_head *head, struct http1_body *out);
/* Takes out, or marks, the fields that are about one hop. Returns whether the sender would use the connection again. */
bool http1_take_hop_fields(struct http_head *head);
/* Takes framing off the front of `bytes`, and says what comes after it. */
enum body_next http1_body_next(struct http1_body *body, struct span *bytes);

/* Without those for one hop, and without the empty line that ends them. */
void http1_write_fields(struct buf *out, const struct http_head *head);
void http1_write_chunk(struct buf *out, struct span data);
/* The gateway's own answer, after which it closes the connection. */
void http1_write_refusal(struct buf *out, unsigned status, struct span text, bool is_to_head);
