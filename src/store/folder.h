/*
 * The folders in which layers and sandboxes keep their files, side by side under random names.
 *
 * A folder lives while a record names it or a process holds it, with a shared flock(). The next sweep removes any
 * other. So work that is cut short at any point leaves nothing half-stored, and needs no undoing.
 */
#pragma once

#include "base/error.h"
#include "store/owners.h"

#define FOLDERS_NAME "trees"
#define FOLDER_NAME_BYTES 12

/* In every folder: its files, as overlayfs keeps a layer with "userxattr". */
#define FOLDER_FILES "fs"
/* In a sandbox's folder: the upper layer of its :cow workspace. */
#define FOLDER_CHANGES "changes"
/* In the folder of a sandbox whose workspace is a copy on another machine: what was copied. */
#define FOLDER_SYNC_STATE "ledger"
/*
 * An empty file beside FOLDER_SYNC_STATE. It is there from the guest's start until all the guest's changes have come
 * back from a copy that outlasts the sandbox.
 */
#define FOLDER_UNFETCHED "unfetched"
#define FOLDER_OPAQUE_ATTRIBUTE "user.overlay.opaque"

struct folder {
    char name[FOLDER_NAME_BYTES + 1];
    int fd; /* has the shared flock() */
};

#define FOLDER_INIT ((struct folder){ .fd = -1 })
#define AUTO_FOLDER AUTO(folder_close)

void folder_close(struct folder *folder);
int folder_choose_name(char *out);
/* A folder's FOLDER_FILES, made if need be: a descriptor, or a negative errno. */
int folder_open_files(int folder_fd);
/* Hides what lower layers have under `name`, in FOLDER_FILES or any folder below it. */
int folder_add_whiteout(int dir_fd, const char *name);
/* A descriptor that keeps a folder from being swept, or a negative errno. */
int folder_hold(int folders_fd, const char *name);
/* Removes a folder and its contents, whoever owns them. `user` is the caller's name. */
int folder_remove(int folders_fd, const char *name, const char *user, struct error *error);

/* A sandbox is on trial from before its record is written until its first start is complete. If its keeper ends
 * meanwhile, or never begins, the next sweep removes the sandbox. A file beside the sandbox's folder marks the
 * trial. */
#define FOLDER_TRIAL_SUFFIX ".trial"
int folder_begin_trial(int folders_fd, const char *name);
/* Succeeds too if the sandbox is not on trial. */
int folder_end_trial(int folders_fd, const char *name);
bool folder_is_on_trial(int folders_fd, const char *name);

#define FOLDER_LOCK_FILE "lock"

/* Locks in a named sandbox's folder. Each lasts while any process has its descriptor. */
enum folder_lock {
    LOCK_RUNNING,  /* held by its keeper, or by someone who needs the sandbox to stay stopped */
    LOCK_CHANGING, /* for as long as a command starts, updates or removes the sandbox */
    LOCK_STARTED,  /* the keeper adds this lock once the start is complete */
};

/* Takes a lock, and returns the descriptor that holds it; -EAGAIN if the lock is taken and `waits` is false. */
int folder_lock(int folder_fd, enum folder_lock lock, bool waits);
/* Adds a lock to those of a descriptor from folder_lock(). */
int folder_add_lock(int lock_fd, enum folder_lock lock);
/* 1 if someone has the lock, 0 if not, or a negative errno. */
int folder_test_lock(int folder_fd, enum folder_lock lock);
/* Whether LOCK_RUNNING is held. True also after a failure to ask, so that no running sandbox loses its files. */
bool folder_is_running(int folder_fd);
