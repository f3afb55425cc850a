/*
 * A link (backend/remote/remote.h) to a pod, which hushbox-kubernetes carries over `kubectl exec -i`.
 *
 * The pod's three containers all run the agent on the guest's image. "lock" is the init container. "guest" runs the
 * commands. "link" is the far end of the link: out of the guest's reach, it writes what the guest may only read, and
 * still has the image as it was.
 */
#pragma once

#include "backend/remote/remote.h"

#define KUBERNETES_HELPER "hushbox-kubernetes"
/* In a named sandbox's folder, from its first start: its context, namespace and volume claim, a line each. */
#define KUBERNETES_MARK "cluster"

/*
 * To and from the helper (proto/helper.h). Each request has a spec FOR_CLUSTER, the image, the workspace's path or
 * nothing, in 8 bits whether that is to last, and the digest of the image on which files were saved or nothing.
 */
enum kubernetes_type {
    KUBERNETES_START = 1, /* fds: the streams, and a named sandbox's folder. Its end is as that of a link's helper */
    KUBERNETES_DESCRIBE,  /* answered with the manifests */
    KUBERNETES_CHECK,     /* answered with a list: "NAME+DETAIL" for what works, and "NAME-DETAIL" */
    KUBERNETES_REMOVE,    /* what the sandbox's KUBERNETES_MARK names; fds: its folder */

    KUBERNETES_NOTICE,
    KUBERNETES_DONE, /* for KUBERNETES_START: the pod's name, its image and digest, whether it is locked, the ranges */
};

/* The agent's first argument, and those that may follow. */
#define POD_WORD "pod"
#define POD_LOCK "lock"     /* as capture_lock() takes them */
#define POD_GUEST "guest"   /* the guest's init */
#define POD_SIDECAR "link"  /* that container's init, which ends when POD_ATTACH does */
#define POD_ATTACH "attach" /* the folder of the workspace's copy, if any */
/*
 * The addresses of another pod whose POD_SIDECAR awaits POD_ATTACH. With POD_DIAL_NODE and the addresses of its own
 * node, it also tries that and the cluster's services. Prints POD_BLOCKED, POD_REACHED for the pod, or what else it
 * reached.
 */
#define POD_DIAL "dial"
#define POD_DIAL_NODE "node"
#define POD_REACHED "reached"
#define POD_BLOCKED "blocked"
/* The status of POD_LOCK where the pod's kernel will not have it. */
#define POD_CANNOT_LOCK 3

/* In place of remote_record's requests. Each is answered by REMOTE_DONE or REMOTE_REFUSED. */
enum pod_record {
    POD_OPEN =
        32,      /* answered by uid, gid, the image's folder and variables, and whether the workspace's copy is empty */
    POD_RESTORE, /* POD_ROOTFS_DELTA records follow, and POD_ROOTFS_DELTA_END */
    POD_TRUST,   /* links the image's trust stores to the guest's files */
    POD_SAVE,    /* in 8 bits, whether to await the guest's end. POD_ROOTFS_DELTA records come before the answer */

    POD_ROOTFS_DELTA, /* a part of the guest's changes to its image: see backend/kubernetes/guest/rootfs_delta.h */
    POD_ROOTFS_DELTA_END,
};
