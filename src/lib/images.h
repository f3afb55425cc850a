/* Pulling, importing and exporting. hushbox-image handles the archives; only the library writes the records. */
#pragma once

#include "lib/handle.h"

/* Fills a zeroed `out`. `holds`, unless NULL, gets a hold on each layer, which a prune then leaves in place. */
int images_pull(const struct hushbox_spec *handle, struct store *store, const char *reference, struct item *out,
                struct fds *holds, struct error *error);
