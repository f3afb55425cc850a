/* The reviews of one run: of its :cow workspace, if it has one, and of each shared folder with held files. */
#pragma once

#include "base/fd.h"
#include "workspace/review/review.h"

struct review_set {
    struct review *reviews;
    size_t count;
    const char *name; /* what commands call the run */
    int state_fd;     /* has the lock and the record of the last diff; negative if the run has nothing to review */
    int lock_fd;
    struct fds fds;   /* what the reviews borrow */
    struct strv lost; /* the shared folders that have held files, and cannot be opened */
};

#define REVIEW_SET_INIT \
    { \
        .state_fd = -1, .lock_fd = -1 \
    }
#define AUTO_REVIEW_SET AUTO(review_set_free)

void review_set_free(struct review_set *set);
/*
 * Locks the run against other helpers, opens each review, and enters the user namespace. On a full disk, `lock_fd` is
 * the negative errno. A review whose shared folder has gone has a negative `workspace_fd`.
 */
int review_set_open(struct review_set *set, const struct tree_request *request, struct error *error);
/* Passes over the folders that are `lost`. */
int review_set_find_changes(struct review_set *set, struct error *error);

/* Visits each change of each review. */
#define FOR_EACH_CHANGE(review, change, set) \
    FOR_EACH (struct review, review, (set)->reviews, (set)->count) \
        FOR_EACH (struct change, change, (review)->changes, (review)->count)
