/*
 * The list of images at the top of an archive. Of several, the one is taken that is listed under `name`, which is what
 * the import is to be called.
 */
#pragma once

#include "base/json.h"
#include "image/format/image.h"

#define CATALOG_DOCKER "manifest.json"
#define CATALOG_OCI "index.json"
#define CATALOG_OCI_MARK "oci-layout"
#define CATALOG_BLOBS "blobs/sha256/"

/* Leaves only that image's entries in an OCI archive's index. */
int catalog_narrow_index(json_t *index, const char *name, struct error *error);
/* Gives a zeroed `out` its layers, and tells where its config is and what is stated about that. */
int catalog_read_docker(struct span text, const char *name, struct image *out, struct buf *config_path,
                        struct descriptor *config, struct error *error);
