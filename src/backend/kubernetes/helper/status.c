#include "backend/kubernetes/helper/status.h"

#include "backend/kubernetes/protocol.h"
#include "spec/reference.h"

#include <stdio.h>

#define PASSING_REASONS "ContainerCreating PodInitializing"

static const json_t *find_container(const json_t *pod, const char *name)
{
    const char *list = strcmp(name, POD_LOCK) == 0 ? "initContainerStatuses" : "containerStatuses";
    const json_t *status;
    size_t index;

    json_array_foreach (json_get2(pod, "status", list), index, status)
        if (span_is(json_text(status, "name"), name))
            return status;
    return NULL;
}

static const json_t *state_of(const json_t *pod, const char *container, const char *state)
{
    return json_get2(find_container(pod, container), "state", state);
}

static void quote(const json_t *state, struct error *out)
{
    struct span message = span_head(span_trim(json_text(state, "message")), 500);

    error_format(out, 0, "%.100s%s%.*s", json_text(state, "reason").data, message.len ? ": " : "", SPAN_ARG(message));
}

static bool is_condition(const json_t *condition, const char *type, const char *status)
{
    return span_is(json_text(condition, "type"), type) && span_is(json_text(condition, "status"), status);
}

/* The reason for an end that came from outside. */
static bool find_disruption(const json_t *pod, struct error *why)
{
    const json_t *status = json_object_get(pod, "status"), *condition;
    size_t index;

    json_array_foreach (json_object_get(status, "conditions"), index, condition)
        if (is_condition(condition, "DisruptionTarget", "True") && !json_text(status, "reason").len)
            status = condition;
    if (json_text(status, "reason").len)
        quote(status, why);
    else if (json_get2(pod, "metadata", "deletionTimestamp"))
        error_format(why, 0, "it was deleted");
    else
        return false;
    return true;
}

static enum progress judge_container(const json_t *pod, const char *name, struct error *why)
{
    const json_t *waiting = state_of(pod, name, "waiting"), *ended = state_of(pod, name, "terminated");
    json_int_t code = json_integer_value(json_object_get(ended, "exitCode"));

    if (json_text(waiting, "reason").len && !span_among(json_text(waiting, "reason"), PASSING_REASONS)) {
        quote(waiting, why);
        return PROGRESS_FAILED;
    }
    if (!ended)
        return state_of(pod, name, "running") ? PROGRESS_RUNNING : PROGRESS_WAITING;
    quote(ended, why);
    if (strcmp(name, POD_LOCK) != 0)
        return PROGRESS_FAILED;
    return code == 0 ? PROGRESS_LOCKED : code == POD_CANNOT_LOCK ? PROGRESS_CANNOT_LOCK : PROGRESS_FAILED;
}

enum progress status_judge(const json_t *pod, struct error *why)
{
    enum progress lock = judge_container(pod, POD_LOCK, why), least = PROGRESS_RUNNING;
    const json_t *item;
    size_t index;

    if (lock > PROGRESS_RUNNING || find_disruption(pod, why))
        return lock > PROGRESS_RUNNING ? lock : PROGRESS_FAILED;
    json_array_foreach (json_get2(pod, "status", "conditions"), index, item) {
        if (is_condition(item, "PodScheduled", "False")) {
            quote(item, why);
            return PROGRESS_HELD_UP;
        }
    }
    json_array_foreach (json_get2(pod, "spec", "containers"), index, item) {
        enum progress progress = judge_container(pod, json_text(item, "name").data, why);

        if (progress == PROGRESS_FAILED)
            return progress;
        least = MIN(least, progress);
    }
    if (json_get2(pod, "spec", "initContainers"))
        return lock == PROGRESS_LOCKED ? MAX(least, lock) : PROGRESS_WAITING;
    return index ? least : PROGRESS_WAITING;
}

int status_explain_end(const json_t *pod, struct error *why)
{
    static const char *const containers[] = { POD_GUEST, POD_SIDECAR };
    struct error cause;

    if (find_disruption(pod, &cause))
        return error_report(why, -ENOTCONN, "the cluster ended the pod (%s); start the sandbox again", cause.message);
    for (size_t i = 0; i < COUNT(containers); i++) {
        const json_t *ended = state_of(pod, containers[i], "terminated");

        if (json_integer_value(json_object_get(ended, "exitCode")) == 0)
            continue;
        /* The guest can write its container's message. */
        if (i == 0)
            error_format(&cause, 0, "%.100s", json_text(ended, "reason").data);
        else
            quote(ended, &cause);
        return error_report(why, i == 0 && span_is(json_text(ended, "reason"), "OOMKilled") ? -ENOMEM : -ENOTCONN,
                            "the pod's %s container ended with status %d (%s); start the sandbox again", containers[i],
                            (int)json_integer_value(json_object_get(ended, "exitCode")), cause.message);
    }
    return 0;
}

struct span status_image_digest(const json_t *pod)
{
    const json_t *lock = find_container(pod, POD_LOCK);
    struct span id = json_text(lock ? lock : find_container(pod, POD_GUEST), "imageID");

    return span_skip(id, id.len - MIN(id.len, DIGEST_BYTES));
}

bool status_add_addresses(const json_t *pod, const char *field, struct strv *out)
{
    const json_t *status = json_object_get(pod, "status"), *entry;
    char plural[16];
    size_t index;

    snprintf(plural, sizeof(plural), "%ss", field);
    json_array_foreach (json_object_get(status, plural), index, entry)
        strv_add(out, json_text(entry, "ip"));
    /* Before Kubernetes 1.29 there is no hostIPs. */
    if (index == 0 && json_text(status, field).len)
        strv_add(out, json_text(status, field));
    return index || json_text(status, field).len;
}
