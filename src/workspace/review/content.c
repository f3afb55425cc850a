#include "workspace/review/content.h"

#include "base/fd.h"
#include "base/tree.h"
#include "proto/helper.h"
#include "workspace/git/index.h"

#include <limits.h>
#include <sha1.h>
#include <sha2.h>

#define BLOCK_BYTES (256 * KIB)

static int content_check(int fd, const struct stamp *stamp)
{
    struct stamp now;
    int r = stamp_take(fd, "", &now);

    return r < 0 ? r : stamp_equal(&now, stamp) ? 0 : -ESTALE;
}

static int open_checked(int root_fd, const char *path, int flags, const struct stamp *stamp)
{
    AUTO_CLOSE int fd = tree_open(root_fd, path, flags);
    int r = fd < 0 ? fd : content_check(fd, stamp);

    if (r == -ENOENT || r == -ENOTDIR || r == -ELOOP)
        return -ESTALE;
    return r < 0 ? r : fd_take(&fd);
}

int content_open(int root_fd, const char *path, const struct stamp *stamp)
{
    return open_checked(root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, stamp);
}

/* `fd` may be the negative errno of opening the file. */
static int read_blocks(int fd, const struct stamp *stamp, content_taker *take, void *context)
{
    static char block[BLOCK_BYTES];
    int r = MIN(fd, 0);

    for (uint64_t at = 0; r == 0 && at < stamp->size;) {
        ssize_t n = pread(fd, block, (size_t)MIN(stamp->size - at, sizeof(block)), (off_t)at);

        if (n <= 0)
            return n < 0 ? -errno : -ESTALE;
        r = at && helper_is_abandoned() ? -ECANCELED : take(context, span_make(block, (size_t)n));
        at += (uint64_t)n;
    }
    return r;
}

static int add_block(void *buf, struct span block)
{
    buf_add(buf, block);
    return buf_status(buf);
}

static int read_link(int root_fd, const char *path, const struct stamp *stamp, struct buf *out)
{
    AUTO_CLOSE int fd = open_checked(root_fd, path, O_PATH, stamp);
    char target[PATH_MAX];
    ssize_t len = fd < 0 ? -1 : readlinkat(fd, "", target, sizeof(target));

    if (len < 0)
        return fd < 0 ? fd : -errno;
    return add_block(out, span_make(target, (size_t)len));
}

int content_read(int root_fd, const char *path, const struct stamp *stamp, struct buf *out)
{
    if (S_ISLNK(stamp->mode))
        return read_link(root_fd, path, stamp, out);

    AUTO_CLOSE int fd = content_open(root_fd, path, stamp);
    return read_blocks(fd, stamp, add_block, out);
}

int content_stream(int root_fd, const char *path, const struct stamp *stamp, content_taker *take, void *context)
{
    AUTO_CLOSE int fd = content_open(root_fd, path, stamp);
    int r = read_blocks(fd, stamp, take, context);

    return r < 0 ? r : content_check(fd, stamp);
}

bool content_is_index(const char *path)
{
    struct span text = span_of(path);

    return span_ends(text, "/index") && (span_starts(text, ".git/") || span_contains(text, SPAN("/.git/")));
}

static int hash(void *context, struct span bytes)
{
    SHA256Update(context, (const uint8_t *)bytes.data, bytes.len);
    return 0;
}

/* Hashes an index's entries. False, with nothing hashed, if it is malformed or has an extension that git needs. */
static bool hash_entries(SHA2_CTX *context, struct span bytes, size_t hash_len)
{
    AUTO(git_index_free) struct git_index index = { 0 };
    SHA2_CTX entries = *context;

    if (!span_starts(bytes, "DIRC"))
        return false;
    git_index_begin(&index, bytes, hash_len);
    while (index.left) {
        if (!git_index_next(&index))
            return false;
        hash(&entries, span_make(&index.mode, sizeof(index.mode)));
        /* The flags, which hold the stage, follow the hash. */
        hash(&entries, span_make(index.hash.data, index.hash.len + sizeof(uint16_t)));
        hash(&entries, span_make(buf_string(&index.path), buf_len(&index.path) + 1));
    }
    /* An extension that git may ignore is named in capitals. */
    while (index.reader.rest.len > hash_len) {
        char first = index.reader.rest.data[0];

        if (first < 'A' || first > 'Z')
            return false;
        wire_get_u32(&index.reader);
        wire_get_blob(&index.reader);
    }
    if (index.reader.rest.len != hash_len)
        return false;
    hash(&entries, SPAN("entries"));
    *context = entries;
    return true;
}

static int hash_whole(SHA2_CTX *context, int root_fd, const char *path, const struct stamp *stamp)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = content_read(root_fd, path, stamp, &bytes);

    if (S_ISLNK(stamp->mode) || (!hash_entries(context, buf_span(&bytes), SHA1_DIGEST_LENGTH) &&
                                 !hash_entries(context, buf_span(&bytes), SHA256_DIGEST_LENGTH)))
        hash(context, buf_span(&bytes));
    return r;
}

int content_digest(int root_fd, const char *path, const struct stamp *stamp, struct digest *out)
{
    bool is_whole = S_ISLNK(stamp->mode) || (content_is_index(path) && stamp->size <= GIT_INDEX_MAX_BYTES);
    SHA2_CTX context;

    if (out->is_known)
        return 0;
    SHA256Init(&context);

    int r =
        is_whole ? hash_whole(&context, root_fd, path, stamp) : content_stream(root_fd, path, stamp, hash, &context);
    SHA256Final(out->bytes, &context);
    out->is_known = r == 0;
    return r;
}

int content_try_digest(int root_fd, const char *path, const struct stamp *stamp, struct digest *out)
{
    int r = content_digest(root_fd, path, stamp, out);

    return r == -ESTALE ? 0 : r;
}

struct digest digest_of_bytes(struct span bytes)
{
    struct digest digest = { .is_known = true };
    SHA2_CTX context;

    SHA256Init(&context);
    if (bytes.len)
        hash(&context, bytes);
    SHA256Final(digest.bytes, &context);
    return digest;
}

bool digest_is_of(const struct digest *digest, struct span bytes)
{
    struct digest actual = digest_of_bytes(bytes);

    return digest_equal(digest, &actual);
}

struct content_copier {
    int to_fd;
    bool hashes;
    SHA2_CTX context;
};

static int copy_block(void *context, struct span block)
{
    struct content_copier *copy = context;

    if (copy->hashes)
        hash(&copy->context, block);
    if (block.data[0] == 0 && memcmp(block.data, block.data + 1, block.len - 1) == 0)
        return lseek(copy->to_fd, (off_t)block.len, SEEK_CUR) < 0 ? -errno : 0;
    return fd_write_all(copy->to_fd, block);
}

int content_copy(int root_fd, const char *path, const struct stamp *stamp, int to_fd, struct digest *digest)
{
    struct content_copier copy = { to_fd, digest && !content_is_index(path) };
    struct digest copied = { .is_known = true };

    SHA256Init(&copy.context);

    int r = content_stream(root_fd, path, stamp, copy_block, &copy);
    if (r < 0 || ftruncate(to_fd, (off_t)stamp->size) < 0)
        return r < 0 ? r : -errno;
    if (!digest || !copy.hashes)
        return digest ? content_digest(root_fd, path, stamp, digest) : 0;
    SHA256Final(copied.bytes, &copy.context);
    if (digest->is_known && !digest_equal(digest, &copied))
        return -ESTALE;
    *digest = copied;
    return 0;
}
