#include "backend/kubernetes/helper/start.h"

#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/manifest.h"
#include "backend/kubernetes/helper/place.h"
#include "backend/kubernetes/helper_protocol.h"
#include "base/clock.h"
#include "base/fd.h"
#include "proto/helper.h"

#include <stdio.h>

#define PROBE_SETTLE_MS 6000 /* for a change of policy to take effect */

/* When to ask admission about a pod that has not appeared, since a Job tells of a refused pod only in an event. */
#define ADMISSION_MS 700
#define EVENTS_MS 3000
#define RETRY_MS 300
#define ATTACH_MAX_TRIES 5
/* The outcome of a try with the lock, where a try without the lock may succeed. */
#define CANNOT_LOCK ENOLCK
/* The outcome of a try in which the image's tag led to another image than the guest's files were saved on. */
#define TAG_MOVED ESTALE

struct policy_probe {
    const struct kubernetes *kubernetes;
    char name[sizeof(((struct kubernetes *)NULL)->name) + sizeof(PROBE_SUFFIX)];
    char opening[sizeof(((struct kubernetes *)NULL)->name) + sizeof(PROBE_OPENING_SUFFIX)];
    json_t *pod;
    bool tries_all;
    struct error reached;
};

static int await_probe_pod(struct policy_probe *probe, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + PROBE_MAX_SECONDS * 1000ULL;
    uint64_t held_up_ms = clock_now_ms() + probe->kubernetes->options.wait_ms;
    struct error why = { "it took too long" };

    for (;; poll(NULL, 0, RETRY_MS)) {
        json_decref(TAKE(probe->pod));

        int r = kubectl(probe->kubernetes, WORDS("get", "pod", probe->name, "-ojson"), NULL, &probe->pod, error);
        enum progress progress = object_pod_progress(probe->pod, &why);
        if (r < 0 || progress == PROGRESS_RUNNING)
            return r;
        if (progress == PROGRESS_FAILED || clock_is_due(progress == PROGRESS_HELD_UP ? held_up_ms : deadline_ms) ||
            helper_is_abandoned())
            return error_refuse(error, "the pod that probes it cannot start (%s); mend that", why.message);
    }
}

static int start_dial(const struct policy_probe *probe, const json_t *from, const json_t *to, struct kubectl_call *call,
                      struct error *error)
{
    const char *const *command =
        WORDS("exec", object_name(from), "-c", POD_SIDECAR, "--", probe->kubernetes->agent_path, POD_WORD, POD_DIAL);
    AUTO_STRV struct strv words = { 0 };

    while (*command)
        strv_add(&words, span_of(*command++));
    bool has_addresses = object_add_addresses(to, "podIP", &words);
    if (probe->tries_all) {
        strv_add(&words, SPAN(POD_DIAL_NODE));
        has_addresses &= object_add_addresses(from, "hostIP", &words);
    }
    /* An address that is not dialled would pass for blocked. */
    if (!has_addresses)
        return error_refuse(error, "the cluster does not tell the address of a pod or of its node; use a namespace "
                                   "that admits NET_ADMIN");
    return words.failed ? error_memory(error)
                        : kubectl_call_start(probe->kubernetes, call, (const char **)words.items, error);
}

/* Counts the pods that reach something. */
static int dial_both_ways(struct policy_probe *probe, struct error *error)
{
    const json_t *pods[] = { probe->kubernetes->seen, probe->pod };
    AUTO(kubectl_call_free) struct kubectl_call out = KUBECTL_CALL_INIT;
    AUTO(kubectl_call_free) struct kubectl_call in = KUBECTL_CALL_INIT;
    struct kubectl_call *calls[] = { &out, &in };
    int reached = 0, r = 0;

    for (size_t i = 0; i < COUNT(calls) && r == 0; i++)
        r = start_dial(probe, pods[i], pods[!i], calls[i], error);
    for (size_t i = 0; i < COUNT(calls) && r == 0; i++) {
        if ((r = kubectl_call_finish(calls[i], NULL, error)) < 0 || span_is(buf_span(&calls[i]->out), POD_BLOCKED))
            continue;
        error_format(&probe->reached, 0, "%.40s", buf_string(&calls[i]->out));
        reached++;
    }
    return r < 0 ? r : reached;
}

/* Returns whether the count of pods that reach something came to `wanted`. */
static int await_reach(struct policy_probe *probe, int wanted, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + PROBE_SETTLE_MS;
    int r;

    while ((r = dial_both_ways(probe, error)) >= 0 && r != wanted && !clock_is_due(deadline_ms))
        poll(NULL, 0, RETRY_MS);
    return r < 0 ? r : r == wanted;
}

static int check_policies(const struct kubernetes *kubernetes, struct error *error)
{
    AUTO_JSON json_t *ours = manifest_policy(kubernetes, NULL);
    AUTO_JSON json_t *list = NULL;
    int r =
        ours ? kubectl(kubernetes, WORDS("get", "networkpolicies", "-ojson"), NULL, &list, error) : error_memory(error);

    return r < 0 ? r : object_check_policies(ours, list, kubernetes->seen, error);
}

static int run_probe(struct policy_probe *probe, struct error *error)
{
    const struct kubernetes *kubernetes = probe->kubernetes;
    int r;

    if ((r = check_policies(kubernetes, error)) < 0 ||
        (r = kubectl_create(kubernetes, manifest_probe(kubernetes), error)) < 0 ||
        (r = await_probe_pod(probe, error)) < 0 || (r = await_reach(probe, 2, error)) < 0)
        return r;
    if (r == 0)
        return error_refuse(error, "two of our pods do not reach each other even where that is allowed, so a probe "
                                   "shows nothing; use a namespace that admits NET_ADMIN");
    if ((r = kubectl(kubernetes, WORDS("delete", "networkpolicy", probe->opening), NULL, NULL, error)) < 0 ||
        (r = await_reach(probe, 0, error)) < 0)
        return r;
    if (r == 0)
        return error_refuse(error,
                            "this cluster accepts a NetworkPolicy and does not enforce it; use a namespace that "
                            "admits an init container with NET_ADMIN, or a network plug-in that enforces policies");
    /* Dial again, now with the node and the services too, so that lost packets do not pass for a policy. */
    probe->tries_all = true;
    if ((r = dial_both_ways(probe, error)) != 0)
        return r < 0 ? r
                     : error_refuse(error,
                                    "in spite of it, a pod reaches %s; use a namespace that admits an init "
                                    "container with NET_ADMIN",
                                    strcmp(probe->reached.message, POD_REACHED) ? probe->reached.message : "another");
    /* If the removal fails, the probe's pod and policies go with the Job. */
    kubectl(kubernetes, WORDS("delete", "pod,networkpolicy", probe->name, "--wait=false"), NULL, NULL, NULL);
    return 0;
}

/*
 * For a pod without the network lock: shows that the cluster enforces the pod's NetworkPolicy, since many clusters
 * accept a policy and ignore it. The guest's pod and a probe's pod must first reach each other through a further
 * policy. Once that policy is removed, neither may reach the other, its node or the cluster's services.
 */
static int probe_enforcement(const struct kubernetes *kubernetes, struct error *error)
{
    struct policy_probe probe = { kubernetes };

    snprintf(probe.name, sizeof(probe.name), "%s" PROBE_SUFFIX, kubernetes->name);
    snprintf(probe.opening, sizeof(probe.opening), "%s" PROBE_OPENING_SUFFIX, kubernetes->name);

    int r = run_probe(&probe, error);
    json_decref(probe.pod);
    return r < 0
               ? error_wrap(error, r, "the pod may not lock its own network, and its NetworkPolicy cannot be relied on")
               : 0;
}

struct pod_start {
    struct kubernetes *kubernetes;
    struct kubectl_call watch, exec;
    struct poller poller;
    enum progress progress;
    bool has_policy, has_tried_early;
    unsigned failed_tries;
    uint64_t deadline_ms, look_ms, retry_ms;
    uint64_t held_up_ms; /* when the pod has been held up for too long; or 0 */
    struct error obstacle;
};

static void start_free(struct pod_start *start)
{
    kubectl_call_free(&start->watch);
    kubectl_call_free(&start->exec);
    poller_free(&start->poller);
}

static int start_watch(struct pod_start *start, struct error *error)
{
    char selector[128];

    snprintf(selector, sizeof(selector), "-l" KUBERNETES_LABEL "=%s," KUBERNETES_ROLE_LABEL "=" POD_GUEST,
             start->kubernetes->id);
    kubectl_call_free(&start->watch);
    return kubectl_call_start(start->kubernetes, &start->watch, WORDS("get", "pods", selector, "--watch", "-ojson"),
                              error);
}

static int create_job(struct pod_start *start, struct error *error)
{
    struct kubernetes *kubernetes = start->kubernetes;
    AUTO(kubectl_call_free) struct kubectl_call second = KUBECTL_CALL_INIT;
    AUTO_JSON json_t *job = manifest_job(kubernetes);
    int r;

    if (!job)
        return error_memory(error);
    /*
     * The second kubectl loads while the first runs. The kubelet waits long before it looks again for a ConfigMap that
     * it did not find.
     */
    if ((r = kubectl_call_start(kubernetes, &second, WORDS("create", "--validate=false", "-f-"), error)) < 0)
        return r;
    r = kubectl(kubernetes, WORDS("create", "--validate=false", "-ojson", "-f-"), job, &kubernetes->job, error);
    kubernetes->may_exist = r != -EPERM && r != -ENOENT && r != -ETIMEDOUT;
    if (r < 0)
        return r == -EPERM && kubernetes->is_locked ? -CANNOT_LOCK : r;

    AUTO_JSON json_t *agent = manifest_agent(kubernetes, kubernetes->job);
    if ((r = agent ? kubectl_call_finish(&second, agent, error) : error_memory(error)) < 0)
        return r;
    return start_watch(start, error);
}

static void note_obstacle(struct pod_start *start, const struct error *obstacle)
{
    if (strcmp(obstacle->message, start->obstacle.message) != 0)
        helper_tell(KUBERNETES_NOTICE, "the pod is held up: %s", obstacle->message);
    start->obstacle = *obstacle;
    if (!start->held_up_ms)
        start->held_up_ms = clock_now_ms() + start->kubernetes->options.wait_ms;
}

/* What keeps a pod's volumes or its network from being set up shows only in events. */
static void read_events(struct pod_start *start)
{
    const struct kubernetes *kubernetes = start->kubernetes;
    AUTO_JSON json_t *list = NULL;
    const json_t *event, *latest = NULL;
    char selector[KUBERNETES_NAME_MAX_BYTES + 64];
    struct error obstacle;
    size_t index;

    snprintf(selector, sizeof(selector), "--field-selector=involvedObject.name=%s",
             kubernetes->seen ? object_name(kubernetes->seen) : kubernetes->name);
    kubectl(kubernetes, WORDS("get", "events", selector, "-ojson"), NULL, &list, NULL);
    json_array_foreach (json_object_get(list, "items"), index, event)
        if (strcmp(json_text(event, "lastTimestamp").data, json_text(latest, "lastTimestamp").data) >= 0)
            latest = event;
    error_format(&obstacle, 0, "%.100s: %.500s", json_text(latest, "reason").data, json_text(latest, "message").data);
    /* The agent's ConfigMap is made just after the Job, so a busy kubelet may miss it once. */
    if (span_is(json_text(latest, "type"), "Warning") && !span_is(json_text(latest, "reason"), "FailedScheduling") &&
        !span_contains(json_text(latest, "message"), SPAN("volume \"agent\"")))
        note_obstacle(start, &obstacle);
    else if (latest)
        start->held_up_ms = 0;
}

static int look_for_obstacles(struct pod_start *start, struct error *error)
{
    int r = start->kubernetes->seen ? 0 : kubectl_ask_admission(start->kubernetes, NULL, error);

    if (r == -EPERM && start->kubernetes->is_locked)
        return -CANNOT_LOCK;
    if (r == 0 && start->progress == PROGRESS_WAITING)
        read_events(start);
    start->look_ms = clock_now_ms() + EVENTS_MS;
    return r;
}

/* When the pod first shows: checks its images, and gives it its NetworkPolicy. */
static int confine_pod(struct pod_start *start, struct error *error)
{
    struct kubernetes *kubernetes = start->kubernetes;
    AUTO_JSON json_t *model = NULL;
    int r;

    start->has_policy = true;
    start->look_ms = clock_now_ms() + EVENTS_MS;
    /* Admission may point an image at a mirror. But whoever can make pods here can also make one that names our Job. */
    if (object_check_images(kubernetes->asked, kubernetes->seen, NULL) < 0 &&
        ((r = kubectl_ask_admission(kubernetes, &model, error)) < 0 ||
         (r = object_check_images(model, kubernetes->seen, error)) < 0 ||
         (r = object_check_image_names(kubernetes->asked, kubernetes->seen, error)) < 0))
        return r;
    return kubectl_create(kubernetes, manifest_policy(kubernetes, kubernetes->seen), error);
}

/* A node may report any of an image's digests, so only an image that was named by a tag is checked. */
static bool has_tag_moved(const struct kubernetes *kubernetes)
{
    struct span digest = object_image_digest(kubernetes->seen);

    return kubernetes->digest[0] && !strchr(kubernetes->image, '@') && digest_is_valid(digest) &&
           !span_is(digest, kubernetes->digest);
}

static int take_pod(struct pod_start *start, json_t *pod, struct error *error)
{
    struct kubernetes *kubernetes = start->kubernetes;
    const json_t *owner = json_array_get(json_get2(pod, "metadata", "ownerReferences"), 0);
    enum progress before = start->progress;
    struct error why;
    int r;

    /* Anyone can give a pod hushbox's labels, so accept only the pod that the Job owns. */
    if (!json_equal(json_object_get(owner, "uid"), json_get2(kubernetes->job, "metadata", "uid")) ||
        !kubernetes_name_is_valid(span_of(object_name(pod))) ||
        (kubernetes->seen &&
         !json_equal(json_get2(pod, "metadata", "uid"), json_get2(kubernetes->seen, "metadata", "uid"))))
        return 0;
    /* Check at every change, since a pod that exists can still be given other images and ephemeral containers. */
    if ((r = object_check_pod(kubernetes->asked, pod, error)) < 0 ||
        (kubernetes->seen && (r = object_check_images(kubernetes->seen, pod, error)) < 0))
        return r;
    json_decref(kubernetes->seen);
    kubernetes->seen = json_incref(pod);
    if (has_tag_moved(kubernetes))
        return error_report(error, -TAG_MOVED, "%s is another image now", kubernetes->image);
    start->progress = object_pod_progress(pod, &why);
    if (start->progress == PROGRESS_CANNOT_LOCK)
        return error_report(error, -CANNOT_LOCK, "%s", why.message);
    if (start->progress == PROGRESS_FAILED)
        return error_refuse(error, "the pod cannot start (%s); %s", why.message,
                            span_contains(span_of(why.message), SPAN("Image"))
                                ? "check the image's name, and that the cluster can pull it"
                                : "check the options, and the cluster's nodes");
    if (start->progress == PROGRESS_HELD_UP)
        note_obstacle(start, &why);
    else if (start->progress != before)
        start->held_up_ms = 0;
    return start->has_policy ? 0 : confine_pod(start, error);
}

static int hear_watch(struct pod_start *start, struct error *error)
{
    struct kubectl_call *watch = &start->watch;
    int has_ended = kubectl_call_read(watch, error), r = MIN(has_ended, 0);

    while (r == 0) {
        json_error_t end;
        AUTO_JSON json_t *pod = json_loadb(buf_string(&watch->out), buf_len(&watch->out), JSON_DISABLE_EOF_CHECK, &end);

        if (!pod)
            break;
        buf_consume(&watch->out, (size_t)end.position);
        r = take_pod(start, pod, error);
    }
    if (r < 0 || !has_ended)
        return r;
    /* A server may end a watch at any time. */
    if ((r = kubectl_call_finish(watch, NULL, error)) < 0)
        return r;
    poll(NULL, 0, RETRY_MS);
    return start_watch(start, error);
}

/* The kubelet takes up to a second to report containers that run, so one try is made before that report. */
static int attach(struct pod_start *start, struct error *error)
{
    struct kubernetes *kubernetes = start->kubernetes;
    bool is_early = start->progress == PROGRESS_LOCKED && !start->has_tried_early;
    int r;

    if (start->exec.process.pid || (start->progress != PROGRESS_RUNNING && !is_early) ||
        (start->retry_ms && !clock_is_due(start->retry_ms)))
        return 0;
    if (!kubernetes->is_locked && !start->failed_tries && (r = probe_enforcement(kubernetes, error)) < 0)
        return r;
    start->has_tried_early = true;
    start->retry_ms = 0;
    return kubectl_call_start(kubernetes, &start->exec,
                              WORDS("exec", "-i", object_name(kubernetes->seen), "-c", POD_SIDECAR, "--",
                                    kubernetes->agent_path, POD_WORD, POD_ATTACH,
                                    kubernetes->workspace[0] ? kubernetes->copy_path : NULL),
                              error);
}

/* Returns 1 once the sidecar has greeted. */
static int hear_exec(struct pod_start *start, struct error *error)
{
    struct kubernetes *kubernetes = start->kubernetes;
    struct kubectl_call *exec = &start->exec;
    struct span version, rest;
    int r = exec->process.pid ? kubectl_call_read(exec, error) : 0;

    if (r == 0 && exec->fd >= 0 && remote_find_greeting(buf_span(&exec->out), &version, &rest)) {
        kubernetes->exec = exec->process;
        exec->process.pid = 0;
        kubernetes->multiplexer.complaint_fd = fd_take(&exec->error_fd);
        r = channel_init(&kubernetes->multiplexer.channel, fd_take(&exec->fd), CHANNEL_CHUNK_BYTES);
        buf_add(&kubernetes->multiplexer.channel.in, rest);
        return r < 0 ? error_set(error, r, "open the channel") : 1;
    }
    if (r <= 0)
        return r;
    if ((r = kubectl_call_finish(exec, NULL, error)) == 0)
        r = error_refuse(error, "the agent in the pod did not answer; check that 'kubectl exec' works in this cluster");
    kubectl_call_free(exec);
    start->retry_ms = clock_now_ms() + RETRY_MS;
    return r == -EPERM || ++start->failed_tries == ATTACH_MAX_TRIES ? r : 0;
}

static int turn(struct pod_start *start, struct error *error)
{
    struct poller *poller = &start->poller;
    uint64_t wake_ms = clock_earlier(clock_earlier(start->deadline_ms, start->held_up_ms), start->look_ms);
    int r;

    poller_begin(poller);
    poller_add(poller, start->watch.fd, POLLIN);
    poller_add(poller, start->watch.error_fd, POLLIN);
    poller_add(poller, start->exec.fd, POLLIN);
    poller_add(poller, start->exec.error_fd, POLLIN);
    poller_add(poller, PROCESS_CONTROL_FD, POLLRDHUP);
    if (start->retry_ms && !clock_is_due(start->retry_ms))
        wake_ms = clock_earlier(wake_ms, start->retry_ms);
    if ((r = poller_wait(poller, wake_ms)) < 0 || helper_is_abandoned())
        return error_set(error, r < 0 ? r : -ECANCELED, "wait for the pod");
    if ((r = hear_watch(start, error)) < 0 || (r = hear_exec(start, error)) != 0 || (r = attach(start, error)) < 0)
        return r;
    if (clock_is_due(start->held_up_ms))
        return error_refuse(error, "the pod cannot start (%s); %s, or wait longer for it with --kube-wait",
                            start->obstacle.message,
                            strstr(start->obstacle.message, "PersistentVolumeClaim")
                                ? "-v, --home and a named sandbox's workspace are volume claims, so give the cluster a "
                                  "default StorageClass or a PersistentVolume"
                                : "mend that");
    if (clock_is_due(start->deadline_ms))
        return error_refuse(error,
                            "the pod did not start in %d minutes; look at the cluster's nodes, or use a smaller image",
                            POD_START_MAX_SECONDS / 60);
    return clock_is_due(start->look_ms) ? look_for_obstacles(start, error) : 0;
}

static int try_start(struct kubernetes *kubernetes, bool is_locked, bool learns, struct error *error)
{
    AUTO(start_free) struct pod_start start = { kubernetes, KUBECTL_CALL_INIT, KUBECTL_CALL_INIT };
    int r;

    start.deadline_ms = clock_now_ms() + POD_START_MAX_SECONDS * 1000ULL;
    if ((r = manifest_prepare(kubernetes, is_locked, error)) < 0 || (r = create_job(&start, error)) < 0)
        return r;
    if (learns && ((r = place_pin(kubernetes, -1, error)) < 0 || (r = place_protect_ranges(kubernetes, error)) < 0))
        return r;
    start.look_ms = clock_now_ms() + ADMISSION_MS;
    while ((r = turn(&start, error)) == 0)
        continue;
    return MIN(r, 0);
}

static int start_either_way(struct kubernetes *kubernetes, bool learns, struct error *error)
{
    int r = try_start(kubernetes, true, learns, error);

    if (r != -CANNOT_LOCK)
        return r;
    learns &= kubernetes->job == NULL;
    start_undo(kubernetes);
    return try_start(kubernetes, false, learns, error);
}

/* Saved changes fit only the image that they were made on. A registry still has that image under its digest. */
static int start_by_digest(struct kubernetes *kubernetes, struct error *error)
{
    AUTO_BUF struct buf pinned = { 0 };
    struct reference tagged, reference;
    int r = reference_parse(span_of(kubernetes->image), &tagged, error);

    if (r < 0)
        return r;
    buf_printf(&pinned, "%s/%s@%s", tagged.registry, tagged.repository, kubernetes->digest);
    if ((r = reference_parse(buf_span(&pinned), &reference, error)) < 0)
        return r;
    start_undo(kubernetes);
    memcpy(kubernetes->image, reference.text, sizeof(kubernetes->image));
    r = start_either_way(kubernetes, false, error);
    if (r < 0 && kubernetes->seen && object_pod_progress(kubernetes->seen, &(struct error){ "" }) == PROGRESS_FAILED &&
        !object_image_digest(kubernetes->seen).len)
        return error_refuse(error,
                            "%s is no longer the image on which the files were saved, and the cluster cannot get that "
                            "one, %s; push or load it again under that name, or make a new sandbox",
                            tagged.text, kubernetes->digest);
    return r;
}

int start_pod(struct kubernetes *kubernetes, int folder_fd, struct error *error)
{
    /* Unless the manifests or the store depend on the context and the ranges, learn both while the pod starts. */
    bool learns_first = spec_is_on(&kubernetes->spec, OPTION_KUBE_DIRECT);
    int r;

    if (((folder_fd >= 0 || learns_first) && (r = place_pin(kubernetes, folder_fd, error)) < 0) ||
        (learns_first && (r = place_protect_ranges(kubernetes, error)) < 0) ||
        (r = place_make_claims(kubernetes, error)) < 0)
        return r;
    r = start_either_way(kubernetes, !learns_first, error);
    return r == -TAG_MOVED ? start_by_digest(kubernetes, error) : r;
}

void start_undo(struct kubernetes *kubernetes)
{
    process_kill_group(&kubernetes->exec);
    /* If the removal fails, the pod ends by itself, and the Job's own limits remove the objects. */
    if (kubernetes->may_exist)
        kubectl(kubernetes, WORDS("delete", "job", kubernetes->name, "--wait=false"), NULL, NULL, NULL);
    kubernetes->may_exist = false;
    json_decref(TAKE(kubernetes->job));
    json_decref(TAKE(kubernetes->seen));
}
