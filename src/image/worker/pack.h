/* From layers' folders to their tars, and to an OCI archive. A guest wrote the files, so no link is followed. */
#pragma once

#include "image/format/image.h"

#include <archive.h>

#define AUTO_TAR AUTO(tar_abandon)

/* Makes a pax writer, or NULL. `write` gets runs of `block_bytes`, or runs of any size if `block_bytes` is 0. */
struct archive *tar_begin(archive_write_callback *write, void *context, int block_bytes);
/* Frees the writer. Unless it was closed, the tar gets no end, and so cannot be taken for a whole one. */
void tar_abandon(struct archive **tar);

/* Writes the files of a folder of store/folder.h, and closes the tar. The same files give the same bytes. */
int pack(int folder_fd, struct archive *tar, struct error *error);

struct oci_layout {
    int fd; /* may be a pipe */
    const char *name;
    /* The owner of the archive's own files. It is the caller, or skopeo would fail to chown them as it unpacks. */
    uid_t uid;
    gid_t gid;
};

/* `image` has its fields and its number of layers, and `folder_fds` one folder for each. */
int layout_write(const struct oci_layout *layout, struct image *image, const int *folder_fds, struct error *error);
