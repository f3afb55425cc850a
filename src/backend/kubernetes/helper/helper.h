/*
 * hushbox-kubernetes: makes a sandbox's objects with the caller's kubectl, carries the connection to its pod
 * (backend/kubernetes/protocol.h), and removes them when the keeper hangs up. It is given no value; those of the guest
 * only pass through.
 *
 * A Job owns the pod and the agent's ConfigMap, so that the cluster removes them by itself if we die. The pod owns its
 * NetworkPolicy, which therefore is the last to go.
 */
#pragma once

#include "backend/kubernetes/helper_protocol.h"
#include "backend/kubernetes/options.h"
#include "backend/kubernetes/protocol.h"
#include "backend/remote/multiplexer.h"
#include "base/json.h"
#include "policy/blocks.h"
#include "proto/helper.h"
#include "spec/reference.h"
#include "store/folder.h"

#define KUBERNETES_PREFIX "hushbox-"
#define KUBERNETES_LABEL "hushbox/sandbox"
#define KUBERNETES_ROLE_LABEL "hushbox/role"

#define PROBE_ROLE "probe"
#define PROBE_SUFFIX "-probe"           /* for the names of its pod and that pod's policy */
#define PROBE_OPENING_SUFFIX "-control" /* for the policy that opens the guest's pod to it */
#define PROBE_MAX_SECONDS 300

struct kubernetes {
    struct spec spec;
    struct kubernetes_options options;
    char image[REFERENCE_MAX_BYTES + 1];
    char digest[DIGEST_BYTES + 1]; /* of the image on which the guest's files were saved; or empty */
    char workspace[PATH_MAX];      /* in the guest; or empty */
    char kubectl[PATH_MAX];
    /* Each may be empty. */
    char context[KUBERNETES_NAME_MAX_BYTES + 1], namespace[KUBERNETES_NAME_MAX_BYTES + 1],
        claim[KUBERNETES_NAME_MAX_BYTES + 1];
    struct buf agent;   /* the program, in base64 */
    struct strv ranges; /* the cluster's own */

    /* Of one try. */
    bool is_locked;
    char id[FOLDER_NAME_BYTES + 1], name[sizeof(KUBERNETES_PREFIX) + FOLDER_NAME_BYTES];
    char agent_path[64], copy_path[64]; /* in the containers */
    json_t *asked, *egress;             /* the pod, and its policy's rules */
    bool may_exist;
    json_t *job, *seen; /* as the cluster has them; `seen` is the pod */
    struct process exec;
    struct multiplexer multiplexer;
};

static inline const json_t *json_get2(const json_t *object, const char *first, const char *second)
{
    return json_object_get(json_object_get(object, first), second);
}

/* These two take over `value`. If anything fails, the container becomes NULL. */

static inline void json_put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) < 0)
        json_decref(TAKE(*object));
}

static inline void json_push(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) < 0)
        json_decref(TAKE(*array));
}

static inline const char *object_name(const json_t *object)
{
    return json_span(json_get2(object, "metadata", "name")).data;
}

/* kubectl.c */
struct call {
    struct process process;
    int fd, error_fd; /* its stdin and stdout; its stderr */
    struct buf out, complaint;
};

#define CALL_INIT \
    { \
        .fd = -1, .error_fd = -1 \
    }
#define AUTO_CALL AUTO(call_free)
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

int kubectl_find(struct kubernetes *kubernetes, struct error *error);
int call_start(const struct kubernetes *kubernetes, struct call *call, const char *const *words, struct error *error);
/* Takes what is ready, without waiting. Returns 1 once both outputs have ended. */
int call_read(struct call *call, struct error *error);
/* Sends `input`, which may be NULL, and waits for the end. -EPERM for a refusal, and -ENOENT for what is not there. */
int call_finish(struct call *call, const json_t *input, struct error *error);
void call_free(struct call *call);
/* Both steps. `out`, unless NULL, gets its output, which must be JSON. */
int kubectl(const struct kubernetes *kubernetes, const char *const *words, const json_t *input, json_t **out,
            struct error *error);
/* Takes over `objects`, which may be the NULL of a failure to make them. */
int kubectl_create(const struct kubernetes *kubernetes, json_t *objects, struct error *error);
/* What matters of its stderr, on one line. */
void kubectl_quote(struct span complaint, struct error *out);
/* The failure that this stderr tells of, as call_finish() returns it. */
int kubectl_explain(struct span complaint, struct error *error);

/* pod_spec.c: each returns a new value, or NULL. */
json_t *pod_spec_of_guest(const struct kubernetes *kubernetes, const struct blocks *direct);
json_t *pod_spec_of_probe(const struct kubernetes *kubernetes);
/* In the one form in which the cluster gives it back. */
json_t *quantity_of_bytes(uint64_t bytes);

/* manifest.c: begins a try, with new names. */
int manifest_prepare(struct kubernetes *kubernetes, bool is_locked, struct error *error);
/* Each returns a new value, or NULL. An `owner` may be NULL. */
json_t *manifest_job(const struct kubernetes *kubernetes);
json_t *manifest_agent(const struct kubernetes *kubernetes, const json_t *owner);
json_t *manifest_policy(const struct kubernetes *kubernetes, const json_t *owner);
json_t *manifest_claim(const struct kubernetes *kubernetes, const char *name);
/* The probe's pod, and a policy for each of the two that opens it to the other. */
json_t *manifest_probe(const struct kubernetes *kubernetes);

/* admitted.c: no I/O. */
int admitted_check_pod(const json_t *asked, const json_t *pod, struct error *error);
/* That admission gave it the image that was asked for, if perhaps from a mirror or by its digest. */
int admitted_check_image_names(const json_t *asked, const json_t *pod, struct error *error);
/* That it has the very images of `model`. */
int admitted_check_images(const json_t *model, const json_t *pod, struct error *error);
/* That no policy of the list but `ours` opens anything to the pod, and that ours is as it was asked. */
int admitted_check_policies(const json_t *ours, const json_t *list, const json_t *pod, struct error *error);

/* status.c: no I/O. */
enum progress {
    PROGRESS_WAITING,
    PROGRESS_HELD_UP, /* it may yet start */
    PROGRESS_LOCKED,  /* its containers are about to */
    PROGRESS_RUNNING,
    PROGRESS_CANNOT_LOCK,
    PROGRESS_FAILED,
};

/* `why` is set for what is amiss. */
enum progress status_judge(const json_t *pod, struct error *why);
/* Of a pod that ran: a failure with its cause, which is -ENOMEM for want of memory; 0 if it shows none. */
int status_explain_end(const json_t *pod, struct error *why);
struct span status_image_digest(const json_t *pod);
/* `field` is "podIP" or "hostIP". Returns whether it has any. */
bool status_add_addresses(const json_t *pod, const char *field, struct strv *out);

/* place.c: where the objects go, and what outlasts them. A negative `folder_fd` is no named sandbox. */
int place_read_mark(struct kubernetes *kubernetes, int folder_fd, struct error *error);
int place_pin(struct kubernetes *kubernetes, int folder_fd, struct error *error);
int place_make_claims(const struct kubernetes *kubernetes, struct error *error);
int place_protect_ranges(struct kubernetes *kubernetes, struct error *error);

/* start.c: returns once the sidecar has greeted on the multiplexer's channel. */
int start_pod(struct kubernetes *kubernetes, int folder_fd, struct error *error);
void start_undo(struct kubernetes *kubernetes);

/* probe.c: for a pod that runs with no lock. */
int probe_enforcement(const struct kubernetes *kubernetes, struct error *error);

/* check.c: makes nothing in the cluster. `out`, unless NULL, gets the pod as it would be admitted. */
int check_admission(const struct kubernetes *kubernetes, json_t **out, struct error *error);
void check_kubernetes(struct kubernetes *kubernetes, struct buf *out);
