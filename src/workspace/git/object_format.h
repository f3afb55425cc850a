/* What is inside git's objects and packs: deltas, trees, and the first line of commits and tags. No I/O. */
#pragma once

#include "base/wire.h"
#include "workspace/git/hash.h"

/* A pack has these beside enum git_type. */
enum {
    GIT_DELTA_BY_OFFSET = 6,
    GIT_DELTA_BY_HASH
};

#define GIT_PACKED_HEADER_MAX_BYTES 64

struct git_packed_header {
    unsigned type;
    uint64_t size;          /* once inflated */
    uint64_t base_distance; /* how far before this object its base starts */
    struct git_hash base;
};

/* Takes the header of a packed object. A failure sets `reader->failed`. */
struct git_packed_header git_packed_header_get(struct reader *reader, size_t hash_len);
/* Fills an empty `out`. Returns 0, -EBADMSG, -ENOMEM, or -EFBIG if the result would be more than `max` bytes. */
int git_delta_apply(struct span base, struct span delta, size_t max, struct buf *out);

struct git_tree_entry {
    uint32_t mode;
    struct span name; /* not empty, and has no NUL */
    struct git_hash hash;
};

/* Takes the next entry off `tree`. Returns 1, 0 at the end, or -EBADMSG. */
int git_tree_next(struct span *tree, size_t hash_len, struct git_tree_entry *out);
/* The tree of a commit, or the object of a tag. Zeroed if `content` names none. */
struct git_hash git_object_target(enum git_type type, struct span content);
