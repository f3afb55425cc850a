/* The names of git's refs, and the patterns of --git-push. */
#pragma once

#include "base/strv.h"

#define GIT_REF_MAX_BYTES 1024
#define GIT_BRANCH_PREFIX "refs/heads/"

/* The gateway has no history, so it cannot tell a forced move from another. */
enum ref_change {
    REF_WRITE, /* creates or moves it */
    REF_DELETE,
};

/* Whether `ref` is a full name that git accepts, such as refs/heads/main. No other can be read in two ways. */
bool git_ref_is_valid(struct span ref);

/*
 * A pattern is [:]NAME, where NAME is a branch's unless it starts with "refs/". "*" stands for any run, "/" included.
 * With the colon it matches only deletions, and without it only writes.
 */
bool git_ref_pattern_is_valid(struct span pattern);

/* In the two functions below, each item of a list has patterns with commas between them. */
bool git_ref_is_listed(const struct strv *lists, struct span ref, enum ref_change change);
/* The first pattern of `asked` that no single one of `lists` covers, or the empty span. */
struct span git_ref_find_wider(const struct strv *lists, const struct strv *asked);
