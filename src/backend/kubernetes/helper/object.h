/* Kubernetes objects as JSON values, and the names and labels that hushbox gives them. */
#pragma once

#include "base/json.h"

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

/* json_put() and json_push() take over `value`. If anything fails, the container becomes NULL. */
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
