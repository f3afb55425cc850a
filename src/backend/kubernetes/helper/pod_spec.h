/* What a pod is asked to be: its containers, their rights and limits, and its volumes. */
#pragma once

#include "backend/kubernetes/helper/state.h"
#include "policy/blocks.h"

/* Each returns a new value, or NULL. */
json_t *pod_spec_of_guest(const struct kubernetes *kubernetes, const struct blocks *direct);
json_t *pod_spec_of_probe(const struct kubernetes *kubernetes);
/* In the form in which the cluster gives a quantity back, so that the two compare equal. */
json_t *quantity_of_bytes(uint64_t bytes);
