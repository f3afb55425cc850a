/*
 * Remembers what files are by their identity, which a rename or a hard link does not change: the inode and the time of
 * birth. Marks last in the state folder, for later runs. Without that folder they last for one run.
 */
#pragma once

#include "workspace/paths/rules.h"
#include "workspace/stand_in/stand_in.h"

#include <sys/stat.h>

#define MARKS_MAX_FILES 200000
#define MARKS_MAX_PINS 32

enum mark_kind {
    MARK_CREDENTIAL = 1 << 0,
    MARK_STATE = 1 << 1,
    MARK_CONTROL = 1 << 2, /* is given only to a file that has several names, and counts only while it has */
    MARK_SOURCE = 1 << 3,
    MARK_HIDDEN = 1 << 4, /* never lasts, and is the only kind for a folder */
};

struct file_mark {
    uint64_t inode, birth_ns;
    uint16_t format;
    uint8_t kinds; /* 0 for no mark */
    uint8_t saved_kinds;
};

struct marks {
    int folder_fd;
    struct file_mark *slots; /* hashed by inode */
    size_t slot_count, count;
    bool has_loaded_seen;
    struct strv source_paths; /* of all runs */

    int pins[MARKS_MAX_PINS];
    size_t pin_count;
    uint64_t pinned_ns;
};

/* Fills zeroed marks, which must be closed even after a failure. */
int marks_open(struct marks *marks, const struct path_rules *rules);
void marks_close(struct marks *marks);

/*
 * Marks what is at the real path `path`, if anything. The mark of a fleeting file with one name is not saved. Returns
 * 0, -E2BIG, or the errno of a shortage.
 */
int marks_add(struct marks *marks, const char *path, unsigned kinds, enum stand_in_format format, bool is_fleeting);
/* The mark of `host`, which is at `path`. Does no I/O unless a file with that inode has been marked. */
int marks_find(struct marks *marks, const char *path, const struct stat *host, struct file_mark *out);

/* Marks the sources of a run that has no judge. */
void marks_add_sources(const struct path_rules *rules);

/* When a file was made, in nanoseconds since 1970, or 0 if that is not known. No link is followed. */
uint64_t file_birth_ns(int dir_fd, const char *name);
