/*
 * Gets what was written onto the disk, so that a power cut leaves no file of zeros.
 *
 * A writer adds each file and folder that it changed, and waits before any step that relies on them: a rename over an
 * old file, a deletion, a record. A few are flushed one by one, since syncfs() also waits for all that other programs
 * have written. Many are flushed with one syncfs() for each file system, since each fsync() waits for the disk.
 */
#pragma once

#include "base/macro.h"

#include <stdbool.h>
#include <sys/types.h>

#define FLUSH_MAX_SINGLES 32

/* The files and folders that are still to be flushed. A zeroed list is empty. */
struct flush {
    struct flush_entry {
        int fd;
        dev_t device;
        ino_t inode;
        bool is_whole; /* syncfs() on `fd` flushes the entry's whole file system */
    } entries[FLUSH_MAX_SINGLES];
    size_t count;
    int failure; /* sticks until flush_wait() returns it */
};

#define AUTO_FLUSH AUTO(flush_free)

void flush_free(struct flush *flush);
/* Borrows `fd`, which is not O_PATH. What is written to the file later, but before the wait, is flushed too. */
void flush_add(struct flush *flush, int fd);
/* Adds a folder, so that the names in it are flushed. `dir_fd` may be O_PATH. */
void flush_add_folder(struct flush *flush, int dir_fd);
/* Flushes and empties the list. Returns 0 or a negative errno: a full disk may show only here. */
int flush_wait(struct flush *flush);

/* flush_add_folder() and flush_wait(), for one folder. */
int flush_folder(int dir_fd);
