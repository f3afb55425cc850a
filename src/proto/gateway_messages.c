#include "proto/gateway_messages.h"

void gateway_start_put(struct message *out, const struct spec *spec, const struct gateway_start *start)
{
    wire_put_blob(&out->body, SPAN(HUSHBOX_VERSION));
    wire_put_u32(&out->body, start->id);
    spec_put(&out->body, spec, FOR_GATEWAY);
    if (start->audit_fd >= 0)
        message_add_copy(out, start->audit_fd);
}

int gateway_start_get(struct message *message, struct spec *spec, struct gateway_start *out, struct error *error)
{
    struct reader reader = reader_of(buf_span(&message->body));

    if (!span_is(wire_get_blob(&reader), HUSHBOX_VERSION))
        return error_refuse(error, "hushbox-gateway is version " HUSHBOX_VERSION ", unlike its keeper; install again");
    out->id = wire_get_u32(&reader);

    int r = spec_get_compiled(&reader, spec, error);
    if (r < 0)
        return r;
    if (body_end(&reader) < 0 || message->fd_count > 1)
        return error_set(error, -EPROTO, "read the request");
    out->audit_fd = message_take_fd(message, 0);
    return 0;
}

void gateway_opened_put(struct message *out, const struct gateway_opened *opened)
{
    wire_put_u8(&out->body, (uint8_t)opened->which);
    wire_put_u16(&out->body, (uint16_t)-opened->failure);
    if (opened->fd >= 0)
        out->fds[out->fd_count++] = opened->fd;
}

int gateway_opened_get(struct message *message, struct gateway_opened *out)
{
    struct reader reader = reader_of(buf_span(&message->body));

    out->which = wire_get_u8(&reader);
    out->failure = -wire_get_u16(&reader);
    if (body_end(&reader) < 0 || out->which > FILE_HOSTS || message->fd_count > 1)
        return -EPROTO;
    out->fd = message_take_fd(message, 0);
    return 0;
}

void gateway_trust_put(struct buf *out, const struct gateway_trust *trust)
{
    size_t len = 0;

    /* A start waits for this message, and growing by steps would copy the bundle several times. */
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        len += sizeof(uint32_t) + trust->files[i].len;
    buf_reserve(out, len);
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        wire_put_blob(out, trust->files[i]);
}

int gateway_trust_get(struct span body, struct gateway_trust *out)
{
    struct reader reader = reader_of(body);

    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        out->files[i] = wire_get_blob(&reader);
    return body_end(&reader);
}
