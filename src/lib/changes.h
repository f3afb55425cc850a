/*
 * What a named sandbox has written: saving it as a snapshot, forking it, and reviewing its changes.
 *
 * A fork's files become a layer that no snapshot names, so a fork that fails or is killed has nothing to undo: the next
 * sweep removes the layer. With --host, the other machine does the same for its own half of the sandbox.
 */
#pragma once

#include "lib/process.h"
#include "lib/review_request.h"

int changes_review(struct hushbox_sandbox *sandbox, const struct review_request *request, struct error *error);

/* Under LOCK_CHANGING: refuses as store/unsaved_work.h does. 1 if there are no changes yet, but the sandbox runs. */
int changes_check_work(const struct hushbox_sandbox *sandbox, struct error *error);

/* Takes the files of a --fork's source on this machine. Fills `base` as item_get() does for a snapshot. */
int fork_take_files(const struct hushbox_spec *handle, struct item *base, struct fds *holds, struct error *error);

/* A fork's source whose files are on another machine. Its keeper is local, so only this machine can pause it. */
struct paused_source {
    struct hushbox_sandbox *sandbox;
    int lock_fd;
    struct builtin pause;
};

#define PAUSED_SOURCE_INIT \
    { \
        NULL, -1, BUILTIN_INIT \
    }

/* Does nothing unless the spec has "fork" and "host". "fork" becomes the source's name on the other machine. */
int fork_pause_source(struct hushbox_spec *handle, struct paused_source *out, struct error *error);
void fork_resume_source(struct paused_source *source);
