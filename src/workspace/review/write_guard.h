/* Decides what a guest may not write to the host's workspace: what git would obey, and what was hidden. */
#pragma once

#include "base/listing.h"
#include "spec/spec.h"

#include <limits.h>

/* What a folder is to git. */
enum git_role {
    ROLE_PLAIN,
    ROLE_GIT,     /* a repository's own folder, such as .git */
    ROLE_INFO,    /* .git/info */
    ROLE_NEST,    /* .git/modules or .git/worktrees, or a folder on the way to a repository there */
    ROLE_OBJECTS, /* .git/objects, at any depth */
    ROLE_REFS,    /* .git/refs and .git/logs, at any depth */
    ROLE_EMPTY,   /* a folder that git makes, but in which nothing may be written */
};

struct git_place {
    enum git_role role;
    bool would_be_git; /* the guest's files would make this folder a repository, unlike on the host */
    bool has_head;     /* the folder has a HEAD on the host */
    size_t git_len;    /* unless ROLE_PLAIN: how much of the path is the repository's folder */
};

/* A zeroed guard can be freed. */
struct write_guard {
    char workspace[PATH_MAX];
    struct spec spec;        /* only `caller`, which is borrowed */
    struct strv hooks_paths; /* the caller's own core.hooksPath, where it is relative */
    void *known;             /* the repositories that were read; a tsearch() tree, as are the next two */
    void *controls, *ways;   /* the paths that git obeys, and the folders above them */
    bool controls_all;
    int shortage; /* see workspace/shortage.h */
};

int write_guard_open(struct write_guard *guard, int workspace_fd, struct error *error);
void write_guard_free(struct write_guard *guard);

/* Works out a folder's place from its parent's, which is zeroed for the workspace. `path` is relative. */
int write_guard_enter(struct write_guard *guard, const struct git_place *parent, const char *path,
                      const struct listing *layer, const struct listing *host, struct git_place *out);
/* Whether the guard on git's files forbids giving `path`, in `place`, this `mode`. A deletion has mode 0. */
bool write_guard_forbids(const struct write_guard *guard, const struct git_place *place, const char *path,
                         uint32_t mode);
/* Whether the host's file is a credential file that a guest gets empty or blanked. May set `shortage`. */
bool write_guard_hides(struct write_guard *guard, const char *path);
