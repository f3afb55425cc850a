/* An image as its documents describe it. Nothing in this folder does I/O. */
#pragma once

#include "spec/reference.h"
#include "store/store.h"

#include <openssl/types.h>

/* A digest is SHA-256, written as images write it. */
#define DIGEST_PREFIX "sha256:"
/* The arguments for "%.*s": the first 12 digits, by which people know a digest. */
#define DIGEST_SHORT_ARG(digest) 12, digest_digits(digest)

/* A zeroed struct stands for no digest. */
struct image_digest {
    char text[DIGEST_BYTES + 1];
};

/* A running SHA-256. A zeroed one has had no bytes. Failure sticks, as in buf.h. */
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
/* Refuses `what` as damaged unless the two digests are equal. */
int digest_check(const struct image_digest *found, const struct image_digest *expected, const char *what,
                 struct error *error);

static inline const char *digest_digits(const struct image_digest *digest)
{
    return digest->text + strlen(DIGEST_PREFIX);
}

#if defined(__x86_64__)
#define PLATFORM_ARCHITECTURE "amd64"
#define PLATFORM_VARIANT "v1"
#elif defined(__aarch64__)
#define PLATFORM_ARCHITECTURE "arm64"
#define PLATFORM_VARIANT "v8"
#elif defined(__riscv) && __riscv_xlen == 64
#define PLATFORM_ARCHITECTURE "riscv64"
#define PLATFORM_VARIANT "rva20u64"
#elif defined(__powerpc64__) && defined(__LITTLE_ENDIAN__)
#define PLATFORM_ARCHITECTURE "ppc64le"
#define PLATFORM_VARIANT "power8"
#elif defined(__s390x__)
#define PLATFORM_ARCHITECTURE "s390x"
#define PLATFORM_VARIANT ""
#else
#error "add what images call this architecture"
#endif

#define MEDIA_INDEX "application/vnd.oci.image.index.v1+json"
#define MEDIA_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define MEDIA_CONFIG "application/vnd.oci.image.config.v1+json"
#define MEDIA_LAYER "application/vnd.oci.image.layer.v1.tar"
#define MEDIA_DOCKER_INDEX "application/vnd.docker.distribution.manifest.list.v2+json"
#define MEDIA_DOCKER_MANIFEST "application/vnd.docker.distribution.manifest.v2+json"
#define MEDIA_DOCKER_CONFIG "application/vnd.docker.container.image.v1+json"
#define MEDIA_DOCUMENTS MEDIA_INDEX " " MEDIA_MANIFEST " " MEDIA_DOCKER_INDEX " " MEDIA_DOCKER_MANIFEST
#define ANNOTATION_NAME "org.opencontainers.image.ref.name"

/* A Docker archive states no sizes, and not always digests. */
#define SIZE_UNSTATED UINT64_MAX

struct descriptor {
    struct image_digest digest;
    uint64_t size;
};

struct image_layer {
    struct descriptor blob;
    char *location;              /* a URL to try after the registry, or a path in a Docker archive; or NULL */
    struct image_digest diff_id; /* of the tar, uncompressed */

    /* Set once the store has been asked for the layer. */
    uint32_t number;
    uint64_t bytes;
    bool hides_lower; /* its root is opaque */
};

/* A zeroed image is empty. */
struct image {
    struct image_digest digest; /* by which the image is known */
    char architecture[32];
    struct strv fields; /* as in store/store.h, without the digest */
    struct image_layer layers[ITEM_MAX_LAYERS];
    size_t layer_count;
};

#define AUTO_IMAGE AUTO(image_free)

void image_free(struct image *image);
int image_add_layer(struct image *image, const struct descriptor *blob, struct span location, struct error *error);
/* Whether the layer at `index` comes again further up, which leaves this copy without effect. */
bool image_repeats_layer(const struct image *image, size_t index);
bool image_is_native(const struct image *image);

/* Checks whatever the descriptor states against all that `hash` has had. */
int descriptor_check(const struct descriptor *descriptor, struct hash *hash, const char *what, struct error *error);
