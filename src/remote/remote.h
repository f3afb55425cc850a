/* hushbox-remote: both ends of a link (link/link.h). It holds no brokered secret at either. */
#pragma once

#include "channel/channel.h"
#include "link/link.h"
#include "spec/host.h"

/* An end that hears nothing through this many beats takes the other for gone. */
#define REMOTE_BEAT_MS 2000
#define REMOTE_MAX_SILENT_BEATS 15
#define REMOTE_COMPLAINT_MAX_BYTES (8 * KIB)

/* pump.c: carries the streams over one connection. */
struct pump {
    struct channel channel;
    int cancel_fd;        /* a socket whose hang-up ends it; or -1 */
    int complaint_fd;     /* ssh's stderr; or -1 */
    struct buf complaint; /* the end of what came there */
};

/* Takes over the streams, and closes them at the end: 0 once either side has closed the first, or why it broke. */
int pump_run(struct pump *pump, int *stream_fds, bool is_far);
void pump_read_complaint(struct pump *pump);

/* ssh.c: starts ssh in a session of its own. Its stdin and stdout are `fd`. */
int ssh_start(const struct host *host, const struct spec *spec, int fd, int error_fd, struct process *out,
              struct error *error);

/* near.c: serves LINK_CONNECT. */
int near_serve(struct message *request, struct reader *body, struct error *error);
/* far.c: serves a link on stdin and stdout. Returns the exit status. */
int far_main(void);
/* session.c: answers the records of one link. Takes over the streams. */
void session_run(int *stream_fds);
