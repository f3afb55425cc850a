/* What a body goes through on its way: replacing within whatever frames it has, or the search of its decoded copy. */
#pragma once

#include "gateway/scrub/decoder.h"
#include "gateway/scrub/encoded.h"

enum framing {
    FRAMING_NONE,
    FRAMING_GRPC, /* length-prefixed messages, whose lengths must not change */
    FRAMING_WEBSOCKET,
};

#define FRAME_HEADER_MAX_BYTES 14

/* Zeroed, it passes everything unchanged. Set `stream.replacer` to make it work, and the rest as needed. */
struct filter {
    struct replace_stream stream;
    struct encoded *encoded; /* owned; if set, it does the work */
    enum framing framing;
    char message_encoding[8];             /* gRPC: what compressed messages are in */
    const struct replacer *json_replacer; /* WebSocket: for messages that are JSON, if not `stream.replacer` */

    /* Where the frames stand. */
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
};

static inline bool filter_has_replaced(const struct filter *filter)
{
    return filter->stream.replaced || (filter->encoded && encoded_has_matched(filter->encoded));
}

/*
 * Takes from `in` and adds a bounded amount to `out`. Returns 1 if it should be called again even with no input, 0, or
 * a negative errno for what must not be passed on: -EPERM if that has a value which cannot be replaced.
 */
int filter_run(struct filter *filter, struct span *in, struct buf *out);
/* At the body's proper end. */
int filter_finish(struct filter *filter, struct buf *out);
/* Leaves it zeroed. */
void filter_free(struct filter *filter);
