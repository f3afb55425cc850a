/* Reads the files in which git keeps its refs. No I/O. */
#pragma once

#include "base/span.h"

#define GIT_REFS_MAX_COUNT 1000000
#define GIT_HASH_MAX_DIGITS 64

struct git_ref {
    char *name;
    char hash[GIT_HASH_MAX_DIGITS + 1]; /* empty for a symbolic or a broken ref */
    bool is_packed;
    bool is_marked; /* as the caller said when it added the ref's file */
};

struct git_refs {
    struct git_ref *items;
    size_t count;
};

void git_refs_free(struct git_refs *refs);

/* Both add a file's refs, with `is_marked`, and skip what is malformed. They return 0, -E2BIG or -ENOMEM. */
int git_refs_add_loose(struct git_refs *refs, struct span name, struct span text, bool is_marked);
int git_refs_add_packed(struct git_refs *refs, struct span text, bool is_marked);
/* Adds the entries of the stash's log, the only record of older stashes. Each is named "refs/stashes/HASH". */
int git_refs_add_stashes(struct git_refs *refs, struct span text, bool is_marked);

/* Sorts the refs by name, and leaves one for each name: as in git, a loose ref hides a packed one. */
void git_refs_settle(struct git_refs *refs);
/* Among settled refs: the first whose name is not before `name`, or NULL. */
const struct git_ref *git_refs_seek(const struct git_refs *refs, const char *name);

/* Follows the rules of git-check-ref-format(1), and allows a name of one component. */
bool git_ref_name_is_valid(struct span name);
