/* Whether the cluster has what was asked for. Admission may change anything on its way in. No I/O. */
#pragma once

#include "backend/kubernetes/helper/object.h"
#include "base/error.h"

int admitted_check_pod(const json_t *asked, const json_t *pod, struct error *error);
/* The pod must have the image that was asked for, if perhaps from a mirror or by its digest. */
int admitted_check_image_names(const json_t *asked, const json_t *pod, struct error *error);
/* The pod must have the very images of the pod `model`. */
int admitted_check_images(const json_t *model, const json_t *pod, struct error *error);
/* The list must have the policy `ours` unchanged, and no other that opens anything to the pod. */
int admitted_check_policies(const json_t *ours, const json_t *list, const json_t *pod, struct error *error);
