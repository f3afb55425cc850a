/*
 * The folders in which layers and sandboxes keep their files, side by side under random names.
 *
 * A folder lives while a record names it or a process holds it, with a shared flock(). Any other is rubbish, which the
 * next sweep removes. So work that is cut short at any point leaves nothing half-stored, and needs no undoing.
 */
#pragma once

#include "base/error.h"
#include "store/owners.h"

#define FOLDERS_NAME "trees"
#define FOLDER_NAME_BYTES 12

/* In each: the files, as overlayfs keeps a layer with "userxattr". */
#define FOLDER_FILES "fs"
/* In a sandbox's: the same for its :cow workspace. */
#define FOLDER_CHANGES "changes"
/* In the files of a pod's sandbox or snapshot: the only one. */
#define FOLDER_ROOTFS_DELTA "stash"
/* In a sandbox's whose workspace is a copy: what was copied. */
#define FOLDER_SYNC_STATE "ledger"
/* Beside it, and empty: from the guest's start until its last changes have all come back from a copy that lasts. */
#define FOLDER_UNFETCHED "unfetched"
#define FOLDER_OPAQUE_ATTRIBUTE "user.overlay.opaque"

struct folder {
    char name[FOLDER_NAME_BYTES + 1];
    int fd; /* holds it */
};

#define FOLDER_INIT \
    { \
        .fd = -1 \
    }
#define AUTO_FOLDER AUTO(folder_close)

void folder_close(struct folder *folder);
int folder_choose_name(char *out);
/* An empty one, which belongs to root of `owners`. */
int folder_make(int folders_fd, const struct owners *owners, struct folder *out, struct error *error);
/* Its FOLDER_FILES, made if need be: a descriptor, or a negative errno. */
int folder_open_files(int folder_fd);
/* In any folder of those: hides what lower layers have under that name. */
int folder_add_whiteout(int dir_fd, const char *name);
/* Whether an open folder still has that name. Until it is locked, it can be removed, and a volume made again. */
bool folder_is_at(int fd, int folders_fd, const char *name);
/* A descriptor that holds it, or a negative errno. */
int folder_hold(int folders_fd, const char *name);
/* Removes it with all that is in it, whoever owns that. `user` is the caller's name. */
int folder_remove(int folders_fd, const char *name, const char *user, struct error *error);

/*
 * A sandbox is on trial from before its record is written until its first start is complete. If its keeper ends
 * meanwhile, or never begins, the next sweep removes it. The mark is a file beside its folder.
 */
#define FOLDER_TRIAL_SUFFIX ".trial"
int folder_begin_trial(int folders_fd, const char *name);
/* Succeeds too if there is none. */
int folder_end_trial(int folders_fd, const char *name);
bool folder_is_on_trial(int folders_fd, const char *name);

#define FOLDER_LOCK_FILE "lock"

/* Locks in a named sandbox's folder. Each lasts while any process has its descriptor. */
enum folder_lock {
    LOCK_RUNNING,  /* its keeper has this, or someone who needs it stopped */
    LOCK_CHANGING, /* for as long as a command starts, updates or removes it */
    LOCK_STARTED,  /* its keeper adds this once the start is complete */
};

/* A descriptor; -EAGAIN if it is taken and `waits` is false. */
int folder_lock(int folder_fd, enum folder_lock lock, bool waits);
/* Adds a lock to those of a descriptor from folder_lock(). */
int folder_add_lock(int lock_fd, enum folder_lock lock);
/* 1 if someone has the lock, 0 if not, or a negative errno. */
int folder_test_lock(int folder_fd, enum folder_lock lock);
/* In doubt it runs, so that nothing is removed from under it. */
bool folder_is_running(int folder_fd);
