/*
 * The far half of keeping a copy of a workspace on another machine; tree/sync/ is the near half, and decides all. This
 * half keeps no state, and needs nothing but base/.
 *
 * The near half sends a batch of requests and MIRROR_GO, and then reads the answers, which come in the same order. A
 * batch either reads or writes. Paths are below the copy's root, and no link is followed.
 */
#pragma once

#include "base/talk.h"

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

/* Each of these returns 0, a positive errno if only that file failed, or a negative one if the conversation did. */

/* A regular file or a link. */
int mirror_send_file(struct talk *talk, int root_fd, const char *path);
int mirror_send_bytes(struct talk *talk, uint32_t mode, struct span content);
/* Its owner can always read what this writes. `sent` gets the sender's stamp, and `written` the new file's. */
int mirror_receive_file(struct talk *talk, int root_fd, const char *path, struct mirror_stamp *sent,
                        struct mirror_stamp *written);

/* Answers requests until the stream ends, which is no failure. */
int mirror_serve(int root_fd, int in_fd, int out_fd);
