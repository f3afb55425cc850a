#include "image/format/digest.h"

#include "base/encoding.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

void hash_free(struct hash *hash)
{
    EVP_MD_CTX_free(TAKE(hash->context));
}

void hash_add(struct hash *hash, struct span bytes)
{
    /* OpenSSL 3.0 would go on to use a library context that it had no memory to set up. */
    if (!hash->context && !hash->failed)
        hash->failed = !OSSL_LIB_CTX_get0_global_default() || !(hash->context = EVP_MD_CTX_new()) ||
                       !EVP_DigestInit_ex(hash->context, EVP_sha256(), NULL);
    if (!hash->failed)
        hash->failed = !EVP_DigestUpdate(hash->context, bytes.data, bytes.len);
    hash->bytes += bytes.len;
}

int hash_finish(struct hash *hash, struct image_digest *out, struct error *error)
{
    unsigned char sum[SHA256_DIGEST_LENGTH];

    hash_add(hash, SPAN(""));
    if (hash->failed || !EVP_DigestFinal_ex(hash->context, sum, NULL))
        return error_memory(error);
    *out = (struct image_digest){ DIGEST_PREFIX };
    hex_encode(out->text + strlen(DIGEST_PREFIX), span_make(sum, sizeof(sum)));
    return 0;
}

int digest_of(struct span bytes, struct image_digest *out, struct error *error)
{
    AUTO_HASH struct hash hash = { 0 };

    hash_add(&hash, bytes);
    return hash_finish(&hash, out, error);
}

bool digest_parse(struct span text, struct image_digest *out)
{
    return digest_is_valid(text) && span_copy(text, out->text, sizeof(out->text));
}

bool digest_equal(const struct image_digest *a, const struct image_digest *b)
{
    return strcmp(a->text, b->text) == 0;
}

int digest_check(const struct image_digest *found, const struct image_digest *expected, const char *what,
                 struct error *error)
{
    if (digest_equal(found, expected))
        return 0;
    return error_refuse(error, "%s is damaged: its digest is %s, not %s; get the image again from its source", what,
                        found->text, expected->text);
}
