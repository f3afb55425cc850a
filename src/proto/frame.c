#include "proto/frame.h"

#include "base/fd.h"

void frame_put(struct buf *out, const struct frame *frame)
{
    wire_put_u8(out, frame->type);
    wire_put_u32(out, frame->id);
    wire_put_blob(out, frame->body);
}

/* Returns the body's length, or 0 if the header is not whole. */
static size_t get_header(struct reader *reader, struct frame *out)
{
    out->type = wire_get_u8(reader);
    out->id = wire_get_u32(reader);
    return wire_get_u32(reader);
}

int frame_parse(struct span *bytes, size_t max_body_bytes, struct frame *out)
{
    struct reader reader = reader_of(*bytes);
    size_t len = get_header(&reader, out);

    if (len > max_body_bytes)
        return -EPROTO;
    out->body = wire_get_bytes(&reader, len);
    if (reader.failed)
        return 0;
    *bytes = reader.rest;
    return 1;
}

int frame_read(int fd, size_t max_body_bytes, struct buf *storage, struct frame *out)
{
    for (;;) {
        struct reader reader = reader_of(buf_span(storage));
        int r = frame_parse(&reader.rest, max_body_bytes, out);

        if (r != 0)
            return MIN(r, 0);

        ssize_t n = fd_read_some(fd, storage, FRAME_HEADER_BYTES + get_header(&reader, out) - buf_len(storage));
        if (n <= 0 && n != -EINTR)
            return n == 0 ? -EPIPE : (int)n;
    }
}
