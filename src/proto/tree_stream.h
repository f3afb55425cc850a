/*
 * The one way in which files, folders and links travel: for `cp`, for a pod's changes to its image, and for sync.
 *
 * The stream has no paths. It enters and leaves folders one name at a time, and the receiver refuses a name that is not
 * a single component. So if the code that writes an entry follows no link, nothing outside the destination is touched,
 * whatever the sender says. Modes and times of modification travel; owners and attributes do not.
 *
 * A record is the body of one frame: its kind in 8 bits, a mode in 32, a time in 64 of nanoseconds, and bytes. Records
 * are also STORED, in the snapshots of pods, so neither this layout nor a kind's number may change.
 *
 * The functions return 0 or a negative errno: those of proto/frame.h, and -EMLINK past WALK_MAX_DEPTH.
 */
#pragma once

#include "base/walk.h"
#include "proto/frame.h"

enum tree_kind {
    TREE_FOLDER = 1,  /* name; its entries follow, and TREE_END */
    TREE_PASSAGE = 2, /* as TREE_FOLDER, but it only leads to changes: its own mode and time are no change */
    TREE_FILE = 3,    /* name; TREE_DATA follows, and TREE_END */
    TREE_LINK = 4,    /* name, a NUL, the target */
    TREE_GONE = 5,    /* name, of an entry that is to be removed */
    TREE_DATA = 6,
    TREE_END = 7, /* nothing; or, in 16 bits, the errno that cut a file short */
};

#define TREE_KIND_BIT(kind) (1U << (kind))

struct tree_record {
    enum tree_kind kind;
    mode_t mode; /* without the type */
    struct timespec modified;
    struct span bytes; /* valid until the next record is read */
};

/* An entry whose head has been read and checked. */
struct tree_arrival {
    struct tree_record head;
    int dir_fd;         /* the folder given to tree_receive_as() or tree_receive_entries() */
    const char *name;   /* never empty, "." or "..", and has no slash */
    const char *target; /* of a link */
    unsigned depth;
};

struct tree_stream {
    struct frame_io *io; /* borrowed */
    uint8_t frame_type;  /* each conversation numbers its own frames */
    /* If set, failing to read or write a file gives a positive errno, and both ends are still in step. */
    bool survives_file_errors;
    /* Times travel as whole seconds, of any year. Otherwise they are clamped to 1901 to 2486. Not for stored records.
     */
    bool counts_seconds;

    /* For sending. */
    bool reads_past_size; /* for files such as /proc's. If unset, a growing file cannot stall the stream */

    /* For receiving. `write` takes a file's data with tree_receive_data(), and a folder's with tree_receive_entries().
     */
    int (*write)(struct tree_stream *stream, const struct tree_arrival *arrival);
    void *context;
    unsigned kinds;       /* a TREE_KIND_BIT() for each kind of entry that may come; any other is -EPROTO */
    mode_t mode_mask;     /* the bits of a mode that are kept */
    uint64_t max_entries; /* more entries are -EFBIG; 0 for no limit */

    uint64_t entry_count;
    bool has_ended;  /* a frame of another type has come, or reading has failed */
    struct buf path; /* a slash and a name for each level; after a failure, that of the entry which failed */
    struct buf body;
};

#define AUTO_TREE_STREAM AUTO(tree_stream_free)

void tree_stream_free(struct tree_stream *stream);

int tree_record_put(struct tree_stream *stream, const struct tree_record *record);
int tree_record_get(struct tree_stream *stream, struct tree_record *out);

/* Sends a record whose bytes are just a name, with the mode and time of `status`. */
int tree_send_head(struct tree_stream *stream, enum tree_kind kind, const char *name, const struct stat *status);
int tree_send_end(struct tree_stream *stream);
/* Reports `code`, the positive errno of reading a file, in a TREE_END that takes the place of the record due. */
int tree_send_failure(struct tree_stream *stream, int code);
/* Sends a whole regular file, or a link that was opened with O_PATH. */
int tree_send_opened(struct tree_stream *stream, const char *name, const struct stat *status, int fd);
/* Sends a regular file or a link that a walk has found, or a folder with what the walk's visitor sends from it. */
int tree_send_entry(struct tree_stream *stream, const struct walk_entry *entry, const struct stat *status);

/* Receives the entry that `head` starts, under a name of the receiver's choice. */
int tree_receive_as(struct tree_stream *stream, const struct tree_record *head, int dir_fd, const char *name);
/* Receives the entries of `folder`, up to its TREE_END; or, if `folder` is NULL, the entries at the top of a stream. */
int tree_receive_entries(struct tree_stream *stream, const struct tree_arrival *folder, int fd);
/* Writes a file's data to `fd`, up to TREE_END, or drops the data if `fd` is negative. -EPROTO past `max_bytes`. */
int tree_receive_data(struct tree_stream *stream, int fd, uint64_t max_bytes);
