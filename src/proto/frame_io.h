/*
 * Frames (proto/frame.h) over a pair of byte streams, for a conversation in turns with a peer that may be hostile. No
 * frame here has the type 0, or an id but 0.
 *
 * Failures are -EPIPE once the peer has gone, -EPROTO for nonsense, -ETIMEDOUT and -EFBIG past the limits below, and
 * -ECANCELED.
 */
#pragma once

#include "base/poller.h"
#include "proto/frame.h"

#define FRAME_IO_MAX_BYTES MIB

struct frame_io {
    int in_fd, out_fd;           /* borrowed; they may be one socket */
    int cancel_fd;               /* a socket whose hang-up ends any wait; or -1 */
    const struct waiter *waiter; /* does the waiting instead, unless it is NULL */

    /* Each is 0 for no limit. */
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
/* As frame_io_add(), but writes once there is enough. So the peer must be reading. */
int frame_io_put(struct frame_io *io, uint8_t type, struct buf *body);
/* Returns the next frame's type. Its body is valid until the next call. */
int frame_io_get(struct frame_io *io, struct reader *body);
/* Reads what has arrived, without waiting. */
int frame_io_read_ahead(struct frame_io *io);
/* Whether a whole frame has been read ahead. */
bool frame_io_has_record(const struct frame_io *io);
