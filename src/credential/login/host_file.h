/* The host's login file during a refresh. These functions may wait, so the keeper calls them in a job. */
#pragma once

#include "credential/login/file.h"
#include "spec/spec.h"

struct login_lock {
    char path[PATH_MAX]; /* real, so a link to the file stays a link */
    int folder_fd, draft_fd;
    mode_t folder_mode; /* once the draft has been made */
};

#define LOGIN_LOCK_INIT \
    { \
        .folder_fd = -1, .draft_fd = -1 \
    }

#define LOGIN_LOCK_WAIT_MS 80000

/*
 * Waits until no other sandbox refreshes a login in the file's folder, or `cancel_fd` hangs up. Then takes the room for
 * the new file, since a token that has been spent cannot be had again.
 */
int login_lock_take(struct login_lock *lock, const struct spec *spec, const char *path, int cancel_fd,
                    struct error *error);
/* Replaces the file in one step, unless the host's tool has logged in or out, or refreshed, meanwhile. */
int login_lock_save(struct login_lock *lock, const struct login_grant *grant, struct error *error);
void login_lock_release(struct login_lock *lock);
