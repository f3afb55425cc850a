/*
 * How the agent is run in a pod, and what is said to the agent over backend/remote/protocol.h, which hushbox-kubernetes
 * relays over `kubectl exec -i`.
 *
 * The pod's three containers all run the agent on the guest's image. POD_LOCK is the init container. POD_GUEST runs the
 * commands. POD_SIDECAR is the connection's server: out of the guest's reach, it writes what the guest may only read,
 * and still has the image as it was.
 */
#pragma once

#include "backend/remote/protocol.h"

/* The agent's first argument, and those that may follow. */
#define POD_WORD "pod"
#define POD_LOCK "lock" /* then the TCP that goes straight out: each POD_LOCK_EXCEPT, then each NETWORK,FIRST-LAST */
#define POD_LOCK_EXCEPT "except=" /* and a network, in the same word */
#define POD_GUEST "guest"         /* the guest's init */
#define POD_SIDECAR "link"        /* the sidecar's init, which ends when POD_ATTACH does */
#define POD_ATTACH "attach"       /* then the folder of the workspace's copy, if any */
/*
 * Followed by the addresses of another pod whose POD_SIDECAR awaits POD_ATTACH. With POD_DIAL_NODE and the addresses of
 * its own node, the dialler also tries the node and the cluster's services. Prints POD_BLOCKED, POD_REACHED for the
 * pod, or what else it reached.
 */
#define POD_DIAL "dial"
#define POD_DIAL_NODE "node"
#define POD_REACHED "reached"
#define POD_BLOCKED "blocked"
/* The status of POD_LOCK where the pod's kernel refuses the lock. */
#define POD_CANNOT_LOCK 3

/* The pod's requests, used instead of remote_record's. Each is answered by REMOTE_DONE or REMOTE_REFUSED. */
enum pod_record {
    POD_OPEN = REMOTE_FIRST_OWN_RECORD, /* answered with pod_facts */
    POD_RESTORE,                        /* POD_ROOTFS_DELTA records follow, and POD_ROOTFS_DELTA_END */
    POD_TRUST,                          /* links the image's trust stores to the guest's files */
    POD_SAVE, /* in 8 bits, whether to await the guest's end. POD_ROOTFS_DELTA records come before the answer */

    POD_ROOTFS_DELTA, /* a part of the guest's changes to its image: see backend/kubernetes/guest/rootfs_delta.h */
    POD_ROOTFS_DELTA_END,
};

/* The guest's init tells these facts to the sidecar, which adds `is_copy_empty`. */
struct pod_facts {
    uint32_t uid, gid;
    char folder[PATH_MAX]; /* the image's working folder */
    struct strv variables; /* the image's variables */
    bool is_copy_empty;    /* the workspace's copy has no files */
};

void pod_facts_free(struct pod_facts *facts);
void pod_put_facts(struct buf *out, const struct pod_facts *facts);
bool pod_get_facts(struct reader *reader, struct pod_facts *out);
