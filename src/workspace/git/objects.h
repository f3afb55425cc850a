/* Reads a repository's objects, loose or packed. A guest may have written them. No link or alternate is followed. */
#pragma once

#include "base/buf.h"
#include "workspace/git/hash.h"

/* For any object, and for each base on the way to it. */
#define GIT_OBJECT_MAX_BYTES (16 * MIB)

struct git_objects;

/* `common` is the real path of the folder that has "objects". */
int git_objects_open(const char *common, struct git_objects **out);
void git_objects_free(struct git_objects *objects);

static inline void git_objects_free_at(struct git_objects **objects)
{
    git_objects_free(*objects);
}

#define AUTO_GIT_OBJECTS AUTO(git_objects_free_at)

/*
 * Replaces `out` with the content of the object, which is checked against `hash`, and returns its enum git_type. Else
 * -ENOENT if it is missing, -EBADMSG if it is broken, or -EFBIG if it is past `max` bytes or takes too much work.
 */
int git_objects_read(struct git_objects *objects, const struct git_hash *hash, size_t max, struct buf *out);
/* Follows tags and a commit from `hash` to a tree. -ENOTDIR if they lead to a blob. */
int git_objects_find_tree(struct git_objects *objects, const struct git_hash *hash, struct git_hash *out);
/* Looks up the relative `path` below `tree`. Returns its mode, 0 if there is nothing, or a negative errno. */
int git_objects_find_path(struct git_objects *objects, const struct git_hash *tree, struct span path,
                          struct git_hash *out);
