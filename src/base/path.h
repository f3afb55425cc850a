/* Absolute paths. Every `out` holds PATH_MAX bytes. */
#pragma once

#include "base/span.h"

#include <limits.h>
#include <sys/stat.h>

/* `path` from `base`, without "." and repeated slashes. ".." stays, as it depends on links. False if too long. */
bool path_join(char *out, const char *base, struct span path);
/* Whether `path` is `folder` or lies below it, by their text. */
bool path_within(const char *path, const char *folder);
/* What follows `folder` in a path that is within it, without a leading slash. */
const char *path_below(const char *path, const char *folder);
const char *path_base(const char *path);
/* Cuts off the last component. False at the root. */
bool path_up(char *path);
/* Copies `path` to `out` without its last component. False at the root, or if `path` is too long. */
bool path_parent(char *out, const char *path);
bool path_has_dot_dot(const char *path);
/* Whether `path` names a device or a descriptor, as /dev/stdin does, and so no file that lasts. */
bool path_is_special(const char *path);
/* Whether `name` exists in `folder`, links followed. */
bool path_exists_in(const char *folder, const char *name);
/* The S_IFMT bits of the file's mode, links followed, for S_ISREG() and its like. 0 after a failure. */
mode_t path_type(const char *path);
/* Gives `out` the real path, if that is a regular file or a named pipe: one whose content a guest could read back. */
bool path_find_file_or_pipe(const char *path, char *out);

/* Finds the executable `name` in `folders`, a list like PATH whose folders are all absolute. */
bool path_find_program(const char *folders, const char *name, char *out);

/* Called with each existing component on the way, by its real path. A negative result ends the walk. */
typedef int path_visitor(void *context, const char *component, const struct stat *status);

/*
 * Resolves `path` as the kernel would, into `out`, and shows `visit` every folder and link that the result depends on.
 * On -ENOENT, `out` is where the path would be.
 */
int path_walk(const char *path, char *out, path_visitor *visit, void *context);

/* Makes a folder and its parents. */
int path_make_folders(const char *path, mode_t mode);
