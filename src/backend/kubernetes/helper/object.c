#include "backend/kubernetes/helper/object.h"

#include "backend/kubernetes/protocol.h"
#include "base/path.h"
#include "spec/reference.h"

#include <stdio.h>

/* Keys that admission may change, to name a mirror or to size the pod. */
#define FREE_KEYS "image imagePullPolicy requests"
/* Keys to whose value nothing may be added. Lists are held to their length anyway. */
#define EXACT_KEYS "capabilities"
/* Keys that weaken the pod, unless they were asked for or are false. */
#define WEAKENING_KEYS \
    "hostNetwork hostPID hostIPC runtimeClassName initContainers ephemeralContainers args lifecycle ports " \
    "volumeDevices mountPropagation envFrom livenessProbe readinessProbe startupProbe restartPolicy subPath " \
    "subPathExpr supplementalGroups resourceClaims"
/* Multus gives a pod further interfaces by this annotation, to which no policy applies. */
#define NETWORKS_ANNOTATION "k8s.v1.cni.cncf.io/networks"

#define PASSING_REASONS "ContainerCreating PodInitializing"

static bool has_secret(const json_t *variables)
{
    const json_t *variable;
    size_t index;

    json_array_foreach (variables, index, variable)
        if (json_get2(variable, "valueFrom", "secretKeyRef"))
            return true;
    return false;
}

static bool is_weakening(const char *key, const json_t *value)
{
    if (strcmp(key, "env") == 0)
        return has_secret(value);
    if (span_among(span_of(key), "runAsUser runAsGroup"))
        return json_integer_value(value) == 0;
    if (strcmp(key, "seLinuxOptions") == 0)
        return json_object_size(value) > (json_object_get(value, "level") != NULL);
    if (strcmp(key, "procMount") == 0)
        return !span_is(json_span(value), "Default");
    if (strcmp(key, "appArmorProfile") == 0)
        return span_is(json_text(value, "type"), "Unconfined");
    return span_among(span_of(key), WEAKENING_KEYS) && !json_is_false(value);
}

/* Whether `got` has all of `asked`, and no weakening key. Recurses only into `asked`; `path` ends at the mismatch. */
static bool holds(const json_t *asked, const json_t *got, struct buf *path)
{
    size_t path_len = buf_len(path), index;
    const json_t *value;
    const char *key;

    if (!json_is_object(asked) && !json_is_array(asked))
        return json_equal(asked, got);
    bool is_limits = span_ends(buf_span(path), ".limits");
    if (!got)
        return is_limits && json_object_size(asked) == 0;
    if (json_array_size(asked) != json_array_size(got) || json_typeof(asked) != json_typeof(got))
        return false;
    json_array_foreach (asked, index, value) {
        buf_printf(path, "[%zu]", index);
        if (!holds(value, json_array_get(got, index), path))
            return false;
        buf_truncate(path, path_len);
    }
    json_object_foreach ((json_t *)asked, key, value) {
        const json_t *found = json_object_get(got, key);

        buf_printf(path, ".%s", key);
        if (span_among(span_of(key), EXACT_KEYS) ? !json_equal(value, found)
                                                 : !span_among(span_of(key), FREE_KEYS) && !holds(value, found, path))
            return false;
        buf_truncate(path, path_len);
    }
    json_object_foreach ((json_t *)got, key, value) {
        /* A limit such as vendor.example/gpu gives a device. */
        if (!json_object_get(asked, key) && (is_weakening(key, value) || (is_limits && strchr(key, '/')))) {
            buf_printf(path, ".%s", key);
            return false;
        }
    }
    return true;
}

int object_check_pod(const json_t *asked, const json_t *pod, struct error *error)
{
    struct span wanted = json_span(json_get2(asked, "spec", "runtimeClassName"));
    struct span class = json_span(json_get2(pod, "spec", "runtimeClassName"));
    AUTO_BUF struct buf path = { 0 };

    if (!span_equal(wanted, class))
        return error_refuse(error,
                            "the cluster gave the pod the RuntimeClass '%.100s' and not '%.100s', so nothing was run; "
                            "if you accept that one, name it with --runtime-class",
                            class.len ? class.data : "default", wanted.len ? wanted.data : "default");
    if (!holds(json_object_get(asked, "spec"), json_object_get(pod, "spec"), &path))
        return error_refuse(error,
                            "the cluster changed the pod's spec%.200s, so nothing was run; have its operator exempt "
                            "pods with the label " KUBERNETES_LABEL ", or use another --kube-namespace",
                            buf_string(&path));
    return 0;
}

static const char *const container_lists[] = { "initContainers", "containers" };

static bool names_same_image(struct span asked_text, struct span got_text)
{
    struct reference asked, got;

    if (reference_parse(asked_text, &asked, NULL) < 0 || reference_parse(got_text, &got, NULL) < 0)
        return span_equal(asked_text, got_text);
    if (asked.digest[0])
        return strcmp(asked.digest, got.digest) == 0;
    return strcmp(path_base(asked.repository), path_base(got.repository)) == 0 &&
           (got.digest[0] || strcmp(asked.tag, got.tag) == 0);
}

int object_check_image_names(const json_t *asked, const json_t *pod, struct error *error)
{
    struct span wanted = json_text(json_array_get(json_get2(asked, "spec", "containers"), 0), "image");
    const json_t *container;
    size_t index;

    for (size_t i = 0; i < COUNT(container_lists); i++)
        json_array_foreach (json_get2(pod, "spec", container_lists[i]), index, container)
            if (!names_same_image(wanted, json_text(container, "image")))
                return error_refuse(error,
                                    "the cluster gave the pod the image '%.300s' and not '%.300s', so nothing was run; "
                                    "if you accept that one, name it with --image",
                                    json_text(container, "image").data, wanted.data);
    return 0;
}

int object_check_images(const json_t *model, const json_t *pod, struct error *error)
{
    const json_t *container;
    size_t index;

    for (size_t i = 0; i < COUNT(container_lists); i++)
        json_array_foreach (json_get2(pod, "spec", container_lists[i]), index, container)
            if (!span_equal(json_text(container, "image"),
                            json_text(json_array_get(json_get2(model, "spec", container_lists[i]), index), "image")))
                return error_refuse(error, "the pod has another image than the cluster would give it, so nothing was "
                                           "run; use a --kube-namespace in which only you make pods");
    return 0;
}

/* An operator that is not understood counts as selecting the pod. */
static bool meets(const json_t *requirement, const json_t *labels)
{
    const json_t *label = json_object_get(labels, json_text(requirement, "key").data), *value;
    struct span relation = json_text(requirement, "operator");
    bool is_listed = false;
    size_t index;

    json_array_foreach (json_object_get(requirement, "values"), index, value)
        is_listed |= json_equal(value, label);
    return span_is(relation, "In")             ? is_listed
           : span_is(relation, "NotIn")        ? !is_listed
           : span_is(relation, "Exists")       ? label != NULL
           : span_is(relation, "DoesNotExist") ? !label
                                               : true;
}

static bool selects(const json_t *selector, const json_t *labels)
{
    const json_t *value;
    const char *key;
    size_t index;

    json_object_foreach (json_object_get(selector, "matchLabels"), key, value)
        if (!json_equal(value, json_object_get(labels, key)))
            return false;
    json_array_foreach (json_object_get(selector, "matchExpressions"), index, value)
        if (!meets(value, labels))
            return false;
    return true;
}

int object_check_policies(const json_t *ours, const json_t *list, const json_t *pod, struct error *error)
{
    const json_t *policy;
    bool has_ours = false;
    size_t index;

    if (json_object_get(json_get2(pod, "metadata", "annotations"), NETWORKS_ANNOTATION))
        return error_refuse(error, "the cluster gave the pod further networks; use another --kube-namespace");
    json_array_foreach (json_object_get(list, "items"), index, policy) {
        const json_t *spec = json_object_get(policy, "spec");

        if (!selects(json_object_get(spec, "podSelector"), json_get2(pod, "metadata", "labels")))
            continue;
        if (json_equal(spec, json_object_get(ours, "spec")))
            has_ours = true;
        else if (json_array_size(json_object_get(spec, "ingress")) || json_array_size(json_object_get(spec, "egress")))
            return error_refuse(error,
                                "the NetworkPolicy %.260s would open the pod, as policies add up; have it leave out "
                                "pods with the label " KUBERNETES_LABEL ", or use another --kube-namespace",
                                object_name(policy));
    }
    return has_ours ? 0
                    : error_refuse(error, "the cluster changed the pod's NetworkPolicy; use another --kube-namespace");
}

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

/* Whether the cluster has evicted, preempted or deleted the pod. */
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

enum progress object_pod_progress(const json_t *pod, struct error *why)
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

int object_explain_pod_end(const json_t *pod, struct error *why)
{
    static const char *const containers[] = { POD_GUEST, POD_SIDECAR };
    struct error cause;

    if (find_disruption(pod, &cause))
        return error_report(why, -ENOTCONN, "the cluster ended the pod (%s); start the sandbox again", cause.message);
    for (size_t i = 0; i < COUNT(containers); i++) {
        const json_t *ended = state_of(pod, containers[i], "terminated");

        if (json_integer_value(json_object_get(ended, "exitCode")) == 0)
            continue;
        /* The guest can write its container's message, so only the reason is quoted for that container. */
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

struct span object_image_digest(const json_t *pod)
{
    const json_t *lock = find_container(pod, POD_LOCK);
    struct span id = json_text(lock ? lock : find_container(pod, POD_GUEST), "imageID");

    return span_skip(id, id.len - MIN(id.len, DIGEST_BYTES));
}

bool object_add_addresses(const json_t *pod, const char *field, struct strv *out)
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
