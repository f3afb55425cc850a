/*
 * A file or a folder as a stream, for copying into and out of a guest.
 *
 * The stream has no paths: it enters and leaves folders, one name at a time, and the receiver follows no link. So
 * whatever a sender says, nothing outside the destination is written or read. Files, folders and links are copied, with
 * their permissions and times; not owners, set-id bits or anything else.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define PACK_MAX_DEPTH 256
#define PACK_MAX_ENTRIES 4000000
#define PACK_MAX_BYTES (64ULL << 30)

struct stat;
struct pack_filter {
    bool (*leaves_out)(void *context, const struct stat *file);
    void *context;
};

/* A link at the end of `path` is sent as a link. `filter`, which may be NULL, is asked about each file in a folder. */
int pack_send(int dir_fd, const char *path, const struct pack_filter *filter, int out_fd, struct error *error);
/*
 * As cp(1) does: if the absolute `path` is a folder, what arrives goes into it as `name`, and otherwise it becomes
 * `path`. With `is_real`, no link in `path` is followed: the sender decides when it is opened, and may have made one.
 * A file that is replaced keeps what base/attributes.h says. All is on the disk when this returns.
 */
int pack_receive(int in_fd, const char *path, bool is_real, const char *name, struct error *error);
