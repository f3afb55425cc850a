/* Copying one file whole, into a run's record and out of it. All return 0 or a negative errno, and follow no link. */
#pragma once

#include "base/buf.h"

#include <sys/stat.h>

/* Makes the empty file `to_fd` share the blocks of `from_fd`, where the file system can. */
int saved_file_clone(int from_fd, int to_fd);
/* Copies into the empty file `to_fd`, and keeps holes. Leaves the offset of `from_fd` as it was. */
int saved_file_copy(int from_fd, int to_fd);

/* Adds a symbolic link's target and a file's extended attributes to `out`; or nothing, if it has neither. */
int saved_file_read_details(int dir_fd, const char *name, mode_t mode, struct buf *out);
/* A symbolic link's target, in those details. */
struct span saved_file_target(struct span details);
/* Gives the file `fd`, which may be O_PATH, those extended attributes and no other, as far as this process may. */
int saved_file_write_details(int fd, struct span details);

/*
 * Moves a file or a folder to a name that is free, also on another file system. There, sockets and their like are left
 * out, and nothing is removed until all is copied.
 */
int saved_file_move(int from_dir_fd, const char *from, int to_dir_fd, const char *to);
/* As saved_file_move(), but always copies, and removes nothing. */
int saved_file_copy_tree(int from_dir_fd, const char *from, int to_dir_fd, const char *to);
