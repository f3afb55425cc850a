/* Asks the judge (workspace/paths/judge.h) about a whole layer of changes, before any of them is written. */
#pragma once

#include "base/listing.h"
#include "workspace/paths/git_layout.h"

#include <limits.h>

/* What a folder is to the order in which changes are written, and to the keeping of commits. */
enum git_role {
    ROLE_PLAIN,
    ROLE_GIT,     /* a repository's own folder, such as .git */
    ROLE_OBJECTS, /* .git/objects and .git/lfs, at any depth */
    ROLE_REFS,    /* .git/refs and .git/logs, at any depth */
    ROLE_OTHER,   /* elsewhere in a repository's folder */
};

struct git_place {
    enum git_area area;
    enum git_role role;
    bool would_be_git; /* the guest's files would make this folder a repository, unlike on the host */
    bool has_head;     /* the folder has a HEAD, or linked work trees, on the host */
    size_t git_len;    /* unless ROLE_PLAIN: how much of the path is the repository's folder */
};

/* A zeroed guard can be freed. */
struct write_guard {
    char workspace[PATH_MAX];
    struct spec spec;        /* only `caller`, which is borrowed */
    struct path_rules rules; /* may be given more to guard before write_guard_open() */
    struct judge *judge;     /* opened at its first use */
    int shortage;            /* the negative errno of a question that could not be answered */
};

int write_guard_open(struct write_guard *guard, int workspace_fd, struct error *error);
void write_guard_free(struct write_guard *guard);

/* Each `path` is relative, and each failure is also kept in `shortage`. */

/* Works out a folder's place from its parent's, which is zeroed for the workspace. */
int write_guard_enter(struct write_guard *guard, const struct git_place *parent, const char *path,
                      const struct listing *layer, const struct listing *host, struct git_place *out);
/* The verdict on giving `path` this `mode`. A deletion has mode 0. */
int write_guard_judge(struct write_guard *guard, const char *path, uint32_t mode, struct path_verdict *out);
/* Whether that change, in `place`, is one that may not be written unasked. */
bool write_guard_forbids(struct write_guard *guard, const struct git_place *place, const char *path, uint32_t mode);
/* Whether a guest gets anything else than the host's file as it is. Brokered values are not known here. */
bool write_guard_hides(struct write_guard *guard, const char *path);
