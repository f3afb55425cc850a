/*
 * What a file or a link holds. Paths are below `root_fd`, and no link is followed. A file that is not as its `stamp`
 * says is -ESTALE, so nothing reads more than `stamp->size`.
 */
#pragma once

#include "base/buf.h"
#include "base/span.h"
#include "base/stamp.h"

struct digest {
    uint8_t bytes[32];
    bool is_known;
};

static inline bool mode_has_content(uint32_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode);
}

/* A descriptor of a regular file. */
int content_open(int root_fd, const char *path, const struct stamp *stamp);
/* A file's bytes, or a link's target. */
int content_read(int root_fd, const char *path, const struct stamp *stamp, struct buf *out);
/* Takes the next bytes, which are never none. A negative errno ends the reading. */
typedef int content_taker(void *context, struct span bytes);
/* Gives `take` a regular file's bytes, block by block. */
int content_stream(int root_fd, const char *path, const struct stamp *stamp, content_taker *take, void *context);
/*
 * Copies a regular file, with holes for runs of zeros. `digest`, unless NULL, gets that of the copy; if it is known, a
 * copy with another is -ESTALE, since a guest can change a file and keep its stamp.
 */
int content_copy(int root_fd, const char *path, const struct stamp *stamp, int to_fd, struct digest *digest);

/* Whether this is git's index, which even `git status` rewrites. Its digest is that of its entries alone. */
bool content_is_index(const char *path);
/* Does nothing if `out` is known. */
int content_digest(int root_fd, const char *path, const struct stamp *stamp, struct digest *out);
/* The same, but -ESTALE is no failure: a file that is being written gets no digest, and so equals nothing. */
int content_try_digest(int root_fd, const char *path, const struct stamp *stamp, struct digest *out);
/* Neither is for git's index. */
struct digest digest_of(struct span bytes);
bool digest_is_of(const struct digest *digest, struct span bytes);

static inline bool digest_equal(const struct digest *a, const struct digest *b)
{
    return a->is_known && b->is_known && memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}
