/* Converts HTTP/2's header blocks: from nghttp2's callbacks to a struct http_head, and back to nghttp2's lists. */
#pragma once

#include "gateway/limits.h"

#include <nghttp2/nghttp2.h>

#define HTTP2_PSEUDO_FIELDS 4

/* The fields of one head or one set of trailers, as they arrive. */
struct http2_block {
    struct buf bytes;
    size_t field_count;
    bool is_too_large;
};

void http2_add_field(struct http2_block *block, struct span name, struct span value, bool is_never_indexed);
/* Starts `head` from a block's `bytes`, which it borrows. */
void http2_read_block(struct span block, struct http_head *head);

/* Borrows from the head that it lists. */
struct http2_fields {
    size_t count;
    char status[HTTP_STATUS_DIGITS];
    nghttp2_nv items[HTTP2_PSEUDO_FIELDS + LIMIT_HEAD_FIELDS + HEAD_SPARE_FIELDS];
};

void http2_list_request(struct http2_fields *list, const struct http_head *head, bool is_tls);
void http2_list_response(struct http2_fields *list, const struct http_head *head);
void http2_list_trailers(struct http2_fields *list, const struct http_head *trailers);
