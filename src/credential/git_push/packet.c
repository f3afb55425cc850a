#include "credential/git_push/packet.h"

enum git_packet git_packet_take(struct span *rest, struct span *data)
{
    size_t len = 0;

    for (size_t i = 0; i < GIT_PACKET_PREFIX_BYTES; i++) {
        if (i == rest->len)
            return GIT_PACKET_PARTIAL;

        int digit = ascii_hex(rest->data[i]);
        if (digit < 0)
            return GIT_PACKET_MALFORMED;
        len = len * 16 + (size_t)digit;
    }
    /* A push has none of the other special packets, and servers differ on what an empty one means. */
    if ((len && len <= GIT_PACKET_PREFIX_BYTES) || len > GIT_PACKET_MAX_BYTES)
        return GIT_PACKET_MALFORMED;
    if (len > rest->len)
        return GIT_PACKET_PARTIAL;
    *data = span_skip(span_head(*rest, len), GIT_PACKET_PREFIX_BYTES);
    *rest = span_skip(*rest, GIT_PACKET_PREFIX_BYTES + data->len);
    return len ? GIT_PACKET_DATA : GIT_PACKET_END;
}

void git_packet_add(struct buf *out, struct span lead, struct span data)
{
    data = span_head(data, GIT_PACKET_MAX_BYTES - GIT_PACKET_PREFIX_BYTES - lead.len);
    buf_printf(out, "%04zx", GIT_PACKET_PREFIX_BYTES + lead.len + data.len);
    buf_add(out, lead);
    buf_add(out, data);
}
