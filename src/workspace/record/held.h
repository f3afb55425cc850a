/*
 * The files that are held for one shared folder, in a run's record. They have the form of a :cow layer: a tree of the
 * guest's versions, with whiteouts for what it removed and FOLDER_OPAQUE_ATTRIBUTE on a folder that it replaced.
 *
 * The writer changes that tree itself, and notes here what `apply` must know. `apply` and `discard` take out of the
 * tree what they have dealt with, also while the guest runs. Paths are relative to the shared folder.
 */
#pragma once

#include "workspace/paths/rules.h"
#include "workspace/record/held_notes.h"
#include "workspace/stand_in/stand_in.h"

#include <sys/stat.h>

/* What one sandbox may hold. */
#define HELD_MAX_FILES 100000

struct held;

/* `folder` is the real path of the shared folder. Borrows `record_fd`, and makes nothing. */
int held_open(int record_fd, const char *folder, struct held **out);
void held_close(struct held *held);
/* The top of the tree, borrowed. Unless `makes`, -ENOENT if nothing has ever been held. */
int held_tree_fd(struct held *held, bool makes);

/* Before the tree first speaks of `path`, or after the writer has changed the host's: `host` is NULL for no file. */
int held_note_base(struct held *held, const char *path, const struct stat *host);
/* The guest's version of `path` starts from a stand-in for `host`. For a :cow workspace, said of each that is read. */
int held_note_stand_in(struct held *held, const char *path, const struct stat *host, const struct value_swaps *swaps,
                       bool is_lossy);
/* A folder has moved, on the host and in the tree. */
int held_note_move(struct held *held, const char *from, const char *to);
/* The general form of the first two. Each of them fails with -EDQUOT past HELD_NOTES_MAX_BYTES. */
int held_add_note(struct held *held, const char *path, const struct held_note *note);
/* Fills zeroed notes. -EBADMSG if they are damaged. */
int held_read_notes(struct held *held, struct held_notes *out);

/* Keeps the paths in `rules` by which `apply` is to judge the changes to a :cow workspace. Does nothing without one. */
int held_save_rules(int record_fd, const struct path_rules *rules);
/* Fills zeroed rules, which get no caller and no share. They stay empty if none were saved. */
int held_read_rules(struct held *held, struct path_rules *out);
