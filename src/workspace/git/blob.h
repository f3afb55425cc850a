/*
 * The blob that git's index has for a file, found and read without running git. A guest may have written all of the
 * repository, so nothing is read that the guest could not read itself, and a blob is given only if it has its hash.
 */
#pragma once

#include "workspace/git/hash.h"
#include "workspace/paths/rules.h"

#include <limits.h>

struct git_blob {
    struct git_hash hash;
    char common[PATH_MAX]; /* the folder that has the repository's objects */
};

/* The indexes that were read last. Each is read again when its file has changed. */
struct git_indexes;

int git_indexes_open(struct git_indexes **out);
void git_indexes_free(struct git_indexes *indexes);

/*
 * Looks up the real path `path` in the index of the nearest repository above it. Returns 1 if that lists a regular file
 * there, and 0 if not, or if the repository is broken or out of reach. A negative errno is for want of memory or
 * descriptors. A repository that starts above all shares is used if this process may read it.
 */
int git_blob_find(struct git_indexes *indexes, const struct path_rules *rules, const char *path, struct git_blob *out);
/* Whether `content` is the blob, or the blob as git checks it out with CRLF. */
bool git_blob_is(const struct git_blob *blob, struct span content);
/* Fills an empty `out`. -ENOENT if the object is missing, -EBADMSG if it is broken, and -EFBIG past `max` bytes. */
int git_blob_read(const struct git_blob *blob, size_t max, struct buf *out);
