/* The Kubernetes pod that a spec asks for. */
#pragma once

#include "spec/where.h"

/* A field of a sandbox or a snapshot whose files are a pod's: see backend/kubernetes/rootfs_delta.h. */
#define POD_SCOPE "scope=pod"
#define POD_HOME "/home/guest"
#define KUBERNETES_NAME_MAX_BYTES 253
/* With the pull of its image. */
#define POD_START_MAX_SECONDS 600

struct pod {
    int64_t uid, gid; /* -1 for the image's */
    uint64_t wait_ms, claim_bytes;
};

bool pod_is_wanted(const struct spec *spec);
/* Whether Kubernetes takes it as an object's name. */
bool kubernetes_name_is_valid(struct span name);
bool kubernetes_context_is_valid(struct span name);
/* Refuses what no pod can enforce. */
int pod_of_spec(const struct spec *spec, struct pod *out, struct error *error);
