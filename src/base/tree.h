/* Folders whose contents a guest or an image chose. Nothing here follows a link unless it says so. */
#pragma once

#include "base/strv.h"

/* These return a descriptor or a negative errno. O_CREAT gives mode 0666, less the umask. */

/* One folder in another. */
int tree_open_folder(int dir_fd, const char *name);
/* A path below a folder, with no link on the way. An empty path is the folder itself. */
int tree_open(int dir_fd, const char *path, int flags);
/* Likewise the folder that holds `path`, with O_PATH. */
int tree_open_parent(int dir_fd, const char *path);
/* An absolute path, with no link on the way. */
int tree_open_real(const char *path, int flags);
/* A path below a folder, through relative links that stay below it; -EXDEV at any other. */
int tree_open_beneath(int dir_fd, const char *path, int flags);
/* A path below a folder, where links lead where they would if that were the root. No mount point is crossed. */
int tree_open_in_root(int root_fd, const char *path, int flags);

/* Adds the names of a folder's listing (base/listing.h) to `names`, and sorts them. */
int tree_list(int dir_fd, struct strv *names);
/* Removes a file, or a folder of any depth, whatever its modes. What is not there counts as removed. */
int tree_remove(int dir_fd, const char *name);
