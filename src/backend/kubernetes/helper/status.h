/* Reads a pod's status. No I/O. */
#pragma once

#include "backend/kubernetes/helper/object.h"
#include "base/error.h"
#include "base/strv.h"

enum progress {
    PROGRESS_WAITING,
    PROGRESS_HELD_UP, /* the pod may yet start */
    PROGRESS_LOCKED,  /* its network is locked, and its containers are about to start */
    PROGRESS_RUNNING,
    PROGRESS_CANNOT_LOCK,
    PROGRESS_FAILED,
};

/* Sets `why` if something is amiss. */
enum progress status_judge(const json_t *pod, struct error *why);
/* For a pod that ran: the cause of its end as a failure, -ENOMEM for want of memory; 0 if the status shows no cause. */
int status_explain_end(const json_t *pod, struct error *why);
struct span status_image_digest(const json_t *pod);
/* `field` is "podIP" or "hostIP". Returns whether the pod has such an address. */
bool status_add_addresses(const json_t *pod, const char *field, struct strv *out);
