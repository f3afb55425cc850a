/* Writing an OCI archive. Its layers are plain tars, as those of `docker save` are. */
#pragma once

#include "image/format/image.h"

struct oci_layout {
    int fd; /* may be a pipe */
    const char *name;
    /*
     * The owner of the archive's own files. It must be the caller, or skopeo would fail to give them away as it
     * unpacks.
     */
    uid_t uid;
    gid_t gid;
};

/* `image` has its fields and its number of layers, and `folder_fds` one folder for each. */
int layout_write(const struct oci_layout *layout, struct image *image, const int *folder_fds, struct error *error);
