/* The keeper's half: the guest is in a pod, at the other end of backend/kubernetes/protocol.h. */
#include "backend/remote/keeper.h"
#include "backend/kubernetes/helper_protocol.h"
#include "backend/kubernetes/options.h"
#include "backend/kubernetes/rootfs_delta.h"
#include "base/fd.h"
#include "base/text.h"
#include "store/folder.h"

#include <stdio.h>
#include <sys/socket.h>

struct kubernetes_guest {
    struct remote_guest shared;
    struct rootfs_delta rootfs_delta;
    struct buf manifests; /* of a dry run */
    bool has_finished;
    int finish_code;
    struct error finish_error;
};

static bool keeps_files(const struct guest *guest)
{
    return guest->spec->storage.is_named && !guest->is_fleeting;
}

static bool has_claim(const struct guest *guest)
{
    const struct kubernetes_guest *pod = guest->state;

    return keeps_files(guest) && pod->shared.copy.returns;
}

static void put_request(const struct guest *guest, struct message *request)
{
    const struct kubernetes_guest *pod = guest->state;

    kubernetes_put_request(&request->body, guest->spec,
                           &(struct kubernetes_request){ span_of(pod->rootfs_delta.image),
                                                         span_of(pod->rootfs_delta.digest),
                                                         span_of(pod->shared.copy.path), has_claim(guest) });
}

static int fetch_manifests(struct guest *guest, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;
    AUTO_MESSAGE struct message request = { .type = KUBERNETES_DESCRIBE };
    AUTO_MESSAGE struct message answer = { 0 };

    put_request(guest, &request);

    int r = helper_call(KUBERNETES_HELPER, &request, &answer, error);
    buf_add(&pod->manifests, buf_span(&answer.body));
    return r;
}

static int kubernetes_plan(struct guest *guest, bool for_real, struct error *error)
{
    const struct spec *spec = guest->spec;
    struct kubernetes_guest *pod = remote_guest_new(guest, sizeof(*pod), KUBERNETES_HELPER);
    const char *image = spec_get(spec, OPTION_IMAGE);
    int r;

    if (!pod)
        return error_memory(error);
    pod->rootfs_delta.fd = -1;
    guest->has_one_id = true;
    if ((r = kubernetes_read_options(spec, &(struct kubernetes_options){ 0 }, error)) < 0 ||
        (r = guest_check_rules(guest, &spec->policy, error)) < 0 ||
        (spec->workspace[0] && (r = remote_guest_plan_copy(guest, for_real, error)) < 0) ||
        (r = rootfs_delta_open(&pod->rootfs_delta, guest, error)) < 0)
        return r;
    /* Saved files name the image that they fit. */
    if (!pod->rootfs_delta.image[0] && (image || !for_real))
        span_copy(span_of(image ? image : "the-snapshots-image"), pod->rootfs_delta.image,
                  sizeof(pod->rootfs_delta.image));
    if (!pod->rootfs_delta.image[0])
        return error_refuse(error, "the snapshot has no saved files; start from another");
    span_copy(SPAN(POD_HOME), guest->home, sizeof(guest->home));
    if (!pod->shared.copy.path[0] && !span_starts(span_of(spec_get(spec, OPTION_WORKDIR)), "/"))
        span_copy(SPAN("by the image"), guest->folder, sizeof(guest->folder));
    else if ((r = remote_guest_choose_folder(guest, "/", error)) < 0)
        return r;
    return for_real ? 0 : fetch_manifests(guest, error);
}

/* The dry run's text so far becomes comments, so that kubectl can read the whole. */
static void kubernetes_describe(const struct guest *guest, struct buf *out)
{
    const struct kubernetes_guest *pod = guest->state;
    AUTO_BUF struct buf said = *out;

    *out = (struct buf){ .failed = said.failed };
    buf_add_string(&said, pod->shared.copy.path[0] ? "files:\n" : "");
    remote_guest_describe_copy(guest, &said);
    buf_add_string(&said,
                   "The cluster was not asked, so this says nothing of what it would admit or enforce. A start also\n"
                   "sets owners, makes any volume claim that is missing, and protects the cluster's own ranges.\n");
    FOR_EACH_PART (line, buf_span(&said), '\n')
        buf_printf(out, "# %.*s\n", SPAN_ARG(line));
    buf_add(out, buf_span(&pod->manifests));
    out->failed |= said.failed || pod->manifests.failed;
}

static int take_started(struct guest *guest, struct reader reader, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;
    struct kubernetes_started started = { 0 };
    bool is_whole = kubernetes_get_started(&reader, &started);

    guest->protected = started.ranges;
    if (!is_whole || !span_copy(started.image, pod->rootfs_delta.image, sizeof(pod->rootfs_delta.image)))
        return error_set(error, -EPROTO, "hear from " KUBERNETES_HELPER);
    snprintf(pod->shared.remote.peer, sizeof(pod->shared.remote.peer), "pod %.*s",
             SPAN_ARG(span_head(started.pod, 200)));
    guest->instance_name = pod->shared.remote.peer + strlen("pod ");
    if (!pod->rootfs_delta.digest[0] && digest_is_valid(started.digest))
        span_copy(started.digest, pod->rootfs_delta.digest, sizeof(pod->rootfs_delta.digest));
    guest->capture.redirect_errno = started.is_locked ? 0 : EPERM;
    return 0;
}

static int start_pod(struct guest *guest, struct error *error)
{
    struct remote *remote = &((struct kubernetes_guest *)guest->state)->shared.remote;
    AUTO_MESSAGE struct message request = { .type = KUBERNETES_START };
    AUTO_MESSAGE struct message answer = { 0 };
    int r = remote_add_streams(remote, &request, error);

    put_request(guest, &request);
    if (keeps_files(guest))
        message_add_copy(&request, guest->data_fd);
    if (r < 0 || (r = helper_send(&remote->helper, &request, error)) < 0)
        return r;
    while ((r = remote_await_helper(remote, &answer, error)) == 0 && answer.type == KUBERNETES_NOTICE)
        guest->tell(guest->teller, buf_string(&answer.body));
    return r < 0 ? r : take_started(guest, reader_of(buf_span(&answer.body)), error);
}

static int open_pod(struct guest *guest, bool *is_copy_new, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;
    AUTO(pod_facts_free) struct pod_facts facts = { 0 };
    struct reader answer;
    int r = remote_ask(&pod->shared.remote, POD_OPEN, NULL, &answer, error);

    if (r < 0)
        return r;
    if (!pod_get_facts(&answer, &facts))
        return remote_lose(&pod->shared.remote, -EPROTO, error);
    guest->uid = facts.uid;
    guest->gid = facts.gid;
    *is_copy_new = facts.is_copy_empty || !has_claim(guest);
    for (size_t i = 0; i < facts.variables.count; i++)
        if (strv_printf(&guest->storage->image, "env=%s", facts.variables.items[i]) < 0)
            return error_memory(error);
    return remote_guest_choose_folder(guest, facts.folder, error);
}

static int kubernetes_start(struct guest *guest, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;
    struct remote *remote = &pod->shared.remote;
    struct reader answer;
    bool is_copy_new = false;
    int r;

    remote_guest_begin_start(guest);
    if ((r = start_pod(guest, error)) < 0 || (r = open_pod(guest, &is_copy_new, error)) < 0 ||
        (pod->rootfs_delta.fd >= 0 && (r = rootfs_delta_send(&pod->rootfs_delta, remote, error)) < 0) ||
        (spec_needs_trust_files(guest->spec) && (r = remote_ask(remote, POD_TRUST, NULL, &answer, error)) < 0))
        return r;
    /* Forget the sync state, or a first copy that is cut short would leave files that seem to have been deleted. */
    if (is_copy_new)
        unlinkat(guest->data_fd, FOLDER_SYNC_STATE, 0);
    pod->shared.copy.folder_fd = guest->data_fd;
    if ((r = remote_guest_push_first(guest, is_copy_new, error)) < 0 ||
        (has_claim(guest) && (r = workspace_copy_mark_unfetched(&pod->shared.copy, error)) < 0))
        return r;
    return remote_guest_end_start(guest, error);
}

static int kubernetes_check_relayed(const struct spec *spec, struct error *error)
{
    if (spec->workspace[0] || spec_is_on(spec, OPTION_KUBE_DIRECT))
        return error_refuse(error,
                            "a pod that is started through --host can have neither a workspace nor --kube-direct; "
                            "leave that out, or reach the cluster from here");
    return 0;
}

static int kubernetes_check_update(const struct guest *guest, const struct spec *fresh, struct error *error)
{
    if (spec_is_on(guest->spec, OPTION_KUBE_DIRECT) &&
        fresh->options[OPTION_DENY].count != guest->spec->options[OPTION_DENY].count)
        return error_refuse(error,
                            "what --kube-direct lets out is fixed at the start, so --deny cannot be enforced on it; "
                            "stop the sandbox, update it, and start it again");
    if (spec_is_on(guest->spec, OPTION_KUBE_DIRECT) && fresh->policy.limits_pushes)
        return error_refuse(error, "--git-push cannot be enforced on what --kube-direct lets out; make a new sandbox");
    return 0;
}

/* Counts only a kill that ended the pod. Kills that the pod survives come as FRAME_MEMORY_KILLS. */
static uint64_t kubernetes_memory_kills(const struct guest *guest)
{
    return ((const struct kubernetes_guest *)guest->state)->shared.remote.ran_out_of_memory;
}

/* Ends the guest and fetches what it wrote. The sidecar outlives the guest, so this also works after a crash. */
static int finish(struct guest *guest, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;

    if (!pod->has_finished) {
        shutdown(pod->shared.remote.fds[REMOTE_GUEST_STREAM], SHUT_RDWR);
        if (keeps_files(guest) && (pod->finish_code = rootfs_delta_fetch(&pod->rootfs_delta, guest, &pod->shared.remote,
                                                                         true, &pod->finish_error)) < 0)
            strv_printf(&guest->warnings,
                        "what the guest wrote since its last start or snapshot is lost, but for volume claims");

        int r = remote_guest_pull(guest, true, &pod->finish_error);
        if (r < 0)
            strv_printf(&guest->warnings, has_claim(guest)
                                              ? "the guest's last changes to the workspace are still on its volume "
                                                "claim; start the sandbox, and they come back after its next command"
                                              : "the guest's last changes to the workspace are lost");
        pod->finish_code = r < 0 ? r : pod->finish_code;
    }
    pod->has_finished = true;
    return pod->finish_code < 0 ? error_report(error, pod->finish_code, "%s", pod->finish_error.message) : 0;
}

static bool kubernetes_explain_loss(struct guest *guest, struct error *why)
{
    struct remote *remote = &((struct kubernetes_guest *)guest->state)->shared.remote;
    struct pollfd channel = { remote->fds[REMOTE_GUEST_STREAM], POLLRDHUP, 0 };
    bool has_only_hung = poll(&channel, 1, 0) == 0;

    finish(guest, NULL);
    return !has_only_hung && remote_lose(remote, -EPIPE, why) < 0;
}

static int kubernetes_sync(struct guest *guest, enum sync_moment moment, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;

    switch (moment) {
    case SYNC_BEFORE_COMMAND:
        return remote_guest_push(guest, error);
    case SYNC_AFTER_COMMAND:
        return remote_guest_pull(guest, false, error);
    case SYNC_FOR_SNAPSHOT:
        return rootfs_delta_fetch(&pod->rootfs_delta, guest, &pod->shared.remote, false, error);
    default:
        return finish(guest, error);
    }
}

static void kubernetes_destroy(struct guest *guest)
{
    struct kubernetes_guest *pod = guest->state;

    /* Hang up on the helper first, so that it does not look for the reason why the connection has ended. */
    shutdown(pod->shared.remote.helper.fd, SHUT_WR);
    rootfs_delta_close(&pod->rootfs_delta);
    buf_free(&pod->manifests);
    guest->instance_name = NULL;
    remote_guest_free(guest);
}

static void kubernetes_check(const struct spec *spec, backend_reporter *report, void *context)
{
    AUTO_MESSAGE struct message request = { .type = KUBERNETES_CHECK };
    AUTO_MESSAGE struct message answer = { 0 };
    struct kubernetes_check check;
    struct error why;

    kubernetes_put_request(&request.body, spec, &(struct kubernetes_request){ .image = SPAN("busybox") });
    if (helper_call(KUBERNETES_HELPER, &request, &answer, &why) < 0) {
        report(context, "cluster", false, why.message);
        return;
    }

    for (struct reader reader = reader_of(buf_span(&answer.body)); kubernetes_get_check(&reader, &check);)
        report(context, check.name, check.works, check.detail);
}

const struct backend_keeper kubernetes_keeper = {
    .check_relayed = kubernetes_check_relayed,
    .check_update = kubernetes_check_update,
    .check = kubernetes_check,
    .plan = kubernetes_plan,
    .describe = kubernetes_describe,
    .start = kubernetes_start,
    .shows = remote_guest_shows,
    .memory_kills = kubernetes_memory_kills,
    .explain_loss = kubernetes_explain_loss,
    .sync = kubernetes_sync,
    .destroy = kubernetes_destroy,
};
