/* hushbox-remote: both ends of a link (backend/remote/remote.h). It holds no brokered secret at either. */
#pragma once

#include "backend/remote/multiplexer.h"
#include "spec/host.h"

#define SSH_FAILED 255 /* ssh's status for a failure of its own */

/* ssh.c: starts ssh in a session of its own. Its stdin and stdout are `fd`. */
int ssh_start(const struct host *host, const struct spec *spec, int fd, int error_fd, struct process *out,
              struct error *error);

/* near.c: serves REMOTE_CONNECT. */
int near_serve(struct message *request, struct reader *body, struct error *error);
/* far.c: serves a link on stdin and stdout. Returns the exit status. */
int far_main(void);
/* session.c: answers the records of one link. Takes over the streams. */
void session_run(int *stream_fds);
