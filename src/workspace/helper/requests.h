/*
 * The store's helper for trees of files that a guest wrote. The guest may still be writing, so every step goes from a
 * descriptor to one name below it, and follows no link.
 */
#pragma once

#include "proto/tree_messages.h"
#include "store/folder.h"

#include <unistd.h>

struct tree_request {
    struct owners owners;
    struct tree_task task;
    int cancel_fd; /* hangs up when the caller has gone */
    struct tree_result result;
};

/* Enters the user namespace, to read both a layer and the caller's files. Root can already, and would lose that. */
static inline int tree_reach_workspace(const struct tree_request *request, struct error *error)
{
    return geteuid() == 0 ? 0 : owners_enter(&request->owners, error);
}
