/* Writes a review's due changes to the workspace. */
#pragma once

#include "base/process.h"
#include "workspace/review/review.h"

/*
 * Does base/attributes.h's work for a helper that enters a user namespace. There the caller's groups, and the users
 * that an ACL names, have no ids, so a child stays outside and is handed the two files. Zeroed, there is no child.
 */
struct attribute_proxy {
    struct process process;
    int fd;
};

/* Before the namespace is entered. */
int attribute_proxy_start(struct attribute_proxy *proxy, struct error *error);
void attribute_proxy_end(struct attribute_proxy *proxy);

/* Each change that this marks as done is on the disk. */
int review_write(struct review *review, const struct attribute_proxy *proxy, struct error *error);
/* A guest's file that a power cut emptied after it was applied would count as a new change, and be applied too. */
int review_flush_layer(const struct review *review, struct error *error);
