/*
 * Saves what a guest is about to change on the host, in its run's record, so that `undo` can put it back.
 *
 * Several writers may share a record, each with a log of its own. Paths are real. The writer calls an undo_log_before_
 * function ahead of each change, and the log itself knows what it has saved already. A change may then fail, or the
 * writer be killed, and the log is still right. Those functions fail only for lack of disk, memory or descriptors, and
 * the change must then not be made. What cannot be saved for another reason, such as a limit, is noted for `undo` to
 * list. The user is told of each once.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/stat.h>

/* What one run may copy. A removed file is saved by a hard link where it can be, which does not count, nor a reflink.
 */
#define UNDO_MAX_COPY_BYTES (2048 * (uint64_t)MIB)

struct undo_log;

typedef void undo_log_teller(void *context, const char *warning);

/* Borrows `record_fd`, and touches the disk only at the first change. A named sandbox's log goes on after a restart. */
int undo_log_open(int record_fd, undo_log_teller *tell, void *context, struct undo_log **out);
void undo_log_close(struct undo_log *log);
/* In place of UNDO_MAX_COPY_BYTES. */
void undo_log_set_limit(struct undo_log *log, uint64_t copy_bytes);

/* `path` is to get a file of any type, or a further link. It has none, or undo_log_before_remove() has been called. */
int undo_log_before_create(struct undo_log *log, const char *path);
/*
 * The content of a regular file is to change. `fd` is open for reading, and of `status` only the identity need be
 * fresh. Call it for every write, which costs no system call: the time of the last tells a guest's writes from the
 * host's. `path` is empty for a file that has been removed, as the record may have a link to it.
 */
int undo_log_before_write(struct undo_log *log, const char *path, int fd, const struct stat *status);
/* The mode, times or extended attributes of `name` in `dir_fd` are to change. */
int undo_log_before_attributes(struct undo_log *log, const char *path, int dir_fd, const char *name,
                               const struct stat *status);
/* `name` is to be removed, or renamed over. With `is_in_use` its inode may still be written, so a link would not do. */
int undo_log_before_remove(struct undo_log *log, const char *path, int dir_fd, const char *name,
                           const struct stat *status, bool is_in_use);
/* A file or a folder is to move to `to`, where there is nothing or undo_log_before_remove() has been called. */
int undo_log_before_rename(struct undo_log *log, const char *from, const char *to, const struct stat *status,
                           bool is_exchange);
/* Something is to change in or below `path`, a folder that tools rebuild, for which none of the above is called. */
void undo_log_note_unsaved(struct undo_log *log, const char *path);
/* Whether the guest has changed this file of the host's. Its removal must then be announced, wherever it lies. */
bool undo_log_has_changed(const struct undo_log *log, const struct stat *status);
/* The change that was last announced has failed. Without this the log finds out later, by looking. */
void undo_log_note_failure(struct undo_log *log);

/* How the guest has left a file that it made, moved or changed: when it closes the file, or after any other change. */
void undo_log_after_change(struct undo_log *log, const char *path, const struct stat *status);
/* The host has written `path` during the run, so `undo` must leave it. */
void undo_log_note_hosts_change(struct undo_log *log, const char *path);
