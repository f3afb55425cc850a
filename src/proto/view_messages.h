/* Between a keeper and hushbox-view, the server of workspace/view/. The start is a request of proto/helper.h. */
#pragma once

#include "proto/helper.h"

#define VIEW_HELPER "hushbox-view"
/* In the top folder of the mount: the files that the view makes up for the guest's git. */
#define VIEW_GIT_FOLDER "git"

enum view_type {
    VIEW_START = 1, /* view_start, then the settings: path_rules_put() and value_mask_put() */
    VIEW_UPDATE,    /* new settings, with the same shares */
    VIEW_CATCH_UP,  /* the guest is to see all that the host has done so far */
    VIEW_FINISH,    /* the guest has gone; the server closes the record, and ends */

    VIEW_DONE,    /* answers each VIEW_UPDATE, VIEW_CATCH_UP and VIEW_FINISH, in their order */
    VIEW_NOTICE,  /* a line for the user */
    VIEW_WARNING, /* likewise */

    VIEW_ATTACH, /* on `attach_fd`, from whoever has made the mount; fds: as below */
};

enum {
    VIEW_ATTACH_DEVICE, /* the sender closes its own copy before it uses the mount */
    VIEW_ATTACH_MOUNT,
    VIEW_ATTACH_USER_NAMESPACE, /* the guest's, in which the mount was made; left out if the keeper made it, as root */
};

/*
 * The mount has the options default_permissions, allow_other and rootmode=40000, and is writable. Its top folder has a
 * folder for each of `roots`, named by its index, and is never shown to a guest. A root that is a file shows there
 * under its own name, alone.
 */
struct view_start {
    struct strv roots;        /* real paths: the shares that lie in no other */
    uint32_t uid, gid;        /* the guest's user, as the user namespace of the mount knows it */
    struct span git_excludes; /* the caller's own; a get's lie in the message */
    int record_fd;            /* the run's record; -1 only if no share is writable */
    int attach_fd;
};

void view_start_put(struct message *out, const struct view_start *start);
/* Fills a zeroed `out`, and takes the descriptors. */
int view_start_get(struct message *message, struct reader *body, struct view_start *out);
