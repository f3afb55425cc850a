/* Files that the guest has open. All the guest's handles of one node share one descriptor. */
#pragma once

#include "workspace/view/content.h"
#include "workspace/view/locks.h"

struct open_file {
    int fd;
    unsigned handle_count;
    bool is_writable, was_changed;
    struct path_verdict verdict; /* the last that was reached through a name */
    struct buf *before;          /* of a vetted file that is being changed: what the guest read until then */
    struct file_locks locks;
    pid_t refused_opener; /* see is_opened_by_stale_name() */
};

/* Adds a handle. Takes over `fd`, which is the node's file as `flags` would open it, or -1 to have that opened. */
int file_attach(struct view *view, struct view_node *node, int fd, int flags);
void file_detach(struct view *view, struct view_node *node);
/* Judges a file that has just got a handle, and fills in the reply to the kernel. Detaches it after a failure. */
int file_complete_open(struct view *view, struct view_node *node, struct fuse_file_info *info);
/* Has the record and the vetting learn of a file that the guest has just made, when it is closed. */
int file_note_made(struct view *view, struct view_node *node);
int file_truncate(struct view *view, struct view_node *node, uint64_t size);
/* At the end, for the handles that the kernel has not released. */
void file_close_all(struct view *view);

void file_add_operations(struct fuse_lowlevel_ops *operations);
