/* From an index or a manifest to this platform's image, wherever the documents are kept. */
#pragma once

#include "base/json.h"
#include "image/format/image.h"

struct documents {
    /* Appends a manifest or a config of at most `max` bytes. What it gets is checked afterwards. */
    int (*get)(void *context, const struct image_digest *digest, bool is_manifest, size_t max, struct buf *out,
               struct error *error);
    void *context;
};

/* Fills a zeroed `out` from `top`, which is NULL if it was not JSON. The image gets its manifest's digest. */
int manifest_resolve(const json_t *top, const struct documents *documents, struct image *out, struct error *error);

/* For an image whose layers are plain tars. */
int manifest_write(const struct image *image, const struct descriptor *config, struct buf *out, struct error *error);
int manifest_write_index(const char *name, const struct descriptor *manifest, struct buf *out, struct error *error);
