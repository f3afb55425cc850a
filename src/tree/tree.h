/*
 * The store's helper for trees of files that a guest wrote. It may be writing still, so every step goes from a
 * descriptor to one name below it, and follows no link.
 */
#pragma once

#include "base/message.h"
#include "store/folder.h"

/* A deeper folder is refused. */
#define TREE_MAX_DEPTH 256

struct tree_request {
    struct owners owners;
    struct reader body; /* past the caller's name */
    const int *fds;     /* as many as store/requests.h says */
    struct buf answer;  /* the body of TREE_DONE */
};

/* copy.c */
int tree_copy(struct tree_request *request, struct error *error);
