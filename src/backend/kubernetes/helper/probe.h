/*
 * For a pod without the network lock: shows that the cluster enforces the pod's NetworkPolicy, since many clusters
 * accept a policy and ignore it. The guest's pod and a probe's pod must first reach each other through a further
 * policy. Once that policy is removed, neither may reach the other, its node or the cluster's services.
 */
#pragma once

#include "backend/kubernetes/helper/state.h"

int probe_enforcement(const struct kubernetes *kubernetes, struct error *error);
