/* Reads and writes an image's documents: its config, its manifests and indexes, and the catalog of an archive. */
#pragma once

#include "base/json.h"
#include "image/format/image.h"

/*
 * Fills in the fields, the architecture and the diff ids of an image that has its layers. A config can yield no fields
 * but an image's own. -ENOEXEC if it is not for Linux.
 */
int config_read(struct span text, struct image *image, struct error *error);
int config_write(const struct image *image, struct buf *out, struct error *error);

struct documents {
    /* Appends a manifest or a config of at most `max` bytes. The caller checks its size and digest afterwards. */
    int (*get)(void *context, const struct image_digest *digest, bool is_manifest, size_t max, struct buf *out,
               struct error *error);
    void *context;
};

/* Fills a zeroed `out` from `top`, which is NULL if it was not JSON. The image gets its manifest's digest. */
int manifest_resolve(const json_t *top, const struct documents *documents, struct image *out, struct error *error);

/* Writes the manifest of an image whose layers are plain tars. */
int manifest_write(const struct image *image, const struct descriptor *config, struct buf *out, struct error *error);
int manifest_write_index(const char *name, const struct descriptor *manifest, struct buf *out, struct error *error);

#define CATALOG_DOCKER "manifest.json"
#define CATALOG_OCI "index.json"
#define CATALOG_OCI_MARK "oci-layout"
#define CATALOG_BLOBS "blobs/sha256/"
#define CATALOG_BLOB_PATH_BYTES (sizeof(CATALOG_BLOBS) + DIGEST_BYTES)

/* Where an OCI archive keeps a blob. Returns `out`. */
const char *catalog_blob_path(const struct image_digest *digest, char out[CATALOG_BLOB_PATH_BYTES]);
/* If an OCI archive's index has several images, leaves only the entries of the one that is listed under `name`. */
int catalog_narrow_index(json_t *index, const char *name, struct error *error);
/* Reads a Docker archive's catalog. Gives a zeroed `out` its layers, and gives the config's path and descriptor. */
int catalog_read_docker(struct span text, const char *name, struct image *out, struct buf *config_path,
                        struct descriptor *config, struct error *error);
