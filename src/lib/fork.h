/*
 * --fork: a new sandbox that starts with the files of a named one, and runs where and as that does.
 *
 * The files become a layer that no snapshot names, so a fork that fails or is killed has nothing to undo: the next
 * sweep removes the layer. With --host, the other machine does the same for its own half of the sandbox.
 */
#pragma once

#include "lib/internal.h"

/*
 * Gives a spec that has "fork" the source's host, backend, limits and user, unless it has its own. "from" becomes the
 * source's name. A request takes only what it could have asked for; the rest is its grant's.
 */
int fork_inherit(struct spec *spec, bool is_request, struct error *error);

/* For a source whose files are here. Fills `base` as item_get() does for a snapshot. */
int fork_take_files(const struct hushbox_spec *handle, struct item *base, struct fds *holds, struct error *error);

/* A source on another machine, which only this one can pause. */
struct paused_source {
    struct hushbox_sandbox *sandbox;
    int lock_fd;
    struct builtin pause;
};

#define PAUSED_SOURCE_INIT \
    { \
        NULL, -1, BUILTIN_INIT \
    }

/* Does nothing unless the spec has "fork" and "host". "fork" becomes the name that the source has there. */
int fork_pause_source(struct hushbox_spec *handle, struct paused_source *out, struct error *error);
void fork_resume_source(struct paused_source *source);
