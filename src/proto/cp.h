/*
 * Both ends of `hushbox cp`: one entry of proto/tree_stream.h, with all that is in it. Files, folders and links are
 * copied, with their permissions and their times in whole seconds; set-id bits are not.
 */
#pragma once

#include "base/error.h"
#include "proto/frame.h"

#include <sys/stat.h>

#define CP_FRAME_TYPE 1
#define CP_MAX_ENTRIES 4000000
#define CP_MAX_BYTES (64ULL << 30)

struct cp_filter {
    bool (*leaves_out)(void *context, const struct stat *file);
    void *context;
};

/* A link at the end of `path` is sent as a link. `filter`, which may be NULL, is asked about each file in a folder. */
int cp_send(struct frame_io *io, int dir_fd, const char *path, const struct cp_filter *filter, struct error *error);
/*
 * As cp(1) does: if the absolute `path` is a folder, what arrives goes into it as `name`, and otherwise it becomes
 * `path`. With `is_real`, no link in `path` is followed: the sender decides when it is opened, and may have made one.
 * A file that is replaced keeps what base/attributes.h says. All is on the disk when this returns.
 */
int cp_receive(struct frame_io *io, const char *path, bool is_real, const char *name, struct error *error);
