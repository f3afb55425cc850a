/* Git's index, versions 2 to 4: which files a repository tracks. A guest may have written it. */
#pragma once

#include "base/wire.h"

#define GIT_INDEX_MAX_BYTES (256 * MIB)
#define GIT_MODE_SUBMODULE 0160000

struct git_index {
    struct reader reader;
    uint32_t version, left;
    size_t hash_len;

    /* The current entry. */
    struct buf path;
    uint32_t mode;
    struct span hash;
    uint8_t stage;
    bool is_intended; /* by `git add -N` */
    uint32_t marks;   /* assume-unchanged, and the extended flags such as skip-worktree */
};

/* `hash_len` is 20, or 32 in a SHA-256 repository. Bytes that are not an index give no entries. */
void git_index_begin(struct git_index *index, struct span bytes, size_t hash_len);
bool git_index_next(struct git_index *index);
void git_index_free(struct git_index *index);
/* Version 4 writes a path as this count of bytes to strip from the previous path, and then the new ending. */
size_t git_index_get_stripped_len(struct reader *reader);
