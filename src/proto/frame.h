/*
 * The one framing for byte streams: an 8-bit type, a 32-bit id, a 32-bit length and that many bytes. proto/channel.h
 * multiplexes frames by their ids. A struct frame_io takes turns with a peer that may be hostile, over a pair of
 * streams; its frames never have the type 0, and always the id 0.
 *
 * A frame_io fails with -EPIPE once the peer has gone, -EPROTO for nonsense, -ETIMEDOUT and -EFBIG past its limits, and
 * -ECANCELED.
 */
#pragma once

#include "proto/body.h"

#define FRAME_HEADER_BYTES 9
#define FRAME_IO_MAX_BYTES MIB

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

struct frame_io {
    int in_fd, out_fd; /* borrowed; they may be one socket */
    int cancel_fd;     /* a socket whose hang-up ends any wait; or -1 */

    /* Each of the three limits is 0 for none. */
    uint64_t patience_ms; /* for one wait */
    uint64_t deadline_ms; /* on clock_now_ms() */
    uint64_t max_bytes;   /* of all that is received */

    uint64_t received_bytes;
    struct buf in, out;
};

#define FRAME_IO_INIT(in, out) \
    { \
        .in_fd = (in), .out_fd = (out), .cancel_fd = -1 \
    }
#define AUTO_FRAME_IO AUTO(frame_io_free)

void frame_io_free(struct frame_io *io);

/* Queues a frame, and empties `body`, which may be NULL. A failure shows in frame_io_flush(). */
void frame_io_add(struct frame_io *io, uint8_t type, struct buf *body);
int frame_io_flush(struct frame_io *io);
/* As frame_io_add(), but flushes once a chunk is queued, so the peer must be reading. */
int frame_io_put(struct frame_io *io, uint8_t type, struct buf *body);
/* Returns the next frame's type. Its body is valid until the next call. */
int frame_io_get(struct frame_io *io, struct reader *body);
/* Reads what has arrived, without waiting. */
int frame_io_read_ahead(struct frame_io *io);
/* Whether a whole frame has been read ahead. */
bool frame_io_has_record(const struct frame_io *io);
