#include "base/secret.h"

#include <sys/mman.h>
#include <sys/random.h>

struct secret {
    size_t len;
    char *bytes; /* a mapping of its own, so that locking and advice touch nothing else */
};

int secret_new(struct span bytes, struct secret **out)
{
    AUTO_FREE struct secret *secret = malloc(sizeof(*secret));

    if (!secret)
        return -ENOMEM;
    secret->len = bytes.len;
    secret->bytes = mmap(NULL, bytes.len + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (secret->bytes == MAP_FAILED)
        return -ENOMEM;
    if (mlock(secret->bytes, bytes.len + 1) < 0 || madvise(secret->bytes, bytes.len + 1, MADV_DONTDUMP) < 0 ||
        madvise(secret->bytes, bytes.len + 1, MADV_WIPEONFORK) < 0) {
        munmap(secret->bytes, bytes.len + 1);
        return -EAGAIN;
    }
    memcpy(secret->bytes, bytes.data, bytes.len);
    *out = TAKE(secret);
    return 0;
}

void secret_free(struct secret *secret)
{
    if (!secret)
        return;
    explicit_bzero(secret->bytes, secret->len);
    munmap(secret->bytes, secret->len + 1);
    free(secret);
}

size_t secret_len(const struct secret *secret)
{
    return secret->len;
}

struct span secret_expose(const struct secret *secret)
{
    return span_make(secret->bytes, secret->len);
}

void secret_put(struct buf *out, const struct secret *secret)
{
    wire_put_blob(out, secret ? secret_expose(secret) : SPAN(""));
}

struct secret *secret_get(struct reader *reader)
{
    struct span bytes = wire_get_blob(reader);
    struct secret *secret = NULL;

    if (bytes.len && secret_new(bytes, &secret) < 0)
        reader->failed = true;
    return secret;
}

int random_fill(void *out, size_t len)
{
    for (size_t at = 0; at < len;) {
        ssize_t n = getrandom((char *)out + at, len - at, 0);

        if (n < 0 && errno != EINTR)
            return -errno;
        at += (size_t)MAX(n, 0);
    }
    return 0;
}
