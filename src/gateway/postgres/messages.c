#include "gateway/postgres/messages.h"

#include "base/wire.h"
#include "gateway/limits.h"

int postgres_take_message(struct buf *in, struct postgres_message *out)
{
    struct reader reader = reader_of(buf_span(in));
    char type = (char)wire_get_u8(&reader);
    uint32_t len = wire_get_u32(&reader);

    if (reader.failed)
        return 0;
    if (len < 4 || len > LIMIT_POSTGRES_LOGIN_MESSAGE_BYTES)
        return -EPROTO;
    *out = (struct postgres_message){ type, wire_get_bytes(&reader, len - 4), span_head(buf_span(in), len + 1) };
    if (reader.failed)
        return 0;
    buf_consume(in, out->whole.len);
    return 1;
}

void postgres_add_message(struct buf *out, char type, const struct buf *body)
{
    buf_add_char(out, type);
    wire_put_u32(out, (uint32_t)buf_len(body) + 4);
    buf_add(out, buf_span(body));
    out->failed |= body->failed;
}

void postgres_add_request(struct buf *out, enum postgres_request request, const struct buf *data)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u32(&body, request);
    if (data) {
        buf_add(&body, buf_span(data));
        body.failed |= data->failed;
    }
    postgres_add_message(out, 'R', &body);
}

void postgres_add_error(struct buf *out, const char *code, const char *text)
{
    AUTO_BUF struct buf body = { 0 };

    buf_printf(&body, "SFATAL%cVFATAL%cC%s%cMhushbox: %s%c%c", 0, 0, code, 0, text, 0, 0);
    postgres_add_message(out, 'E', &body);
}
