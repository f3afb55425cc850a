/*
 * Who owns the files of layers and of sandboxes on the host. Root in an image is the caller, and the other users are
 * the caller's subordinate ids, if it has any. If the caller is the host's root, all the image's users get ids that own
 * nothing else.
 */
#pragma once

#include "base/error.h"
#include "base/strv.h"

#include <sys/types.h>

/* If the caller is the host's root, an image's ids start at this id, the first past those of backend/spare_ids.h. */
#define OWNERS_FIRST_FOR_ROOT 0x7f000000U
#define OWNERS_MAX_ID 65535

struct id_range {
    uint32_t root;         /* the host's id for the image's 0 */
    uint32_t first, count; /* the host's ids for the image's 1 and up */
};

struct owners {
    struct id_range users, groups;
};

/* Chooses the host's ids for an image's users and groups. `user` is the caller's name. */
int owners_choose(const char *user, struct owners *out, struct error *error);
/* The highest id that this process's user namespace has, as a user and as a group. */
uint32_t owners_highest_id(void);

static inline bool owners_are_many(const struct owners *owners)
{
    return owners->users.count && owners->groups.count;
}

/* The host's id for an id of an image. False if none is mapped. */
bool owners_to_host(const struct id_range *range, uint32_t id, uint32_t *out);
/*
 * Writes the maps of a process that is in a new user namespace, and is dumpable. In the namespace, `uid` and `gid`
 * trade places with 0, so that they stand for the caller; 0 changes nothing.
 */
int owners_write_maps(const struct owners *owners, pid_t pid, uid_t uid, gid_t gid, struct error *error);
/*
 * Moves this process, which must have one thread, into a user namespace with the ids of `owners`, as root. If the
 * process was the host's root, it then reaches the store only through descriptors that it already has.
 */
int owners_enter(const struct owners *owners, struct error *error);
