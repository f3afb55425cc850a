/* Who the guest is. Inside the jail, the guest has the caller's ids, or an image's. On the host, it has the caller's
 * ids. But root's guest gets ids that own nothing, and owns what is granted only through id-mapped mounts. */
#pragma once

#include "backend/guest.h"
#include "store/owners.h"

#define JAIL_HOST_NAME "hushbox"

struct ids {
    uid_t inner_uid, outer_uid; /* the agent's */
    gid_t inner_gid, outer_gid;
    uid_t user_uid; /* on the host, of the user who runs the commands */
    gid_t user_gid;
    bool mapped;    /* the caller is root */
    bool has_users; /* the guest has an image's users, with `owners` as their ids */
    struct owners owners;
};

/* `shares` says whether anything of the caller's is granted. */
int ids_choose(const struct guest *guest, bool shares, struct ids *out, struct error *error);

/* Whether the keeper must write the id maps. If not, the guest has one id, which the set-up maps itself. */
static inline bool ids_need_keeper(const struct ids *ids)
{
    return ids->mapped || (ids->has_users && owners_are_many(&ids->owners));
}

/* Whether a guest, with the ids that it would get, could read that host path through a system folder. */
bool ids_guest_can_read(const char *path);

/* Writes to a file of a process in /proc. Here and below, a pid of 0 is this process. */
int ids_write_proc(pid_t pid, const char *name, const char *text);
/* Writes the maps of a process that is in a new user namespace. */
int ids_write_maps(const struct ids *ids, pid_t pid);
/* Opens a user namespace for an id-mapped mount in which the guest's user owns the files of `uid` and `gid`. Returns a
 * descriptor, or a negative errno. An image's other users are mapped too only if `with_others`. */
int ids_open_mapping(const struct ids *ids, pid_t guest_pid, uid_t uid, gid_t gid, bool with_others);

/* As fork(), into new namespaces that the gateway's user owns: only their owner may ask conntrack about a datagram. */
pid_t ids_clone_guest(const struct ids *ids, unsigned long namespaces);
