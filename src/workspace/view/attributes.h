/*
 * What the guest sees and sets of a file besides its content: owners, modes, times and links' targets.
 * It gets the host's inode numbers and times, or git would read the whole tree again on each side in turn.
 */
#pragma once

#include "workspace/view/content.h"

/* Turns the status of a node's file into what the guest is told. */
void attributes_show(const struct view *view, const struct view_node *node, struct stat *status);
/* What the guest is told of a file that is gone. */
void attributes_of_gone(const struct view *view, const struct view_node *node, struct stat *out);
/* How long the kernel may keep what it is told of a node. */
double attributes_lifetime(struct view_node *node, const struct stat *status);
/* Has the kernel forget what it may keep for only a moment, as the host could have changed that unheard. */
void attributes_drop_unsure(struct view *view);
/* Whether the guest's user may read the file, where the server can read more than the guest. */
bool attributes_let_copy(const struct view *view, const struct view_node *node, const struct stat *status);
/*
 * Gives a new file of the entry's folder the owner that the guest is to see as `uid` and `gid`. An empty `name` is
 * `dir_fd` itself. False on a file system without owners, where the file is of use all the same.
 */
bool attributes_give_owner(const struct view *view, const struct view_entry *entry, bool is_held, int dir_fd,
                           const char *name, uid_t uid, gid_t gid);
/* Writes a link's target to PATH_MAX bytes. */
int attributes_read_link(struct view *view, struct view_node *node, char *out);
/*
 * Call before changing a node's attributes. `mode` has the permissions that it is to get. Holds the node if the change
 * `matters` and the host must not get it. Returns a descriptor, perhaps O_PATH, of the file that is to be changed.
 */
int attributes_begin_change(struct view *view, struct view_node *node, mode_t mode, bool matters,
                            struct judgement *judgement);
/* Call after the change, even one that failed. Fills `judgement->status`. */
int attributes_end_change(struct view *view, struct view_node *node, int fd, struct judgement *judgement);

void attributes_add_operations(struct fuse_lowlevel_ops *operations);
