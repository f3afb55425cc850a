/*
 * What the store's two helpers are asked (proto/helper.h). They work on what images and guests wrote, so they never see
 * the records: they get descriptors of the folders that they need. Each request starts with the caller's name, for
 * store/owners.h.
 */
#pragma once

#define TREE_HELPER "hushbox-tree"

enum tree_type {
    TREE_REMOVE = 1, /* a folder's name; fds: the folder of folders */
    TREE_COPY,       /* fds: a sandbox's folder, and an empty one that becomes a layer of its files */
    TREE_BASELINE,   /* fds: a sandbox's folder, its workspace */
    TREE_DIFF,  /* flags, the spec's `caller`, the sandbox's name; fds: its folder, its workspace, the folder that has
                   its  changes, the output */
    TREE_APPLY, /* the same */
    TREE_FIND_WORK, /* the same, without the output */
    TREE_SYNC, /* flags, the spec's `caller`, the sandbox's name or nothing, the workspace's real path, guards; fds: the
                  folder for its ledger, the workspace, the streams from and to workspace/sync/mirror.h */

    TREE_DONE, /* for TREE_COPY, the layer's size in 64 bits; for TREE_DIFF and TREE_APPLY, warnings as a list; for
                  TREE_FIND_WORK, two blobs that name the paths to apply and those that cannot be; for TREE_SYNC,
                  notices and warnings */
};

enum {
    SYNC_PULL = 1 << 0,  /* otherwise it sends */
    SYNC_RESET = 1 << 1, /* the copy loses its own changes */
    SYNC_APART = 1 << 2, /* the workspace is :cow */
    SYNC_LAST = 1 << 3,  /* a pull after the guest's end: if all comes back, FOLDER_UNFETCHED is removed */
};

/* Each is its kind, a path in the workspace, and what is sent in place of a hidden file. */
enum sync_guard {
    SYNC_GUARD_PIN,
    SYNC_GUARD_PROTECT,
    SYNC_GUARD_HIDE,
    SYNC_GUARD_SHOW,
};
