/*
 * Records over a pair of byte streams, for a conversation in turns with a peer that may be hostile. A record is an
 * 8-bit type, a 32-bit length and its body.
 *
 * Failures are -EPIPE once the peer has gone, -EPROTO for nonsense, -ETIMEDOUT and -EFBIG past the limits below, and
 * -ECANCELED.
 */
#pragma once

#include "base/poller.h"
#include "base/wire.h"

#define TALK_RECORD_MAX_BYTES MIB

struct talk {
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

#define TALK_INIT(in, out) \
    { \
        .in_fd = (in), .out_fd = (out), .cancel_fd = -1 \
    }
#define AUTO_TALK AUTO(talk_free)

void talk_free(struct talk *talk);

/* Queues a record, and empties `body`, which may be NULL. A failure shows in talk_flush(). */
void talk_add(struct talk *talk, uint8_t type, struct buf *body);
int talk_flush(struct talk *talk);
/* As talk_add(), but writes once there is enough. So the peer must be reading. */
int talk_put(struct talk *talk, uint8_t type, struct buf *body);
/* Returns the next record's type. Its body is valid until the next call. */
int talk_get(struct talk *talk, struct reader *body);
/* Reads what has arrived, without waiting. */
int talk_read_ahead(struct talk *talk);
/* Whether a whole record has been read ahead. */
bool talk_has_record(const struct talk *talk);
