/*
 * The far half of keeping a copy of a workspace on another machine; tree/sync/ is the near half, and decides all. This
 * half keeps no state, and needs nothing but base/.
 *
 * The near half sends a batch of requests and MIRROR_GO, and then reads the answers, which come in the same order. A
 * batch either reads or writes. Paths are below the copy's root, and no link is followed.
 */
#pragma once

#include "base/flush.h"
#include "proto/frame_io.h"

/* Names that start with this are files on their way, and no part of a copy. */
#define MIRROR_DRAFT ".hushbox-draft"

enum mirror_record {
    MIRROR_LIST = 1, /* path; answered by a MIRROR_ENTRY for each file, folder and link in it, and MIRROR_END */
    MIRROR_GET,      /* path; answered by a file */
    MIRROR_PUT,      /* path, and a file follows; answered by MIRROR_END. It replaces whatever is there */
    MIRROR_REMOVE,   /* path; answered by MIRROR_END */
    MIRROR_GO,

    MIRROR_ENTRY, /* stamp, name */
    MIRROR_FILE,  /* stamp; MIRROR_DATA follows, and MIRROR_END. A folder is a file with no data */
    MIRROR_DATA,
    MIRROR_END, /* an errno or 0; after MIRROR_PUT, the new file's stamp too */
};

/* Zeroed, it is no file. */
struct mirror_stamp {
    uint32_t mode; /* the type and the permissions; never set-id bits */
    uint64_t inode, size, modified_ns, changed_ns;
};

void mirror_put_stamp(struct buf *out, const struct mirror_stamp *stamp);
struct mirror_stamp mirror_get_stamp(struct reader *reader);

/* Files that arrive below a folder. Each stays a draft until it is on the disk, and many share one flush. */
struct mirror_inbox {
    int root_fd;     /* borrowed */
    bool is_scratch; /* nothing in it need outlast a power cut */

    struct mirror_arrival {
        char *path;
        int code; /* an errno, or 0 */
        bool is_draft;
        struct mirror_stamp written; /* once it is in place */
    } * items;
    size_t count, placed_count;
    uint64_t draft_bytes;
    struct flush flush;
};

#define AUTO_MIRROR_INBOX AUTO(mirror_inbox_clear)

/* Puts the drafts in place, on the disk too. A failure shows in each item's `code`. */
void mirror_inbox_place(struct mirror_inbox *inbox);
/* Removes the drafts that are left, and forgets the items. */
void mirror_inbox_clear(struct mirror_inbox *inbox);

/* Each of these returns 0, a positive errno if only that file failed, or a negative one if the conversation did. */

/* A regular file, which is added to `flush` unless that is NULL, or a link. */
int mirror_send_file(struct frame_io *frame_io, int root_fd, const char *path, struct flush *flush);
int mirror_send_bytes(struct frame_io *frame_io, uint32_t mode, struct span content);
/* Adds an item to the inbox. Its owner can always read what this writes. `sent` gets the sender's stamp. */
int mirror_receive_file(struct frame_io *frame_io, struct mirror_inbox *inbox, const char *path, struct mirror_stamp *sent);

/* Answers requests until the stream ends, which is no failure. */
int mirror_serve(int root_fd, int in_fd, int out_fd);
