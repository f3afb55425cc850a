/*
 * Who the guest is. Inside, it has the caller's ids. Outside, it is the caller, unless that is root: then it has ids
 * that own nothing, and owns what is granted only through id-mapped mounts.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define JAIL_HOST_NAME "hushbox"

struct ids {
    uid_t inner_uid, outer_uid;
    gid_t inner_gid, outer_gid;
    bool mapped; /* the caller is root */
};

int ids_choose(struct ids *out, struct error *error);
/* Whether a guest, with the ids that it would get, could read that host path through a system folder. */
bool ids_guest_can_read(const char *path);

/* Writes the maps of a process that is in a new user namespace; a pid of 0 is this one. */
int ids_write_maps(const struct ids *ids, pid_t pid);
/* A user namespace for an id-mapped mount in which the guest stands for that owner: a descriptor, or an errno. */
int ids_open_mapping(const struct ids *ids, pid_t guest_pid, uid_t uid, gid_t gid);
/* As fork(), into new namespaces. */
pid_t ids_clone(unsigned long namespaces);
/* The same, with the gateway's user as their owner: only the owner may ask their conntrack about a datagram. */
pid_t ids_clone_guest(const struct ids *ids, unsigned long namespaces);
