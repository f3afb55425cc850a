/*
 * Starts the pod, with the network lock if the cluster admits that, and attaches to the sidecar. Until then only the
 * agent runs in the pod, so whatever needs to be in place is made and checked while the kubelet works.
 */
#pragma once

#include "backend/kubernetes/helper/state.h"

/* Returns once the sidecar has greeted on the multiplexer's channel. */
int start_pod(struct kubernetes *kubernetes, int folder_fd, struct error *error);
/* Removes the objects of the last try. */
void start_undo(struct kubernetes *kubernetes);
