/*
 * A host folder of which a guest gets a copy: on another machine, or in the store. The guest gets what the view would
 * serve, and its changes are written as the view would write them. The work is done by workspace/sync/, in a helper,
 * which keeps all that one sync must tell the next on the disk. So a sync changes nothing here, and may run in a job.
 */
#pragma once

#include "backend/guest.h"

struct workspace_copy {
    char path[PATH_MAX];     /* real; empty for none */
    char only[NAME_MAX + 1]; /* if not empty, the one entry of `path` that is copied */
    bool is_layered;         /* :cow */
    bool returns;            /* the guest's changes are to come back, to the host's folder or to a layer */

    /* Set by the backend, before the first sync. All are borrowed. */
    int folder_fd; /* for the sync state */
    int stream_fd; /* at the other end, something runs workspace/sync/server.h; or -1 */
    int files_fd;  /* the copy itself, if it is on this machine; or -1 */
};

#define WORKSPACE_COPY_INIT \
    { \
        .folder_fd = -1, .stream_fd = -1, .files_fd = -1 \
    }

/* A guest's `copies`: what its backend's sync() works with. */
struct guest_copies {
    struct workspace_copy *items;
    size_t count;
    struct remote *remote; /* the connection; NULL on this machine */
    size_t state_bytes;    /* of the guest's `state` */
    int cancel_fd;         /* a socket whose hang-up ends a sync; or -1 */

    struct buf values; /* from guest_copies_take_values() */
    uint8_t values_digest[32];
    uint64_t values_id; /* random, and new whenever the values are */
};

/* Takes the brokered values for a push, which a job could not read from the spec. Free `values` soon afterwards. */
int guest_copies_take_values(struct guest *guest, struct error *error);

/*
 * A push and a pull wait until they are done, and add to the guest's notices and warnings. A push also adds to its
 * `git_excludes` and `git_stand_ins`. With no `path` they do nothing.
 *
 * With `resets`, the copy becomes what the workspace is; otherwise the guest's changes stay. A copy whose folder is
 * new must be reset, or all that it lacks would count as deleted.
 */
int workspace_copy_push(const struct workspace_copy *copy, struct guest *guest, bool resets, struct error *error);
/* Does nothing unless the copy `returns`. `is_last` once the guest has ended. */
int workspace_copy_pull(const struct workspace_copy *copy, struct guest *guest, bool is_last, struct error *error);
/* A last pull for an earlier run, with that run's rules, and into its record. */
int workspace_copy_recover(const struct workspace_copy *copy, struct guest *guest, const struct path_rules *rules,
                           int record_fd, struct error *error);

/*
 * For a copy that outlasts its guest, once the guest has started. Until a last pull has brought everything back, a mark
 * in `folder_fd` then keeps the copy from being removed or reset unasked.
 */
int workspace_copy_mark_unfetched(const struct workspace_copy *copy, struct error *error);
bool workspace_copy_is_unfetched(const struct workspace_copy *copy);
