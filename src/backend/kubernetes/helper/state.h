/*
 * hushbox-kubernetes makes a sandbox's objects with the caller's kubectl, relays the connection to the pod
 * (backend/kubernetes/protocol.h), and removes the objects when the keeper hangs up. The helper is given no secret; the
 * guest's values only pass through. struct kubernetes is the state of the helper's one request.
 *
 * A Job owns the pod and the agent's ConfigMap, so that the cluster removes both by itself if the helper dies. The pod
 * owns its NetworkPolicy, which therefore is the last to go.
 */
#pragma once

#include "backend/kubernetes/helper/object.h"
#include "backend/kubernetes/options.h"
#include "backend/kubernetes/protocol.h"
#include "backend/remote/multiplexer.h"
#include "base/process.h"
#include "spec/reference.h"
#include "store/folder.h"

struct kubernetes {
    struct spec spec;
    struct kubernetes_options options;
    char image[REFERENCE_MAX_BYTES + 1];
    char digest[DIGEST_BYTES + 1]; /* of the image on which the guest's files were saved; or empty */
    char workspace[PATH_MAX];      /* in the guest; or empty */
    char kubectl[PATH_MAX];
    /* `context`, `namespace` and `claim` may each be empty. */
    char context[KUBERNETES_NAME_MAX_BYTES + 1], namespace[KUBERNETES_NAME_MAX_BYTES + 1],
        claim[KUBERNETES_NAME_MAX_BYTES + 1];
    struct buf agent;   /* the program, in base64 */
    struct strv ranges; /* the cluster's own networks */

    /* The fields below describe the current try to start the pod. */
    bool is_locked;
    char id[FOLDER_NAME_BYTES + 1], name[sizeof(KUBERNETES_PREFIX) + FOLDER_NAME_BYTES];
    char agent_path[64], copy_path[64]; /* in the containers */
    json_t *asked, *egress;             /* the pod, and its policy's rules */
    bool may_exist;
    json_t *job, *seen; /* as the cluster has them; `seen` is the pod */
    struct process exec;
    struct multiplexer multiplexer;
};
