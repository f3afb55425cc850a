/*
 * The folder of a layer into which a tar's entries are being unpacked. No path and no link leads out of the layer's
 * root, and a folder keeps its time whatever is added to it later. Failures are negative errnos; -EXDEV is a way out of
 * the root.
 */
#pragma once

#include "base/span.h"

#include <limits.h>
#include <time.h>

#define WHITEOUT_PREFIX ".wh."
#define WHITEOUT_OPAQUE ".wh..wh..opq"

struct layer_cursor {
    int root_fd; /* borrowed */
    int fd;      /* of the current folder, or -1 */
    char path[PATH_MAX];
    struct timespec time;
    size_t implied; /* folders that had no entry of their own */
};

/* An entry's path without "." and spare slashes, in PATH_MAX bytes. -EMLINK if it is too deep. */
int layer_cursor_clean(const char *raw, char *out);
/* Cuts a clean path in two, and returns its folder. */
const char *layer_cursor_split(char *path, const char **name);
/* Opens a folder that exists, and leaves the current one as it is. */
int layer_cursor_open(const struct layer_cursor *cursor, const char *path);

/* Makes a folder the current one, and makes it first if need be. */
int layer_cursor_enter(struct layer_cursor *cursor, const char *path);
int layer_cursor_leave(struct layer_cursor *cursor);

/* These are about a name in the current folder. */

/* Keeps a folder that is there, and replaces anything else. */
int layer_cursor_make_folder(const struct layer_cursor *cursor, const char *name);
/* Hides what lower layers have there, but nothing of this layer. */
int layer_cursor_hide(const struct layer_cursor *cursor, const char *name);
