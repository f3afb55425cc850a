/*
 * The file view: a FUSE server between a guest and the host folders that it is given. It judges each file when the file
 * is used, so it needs no search at the start, and nothing that the host does later takes a guard off.
 *
 *     reading   A credential file is served as its stand-in, and a brokered value in any file as its placeholder.
 *     writing   A change goes straight to the host, after the run's record has saved what it replaces. But a change to
 * a control file or a stand-in goes to the held layer, which lies over the host's folder for this guest.
 *
 * One thread serves every request, and none waits for another process, so a request sees no other half done. The
 * kernel checks the guest's permissions. The server reaches each file from a root's descriptor and follows no link, so
 * whatever the guest has made leads nowhere else.
 *
 *     server.c               the loop, and the table of operations
 *     node.c, entry.c        the files that the kernel knows; what a name leads to, on the host and in the layer
 *     content.c, hold.c      what the guest reads of a file; moving a file into the layer
 *     lookup.c, folder.c, create.c, remove.c, rename.c, file.c, attributes.c, locks.c      the operations
 *     watch.c, replay.c      the host's own changes, and how the guest's kernel learns of them
 */
#pragma once

#define FUSE_USE_VERSION 35

#include "base/fd.h"
#include "workspace/git/commit_guard.h"
#include "workspace/paths/judge.h"
#include "workspace/record/held.h"
#include "workspace/record/undo_log.h"
#include "workspace/view/node.h"
#include "workspace/view/replay.h"
#include "workspace/view/watch.h"

#include <fuse_lowlevel.h>

/* The most that one request reads or writes. */
#define VIEW_MAX_IO_BYTES MIB

/* A folder below which the view serves. */
struct view_root {
    char *folder;
    char *only; /* for a root that is one file: its name in `folder` */
    int fd;
    int layer_fd; /* borrowed from `held`; negative while nothing has been held */
    struct held *held;
    struct view_node *node;
};

/* A folder of the host's that is kept open, as the next request is likely to work there too. */
struct kept_folder {
    uint64_t inode; /* or 0 */
    uint16_t root;
    int fd;
    unsigned users;
};

#define VIEW_KEPT_FOLDERS 32

/* Who owns the top of a share, and so is the guest's user in it. Only a caller who is root needs to know. */
struct share_owner {
    uid_t uid;
    gid_t gid;
    bool is_guest;
};

struct view {
    struct fuse_session *session;
    struct view_root *roots;
    size_t root_count;

    struct path_rules rules;
    struct value_mask *values;
    uint32_t generation; /* of `rules` and `values` */
    struct judge *judge;
    struct commit_guard *commits;
    struct undo_log *undo;

    uid_t uid; /* the guest's user */
    gid_t gid;
    struct share_owner *owners; /* for each share, or NULL in the guest's user namespace */

    struct view_nodes nodes;
    struct kept_folder kept_folders[VIEW_KEPT_FOLDERS];
    struct view_watch watch;
    struct replay replay;
    uint32_t turn; /* counts requests */
    uint64_t handle_count;
    size_t warning_count, held_count, snapshot_bytes;
    char last_rebuilt[PATH_MAX]; /* the folder that tools rebuild in which the last change was; or empty */
    struct lock_wait *lock_waits;
    struct folder_listing *listings;
    struct vetted_stamp *vetted;
    size_t vetted_count;
    struct buf git_files[COMMIT_GUARD_FILE_COUNT]; /* as each was last opened */
    struct buf scratch;                            /* for one request */
};

/* A real path below a root, as the root's descriptor or its layer knows it. */
static inline const char *root_relative(const struct view_root *root, const char *path)
{
    return path_below(path, root->folder);
}

/* Sends the user a line, within a limit on how many. */
void view_warn(struct view *view, const char *text);

/* Answers a request with a negative errno, or with success. */
static inline void reply_status(fuse_req_t request, int r)
{
    fuse_reply_err(request, r < 0 ? -r : 0);
}
