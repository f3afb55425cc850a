#include "backend/kubernetes/helper/start.h"

#include "backend/kubernetes/helper/admitted.h"
#include "backend/kubernetes/helper/check.h"
#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/manifest.h"
#include "backend/kubernetes/helper/place.h"
#include "backend/kubernetes/helper/probe.h"
#include "backend/kubernetes/helper/status.h"
#include "backend/kubernetes/helper_protocol.h"
#include "base/clock.h"
#include "base/fd.h"
#include "proto/helper.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

/* A Job tells of a refused pod only in an event. */
#define ADMISSION_MS 700
#define EVENTS_MS 3000
#define RETRY_MS 300
#define ATTACH_MAX_TRIES 5
/* The outcome of a try with the lock, where a try without the lock may succeed. */
#define ENOLOCK ENOLCK
/* The outcome of a try in which the image's tag led to another image than the guest's files were saved on. */
#define EMOVED ESTALE

struct pod_start {
    struct kubernetes *kubernetes;
    struct kubectl_call watch, exec;
    struct poller poller;
    enum progress progress;
    bool is_guarded, has_tried_early;
    unsigned failed_tries;
    uint64_t deadline_ms, look_ms, retry_ms;
    uint64_t held_up_ms; /* when the pod has been held up for too long; or 0 */
    struct error obstacle;
};

static void start_free(struct pod_start *start)
{
    call_free(&start->watch);
    call_free(&start->exec);
    poller_free(&start->poller);
}

static int start_watch(struct pod_start *start, struct error *error)
{
    char selector[128];

    snprintf(selector, sizeof(selector), "-l" KUBERNETES_LABEL "=%s," KUBERNETES_ROLE_LABEL "=" POD_GUEST,
             start->kubernetes->id);
    call_free(&start->watch);
    return call_start(start->kubernetes, &start->watch, WORDS("get", "pods", selector, "--watch", "-ojson"), error);
}

static int create(struct pod_start *start, struct error *error)
{
    struct kubernetes *kubernetes = start->kubernetes;
    AUTO_CALL struct kubectl_call second = CALL_INIT;
    AUTO_JSON json_t *job = manifest_job(kubernetes);
    int r;

    if (!job)
        return error_memory(error);
    /*
     * The second kubectl loads while the first runs. The kubelet waits long before it looks again for a ConfigMap that
     * it did not find.
     */
    if ((r = call_start(kubernetes, &second, WORDS("create", "--validate=false", "-f-"), error)) < 0)
        return r;
    r = kubectl(kubernetes, WORDS("create", "--validate=false", "-ojson", "-f-"), job, &kubernetes->job, error);
    kubernetes->may_exist = r != -EPERM && r != -ENOENT && r != -ETIMEDOUT;
    if (r < 0)
        return r == -EPERM && kubernetes->is_locked ? -ENOLOCK : r;

    AUTO_JSON json_t *agent = manifest_agent(kubernetes, kubernetes->job);
    if ((r = agent ? call_finish(&second, agent, error) : error_memory(error)) < 0)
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
    int r = start->kubernetes->seen ? 0 : check_admission(start->kubernetes, NULL, error);

    if (r == -EPERM && start->kubernetes->is_locked)
        return -ENOLOCK;
    if (r == 0 && start->progress == PROGRESS_WAITING)
        read_events(start);
    start->look_ms = clock_now_ms() + EVENTS_MS;
    return r;
}

/* Once, when the pod first shows. */
static int guard(struct pod_start *start, struct error *error)
{
    struct kubernetes *kubernetes = start->kubernetes;
    AUTO_JSON json_t *model = NULL;
    int r;

    start->is_guarded = true;
    start->look_ms = clock_now_ms() + EVENTS_MS;
    /* Admission may point an image at a mirror. But whoever can make pods here can also make one that names our Job. */
    if (admitted_check_images(kubernetes->asked, kubernetes->seen, NULL) < 0 &&
        ((r = check_admission(kubernetes, &model, error)) < 0 ||
         (r = admitted_check_images(model, kubernetes->seen, error)) < 0 ||
         (r = admitted_check_image_names(kubernetes->asked, kubernetes->seen, error)) < 0))
        return r;
    return kubectl_create(kubernetes, manifest_policy(kubernetes, kubernetes->seen), error);
}

/* A node may report another of an image's digests than the one that named it, so only a tag is doubted. */
static bool has_tag_moved(const struct kubernetes *kubernetes)
{
    struct span digest = status_image_digest(kubernetes->seen);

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

    /* Anyone can give a pod our labels. */
    if (!json_equal(json_object_get(owner, "uid"), json_get2(kubernetes->job, "metadata", "uid")) ||
        !kubernetes_name_is_valid(span_of(object_name(pod))) ||
        (kubernetes->seen &&
         !json_equal(json_get2(pod, "metadata", "uid"), json_get2(kubernetes->seen, "metadata", "uid"))))
        return 0;
    /*
     * Check at every change of the pod, since a pod that exists can still be given other images and ephemeral
     * containers.
     */
    if ((r = admitted_check_pod(kubernetes->asked, pod, error)) < 0 ||
        (kubernetes->seen && (r = admitted_check_images(kubernetes->seen, pod, error)) < 0))
        return r;
    json_decref(kubernetes->seen);
    kubernetes->seen = json_incref(pod);
    if (has_tag_moved(kubernetes))
        return error_report(error, -EMOVED, "%s is another image now", kubernetes->image);
    start->progress = status_judge(pod, &why);
    if (start->progress == PROGRESS_CANNOT_LOCK)
        return error_report(error, -ENOLOCK, "%s", why.message);
    if (start->progress == PROGRESS_FAILED)
        return error_refuse(error, "the pod cannot start (%s); %s", why.message,
                            span_contains(span_of(why.message), SPAN("Image"))
                                ? "check the image's name, and that the cluster can pull it"
                                : "check the options, and the cluster's nodes");
    if (start->progress == PROGRESS_HELD_UP)
        note_obstacle(start, &why);
    else if (start->progress != before)
        start->held_up_ms = 0;
    return start->is_guarded ? 0 : guard(start, error);
}

static int hear_watch(struct pod_start *start, struct error *error)
{
    struct kubectl_call *watch = &start->watch;
    int has_ended = call_read(watch, error), r = MIN(has_ended, 0);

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
    if ((r = call_finish(watch, NULL, error)) < 0)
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
    return call_start(kubernetes, &start->exec,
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
    int r = exec->process.pid ? call_read(exec, error) : 0;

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
    if ((r = call_finish(exec, NULL, error)) == 0)
        r = error_refuse(error, "the agent in the pod did not answer; check that 'kubectl exec' works in this cluster");
    call_free(exec);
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
    AUTO(start_free) struct pod_start start = { kubernetes, CALL_INIT, CALL_INIT };
    int r;

    start.deadline_ms = clock_now_ms() + POD_START_MAX_SECONDS * 1000ULL;
    if ((r = manifest_prepare(kubernetes, is_locked, error)) < 0 || (r = create(&start, error)) < 0)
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

    if (r != -ENOLOCK)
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
    if (r < 0 && kubernetes->seen && status_judge(kubernetes->seen, &(struct error){ "" }) == PROGRESS_FAILED &&
        !status_image_digest(kubernetes->seen).len)
        return error_refuse(error,
                            "%s is no longer the image on which the files were saved, and the cluster cannot get that "
                            "one, %s; push or load it again under that name, or make a new sandbox",
                            tagged.text, kubernetes->digest);
    return r;
}

int start_pod(struct kubernetes *kubernetes, int folder_fd, struct error *error)
{
    /*
     * Where nothing in the manifests or the store depends on them, the context and the ranges are learned while the pod
     * starts.
     */
    bool learns_first = spec_is_on(&kubernetes->spec, OPTION_KUBE_DIRECT);
    int r;

    if (((folder_fd >= 0 || learns_first) && (r = place_pin(kubernetes, folder_fd, error)) < 0) ||
        (learns_first && (r = place_protect_ranges(kubernetes, error)) < 0) ||
        (r = place_make_claims(kubernetes, error)) < 0)
        return r;
    r = start_either_way(kubernetes, !learns_first, error);
    return r == -EMOVED ? start_by_digest(kubernetes, error) : r;
}

void start_undo(struct kubernetes *kubernetes)
{
    if (kubernetes->exec.pid > 0)
        kill(-kubernetes->exec.pid, SIGKILL);
    process_kill(&kubernetes->exec);
    /* If this fails, the pod ends by itself, and the Job's own limits remove the objects. */
    if (kubernetes->may_exist)
        kubectl(kubernetes, WORDS("delete", "job", kubernetes->name, "--wait=false"), NULL, NULL, NULL);
    kubernetes->may_exist = false;
    json_decref(TAKE(kubernetes->job));
    json_decref(TAKE(kubernetes->seen));
}
