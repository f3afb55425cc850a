/* Relays the streams of backend/remote/protocol.h over one connection, and notices when the connection goes silent. */
#pragma once

#include "backend/remote/protocol.h"
#include "proto/channel.h"

/* Each end pings at every beat, and takes its peer for gone after MULTIPLEXER_MAX_SILENT_BEATS silent beats. */
#define MULTIPLEXER_BEAT_MS 2000
#define MULTIPLEXER_MAX_SILENT_BEATS 15
#define MULTIPLEXER_COMPLAINT_MAX_BYTES (8 * KIB)

struct multiplexer {
    struct channel channel;
    int cancel_fd;        /* a socket whose hang-up ends the run; or -1 */
    int complaint_fd;     /* the stderr of the program that makes the connection; or -1 */
    struct buf complaint; /* the last bytes of that stderr */
};

#define MULTIPLEXER_INIT(cancel) \
    { \
        .channel.fd = -1, .cancel_fd = (cancel), .complaint_fd = -1 \
    }

void multiplexer_free(struct multiplexer *multiplexer);
/*
 * Takes over the streams, and closes them at the end: returns 0 once either side has closed the control stream, or else
 * why the connection broke.
 */
int multiplexer_run(struct multiplexer *multiplexer, int *stream_fds, bool is_server);
void multiplexer_read_complaint(struct multiplexer *multiplexer);
/* A server: greets, and relays the streams between stdio and `session`, which runs in a child so that it can block. */
int multiplexer_serve(void (*session)(int *stream_fds));
