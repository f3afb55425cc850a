/*
 * Where private copies are kept between runs. A slot is a folder with a copy and its sync state. Runs at the same time
 * each take one of their own. A slot that nobody has taken for COPY_SLOT_MAX_DAYS is removed, unless it has work.
 */
#pragma once

#include "backend/remote/workspace_copy.h"

#define COPY_SLOTS_NAME "private-copies"
#define COPY_SLOT_MAX_COUNT 256 /* for one folder */
#define COPY_SLOT_MAX_DAYS 14
/* In a slot, or a named sandbox's folder: the copy itself. */
#define COPY_SLOT_FILES "files"

/*
 * Locks a slot, and gives `copy` its `folder_fd` and `files_fd`, which the caller must close. `path` gets the slot's,
 * in PATH_MAX bytes. First brings back the changes that killed runs have left in their slots.
 */
int copy_slot_take(struct workspace_copy *copy, struct guest *guest, char *path, struct error *error);
/* Opens `files_fd`, and makes that folder if need be. Then nothing counts as copied. */
int copy_slot_open_files(struct workspace_copy *copy);
/* Keeps in the slot what a later run needs, should it have to bring this run's changes back. */
int copy_slot_note_run(const struct workspace_copy *copy, const struct guest *guest, struct error *error);
void copy_slots_expire(const struct guest *guest);
