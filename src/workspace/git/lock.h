/* git's lock on a file: NAME.lock beside it, which is filled and then renamed over it. */
#pragma once

#include <limits.h>

/* Returns the lock, open for writing, and its name in `lock`; -EEXIST if git has held it for all of `patience_ms`. */
int git_lock_take(int dir_fd, const char *name, unsigned patience_ms, char lock[NAME_MAX + 1]);
