/*
 * Lets through what is harmless in a guest's change to one of git's control files: a config, key by key; a ".git" file,
 * a `commondir` or a `gitdir` that stays in its repository. Writes nothing itself.
 */
#pragma once

#include "workspace/paths/rules.h"

struct vet_change {
    const char *path;   /* real */
    struct span host;   /* the host's file, read under git's lock */
    struct span before; /* what the guest read until this change: `host`, its stand-in, or a held version */
    struct span after;  /* what the guest has written */
    bool host_exists;
    bool is_guests;  /* the host's file is missing, or was made by this guest and not written by the host since */
    bool is_removal; /* the guest removes the file, and `after` is empty */
};

/*
 * Fills `out` with what the host's file is to be, which may be `host` as it is. Returns 1 if the host is to have that
 * file, 0 if it is to have none, or a negative errno.
 */
int vet_admit(const struct path_rules *rules, const struct vet_change *change, struct buf *out);
/* Whether a file of this name can choose the hash of a repository. Its indexes were judged under the present one. */
bool vet_decides_hash(const char *path);
/* Whether one of those could be harmful once the file has `text` in place of `host`. Either is empty for no file. */
bool vet_spoils_index(const char *path, struct span host, struct span text);
/* Whether two versions of the file mean the same to git, so that a guest's version need not be held any longer. */
bool vet_is_same(const char *path, struct span a, struct span b);
/* Whether the file is git's lock on a vetted file. Such a lock is vetted only when it is renamed. */
bool vet_is_lock(const char *path);
