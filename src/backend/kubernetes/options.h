/* What a spec asks of its pod. */
#pragma once

#include "spec/spec.h"

#define POD_HOME "/home/guest"
#define KUBERNETES_NAME_MAX_BYTES 253
/* The longest that a pod may take to start, including the pull of its image. */
#define POD_START_MAX_SECONDS 600

struct kubernetes_options {
    int64_t uid, gid; /* -1 for the image's */
    uint64_t wait_ms, claim_bytes;
};

/* Whether Kubernetes takes `name` as an object's name. */
bool kubernetes_name_is_valid(struct span name);
bool kubernetes_context_is_valid(struct span name);
int kubernetes_check_option(enum option_id id, struct span value, struct error *error);
/* Refuses what no pod can enforce. */
int kubernetes_read_options(const struct spec *spec, struct kubernetes_options *out, struct error *error);
