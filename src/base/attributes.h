/* Has a file that is to replace another keep what an edit in place would: owner, group, ACL and extended attributes. */
#pragma once

#include <stdbool.h>

/* In both functions, the descriptors are of regular files, and `old_fd` may be O_PATH. */

/* False if attributes_keep() would change nothing. */
bool attributes_differ(int old_fd, int new_fd);
/*
 * Passes over an owner, a group or a label that this process may not set, and over what vouches for the old content,
 * such as file capabilities. An ACL sets permission bits too, so set the mode afterwards. Returns 0 or a negative
 * errno.
 */
int attributes_keep(int old_fd, int new_fd);
