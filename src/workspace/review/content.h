/*
 * Reads, hashes and copies files and links. Paths are below `root_fd`, and no link is followed. A file that differs
 * from its `stamp` gives -ESTALE, so nothing reads more than `stamp->size`.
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

/* Opens a regular file for reading, and returns the descriptor. */
int content_open(int root_fd, const char *path, const struct stamp *stamp);
/* A file's bytes, or a link's target. */
int content_read(int root_fd, const char *path, const struct stamp *stamp, struct buf *out);
/* Takes the file's next bytes, which are never empty. A negative errno ends the reading. */
typedef int content_taker(void *context, struct span bytes);
/* Gives `take` a regular file's bytes, block by block. */
int content_stream(int root_fd, const char *path, const struct stamp *stamp, content_taker *take, void *context);
/*
 * Copies a regular file, with holes for runs of zeros. `digest`, unless NULL, gets the copy's digest. If `digest` is
 * already known, a copy that differs gives -ESTALE, since a guest can change a file and keep its stamp.
 */
int content_copy(int root_fd, const char *path, const struct stamp *stamp, int to_fd, struct digest *digest);

/* Whether `path` is git's index, which even `git status` rewrites. An index's digest covers only its entries. */
bool content_is_index(const char *path);
/* Computes the digest of a file or a link, unless `out` is already known. */
int content_digest(int root_fd, const char *path, const struct stamp *stamp, struct digest *out);
/* As content_digest(), but -ESTALE is no failure: a file being written gets no digest, and so equals nothing. */
int content_try_digest(int root_fd, const char *path, const struct stamp *stamp, struct digest *out);
/* These two hash plain bytes, so they do not apply to git's index. */
struct digest digest_of_bytes(struct span bytes);
bool digest_is_of(const struct digest *digest, struct span bytes);

static inline bool digest_equal(const struct digest *a, const struct digest *b)
{
    return a->is_known && b->is_known && memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}
