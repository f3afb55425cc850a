/* From a layer's folder to its tar. A guest wrote the files, so no link is followed. */
#pragma once

#include "base/error.h"

#include <archive.h>

#define AUTO_TAR AUTO(tar_abandon)

/* A writer of pax that calls `write` with runs of `block_bytes`, or with whatever it has if that is 0. Or NULL. */
struct archive *tar_begin(archive_write_callback *write, void *context, int block_bytes);
/* Frees it. Unless it was closed, the tar gets no end, and so cannot be taken for a whole one. */
void tar_abandon(struct archive **tar);

/* Writes the files of a folder of store/folder.h, and closes the tar. The same files give the same bytes. */
int pack(int folder_fd, struct archive *tar, struct error *error);
