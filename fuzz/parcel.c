/* A guest's parcel: what is taken has a role with traffic, and is passed on as it came, within a frame. */
#include "capture/parcel.h"
#include "channel/channel.h"
#include "fuzz.h"

#define REFUSAL_AT 5

static void fuzz(struct span input)
{
    AUTO_BUF struct buf again = { 0 };
    struct parcel parcel;

    if (!parcel_parse(input, &parcel))
        return;
    parcel_put(&again, &parcel);
    REQUIRE(parcel.role <= SOCKET_HOST_UDP && buf_len(&again) <= CHANNEL_CHUNK_BYTES);
    REQUIRE(span_equal(span_head(buf_span(&again), REFUSAL_AT), span_head(input, REFUSAL_AT)));
    REQUIRE(span_equal(span_skip(buf_span(&again), REFUSAL_AT + 1), span_skip(input, REFUSAL_AT + 1)));
}
