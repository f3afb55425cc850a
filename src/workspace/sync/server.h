/*
 * The remote end of keeping a copy of a workspace on another machine. It answers proto/sync_messages.h and keeps no
 * state; the local end, workspace/sync/sync.h, decides everything. The agent includes this server too, for pods.
 */
#pragma once

/* Answers requests about the files below `root_fd` until the stream ends, which is no failure. */
int sync_serve(int root_fd, int in_fd, int out_fd);
/* For a copy that no guest writes to, which may be the lower layer of a mount. */
int sync_serve_in_place(int root_fd, int fd);
