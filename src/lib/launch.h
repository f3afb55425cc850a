/*
 * Gathers what a keeper needs, from the spec and from the store, and starts the keeper. A keeper is a program of its
 * own, and no mere fork, because the library's caller may have threads.
 */
#pragma once

#include "lib/handle.h"
#include "proto/control.h"
#include "proto/helper.h"

#define KEEPER_HELPER "hushbox-keeper"

/* The caller's side of one start or one exec. */
struct launch {
    uint32_t flags; /* LAUNCH_ */
    struct hushbox_start_options options;
    int streams[3]; /* the caller's ends, with LAUNCH_STREAMS */
    int status_fd;  /* a copy of --status-file, for when the keeper cannot write it */
    int folder_fd;  /* of a new named sandbox */
    struct helper keeper;
};

#define LAUNCH_INIT(launch_flags) \
    { \
        .flags = (launch_flags), .streams = { -1, -1, -1 }, .status_fd = -1, .folder_fd = -1, \
        .keeper = HELPER_INIT(KEEPER_HELPER) \
    }
#define AUTO_LAUNCH AUTO(launch_free)

/* Ends the sandbox unless it is detached, and waits until nothing of it is left. */
void launch_free(struct launch *launch);
/* Sends a request, and waits for the answer. Events that come first go to the handle's listener. */
int launch_ask(struct helper *keeper, const struct hushbox_spec *handle, struct message *request,
               struct message *answer, struct error *error);
/* Makes the launch's streams, if it has any. `theirs`, empty before, gets the keeper's ends, which `out` borrows. */
int launch_describe(struct launch *launch, struct fds *theirs, struct control_launch *out, struct error *error);
/* Starts a sandbox that is not yet in the store, and records it there if it has a name. */
int launch_new(struct hushbox_spec *handle, struct launch *launch, struct error *error);
/* Starts a stopped sandbox. The caller holds its LOCK_CHANGING, and has resolved `handle` from `item`. */
int launch_stored(struct hushbox_spec *handle, struct store *store, const struct item *item, struct launch *launch,
                  struct error *error);
