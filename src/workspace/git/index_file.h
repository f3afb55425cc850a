/* Reads an index from its file, a little at a time, and joins a split one with the shared index that it names. */
#pragma once

#include "workspace/git/hash.h"

struct git_listed {
    const char *path; /* in a sparse index, a folder that is not checked out ends in a slash, and has its tree's hash */
    uint32_t mode;
    uint8_t stage;
    bool is_intended; /* by `git add -N`, so the hash says nothing of the file */
    struct git_hash hash;
    uint32_t marks; /* as in git/index.h */
};

/* A negative result ends the walk. */
typedef int git_index_visitor(void *context, const struct git_listed *entry);

/*
 * Shows `visit` each entry of the index that `fd` has open, in no set order. A shared index is sought in the real path
 * `dir`. Returns 0, the visitor's failure, or another negative errno: -EBADMSG for what is not a whole index.
 */
int git_index_file_walk(int fd, const char *dir, size_t hash_len, git_index_visitor *visit, void *context);
/*
 * A digest of what the index `name` in the repository's folder `dir` has staged, without the files' times and inodes,
 * which `git status` renews. Never 0, unless it cannot be read. It tells accidents apart, and is easy to forge.
 */
uint32_t git_index_file_digest(const char *dir, const char *name);
