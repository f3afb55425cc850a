/*
 * Where a run's record keeps its held files (workspace/record/held.h): below RUN_RECORD_HELD, a folder for each
 * shared folder. That has the shared folder's path, the guest's versions as FOLDER_CHANGES, and the notes on them.
 */
#pragma once

#include "base/fd.h"
#include "base/strv.h"

/* The folder for the shared folder `path`: a descriptor, or a negative errno. Unless `makes`, that may be -ENOENT. */
int held_folders_open(int record_fd, const char *path, bool makes);
/* Adds the path of each shared folder that has one, and sorts them. */
int held_folders_list(int record_fd, struct strv *paths);
/*
 * Adds the full path of each held file or deletion, and of each folder that is closed to the caller. Compares nothing
 * with the host, and takes one system call if the run has never held anything.
 */
int held_folders_list_files(int record_fd, struct strv *paths);
