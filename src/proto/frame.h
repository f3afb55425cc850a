/*
 * The one framing for byte streams: an 8-bit type, a 32-bit id, a 32-bit length and that many bytes. proto/channel.h
 * multiplexes frames by their ids, and proto/frame_io.h takes turns with them.
 */
#pragma once

#include "proto/body.h"

#define FRAME_HEADER_BYTES 9

struct frame {
    uint8_t type;
    uint32_t id;
    struct span body;
};

void frame_put(struct buf *out, const struct frame *frame);
/* Takes the next whole frame off `bytes`. Returns 1, 0 if more is needed, or -EPROTO. */
int frame_parse(struct span *bytes, size_t max_body_bytes, struct frame *out);
/* Waits for one frame, which `storage` then holds. Reads no byte beyond it. -EPIPE if the stream ends first. */
int frame_read(int fd, size_t max_body_bytes, struct buf *storage, struct frame *out);
