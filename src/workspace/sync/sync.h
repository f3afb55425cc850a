/*
 * The near half of keeping a copy of a workspace on another machine; workspace/sync/server.h is the far half. What that
 * says is hostile. It chooses no path but by one name at a time, and what it sends reaches the workspace only through a
 * layer and workspace/review/review.h.
 */
#pragma once

#include "spec/spec.h"
#include "workspace/helper/requests.h"
#include "workspace/review/path_list.h"
#include "workspace/sync/state.h"

#define SYNC_PATIENCE_MS 60000 /* for any one read or write */
#define SYNC_MAX_MS 3600000

/* Why the caller is to hear of a path. */
enum reason {
    REASON_IGNORED,
    REASON_GUARDED,
    REASON_VEILED,
    REASON_UNREADABLE,
    REASON_DEEP,
    REASON_LARGE,
    REASON_READ_ONLY,
    REASON_HELD,
    REASON_COUNT,
};

struct sync {
    int folder_fd, workspace_fd;        /* borrowed */
    uint32_t flags;                     /* SYNC_ of proto/helper_requests.h */
    char name[SPEC_NAME_MAX_BYTES + 1]; /* the sandbox's, or empty */
    char workspace[PATH_MAX];
    struct spec spec; /* only `caller` */
    struct frame_io frame_io;
    bool is_out_of_step; /* the far side has been asked something, and has not been heard out */

    struct sync_state sync_state;
    bool is_first;              /* there was no ledger, so nothing that the far side has can be trusted */
    struct ignore *outer_rules; /* of the folders between the workspace and the top of its repository */
    size_t outer_count;
    uint64_t safe_ms; /* the time of day from which on no change here can get a stamp that was seen */

    bool holds_deletions; /* a file cannot come back, and what the guest deleted may have gone into it */

    struct flush layer_folders; /* those of a lasting layer that got a folder or a whiteout */

    struct node **batch; /* those whose answers are awaited */
    size_t batch_count;

    struct path_list mentions[REASON_COUNT];
    struct strv notices, warnings;
};

/* sync.c */
int tree_sync(struct tree_request *request, struct error *error);
/* Queues a request, and the node for its answer. */
int sync_ask(struct sync *sync, enum sync_frame type, struct node *node);
/* Sends the batch, and has `take` read each answer. */
int sync_go(struct sync *sync, int (*take)(struct sync *sync, struct node *node, void *context), void *context);
void sync_mention(struct sync *sync, enum reason reason, const struct node *node);
/* The error for a failure of the conversation, or of a limit. */
int sync_fail(int code, struct error *error);

/* look.c: fill in what is found, on this side and then on the other. */
int sync_look_near(struct sync *sync, struct error *error);
int sync_look_far(struct sync *sync, struct error *error);
/* Has it sent even if a pattern excludes it. */
void node_want(struct node *node);

/* push.c */
int sync_push(struct sync *sync, struct error *error);
/* fetch.c: writes the far side's changes to a layer, as overlayfs would. Returns whether there were any. */
int sync_fetch(struct sync *sync, int layer_fd, struct error *error);
/* pull.c */
int sync_pull(struct sync *sync, struct error *error);
