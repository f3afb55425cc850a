/* SHA-256, written as images write it. */
#pragma once

#include "spec/reference.h"

#include <openssl/types.h>

#define DIGEST_PREFIX "sha256:"
/* The arguments for "%.*s": the digits by which people know it. */
#define DIGEST_SHORT_ARG(digest) 12, digest_digits(digest)

/* Zeroed, it is none. */
struct image_digest {
    char text[DIGEST_BYTES + 1];
};

/* Zeroed, it has had no bytes. Failure sticks, as in buf.h. */
struct hash {
    EVP_MD_CTX *context;
    uint64_t bytes;
    bool failed;
};

#define AUTO_HASH AUTO(hash_free)

void hash_free(struct hash *hash);
void hash_add(struct hash *hash, struct span bytes);
int hash_finish(struct hash *hash, struct image_digest *out, struct error *error);

int digest_of(struct span bytes, struct image_digest *out, struct error *error);
bool digest_parse(struct span text, struct image_digest *out);
bool digest_equal(const struct image_digest *a, const struct image_digest *b);
/* Refuses `what` as damaged unless they are equal. */
int digest_check(const struct image_digest *found, const struct image_digest *expected, const char *what,
                 struct error *error);

static inline const char *digest_digits(const struct image_digest *digest)
{
    return digest->text + strlen(DIGEST_PREFIX);
}
