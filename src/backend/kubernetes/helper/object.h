/*
 * Kubernetes objects as JSON values: the names and labels that hushbox gives them, and what to make of the objects that
 * the cluster returns. Admission may change anything in an object on its way in. No I/O.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/strv.h"

#define KUBERNETES_PREFIX "hushbox-"
#define KUBERNETES_LABEL "hushbox/sandbox"
#define KUBERNETES_ROLE_LABEL "hushbox/role"

#define PROBE_ROLE "probe"
#define PROBE_SUFFIX "-probe"           /* for the names of the probe's pod and its policy */
#define PROBE_OPENING_SUFFIX "-control" /* for the policy that opens the guest's pod to the probe */
#define PROBE_MAX_SECONDS 300

static inline const json_t *json_get2(const json_t *object, const char *first, const char *second)
{
    return json_object_get(json_object_get(object, first), second);
}

static inline const char *object_name(const json_t *object)
{
    return json_span(json_get2(object, "metadata", "name")).data;
}

int object_check_pod(const json_t *asked, const json_t *pod, struct error *error);
/* The pod must have the image that was asked for, though it may come from a mirror or be named by its digest. */
int object_check_image_names(const json_t *asked, const json_t *pod, struct error *error);
/* The pod must have exactly the images of the pod `model`. */
int object_check_images(const json_t *model, const json_t *pod, struct error *error);
/* The list must have the policy `ours` unchanged, and no other that opens anything to the pod. */
int object_check_policies(const json_t *ours, const json_t *list, const json_t *pod, struct error *error);

enum progress {
    PROGRESS_WAITING,
    PROGRESS_HELD_UP, /* the pod may yet start */
    PROGRESS_LOCKED,  /* the network is locked, and the containers are about to start */
    PROGRESS_RUNNING,
    PROGRESS_CANNOT_LOCK,
    PROGRESS_FAILED,
};

/* How far the pod has started. Sets `why` if the pod is held up or has failed. */
enum progress object_pod_progress(const json_t *pod, struct error *why);
/* For a pod that ran: the cause of its end as a failure, -ENOMEM for want of memory; 0 if the status shows no cause. */
int object_explain_pod_end(const json_t *pod, struct error *why);
struct span object_image_digest(const json_t *pod);
/* `field` is "podIP" or "hostIP". Returns whether the pod has such an address. */
bool object_add_addresses(const json_t *pod, const char *field, struct strv *out);
