/*
 * Both ends of `hushbox cp`: one entry of proto/tree_stream.h, with all that is in it. Files, folders and links are
 * copied, with their permissions and their times in whole seconds; set-id bits are not.
 */
#pragma once

#include "base/error.h"
#include "proto/tree_stream.h"

#include <sys/stat.h>

#define CP_FRAME_TYPE 1
#define CP_MAX_ENTRIES 4000000
#define CP_MAX_BYTES (64ULL << 30)

struct cp_filter {
    /* Takes the place of tree_send_entry(). The walk's `path` is that of the entry, below the top of the copy. */
    int (*send)(void *context, struct tree_stream *stream, const struct walk_entry *entry, const struct stat *status);
    void *context;
};

/* Judges what a guest sends. The stream's `path`, and each `below`, is that of the entry below the destination. */
struct cp_gate {
    /* Returns 1 if the entry is to be written, or 0 once it has taken the entry off the stream itself. */
    int (*admit)(void *context, struct tree_stream *stream, const struct tree_arrival *arrival);
    /* A file replaces an old one some time after it was admitted, and then only if this returns 1. */
    int (*confirm)(void *context, const char *below, int dir_fd, const char *name);
    void (*note_written)(void *context, const char *below);
    void *context;
};

/* A link at the end of `path` is sent as a link. `filter` may be NULL. */
int cp_send(struct frame_io *io, int dir_fd, const char *path, const struct cp_filter *filter, struct error *error);
/*
 * As cp(1) does: if the absolute `path` is a folder, what arrives goes into it as `name`, and otherwise it becomes
 * `path`. With `is_real`, no link in `path` is followed: the sender decides when it is opened, and may have made one.
 * A file that is replaced keeps what base/attributes.h says. All is on the disk when this returns. `gate` may be
 * NULL.
 */
int cp_receive(struct frame_io *io, const char *path, bool is_real, const char *name, const struct cp_gate *gate,
               struct error *error);
