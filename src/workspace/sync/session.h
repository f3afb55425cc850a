/* What the steps of one sync share: the state, the batch of requests to the server, and what to tell the caller. */
#pragma once

#include "proto/tree_messages.h"
#include "workspace/record/held.h"
#include "workspace/record/undo_log.h"
#include "workspace/review/path_list.h"
#include "workspace/sync/state.h"

#define SYNC_PATIENCE_MS 60000 /* for any one read or write */
#define SYNC_MAX_MS 3600000

/* Why the caller is to hear of a path. */
enum sync_reason {
    REASON_IGNORED,
    REASON_GUARDED,
    REASON_WAS_HIDDEN,
    REASON_REFUSED,
    REASON_UNREADABLE,
    REASON_DEEP,
    REASON_LARGE,
    REASON_READ_ONLY,
    REASON_DELETION_WAITS,
    REASON_LOCKED,
    REASON_COUNT,
};

struct sync {
    const struct tree_task *task; /* borrowed, as is `result` */
    struct tree_result *result;
    uint32_t flags; /* the task's, with SYNC_RESET for a first copy */
    struct frame_io io;
    bool is_out_of_step; /* the server has answers that were not read */

    struct path_rules rules;
    struct value_mask *values; /* only for a push */
    struct judge *judge;
    struct held *held;     /* NULL if the run has no record */
    struct undo_log *undo; /* NULL unless the guest's changes reach the workspace */

    struct sync_state state;
    bool is_first;              /* no state was saved, so the remote copy cannot be trusted */
    struct ignore *outer_rules; /* of the folders between the workspace and the top of its repository */
    size_t outer_count;
    uint64_t safe_ms; /* for the local stamps: see stamp_raise_safe_time() */

    bool defers_deletions; /* a file cannot come back, and may hold what the guest deleted */

    struct flush layer_folders; /* the folders of a :cow sandbox's layer that were changed */

    struct sync_node **batch; /* the nodes whose answers are awaited */
    size_t batch_count;

    struct path_list mentions[REASON_COUNT];
};

/* The node's real path, in PATH_MAX bytes. False if it is too long. */
bool sync_whole_path(const struct sync *sync, const struct sync_node *node, char *out);
/* Whether the remote file is too large to come back. */
bool sync_node_is_too_large(const struct sync_node *node);
/* Queues a request, and the node for its answer. */
int sync_ask(struct sync *sync, enum sync_frame type, struct sync_node *node);
/* Sends the batch, and has `take` read each answer. */
int sync_go(struct sync *sync, int (*take)(struct sync *sync, struct sync_node *node, void *context), void *context);
/* Fetches the files that were asked for into the inbox, at their paths. Sets `has_failed` where one does not come. */
int sync_fetch(struct sync *sync, struct sync_inbox *inbox, struct error *error);
/* Names the node's path in a notice or a warning at the end. */
void sync_mention(struct sync *sync, enum sync_reason reason, const struct sync_node *node);
/* Mentions the path, and leaves its change pending for the next sync. Returns 0. */
int sync_defer(struct sync *sync, enum sync_reason reason, struct sync_node *node);
/* Adds the notices and warnings about all mentioned paths to the result. */
void sync_report_mentions(struct sync *sync);
/* The error for a failure of the conversation, or of a limit. */
int sync_fail(int code, struct error *error);
