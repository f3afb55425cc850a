/*
 * The guest's locks, taken on the host's file so that both sides see them. Each owner in the guest has an open file
 * description of its own there. The server never waits for a lock: it keeps the request, and tries again.
 *
 * A mapping is not shared between the sides, so only one side at a time may use SQLite's "-shm" file. While the guest
 * has any lock on one, the server holds all its lock bytes on the host, and the guest's own locks meet on a memory
 * file.
 */
#pragma once

#include "workspace/view/view.h"

/* How often a lock that the host has is tried again. */
#define LOCKS_RETRY_MS 5

struct file_locks {
    struct owner_lock *list;
    int arena_fd; /* the file on which the locks are taken, which stays the same if the node is held meanwhile */
    int host_fd;  /* for a "-shm" file: has the host's lock */
};

#define FILE_LOCKS_INIT ((struct file_locks){ NULL, -1, -1 })

enum lock_scope {
    LOCKS_OF_OWNER,  /* its POSIX locks */
    LOCKS_OF_HANDLE, /* all that were taken through it */
};

void locks_drop(struct view_node *node, enum lock_scope scope, uint64_t which);
void locks_free(struct file_locks *locks);
/* Answers the kept requests that can be answered now. */
void locks_attend(struct view *view);

void locks_add_operations(struct fuse_lowlevel_ops *operations);
