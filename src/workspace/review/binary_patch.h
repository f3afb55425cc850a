/* git's binary patches: the hashes of both versions, and the new one whole, deflated and in base 85. */
#pragma once

#include "workspace/review/content.h"

/* A regular file. With a NULL stamp, it is none. */
struct patched_file {
    int root_fd;
    const char *path;
    const struct stamp *stamp;
};

/*
 * Gives `write` what follows the modes in a file's patch, in pieces; nothing if the two have the same content. git
 * checks the hashes, so they must be of the kind that its repository has.
 */
int binary_patch_write(struct patched_file before, struct patched_file after, bool is_sha256, content_taker *write,
                       void *context);
