/* An image's config, to and from the fields of store/store.h. */
#pragma once

#include "image/format/image.h"

/*
 * Fills in the fields, the architecture and the diff ids of an image that has its layers. A config can yield no fields
 * but an image's own. -ENOEXEC if it is not for Linux.
 */
int config_read(struct span text, struct image *image, struct error *error);
int config_write(const struct image *image, struct buf *out, struct error *error);
