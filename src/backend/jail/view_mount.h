/* The file view's one mount, of which each served entry of a layout is a part. */
#pragma once

#include "base/error.h"
#include "base/path.h"
#include "base/strv.h"

struct view_mount {
    struct strv roots; /* as in proto/view_messages.h; empty if nothing is served */
    int attach_fd;     /* leads to the server, until the mount is made */
    int fd;            /* the mount */
};

#define VIEW_MOUNT_INIT ((struct view_mount){ .attach_fd = -1, .fd = -1 })

void view_mount_free(struct view_mount *view);
/* Makes the mount, detached, and gives the server the device. Root calls this outside the namespaces, others inside. */
int view_mount_make(struct view_mount *view, bool is_inside, struct error *error);
/* Gives `out` the path in the mount of a real host path. False if no root has it. */
bool view_mount_locate(const struct view_mount *view, const char *real, bool is_file, char *out);
/* Whether a failure to use the mount means that its server has ended. */
bool view_mount_is_lost(int code);
