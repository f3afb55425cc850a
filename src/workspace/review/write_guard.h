/* Decides what a guest may not write to the host's workspace: what git would obey, and what was hidden. */
#pragma once

#include "base/listing.h"
#include "spec/spec.h"

#include <limits.h>

enum omission {
    OMIT_NOTHING,
    OMIT_GIT,
    OMIT_HIDDEN,
    OMIT_SPECIAL,
    OMIT_MOUNT,
    OMIT_LARGE,
    OMIT_DEEP,
    OMIT_OCCUPIED,
    OMIT_CONFLICT,
    OMIT_KEPT,
    OMIT_COUNT,
};

/* What a folder is to git. */
enum role {
    ROLE_PLAIN,
    ROLE_GIT,     /* a repository's own folder */
    ROLE_INFO,    /* its info */
    ROLE_NEST,    /* its modules or worktrees, or a folder on the way to one of them */
    ROLE_OBJECTS, /* its objects, at any depth */
    ROLE_REFS,    /* its refs and logs, at any depth */
    ROLE_EMPTY,   /* one that git makes, but in which nothing may be written */
};

struct place {
    enum role role;
    bool would_be_git; /* the guest's files would make it a repository, which it is not on the host */
    bool has_head;     /* on the host */
    size_t git_len;    /* unless it is plain: how much of its path is the repository's folder */
};

/* Zeroed, it can be freed. */
struct write_guard {
    char workspace[PATH_MAX];
    struct spec spec;        /* only the caller's HOME */
    struct strv hooks_paths; /* the caller's own core.hooksPath, where it is relative */
    void *known;             /* the repositories that were read; this and the next two are for tsearch() */
    void *controls, *ways;   /* what git obeys, and the folders above that */
    bool controls_all;
    int shortage; /* see workspace/shortage.h */
};

int write_guard_open(struct write_guard *write_guard, int workspace_fd, struct error *error);
void write_guard_free(struct write_guard *write_guard);

/* Works out a folder's place from its parent's, which is zeroed for the workspace. Paths are relative to that. */
int write_guard_enter(struct write_guard *write_guard, const struct place *parent, const char *path,
                      const struct listing *layer, const struct listing *host, struct place *out);
/* Whether git forbids that a path in that place gets this mode, which is 0 for a deletion. */
bool write_guard_forbids(const struct write_guard *write_guard, const struct place *place, const char *path,
                         uint32_t mode);
/* Whether the host's file is of those that a guest gets empty or blanked. May set the shortage. */
bool write_guard_hides(struct write_guard *write_guard, const char *path);
