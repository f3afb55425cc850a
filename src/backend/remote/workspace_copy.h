/*
 * A workspace for a guest on another machine, which gets a copy. At the other end of two byte streams, something runs
 * sync_serve() (workspace/sync/server.h) on the copy's folder. What a jail would hide is never sent, and what it
 * would protect never comes back. The work is done by workspace/sync/, in a helper.
 */
#pragma once

#include "backend/guest.h"

struct workspace_copy {
    /* Set by the backend, before the first copy. All are borrowed. */
    int folder_fd;     /* for the sync state; with a named sandbox's :cow workspace, the sandbox's own folder */
    int in_fd, out_fd; /* may be one socket */
    int cancel_fd;     /* a socket whose hang-up ends a copy; or -1 */

    /* Filled in by workspace_copy_plan(). */
    char path[PATH_MAX];   /* the workspace's real path, which it has in the guest too; empty for none */
    char folder[PATH_MAX]; /* where a command starts, before -w */

    struct strv ever_hidden;
    struct buf guards, description;
};

#define WORKSPACE_COPY_INIT \
    { \
        .folder_fd = -1, .in_fd = -1, .out_fd = -1, .cancel_fd = -1 \
    }

void workspace_copy_free(struct workspace_copy *sync);

/*
 * Also gives `guest` its git_excludes, and the notice of what is hidden. With no workspace, the functions below do
 * nothing.
 */
int workspace_copy_plan(struct workspace_copy *sync, struct guest *guest, bool for_real, struct error *error);
/* For --dry-run: adds the lines that go below "files:". */
void workspace_copy_describe(const struct workspace_copy *sync, struct buf *out);
/* Whether the host file at `path` is sent to the guest, or would be by a later copy. */
bool workspace_copy_shows(const struct workspace_copy *sync, const char *path);

/* Whether the guest's changes are to come back at all. */
bool workspace_copy_returns(const struct workspace_copy *sync, const struct spec *spec);

/*
 * A push and a pull wait until they are done, and add to the guest's notices and warnings.
 *
 * With `resets`, the copy becomes what the workspace is; otherwise the guest's changes stay. A copy whose folder is
 * new must be reset, or all that it lacks would count as deleted.
 */
int workspace_copy_push(struct workspace_copy *sync, struct guest *guest, bool resets, struct error *error);
/* Brings changes back to a writable workspace, or a named :cow sandbox's layer. `is_last` once the guest has ended. */
int workspace_copy_pull(struct workspace_copy *sync, struct guest *guest, bool is_last, struct error *error);

/*
 * For a copy that outlasts its guest, once the guest has started. Until a last pull has brought everything back, a mark
 * in `folder_fd` then keeps the copy from being removed or reset unasked.
 */
int workspace_copy_mark_unfetched(const struct workspace_copy *sync, const struct spec *spec, struct error *error);
bool workspace_copy_is_unfetched(const struct workspace_copy *sync);
