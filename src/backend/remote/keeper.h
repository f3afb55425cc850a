/*
 * What the keeper's halves of all backends with BACKEND_RUNS_REMOTELY share: a connection, and a copy of the workspace,
 * kept in step over the connection. A start goes: remote_guest_begin_start(), the backend's own requests,
 * remote_guest_push_first(), remote_guest_end_start().
 */
#pragma once

#include "backend/keeper.h"
#include "backend/remote/remote.h"
#include "backend/remote/workspace_copy.h"

/* Comes first in the guest's `state`. */
struct remote_guest {
    struct remote remote;
    struct workspace_copy copy; /* the workspace has the same path in the guest */
    struct guest_copies copies;
};

/* Allocates `state_bytes` as the guest's `state`, and zeroes all past the remote_guest. NULL for want of memory. */
void *remote_guest_new(struct guest *guest, size_t state_bytes, const char *helper);
/* Hangs up, and frees the guest's `state`. */
void remote_guest_free(struct guest *guest);

/* Fills in the copy, and the guest's rules. Without a workspace, the copy's `path` stays empty. */
int remote_guest_plan_copy(struct guest *guest, bool for_real, struct error *error);
/* For --dry-run: adds the lines that go below "files:". */
void remote_guest_describe_copy(const struct guest *guest, struct buf *out);
/* Sets where a command starts: -w, taken from the workspace's copy or, without one, from `base`. */
int remote_guest_choose_folder(struct guest *guest, const char *base, struct error *error);

/* Until remote_guest_end_start(), any wait ends if the keeper's caller hangs up. */
void remote_guest_begin_start(struct guest *guest);
/* Gives the guest its channel. After this call, the guest's changes come back even if the caller has gone. */
int remote_guest_end_start(struct guest *guest, struct error *error);

/* As workspace_copy_push() and workspace_copy_pull(), but the loss of the connection is explained. */
int remote_guest_push_first(struct guest *guest, bool resets, struct error *error);
int remote_guest_push(struct guest *guest, struct error *error);
int remote_guest_pull(struct guest *guest, bool is_last, struct error *error);
/* A backend's shows(). */
bool remote_guest_shows(const struct guest *guest, const char *path);
