/*
 * The request for the host's end of `hushbox cp`. Only the keeper has the values that must not go in, and it gives them
 * to no caller. So the library sends the task to the keeper as CONTROL_CP, and the keeper sends it on to hushbox-tree
 * as TREE_CP, followed by path_rules_put() and value_mask_put(). Both answer with a tree_result.
 */
#pragma once

#include "proto/message.h"

/* The members are borrowed, and after a get they are the message's. */
struct cp_task {
    bool is_out;
    const char *path; /* on the host; as for cp_receive() with `is_real` */
    const char *name; /* with `is_out`: as for cp_receive() */
    /* Of `path`, or of its folder if it is not there: the keeper may have other mounts than the caller. */
    uint64_t device, inode;
    bool lacks_values; /* set by the keeper, if it was started without them */
    int stream_fd;     /* to the agent's end */
};

/* Sets `device` and `inode` from `path`, as this process sees it. They are zero if even the folder is missing. */
void cp_task_identify(struct cp_task *task);
void cp_task_put(struct message *out, const struct cp_task *task);
/* Leaves `body` at what follows the task. */
int cp_task_get(const struct message *message, struct reader *body, struct cp_task *out);
