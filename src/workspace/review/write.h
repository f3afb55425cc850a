/* Writes a review's due changes to the workspace. */
#pragma once

#include "base/process.h"
#include "workspace/review/review.h"

/*
 * Does base/attributes.h's work for a helper in a user namespace, where the caller's groups and the users in an ACL
 * have no ids. A child process stays outside and is handed the two files. A zeroed proxy has no child.
 */
struct attribute_proxy {
    struct process process;
    int fd;
};

/* Call before entering the user namespace. */
int attribute_proxy_start(struct attribute_proxy *proxy, struct error *error);
void attribute_proxy_end(struct attribute_proxy *proxy);

/* Every change that gets `is_done` has been flushed to the disk. */
int review_write(struct review *review, const struct attribute_proxy *proxy, struct error *error);
/* Flushes the guest's files before an apply: one that a power cut emptied later would be applied as a new change. */
int review_flush_layer(const struct review *review, struct error *error);
