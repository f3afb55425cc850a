/*
 * The store's helper for trees of files that a guest wrote. It may be writing still, so every step goes from a
 * descriptor to one name below it, and follows no link.
 */
#pragma once

#include "proto/message.h"
#include "store/folder.h"

#include <unistd.h>

struct tree_request {
    struct owners owners;
    struct reader body; /* past the caller's name */
    const int *fds;     /* as many as proto/helper_requests.h says */
    int cancel_fd;      /* hangs up when the caller has gone */
    struct buf answer;  /* the body of TREE_DONE */
};

/* Gains the right to read both a layer and the caller's own files. The host's root has it, and would lose it. */
static inline int tree_reach_workspace(const struct tree_request *request, struct error *error)
{
    return geteuid() == 0 ? 0 : owners_enter(&request->owners, error);
}
