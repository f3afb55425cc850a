/*
 * Where in a layer an entry goes. No path and no link leads out of its root, and a folder keeps its time whatever is
 * added to it later. Failures are negative errnos; -EXDEV is a way out of the root.
 */
#pragma once

#include "base/span.h"

#include <limits.h>
#include <time.h>

#define WHITEOUT_PREFIX ".wh."
#define WHITEOUT_OPAQUE ".wh..wh..opq"

struct place {
    int root_fd; /* borrowed */
    int fd;      /* of the current folder, or -1 */
    char path[PATH_MAX];
    struct timespec time;
    size_t implied; /* folders that had no entry of their own */
};

/* Writes PATH_MAX bytes at most, without "." and spare slashes. -EMLINK if it is too deep. */
int place_clean(const char *raw, char *out);
/* Cuts a clean path in two, and returns its folder. */
const char *place_split(char *path, const char **name);
/* A folder that exists. */
int place_open(const struct place *place, const char *path);

/* Makes a folder the current one, and makes it first if need be. */
int place_enter(struct place *place, const char *path);
int place_leave(struct place *place);

/* These are about a name in the current folder. */

/* Keeps a folder that is there, and replaces anything else. */
int place_make_folder(const struct place *place, const char *name);
/* Hides what lower layers have there, but nothing of this layer. */
int place_hide(const struct place *place, const char *name);
