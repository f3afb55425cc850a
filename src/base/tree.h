/* Folders whose contents a guest or an image chose. Nothing here follows a link unless it says so. */
#pragma once

#include "base/strv.h"

/* The tree_open functions return a descriptor or a negative errno. O_CREAT gives mode 0666, less the umask. */

/* Opens the folder `name`, which is directly in `dir_fd`, for reading. */
int tree_open_folder(int dir_fd, const char *name);
/* Opens a path below a folder, with no link on the way. An empty path is the folder itself. */
int tree_open(int dir_fd, const char *path, int flags);
/* As tree_open(), but opens the folder that holds `path`, with O_PATH. */
int tree_open_parent(int dir_fd, const char *path);
/* Opens an absolute path, with no link on the way. */
int tree_open_real(const char *path, int flags);
/* Opens a path below a folder, through relative links that stay below the folder; -EXDEV at any other link. */
int tree_open_beneath(int dir_fd, const char *path, int flags);
/* Opens a path below `root_fd`, resolving links as if that folder were the root. No mount point is crossed. */
int tree_open_in_root(int root_fd, const char *path, int flags);

/* Adds the names of a folder's listing (base/listing.h) to `names`, and sorts them. */
int tree_list(int dir_fd, struct strv *names);
/* Removes a file, or a folder of any depth, whatever its modes. What is not there counts as removed. */
int tree_remove(int dir_fd, const char *name);
