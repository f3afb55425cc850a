/* The Kubernetes objects that hushbox creates. They are built as JSON values, so no text can change their shape. */
#pragma once

#include "backend/kubernetes/helper/state.h"

/* Begins a try to start the pod, with new names. */
int manifest_prepare(struct kubernetes *kubernetes, bool is_locked, struct error *error);
/* Each returns a new value, or NULL. An `owner` may be NULL. */
json_t *manifest_job(const struct kubernetes *kubernetes);
json_t *manifest_agent(const struct kubernetes *kubernetes, const json_t *owner);
json_t *manifest_policy(const struct kubernetes *kubernetes, const json_t *owner);
json_t *manifest_claim(const struct kubernetes *kubernetes, const char *name);
/* The probe's pod, and two policies that open that pod and the guest's to each other. */
json_t *manifest_probe(const struct kubernetes *kubernetes);
