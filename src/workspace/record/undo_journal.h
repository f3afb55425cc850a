/*
 * The file in which an undo log keeps what it knows. workspace/record/undo_log.h writes it, and `undo` reads it and
 * adds its own steps, also while the guest runs.
 *
 * It is a shared mapping of reserved blocks, so an entry costs no system call and outlives a kill. Entries are in this
 * machine's layout, and are known by their offsets. A writer claims room by setting an entry's size, and publishes the
 * entry by setting its type. One UNDO_FILE entry follows an inode and is changed in place, so writes add no entries.
 */
#pragma once

#include "base/span.h"

#include <sys/stat.h>

#define UNDO_JOURNAL_MAX_BYTES (1024U * 1024 * 1024)
#define UNDO_PATH_MAX_BYTES 65535

enum undo_type {
    UNDO_FILE = 1, /* an inode is first seen at the path, or is to be made there; `undo` made it from `other` */
    UNDO_LINK,     /* `file` has got the path as a name: from the guest, or with UNDO_HOSTS for good */
    UNDO_REMOVE,   /* `file` is to lose that name, of the `other` names that it has */
    UNDO_RENAME,   /* `file` is to move from the path to the one in the extra bytes; `other`, unless 0, the other way */
    UNDO_DETAILS,  /* the extra bytes are those of saved_file_read_details() */
    UNDO_UNSAVED,  /* `file` is a folder that tools rebuild, and something in it has changed */
};

enum undo_flags {
    /* Of a step, which is an entry for making, removing or renaming: */
    UNDO_PENDING = 1 << 0, /* it may or may not have happened */
    UNDO_VOID = 1 << 1,    /* it has not, or the entry stands for nothing */

    /* Of an UNDO_FILE: */
    UNDO_GUESTS = 1 << 2,   /* the guest made it */
    UNDO_NAMELESS = 1 << 3, /* the path says nothing: it is a name that the guest gave to a file of the host's */
    UNDO_CHANGING = 1 << 4, /* since `touched_ns`, so `left` is out of date */
    UNDO_WRITTEN = 1 << 5,  /* its content is no longer as `before` */
    UNDO_ALTERED = 1 << 6,  /* likewise its mode, times or extended attributes */
    UNDO_COPIED = 1 << 7,   /* its content is saved as a copy */
    UNDO_LINKED = 1 << 8,   /* the inode itself is saved */
    UNDO_DETAILED = 1 << 9, /* `details` has been filled */
    UNDO_HOSTS = 1 << 10,   /* the host has written it since */
    UNDO_GONE = 1 << 11,    /* it has lost its last name */
};

struct undo_entry {
    uint32_t size; /* with all that follows: for UNDO_FILE the rest of that struct, then the path, then extra bytes */
    uint32_t type, flags;
    uint32_t file, other;
    uint32_t path_len, extra_len; /* each is followed by a NUL */
    uint32_t unused;
};

struct undo_state {
    uint64_t size;
    int64_t modified_ns, changed_ns;
    uint32_t mode, links;
};

struct undo_file {
    struct undo_entry entry;
    uint64_t device, inode;
    int64_t touched_ns; /* when the guest last began to change it */
    int64_t accessed_ns;
    uint32_t uid, gid;
    uint32_t details;               /* an UNDO_DETAILS, or 0 for none */
    uint32_t index_digest;          /* of a git index that the guest has put in place, or replaced; else 0 */
    struct undo_state before, left; /* as it was first seen, and as the guest left it */
};

struct undo_journal_head {
    uint64_t magic;
    uint64_t copied_bytes;
};

struct undo_journal {
    int folder_fd; /* RUN_RECORD_UNDO, which also has the saved files */
    int fd;
    char *bytes;
    uint32_t len; /* of what is known to have blocks */
    uint32_t end; /* no entry before this is free */
};

#define UNDO_JOURNAL_INIT ((struct undo_journal){ .folder_fd = -1, .fd = -1 })

/* Unless `makes`, -ENOENT if nothing was ever logged. -EBADMSG if the file is no journal of this version. */
int undo_journal_open(int record_fd, bool makes, struct undo_journal *out);
void undo_journal_close(struct undo_journal *journal);

/* The first whole entry after `entry`, or after NULL the first of all. Skips what is damaged. NULL at the end. */
struct undo_entry *undo_journal_next(const struct undo_journal *journal, const struct undo_entry *entry);
/* Whether undo_journal_next() has anything to skip but entries that were never published. */
bool undo_journal_is_damaged(const struct undo_journal *journal);
/* The entry at an offset, if it is whole and has that type; or NULL. */
struct undo_entry *undo_journal_at(const struct undo_journal *journal, uint32_t offset, enum undo_type type);

static inline struct undo_file *undo_journal_file(const struct undo_journal *journal, uint32_t offset)
{
    return (struct undo_file *)undo_journal_at(journal, offset, UNDO_FILE);
}

static inline uint32_t undo_journal_offset(const struct undo_journal *journal, const struct undo_entry *entry)
{
    return (uint32_t)((const char *)entry - journal->bytes);
}

/*
 * Appends a copy of `model`, which for UNDO_FILE starts a struct undo_file. NULL, with errno set, if there is no room.
 * Entries never move.
 */
struct undo_entry *undo_journal_add(struct undo_journal *journal, const struct undo_entry *model, struct span path,
                                    struct span extra);

const char *undo_entry_path(const struct undo_entry *entry);
struct span undo_entry_extra(const struct undo_entry *entry);

static inline bool undo_entry_has(const struct undo_entry *entry, unsigned any_flags)
{
    return __atomic_load_n(&entry->flags, __ATOMIC_ACQUIRE) & any_flags;
}

/* Sets some flags and clears others, in one step and after all earlier stores. */
void undo_entry_mark(struct undo_entry *entry, unsigned set, unsigned cleared);

/* The name of a file's saved content, in `folder_fd`. */
struct undo_saved_name {
    char text[16];
};

struct undo_saved_name undo_journal_saved_name(const struct undo_journal *journal, const struct undo_file *file);

int64_t undo_now_ns(void);
struct undo_state undo_state_of(const struct stat *status);
/* By the type, the mode, the size and the time of writing. */
bool undo_state_matches(const struct undo_state *state, const struct stat *status);

void undo_file_begin_change(struct undo_file *file);
void undo_file_end_change(struct undo_file *file, const struct stat *status);

/* How long after a change is announced it can still land, if its writer is there to report it, and if not. */
#define UNDO_LIVE_SLACK_NS 2000000000
#define UNDO_DEAD_SLACK_NS 100000000

/*
 * Whether a change at `changed_ns` can be the one that the guest began last. `ended_ns`, unless 0, is a time at which
 * the run was over.
 */
bool undo_file_explains(const struct undo_file *file, int64_t changed_ns, int64_t slack_ns, int64_t ended_ns);
/* Whether nobody else has changed a file that is no folder, and is now as `status`. */
bool undo_file_is_as_left(const struct undo_file *file, const struct stat *status, int64_t slack_ns, int64_t ended_ns);

/* lstat() for a path of any length. */
int undo_path_status(const char *path, struct stat *out);
/* Opens a folder by such a path, with O_PATH and no link on the way: a descriptor, or a negative errno. */
int undo_path_open_folder(struct span path);

/* Looks on the disk whether a pending step has happened. If so, gives the status of what it has made or moved. */
bool undo_journal_has_happened(const struct undo_journal *journal, const struct undo_entry *step, int64_t slack_ns,
                               int64_t ended_ns, struct stat *status);
/* Ends a pending step, as one that has happened, with that `status`; or with NULL, as one that has not. */
void undo_journal_settle(const struct undo_journal *journal, struct undo_entry *step, const struct stat *status);
