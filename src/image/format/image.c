#include "image/format/image.h"

#include "base/encoding.h"
#include "image/limits.h"

#include <inttypes.h>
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

void image_free(struct image *image)
{
    for (size_t i = 0; i < image->layer_count; i++)
        free(image->layers[i].location);
    strv_free(&image->fields);
    memset(image, 0, sizeof(*image));
}

int image_add_layer(struct image *image, const struct descriptor *blob, struct span location, struct error *error)
{
    if (image->layer_count == ITEM_MAX_LAYERS)
        return error_refuse(error, "the image has more than %d layers; build it with fewer", ITEM_MAX_LAYERS);
    if (blob->size != SIZE_UNSTATED && blob->size > LIMIT_TAR_BYTES)
        return error_refuse(error, "a layer is larger than %d GiB; build the image with smaller ones", LIMIT_TAR_GIB);

    struct image_layer *layer = &image->layers[image->layer_count++];
    layer->blob = *blob;
    return location.len && !(layer->location = span_dup(location)) ? error_memory(error) : 0;
}

bool image_repeats_layer(const struct image *image, size_t index)
{
    for (size_t i = index + 1; i < image->layer_count; i++)
        if (digest_equal(&image->layers[i].diff_id, &image->layers[index].diff_id))
            return true;
    return false;
}

bool image_is_native(const struct image *image)
{
    return !image->architecture[0] || strcmp(image->architecture, PLATFORM_ARCHITECTURE) == 0;
}

int descriptor_check(const struct descriptor *descriptor, struct hash *hash, const char *what, struct error *error)
{
    struct image_digest found;
    int r;

    if (descriptor->size != SIZE_UNSTATED && hash->bytes != descriptor->size)
        return error_refuse(
            error, "%s is damaged: its size is %" PRIu64 " bytes, not %" PRIu64 "; get the image again from its source",
            what, hash->bytes, descriptor->size);
    if (!descriptor->digest.text[0])
        return 0;
    r = hash_finish(hash, &found, error);
    return r < 0 ? r : digest_check(&found, &descriptor->digest, what, error);
}
