/*
 * Keeps a guest's git from committing a stand-in. It learns of each stand-in as that is served, and acts in three ways:
 *
 * - It makes up git's file of excludes, so that git passes over the untracked stand-ins that are known by then.
 * - It makes up the list for agent/git_filter.h, which gives git the index's blob for a tracked stand-in, and keeps an
 *   untracked one out of the index even if git itself was the first to read it.
 * - It refuses a stand-in's loose object, for a git that does not use the filter.
 *
 * Paths are real. The functions that note return 0 or a negative errno, and the file must not be served after a
 * failure.
 */
#pragma once

#include "workspace/paths/rules.h"
#include "workspace/stand_in/stand_in.h"

/* The made-up files. Their content changes, so no size or page of theirs may be cached. */
enum commit_guard_file {
    COMMIT_GUARD_EXCLUDES,
    COMMIT_GUARD_STAND_INS,
    COMMIT_GUARD_FILE_COUNT
};
extern const char *const commit_guard_file_names[COMMIT_GUARD_FILE_COUNT];

struct commit_guard;

/* Borrows `rules`, and uses only their shares. Does no I/O. */
int commit_guard_open(const struct path_rules *rules, struct commit_guard **out);
void commit_guard_free(struct commit_guard *guard);
/* Copies the caller's own excludes, with which the made-up ones start. */
int commit_guard_set_excludes(struct commit_guard *guard, struct span excludes);

/* The guest gets `stand_in` at `path`. For a hidden file, that is a zeroed one. */
int commit_guard_note_stand_in(struct commit_guard *guard, const char *path, const struct stand_in *stand_in);
/*
 * The host's file at `path`, which `fd` has open for reading, has a brokered value. Call before the read that met the
 * value is answered, or the file is held. Quick if the file is as it was at the last call.
 */
int commit_guard_note_masked(struct commit_guard *guard, const char *path, int fd, const struct value_mask *values);
/* The guest may have an edited version of a stand-in that it got before a restart. */
int commit_guard_note_former(struct commit_guard *guard, const char *path, const struct value_swaps *swaps,
                             bool is_lossy);
/* The host's file at `path` is gone, or is not known to be a stand-in any longer, and no version of it is held. Quick.
 */
void commit_guard_forget(struct commit_guard *guard, const char *path);
/* After a file or a folder was renamed, on the host or among the held files. */
int commit_guard_note_move(struct commit_guard *guard, const char *from, const char *to);

/* Appends the file's content as it is now. */
int commit_guard_make_file(struct commit_guard *guard, enum commit_guard_file file, struct buf *out);

/*
 * Ask before any file is made, linked or renamed to `path`. Returns NULL if it may be, or else a line for the user,
 * which lasts until the next call.
 */
const char *commit_guard_refuses(struct commit_guard *guard, const char *path);
