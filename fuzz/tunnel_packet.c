/* A guest's tunnel packet: what is taken has a role with traffic, and is passed on as it came, within a frame. */
#include "fuzz.h"
#include "proto/channel.h"
#include "proto/guest_sockets.h"

#define REFUSAL_AT 5

static void fuzz(struct span input)
{
    AUTO_BUF struct buf again = { 0 };
    struct tunnel_packet tunnel_packet;

    if (!tunnel_packet_parse(input, &tunnel_packet))
        return;
    tunnel_packet_put(&again, &tunnel_packet);
    REQUIRE(tunnel_packet.role <= SOCKET_HOST_UDP && buf_len(&again) <= CHANNEL_CHUNK_BYTES);
    REQUIRE(span_equal(span_head(buf_span(&again), REFUSAL_AT), span_head(input, REFUSAL_AT)));
    REQUIRE(span_equal(span_skip(buf_span(&again), REFUSAL_AT + 1), span_skip(input, REFUSAL_AT + 1)));
}
