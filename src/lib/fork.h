/*
 * --fork: a new sandbox that starts with the files of a named one, and with the INHERITED options of that source.
 *
 * The files become a layer that no snapshot names, so a fork that fails or is killed has nothing to undo: the next
 * sweep removes the layer. With --host, the other machine does the same for its own half of the sandbox.
 */
#pragma once

#include "lib/builtin.h"

/*
 * Gives a spec that has "fork" each of the source's INHERITED options that the spec lacks, and sets "from" to the
 * source's name. A request inherits only what it could have asked for; the rest comes from its grant.
 */
int fork_inherit(struct spec *spec, bool is_request, struct error *error);

/* For a source whose files are here. Fills `base` as item_get() does for a snapshot. */
int fork_take_files(const struct hushbox_spec *handle, struct item *base, struct fds *holds, struct error *error);

/* A source whose files are on another machine. Its keeper runs here, so only this machine can pause it. */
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
