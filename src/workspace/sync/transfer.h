/* How both ends of a sync send and receive single files. Paths are below a root, and no link is followed. */
#pragma once

#include "base/flush.h"
#include "proto/sync_messages.h"
#include "proto/tree_stream.h"

/* Names that start with this are files on their way, and no part of a workspace or its copy. */
#define WORKSPACE_DRAFT_PREFIX ".hushbox-draft"
#define SYNC_INBOX_DRAFT_PREFIX WORKSPACE_DRAFT_PREFIX "-in-"

/* Files that arrive below a folder. Each stays a draft until it is on the disk, and many share one flush. */
struct sync_inbox {
    int root_fd;     /* borrowed */
    bool rewrites;   /* files keep their inodes where they can, so that mounts of them and over them show the change */
    bool is_scratch; /* nothing below the root need outlast a power cut */

    struct sync_inbox_item {
        char *path;
        int code; /* an errno, or 0 */
        bool is_draft;
        struct stamp written; /* once the file is in place */
    } * items;
    size_t count, placed_count;
    uint64_t draft_bytes;
    struct flush flush;
};

#define AUTO_SYNC_INBOX AUTO(sync_inbox_clear)

/* Puts the drafts in place, on the disk too. A failure shows in each item's `code`. */
void sync_inbox_place(struct sync_inbox *inbox);
/* Removes the drafts that are left, and forgets the items. */
void sync_inbox_clear(struct sync_inbox *inbox);
/* Removes a path at once, and adds an item for the outcome. Returns 0 or -ENOMEM. */
int sync_inbox_remove(struct sync_inbox *inbox, const char *path);

/* The stream on which a file follows its status. */
struct tree_stream sync_tree_stream(struct frame_io *io);

/* The functions below return 0, a positive errno if only the file failed, or a negative one if the stream did. */

/* For the server: sends a link, or a regular file as it is, which is also added to `flush`. */
int sync_send_file(struct frame_io *io, int root_fd, const char *path, struct flush *flush);
int sync_send_link(struct frame_io *io, int root_fd, const char *path);
int sync_send_folder(struct frame_io *io, uint32_t mode);
/* Receives one item into the inbox, always readable by its owner. `sent` gets the sender's stamp. */
int sync_receive_file(struct frame_io *io, struct sync_inbox *inbox, const char *path, struct stamp *sent);
