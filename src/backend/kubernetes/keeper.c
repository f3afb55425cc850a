#include "backend/kubernetes/keeper.h"

#include "backend/kubernetes/rootfs_delta.h"
#include "backend/remote/workspace_copy.h"
#include "base/fd.h"
#include "base/text.h"
#include "spec/pod.h"
#include "store/folder.h"

#include <stdio.h>
#include <sys/socket.h>

struct kubernetes_guest {
    struct remote remote;
    struct workspace_copy sync;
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

    return keeps_files(guest) && workspace_copy_returns(&pod->sync, guest->spec);
}

static void put_request(const struct guest *guest, struct message *request)
{
    const struct kubernetes_guest *pod = guest->state;

    spec_put(&request->body, guest->spec, FOR_CLUSTER);
    wire_put_blob(&request->body, span_of(pod->rootfs_delta.image));
    wire_put_blob(&request->body, span_of(pod->sync.path));
    wire_put_u8(&request->body, has_claim(guest));
    wire_put_blob(&request->body, span_of(pod->rootfs_delta.digest));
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

static int choose_folder(struct guest *guest, const char *base, struct error *error)
{
    const struct kubernetes_guest *pod = guest->state;

    return path_join(guest->folder, pod->sync.path[0] ? pod->sync.folder : base,
                     span_of(spec_get(guest->spec, OPTION_WORKDIR)))
               ? 0
               : error_set(error, -ENAMETOOLONG, "use -w");
}

static int kubernetes_plan(struct guest *guest, bool for_real, struct error *error)
{
    const struct spec *spec = guest->spec;
    struct kubernetes_guest *pod = guest->state = malloc(sizeof(*pod));
    const char *image = spec_get(spec, OPTION_IMAGE);
    int r;

    if (!pod)
        return error_memory(error);
    *pod = (struct kubernetes_guest){ .remote = REMOTE_INIT, .sync = WORKSPACE_COPY_INIT, .rootfs_delta.fd = -1 };
    pod->remote.helper.name = KUBERNETES_HELPER;
    guest->is_pod = guest->has_one_id = true;
    if ((r = pod_of_spec(spec, &(struct pod){ 0 }, error)) < 0 ||
        (r = guest_check_rules(guest, &spec->policy, error)) < 0 ||
        (spec->workspace[0] && (r = workspace_copy_plan(&pod->sync, guest, for_real, error)) < 0) ||
        (r = rootfs_delta_open(&pod->rootfs_delta, guest, error)) < 0)
        return r;
    /* Saved files name the image that they fit. */
    if (!pod->rootfs_delta.image[0] && (image || !for_real))
        span_copy(span_of(image ? image : "the-snapshots-image"), pod->rootfs_delta.image,
                  sizeof(pod->rootfs_delta.image));
    if (!pod->rootfs_delta.image[0])
        return error_refuse(error, "the snapshot has no saved files; start from another");
    span_copy(SPAN(POD_HOME), guest->home, sizeof(guest->home));
    if (!pod->sync.path[0] && !span_starts(span_of(spec_get(spec, OPTION_WORKDIR)), "/"))
        span_copy(SPAN("by the image"), guest->folder, sizeof(guest->folder));
    else if ((r = choose_folder(guest, "/", error)) < 0)
        return r;
    return for_real ? 0 : fetch_manifests(guest, error);
}

/* All that has been said becomes comments, so that kubectl can read the whole. */
static void kubernetes_describe(const struct guest *guest, struct buf *out)
{
    const struct kubernetes_guest *pod = guest->state;
    AUTO_BUF struct buf said = *out;

    *out = (struct buf){ .failed = said.failed };
    buf_add_string(&said, pod->sync.path[0] ? "files:\n" : "");
    workspace_copy_describe(&pod->sync, &said);
    buf_add_string(&said,
                   "The cluster was not asked, so this says nothing of what it would admit or enforce. A start also\n"
                   "sets owners, makes any volume claim that is missing, and protects the cluster's own ranges.\n");
    for (struct span lines = buf_span(&said); lines.len;) {
        struct span line = span_next(&lines, '\n');

        buf_printf(out, "# %.*s\n", SPAN_ARG(line));
    }
    buf_add(out, buf_span(&pod->manifests));
    out->failed |= said.failed || pod->manifests.failed;
}

static int take_kubernetes_facts(struct guest *guest, struct reader facts, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;
    struct span name = wire_get_blob(&facts), image = wire_get_blob(&facts), digest = wire_get_blob(&facts);

    snprintf(pod->remote.peer, sizeof(pod->remote.peer), "pod %.*s", SPAN_ARG(span_head(name, 200)));
    guest->pod_name = pod->remote.peer + strlen("pod ");
    facts.failed |= !span_copy(image, pod->rootfs_delta.image, sizeof(pod->rootfs_delta.image));
    if (!pod->rootfs_delta.digest[0] && digest_is_valid(digest))
        span_copy(digest, pod->rootfs_delta.digest, sizeof(pod->rootfs_delta.digest));
    guest->capture.redirect_errno = wire_get_u8(&facts) ? 0 : EPERM;
    wire_get_strv(&facts, &guest->protected);
    return facts.failed ? error_set(error, -EPROTO, "hear from " KUBERNETES_HELPER) : 0;
}

static int start_pod(struct guest *guest, struct error *error)
{
    struct remote *remote = &((struct kubernetes_guest *)guest->state)->remote;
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
    return r < 0 ? r : take_kubernetes_facts(guest, reader_of(buf_span(&answer.body)), error);
}

static int open_pod(struct guest *guest, bool *is_copy_new, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;
    AUTO_STRV struct strv variables = { 0 };
    char folder[PATH_MAX];
    struct reader facts;
    int r = remote_ask(&pod->remote, POD_OPEN, NULL, &facts, error);

    if (r < 0)
        return r;
    guest->uid = wire_get_u32(&facts);
    guest->gid = wire_get_u32(&facts);

    bool fits = span_copy(wire_get_blob(&facts), folder, sizeof(folder));
    wire_get_strv(&facts, &variables);
    *is_copy_new = wire_get_u8(&facts) || !has_claim(guest);
    if (!fits || facts.failed || folder[0] != '/')
        return remote_lose(&pod->remote, -EPROTO, error);
    for (size_t i = 0; i < variables.count; i++)
        if (strv_printf(&guest->storage->image, "env=%s", variables.items[i]) < 0)
            return error_memory(error);
    return choose_folder(guest, folder, error);
}

static int kubernetes_start(struct guest *guest, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;
    struct remote *remote = &pod->remote;
    struct reader answer;
    bool is_copy_new;
    int r;

    remote->frame_io.cancel_fd = pod->sync.cancel_fd = PROCESS_CONTROL_FD;
    if ((r = start_pod(guest, error)) < 0 || (r = open_pod(guest, &is_copy_new, error)) < 0 ||
        (pod->rootfs_delta.fd >= 0 && (r = rootfs_delta_send(&pod->rootfs_delta, remote, error)) < 0) ||
        (spec_needs_trust_files(guest->spec) && (r = remote_ask(remote, POD_TRUST, NULL, &answer, error)) < 0))
        return r;
    /* Or a first copy that is cut short would leave files that seem to have been deleted. */
    if (is_copy_new)
        unlinkat(guest->data_fd, FOLDER_SYNC_STATE, 0);
    pod->sync.folder_fd = guest->data_fd;
    pod->sync.in_fd = pod->sync.out_fd = remote->fds[REMOTE_MIRROR_STREAM];
    if ((r = remote_explain(remote, workspace_copy_push(&pod->sync, guest, is_copy_new, error), error)) < 0 ||
        (has_claim(guest) && (r = workspace_copy_mark_unfetched(&pod->sync, guest->spec, error)) < 0))
        return r;
    /* From here on, the guest's changes come back even if the caller has gone. */
    remote->frame_io.cancel_fd = pod->sync.cancel_fd = -1;
    remote->frame_io.waiter = &guest->waiter;
    guest->is_tunnelled = true;
    guest->channel_fd = fcntl(remote->fds[REMOTE_GUEST_STREAM], F_DUPFD_CLOEXEC, 0);
    return guest->channel_fd < 0 ? error_set(error, -errno, "open the channel") : 0;
}

static bool kubernetes_shows(const struct guest *guest, const char *path)
{
    return workspace_copy_shows(&((const struct kubernetes_guest *)guest->state)->sync, path);
}

/* The others come as FRAME_MEMORY_KILLS. */
static uint64_t kubernetes_memory_kills(const struct guest *guest)
{
    return ((const struct kubernetes_guest *)guest->state)->remote.ran_out_of_memory;
}

static int pull(struct guest *guest, bool is_last, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;

    return remote_explain(&pod->remote, workspace_copy_pull(&pod->sync, guest, is_last, error), error);
}

/* Ends the guest and fetches what it wrote. The link container outlives it, so this also works after a crash. */
static int finish(struct guest *guest, struct error *error)
{
    struct kubernetes_guest *pod = guest->state;

    if (!pod->has_finished) {
        shutdown(pod->remote.fds[REMOTE_GUEST_STREAM], SHUT_RDWR);
        if (keeps_files(guest) && (pod->finish_code = rootfs_delta_fetch(&pod->rootfs_delta, guest, &pod->remote, true,
                                                                         &pod->finish_error)) < 0)
            strv_printf(&guest->warnings,
                        "what the guest wrote since its last start or snapshot is lost, but for volume claims");

        int r = pull(guest, true, &pod->finish_error);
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
    struct remote *remote = &((struct kubernetes_guest *)guest->state)->remote;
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
        return remote_explain(&pod->remote, workspace_copy_push(&pod->sync, guest, false, error), error);
    case SYNC_AFTER_COMMAND:
        return pod->has_finished ? 0 : pull(guest, false, error);
    case SYNC_FOR_SNAPSHOT:
        return rootfs_delta_fetch(&pod->rootfs_delta, guest, &pod->remote, false, error);
    default:
        return finish(guest, error);
    }
}

static void kubernetes_destroy(struct guest *guest)
{
    struct kubernetes_guest *pod = guest->state;

    /* First, so that it does not look for why the link has ended. */
    shutdown(pod->remote.helper.fd, SHUT_WR);
    remote_close(&pod->remote);
    workspace_copy_free(&pod->sync);
    rootfs_delta_close(&pod->rootfs_delta);
    buf_free(&pod->manifests);
    guest->pod_name = NULL;
    free(pod);
}

static void kubernetes_check(const struct spec *spec, backend_reporter *report, void *context)
{
    AUTO_MESSAGE struct message request = { .type = KUBERNETES_CHECK };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_STRV struct strv checks = { 0 };
    struct error why;

    spec_put(&request.body, spec, FOR_CLUSTER);
    wire_put_blob(&request.body, SPAN("busybox"));
    if (helper_call(KUBERNETES_HELPER, &request, &answer, &why) < 0) {
        report(context, "cluster", false, why.message);
        return;
    }

    struct reader reader = reader_of(buf_span(&answer.body));
    wire_get_strv(&reader, &checks);
    for (size_t i = 0; i < checks.count; i++) {
        char *mark = checks.items[i] + strcspn(checks.items[i], "+-");
        AUTO_FREE char *name = strndup(checks.items[i], (size_t)(mark - checks.items[i]));

        if (name && *mark)
            report(context, name, *mark == '+', mark + 1);
    }
}

const struct backend kubernetes_backend = {
    .name = POD_BACKEND,
    .check = kubernetes_check,
    .plan = kubernetes_plan,
    .describe = kubernetes_describe,
    .start = kubernetes_start,
    .shows = kubernetes_shows,
    .memory_kills = kubernetes_memory_kills,
    .explain_loss = kubernetes_explain_loss,
    .sync = kubernetes_sync,
    .destroy = kubernetes_destroy,
};
