/* The names of git's objects, in SHA-1 and SHA-256. No I/O. */
#pragma once

#include "base/span.h"

#define GIT_SHA1_BYTES 20
#define GIT_SHA256_BYTES 32

/* A zeroed hash names nothing. */
struct git_hash {
    uint8_t len;
    uint8_t bytes[GIT_SHA256_BYTES];
};

/* Numbered as in a pack. */
enum git_type {
    GIT_COMMIT = 1,
    GIT_TREE,
    GIT_BLOB,
    GIT_TAG
};

const char *git_type_name(enum git_type type);

/* Both give a zeroed hash for what is not one. */
struct git_hash git_hash_from_bytes(struct span bytes);
struct git_hash git_hash_from_hex(struct span digits);
/* The name that an object with `content` has where hashes are `hash_len` bytes long. */
struct git_hash git_hash_object(enum git_type type, struct span content, size_t hash_len);

static inline struct span git_hash_span(const struct git_hash *hash)
{
    return span_make(hash->bytes, hash->len);
}

static inline bool git_hash_equal(const struct git_hash *a, const struct git_hash *b)
{
    return span_equal(git_hash_span(a), git_hash_span(b));
}
