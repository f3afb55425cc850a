/*
 * Starts the pod, with the lock if the cluster will have it, and attaches to it. Until then only the agent runs there,
 * so whatever needs to be in place is made and checked while the kubelet works.
 */
#include "base/clock.h"
#include "base/fd.h"
#include "backend/kubernetes/helper/helper.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

/* A Job tells of a refused pod only in an event. */
#define ADMISSION_MS 700
#define EVENTS_MS 3000
#define RETRY_MS 300
#define ATTACH_MAX_TRIES 5
/* The outcome of a try with the lock, where one without may do. */
#define ENOLOCK ENOLCK
/* That of a try in which the image's tag led to another image than the guest's files were saved on. */
#define EMOVED ESTALE

struct start {
    struct cluster *cluster;
    struct call watch, exec;
    struct poller poller;
    enum progress progress;
    bool is_guarded, has_tried_early;
    unsigned failed_tries;
    uint64_t deadline_ms, look_ms, retry_ms;
    uint64_t held_up_ms; /* when it has been for too long; or 0 */
    struct error obstacle;
};

static void start_free(struct start *start)
{
    call_free(&start->watch);
    call_free(&start->exec);
    poller_free(&start->poller);
}

static int start_watch(struct start *start, struct error *error)
{
    char selector[128];

    snprintf(selector, sizeof(selector), "-l" CLUSTER_LABEL "=%s," CLUSTER_ROLE_LABEL "=" POD_GUEST,
             start->cluster->id);
    call_free(&start->watch);
    return call_start(start->cluster, &start->watch, WORDS("get", "pods", selector, "--watch", "-ojson"), error);
}

static int create(struct start *start, struct error *error)
{
    struct cluster *cluster = start->cluster;
    AUTO_CALL struct call second = CALL_INIT;
    AUTO_JSON json_t *job = manifest_job(cluster);
    int r;

    if (!job)
        return error_memory(error);
    /* It loads meanwhile. The kubelet waits long before it looks again for a ConfigMap that it did not find. */
    if ((r = call_start(cluster, &second, WORDS("create", "--validate=false", "-f-"), error)) < 0)
        return r;
    r = kubectl(cluster, WORDS("create", "--validate=false", "-ojson", "-f-"), job, &cluster->job, error);
    cluster->may_exist = r != -EPERM && r != -ENOENT && r != -ETIMEDOUT;
    if (r < 0)
        return r == -EPERM && cluster->is_locked ? -ENOLOCK : r;

    AUTO_JSON json_t *agent = manifest_agent(cluster, cluster->job);
    if ((r = agent ? call_finish(&second, agent, error) : error_memory(error)) < 0)
        return r;
    return start_watch(start, error);
}

static void note_obstacle(struct start *start, const struct error *obstacle)
{
    if (strcmp(obstacle->message, start->obstacle.message) != 0)
        helper_tell(CLUSTER_NOTICE, "the pod is held up: %s", obstacle->message);
    start->obstacle = *obstacle;
    if (!start->held_up_ms)
        start->held_up_ms = clock_now_ms() + start->cluster->pod.wait_ms;
}

/* What keeps a pod's volumes or its network from being set up shows only in events. */
static void read_events(struct start *start)
{
    const struct cluster *cluster = start->cluster;
    AUTO_JSON json_t *list = NULL;
    const json_t *event, *latest = NULL;
    char selector[POD_NAME_MAX_BYTES + 64];
    struct error obstacle;
    size_t index;

    snprintf(selector, sizeof(selector), "--field-selector=involvedObject.name=%s",
             cluster->seen ? object_name(cluster->seen) : cluster->name);
    kubectl(cluster, WORDS("get", "events", selector, "-ojson"), NULL, &list, NULL);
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

static int look_for_obstacles(struct start *start, struct error *error)
{
    int r = start->cluster->seen ? 0 : check_admission(start->cluster, NULL, error);

    if (r == -EPERM && start->cluster->is_locked)
        return -ENOLOCK;
    if (r == 0 && start->progress == PROGRESS_WAITING)
        read_events(start);
    start->look_ms = clock_now_ms() + EVENTS_MS;
    return r;
}

/* Once, when the pod first shows. */
static int guard(struct start *start, struct error *error)
{
    struct cluster *cluster = start->cluster;
    AUTO_JSON json_t *model = NULL;
    int r;

    start->is_guarded = true;
    start->look_ms = clock_now_ms() + EVENTS_MS;
    /* Admission may point an image at a mirror. But whoever can make pods here can also make one that names our Job. */
    if (admitted_check_images(cluster->asked, cluster->seen, NULL) < 0 &&
        ((r = check_admission(cluster, &model, error)) < 0 ||
         (r = admitted_check_images(model, cluster->seen, error)) < 0 ||
         (r = admitted_check_image_names(cluster->asked, cluster->seen, error)) < 0))
        return r;
    return kubectl_create(cluster, manifest_policy(cluster, cluster->seen), error);
}

/* A node may report another of an image's digests than the one that named it, so only a tag is doubted. */
static bool has_tag_moved(const struct cluster *cluster)
{
    struct span digest = status_image_digest(cluster->seen);

    return cluster->digest[0] && !strchr(cluster->image, '@') && digest_is_valid(digest) &&
           !span_is(digest, cluster->digest);
}

static int take_pod(struct start *start, json_t *pod, struct error *error)
{
    struct cluster *cluster = start->cluster;
    const json_t *owner = json_array_get(json_get2(pod, "metadata", "ownerReferences"), 0);
    enum progress before = start->progress;
    struct error why;
    int r;

    /* Anyone can give a pod our labels. */
    if (!json_equal(json_object_get(owner, "uid"), json_get2(cluster->job, "metadata", "uid")) ||
        !pod_name_is_valid(span_of(object_name(pod))) ||
        (cluster->seen && !json_equal(json_get2(pod, "metadata", "uid"), json_get2(cluster->seen, "metadata", "uid"))))
        return 0;
    /* Each time, since a pod that exists can still be given other images and ephemeral containers. */
    if ((r = admitted_check_pod(cluster->asked, pod, error)) < 0 ||
        (cluster->seen && (r = admitted_check_images(cluster->seen, pod, error)) < 0))
        return r;
    json_decref(cluster->seen);
    cluster->seen = json_incref(pod);
    if (has_tag_moved(cluster))
        return error_report(error, -EMOVED, "%s is another image now", cluster->image);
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

static int hear_watch(struct start *start, struct error *error)
{
    struct call *watch = &start->watch;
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

/* The kubelet takes up to a second to report containers that run, so one try is made before it has. */
static int attach(struct start *start, struct error *error)
{
    struct cluster *cluster = start->cluster;
    bool is_early = start->progress == PROGRESS_LOCKED && !start->has_tried_early;
    int r;

    if (start->exec.process.pid || (start->progress != PROGRESS_RUNNING && !is_early) ||
        (start->retry_ms && !clock_is_due(start->retry_ms)))
        return 0;
    if (!cluster->is_locked && !start->failed_tries && (r = probe_enforcement(cluster, error)) < 0)
        return r;
    start->has_tried_early = true;
    start->retry_ms = 0;
    return call_start(cluster, &start->exec,
                      WORDS("exec", "-i", object_name(cluster->seen), "-c", POD_LINK, "--", cluster->agent_path,
                            POD_WORD, POD_ATTACH, cluster->workspace[0] ? cluster->copy_path : NULL),
                      error);
}

/* Returns 1 once the far end has greeted. */
static int hear_exec(struct start *start, struct error *error)
{
    struct cluster *cluster = start->cluster;
    struct call *exec = &start->exec;
    struct span version, rest;
    int r = exec->process.pid ? call_read(exec, error) : 0;

    if (r == 0 && exec->fd >= 0 && link_find_greeting(buf_span(&exec->out), &version, &rest)) {
        cluster->exec = exec->process;
        exec->process.pid = 0;
        cluster->multiplexer.complaint_fd = fd_take(&exec->error_fd);
        r = channel_init(&cluster->multiplexer.channel, fd_take(&exec->fd), CHANNEL_CHUNK_BYTES);
        buf_add(&cluster->multiplexer.channel.in, rest);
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

static int turn(struct start *start, struct error *error)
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

static int try_start(struct cluster *cluster, bool is_locked, bool learns, struct error *error)
{
    AUTO(start_free) struct start start = { cluster, CALL_INIT, CALL_INIT };
    int r;

    start.deadline_ms = clock_now_ms() + POD_START_MAX_SECONDS * 1000ULL;
    if ((r = manifest_prepare(cluster, is_locked, error)) < 0 || (r = create(&start, error)) < 0)
        return r;
    if (learns && ((r = place_pin(cluster, -1, error)) < 0 || (r = place_protect_ranges(cluster, error)) < 0))
        return r;
    start.look_ms = clock_now_ms() + ADMISSION_MS;
    while ((r = turn(&start, error)) == 0)
        continue;
    return MIN(r, 0);
}

static int start_either_way(struct cluster *cluster, bool learns, struct error *error)
{
    int r = try_start(cluster, true, learns, error);

    if (r != -ENOLOCK)
        return r;
    learns &= cluster->job == NULL;
    start_undo(cluster);
    return try_start(cluster, false, learns, error);
}

/* Saved changes fit only the image that they were made on. A registry still has that one under its digest. */
static int start_by_digest(struct cluster *cluster, struct error *error)
{
    AUTO_BUF struct buf pinned = { 0 };
    struct reference tagged, reference;
    int r = reference_parse(span_of(cluster->image), &tagged, error);

    if (r < 0)
        return r;
    buf_printf(&pinned, "%s/%s@%s", tagged.registry, tagged.repository, cluster->digest);
    if ((r = reference_parse(buf_span(&pinned), &reference, error)) < 0)
        return r;
    start_undo(cluster);
    memcpy(cluster->image, reference.text, sizeof(cluster->image));
    r = start_either_way(cluster, false, error);
    if (r < 0 && cluster->seen && status_judge(cluster->seen, &(struct error){ "" }) == PROGRESS_FAILED &&
        !status_image_digest(cluster->seen).len)
        return error_refuse(error,
                            "%s is no longer the image on which the files were saved, and the cluster cannot get that "
                            "one, %s; push or load it again under that name, or make a new sandbox",
                            tagged.text, cluster->digest);
    return r;
}

int start_pod(struct cluster *cluster, int folder_fd, struct error *error)
{
    /* Where nothing in the manifests or the store depends on it, this is learned while the pod starts. */
    bool learns_first = spec_is_on(&cluster->spec, OPTION_KUBE_DIRECT);
    int r;

    if (((folder_fd >= 0 || learns_first) && (r = place_pin(cluster, folder_fd, error)) < 0) ||
        (learns_first && (r = place_protect_ranges(cluster, error)) < 0) || (r = place_make_claims(cluster, error)) < 0)
        return r;
    r = start_either_way(cluster, !learns_first, error);
    return r == -EMOVED ? start_by_digest(cluster, error) : r;
}

void start_undo(struct cluster *cluster)
{
    if (cluster->exec.pid > 0)
        kill(-cluster->exec.pid, SIGKILL);
    process_kill(&cluster->exec);
    /* If this fails, the pod ends by itself, and the Job's own limits remove it. */
    if (cluster->may_exist)
        kubectl(cluster, WORDS("delete", "job", cluster->name, "--wait=false"), NULL, NULL, NULL);
    cluster->may_exist = false;
    json_decref(TAKE(cluster->job));
    json_decref(TAKE(cluster->seen));
}
