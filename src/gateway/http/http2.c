#include "gateway/http/http2.h"

#include "base/wire.h"

void http2_add_field(struct http2_block *block, struct span name, struct span value, bool is_never_indexed)
{
    block->is_too_large |=
        ++block->field_count > LIMIT_HEAD_FIELDS || buf_len(&block->bytes) + name.len + value.len > LIMIT_HEAD_BYTES;
    if (block->is_too_large)
        return;
    wire_put_blob(&block->bytes, name);
    wire_put_blob(&block->bytes, value);
    wire_put_u8(&block->bytes, is_never_indexed);
}

/* nghttp2 has checked the names, the values and which pseudo-fields there are. */
void http2_read_block(struct span block, struct http_head *head)
{
    uint64_t status;

    http_head_init(head);
    for (struct reader reader = reader_of(block); reader.rest.len;) {
        struct span name = wire_get_blob(&reader), value = wire_get_blob(&reader);
        bool is_never_indexed = wire_get_u8(&reader);

        if (name.len == 0 || name.data[0] != ':') {
            http_head_add(head, name, span_trim(value));
            head->fields[head->field_count - 1].holds_secret = is_never_indexed;
        } else if (span_is(name, ":method")) {
            head->method = value;
        } else if (span_is(name, ":path")) {
            head->target = value;
            head->target_holds_secret = is_never_indexed;
        } else if (span_is(name, ":authority")) {
            head->authority = value;
        } else if (span_is(name, ":status") && span_to_number(value, 999, &status)) {
            head->status = (unsigned)status;
        }
    }
}

static void list_add(struct http2_fields *list, struct span name, struct span value, bool holds_secret)
{
    /* NO_INDEX keeps a secret out of HPACK's table, where a guest could test guesses against it. */
    list->items[list->count++] = (nghttp2_nv){ (uint8_t *)name.data, (uint8_t *)value.data, name.len, value.len,
                                               holds_secret ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE };
}

static void list_add_fields(struct http2_fields *list, const struct http_head *head)
{
    for (size_t i = 0; i < head->field_count; i++)
        list_add(list, head->fields[i].name, head->fields[i].value, head->fields[i].holds_secret);
}

void http2_list_request(struct http2_fields *list, const struct http_head *head, bool is_tls)
{
    list->count = 0;
    list_add(list, SPAN(":method"), head->method, false);
    list_add(list, SPAN(":scheme"), span_of(is_tls ? "https" : "http"), false);
    list_add(list, SPAN(":authority"), head->authority, false);
    list_add(list, SPAN(":path"), head->target, head->target_holds_secret);
    list_add_fields(list, head);
}

void http2_list_response(struct http2_fields *list, const struct http_head *head)
{
    list->count = 0;
    list_add(list, SPAN(":status"), http_head_status(head, list->status), false);
    list_add_fields(list, head);
}

void http2_list_trailers(struct http2_fields *list, const struct http_head *trailers)
{
    list->count = 0;
    list_add_fields(list, trailers);
}
