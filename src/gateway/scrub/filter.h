/* The filter that a body passes through: it replaces values within any framing, or searches a decoded copy. */
#pragma once

#include "gateway/scrub/decoder.h"
#include "gateway/scrub/encoded.h"

enum framing {
    FRAMING_NONE,
    FRAMING_GRPC, /* length-prefixed messages, whose lengths must not change */
    FRAMING_WEBSOCKET,
    FRAMING_AWS_EVENTS, /* the same as for gRPC, and each message ends in its CRC */
};

#define FRAME_HEADER_MAX_BYTES 14

/* A zeroed filter passes everything unchanged. Set `stream.replacer` to replace, and the other fields as needed. */
struct filter {
    struct replace_stream stream;
    struct encoded *encoded; /* owned; if set, it handles the body instead of `stream` */
    enum framing framing;
    char message_encoding[8];             /* gRPC: what compressed messages are in */
    const struct replacer *json_replacer; /* WebSocket: for messages that are JSON, if not `stream.replacer` */

    /* The state of the frame parser. */
    char header[FRAME_HEADER_MAX_BYTES];
    size_t header_len;
    bool in_payload;
    uint64_t payload_left, payload_seen;
    struct buf piece;
    struct decoder *message_decoder;
    struct {
        const struct replacer *plain_replacer;
        uint8_t opcode; /* of the next fragment to write */
        bool in_message, has_content;
        struct buf control;
    } websocket;
    struct {
        uint32_t crc;           /* of what has been written of the message */
        size_t replaced_before; /* `stream.replaced` at its start */
    } event;
};

static inline bool filter_has_replaced(const struct filter *filter)
{
    return filter->stream.replaced || (filter->encoded && encoded_has_matched(filter->encoded));
}

/*
 * Takes from `in` and adds a bounded amount to `out`. Returns 1 to be called again even with no input, 0, or a negative
 * errno if the body must not be passed on: -EPERM if the body has a value that cannot be replaced.
 */
int filter_run(struct filter *filter, struct span *in, struct buf *out);
/* Flushes the filter. Call only if the body ended properly, as a cut body may end in part of a value. */
int filter_finish(struct filter *filter, struct buf *out);
/* Leaves the filter zeroed. */
void filter_free(struct filter *filter);
