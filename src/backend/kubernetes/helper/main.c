#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/manifest.h"
#include "backend/kubernetes/helper/place.h"
#include "backend/kubernetes/helper/start.h"
#include "backend/kubernetes/helper_protocol.h"
#include "base/clock.h"
#include "base/fd.h"
#include "proto/helper.h"

#include <stdio.h>
#include <sys/socket.h>

#define LIFT_AFTER_MS 3000
#define LIFT_RETRY_MS 20000
/* The kubelet reports a pod's end a little late. */
#define EXPLAIN_MAX_MS 3000
#define EXPLAIN_RETRY_MS 300

static void kubernetes_free(struct kubernetes *kubernetes)
{
    multiplexer_free(&kubernetes->multiplexer);
    start_undo(kubernetes);
    json_decref(kubernetes->asked);
    json_decref(kubernetes->egress);
    buf_free(&kubernetes->agent);
    strv_free(&kubernetes->ranges);
    spec_free(&kubernetes->spec);
}

static int answer(const struct buf *body, struct error *error)
{
    return body->failed ? error_memory(error)
                        : message_send(PROCESS_CONTROL_FD, KUBERNETES_DONE, buf_span(body), NULL, 0);
}

/*
 * Lifts the Job's deadline in a child, so that the connection is not held up. The child ends when the returned socket
 * closes.
 */
static int start_lifting_deadline(const struct kubernetes *kubernetes, int *stream_fds, struct process *out)
{
    static const char patch[] = "{\"spec\":{\"activeDeadlineSeconds\":null}}";
    int fd, r = process_fork(out, &fd, NULL);

    if (r < 0 || out->pid)
        return r < 0 ? r : fd;
    for (size_t i = 0; i < REMOTE_STREAM_COUNT; i++)
        fd_close(&stream_fds[i]);
    close(kubernetes->multiplexer.channel.fd);
    close(PROCESS_CONTROL_FD);
    for (int pause_ms = LIFT_AFTER_MS; fd_poll(fd, POLLIN, pause_ms) == 0; pause_ms = LIFT_RETRY_MS)
        if (kubectl(kubernetes, WORDS("patch", "job", kubernetes->name, "-p", patch), NULL, NULL, NULL) == 0)
            break;
    _exit(EXIT_SUCCESS);
}

static int explain_end(const struct kubernetes *kubernetes, int code, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + EXPLAIN_MAX_MS;
    struct error cause = { "it went silent" };

    for (; code != -ETIMEDOUT && !clock_is_due(deadline_ms) && !helper_is_abandoned();
         poll(NULL, 0, EXPLAIN_RETRY_MS)) {
        AUTO_JSON json_t *pod = NULL;
        int r = kubectl(kubernetes, WORDS("get", "pod", object_name(kubernetes->seen), "-ojson"), NULL, &pod, NULL);

        if (r == -ENOENT)
            return error_report(error, -ENOTCONN,
                                "the cluster ended the pod (it was deleted); start the sandbox again");
        if (r == 0 && object_check_images(kubernetes->seen, pod, NULL) < 0)
            return error_report(error, -ENOTCONN,
                                "the pod was given another image while it ran, which ends it; start the sandbox "
                                "again, in a --kube-namespace in which only you change pods");
        if (r == 0 && (r = object_explain_pod_end(pod, error)) < 0)
            return r;
        if (r < 0 || span_is(json_span(json_get2(pod, "status", "phase")), "Succeeded"))
            break;
    }
    if (code != -ETIMEDOUT)
        kubectl_quote(buf_span(&kubernetes->multiplexer.complaint), &cause);
    return error_report(
        error, -ENOTCONN,
        "the stream of 'kubectl exec' to the pod was dropped (%s), which ends the pod; start the sandbox "
        "again",
        cause.message);
}

static int serve_start(struct kubernetes *kubernetes, struct message *request, struct error *error)
{
    int folder_fd = kubernetes_get_folder(request), r;
    AUTO_BUF struct buf facts = { 0 };
    struct process lifter = { 0 };

    if (request->fd_count < REMOTE_STREAM_COUNT)
        return error_set(error, -EPROTO, "read the request");
    if ((r = kubectl_find(kubernetes, error)) < 0 || (r = place_read_mark(kubernetes, folder_fd, error)) < 0 ||
        (r = start_pod(kubernetes, folder_fd, error)) < 0)
        return r;
    kubernetes_put_started(&facts, &(struct kubernetes_started){ span_of(object_name(kubernetes->seen)),
                                                                 span_of(kubernetes->image),
                                                                 object_image_digest(kubernetes->seen),
                                                                 kubernetes->is_locked, kubernetes->ranges });

    AUTO_CLOSE int lifter_fd = start_lifting_deadline(kubernetes, request->fds, &lifter);
    if (lifter_fd < 0)
        return error_set(error, lifter_fd, "start a process");
    if ((r = answer(&facts, error)) == 0)
        r = multiplexer_run(&kubernetes->multiplexer, request->fds, false);
    /* The sidecar ends when its stdin does. */
    shutdown(kubernetes->multiplexer.channel.fd, SHUT_WR);
    fd_close(&lifter_fd);
    process_wait(&lifter);
    return explain_end(kubernetes, r, error);
}

static int add_document(json_t *object, struct buf *out)
{
    AUTO_FREE char *text = json_dumps(object, JSON_INDENT(2) | JSON_ENSURE_ASCII);

    json_decref(object);
    buf_printf(out, "---\n%s\n", text ? text : "");
    return text ? 0 : -ENOMEM;
}

static int serve_describe(struct kubernetes *kubernetes, struct error *error)
{
    AUTO_BUF struct buf out = { 0 };
    int r = manifest_prepare(kubernetes, true, error);

    if (r < 0)
        return r;
    if (add_document(manifest_agent(kubernetes, NULL), &out) < 0 ||
        (kubernetes->claim[0] && add_document(manifest_claim(kubernetes, kubernetes->claim), &out) < 0) ||
        add_document(manifest_policy(kubernetes, NULL), &out) < 0 || add_document(manifest_job(kubernetes), &out) < 0)
        return error_memory(error);
    return answer(&out, error);
}

static int admits(struct kubernetes *kubernetes, bool is_locked, struct error *error)
{
    AUTO_JSON json_t *pod = NULL;
    int r;

    if ((r = manifest_prepare(kubernetes, is_locked, error)) < 0 ||
        (r = kubectl_ask_admission(kubernetes, &pod, error)) < 0)
        return r;
    return object_check_pod(kubernetes->asked, pod, error);
}

/* For `doctor`: adds one kubernetes_check after another, and makes nothing in the cluster. */
static void check_kubernetes(struct kubernetes *kubernetes, struct buf *out)
{
    struct error detail;
    int r = kubectl_find(kubernetes, &detail);

    kubernetes_put_check(out, "kubectl", r >= 0, r < 0 ? detail.message : kubernetes->kubectl);
    if (r < 0)
        return;
    place_pin(kubernetes, -1, NULL);
    if (!kubernetes->context[0] && !strv_get(&kubernetes->spec.source_environment, "KUBERNETES_SERVICE_HOST")) {
        kubernetes_put_check(out, "cluster", false,
                             "kubectl has no current context; choose one with 'kubectl config use-context'");
        return;
    }

    bool locks = (r = admits(kubernetes, true, &detail)) == 0;
    if (r == -EPERM)
        r = admits(kubernetes, false, &detail);
    if (r >= 0)
        error_format(&detail, 0, "%s admits the pod", kubernetes->context[0] ? kubernetes->context : "this one");
    kubernetes_put_check(out, "cluster", r >= 0, detail.message);
    if (r >= 0)
        kubernetes_put_check(
            out, "lock", locks,
            locks ? "the pod may lock its own network"
                  : "the pod may not lock its own network, so each start probes whether NetworkPolicy is enforced; "
                    "use a namespace that admits NET_ADMIN");
}

static int serve_remove(struct kubernetes *kubernetes, const struct message *request, struct error *error)
{
    int r = place_read_mark(kubernetes, kubernetes_get_folder(request), error);

    if (r == 0 && kubernetes->claim[0] && (r = kubectl_find(kubernetes, error)) == 0 &&
        (r = kubectl(kubernetes,
                     WORDS("delete", "persistentvolumeclaim", kubernetes->claim, "--ignore-not-found", "--wait=false"),
                     NULL, NULL, error)) < 0)
        return error_wrap(error, r, "cannot remove the volume claim %s", kubernetes->claim);
    return r < 0 ? r : answer(&(struct buf){ 0 }, error);
}

static int read_request(struct kubernetes *kubernetes, enum kubernetes_type type, struct reader *body,
                        struct error *error)
{
    const struct spec *spec = &kubernetes->spec;
    struct kubernetes_request request;
    int r = kubernetes_get_request(body, &kubernetes->spec, &request, error);

    if (r < 0 || (type <= KUBERNETES_DESCRIBE && (r = kubernetes_read_options(spec, &kubernetes->options, error)) < 0))
        return r;
    if (!span_copy(request.image, kubernetes->image, sizeof(kubernetes->image)) ||
        !span_copy(request.workspace, kubernetes->workspace, sizeof(kubernetes->workspace)))
        return error_set(error, -EPROTO, "read the request");
    if (request.has_claim)
        snprintf(kubernetes->claim, sizeof(kubernetes->claim), KUBERNETES_PREFIX "%s",
                 spec->storage.folder[0] ? spec->storage.folder : "workspace");
    span_copy(request.digest, kubernetes->digest, sizeof(kubernetes->digest));
    span_copy(span_of(spec_get(spec, OPTION_KUBE_CONTEXT)), kubernetes->context, sizeof(kubernetes->context));
    span_copy(span_of(spec_get(spec, OPTION_KUBE_NAMESPACE)), kubernetes->namespace, sizeof(kubernetes->namespace));
    return 0;
}

static int serve(struct message *request, struct reader *body, struct error *error)
{
    AUTO(kubernetes_free)
    struct kubernetes kubernetes = { .options = { -1, -1 }, .multiplexer = MULTIPLEXER_INIT(PROCESS_CONTROL_FD) };
    AUTO_BUF struct buf checks = { 0 };
    int r = read_request(&kubernetes, request->type, body, error);

    if (r < 0)
        return r;
    switch (request->type) {
    case KUBERNETES_START:
        return serve_start(&kubernetes, request, error);
    case KUBERNETES_DESCRIBE:
        return serve_describe(&kubernetes, error);
    case KUBERNETES_CHECK:
        check_kubernetes(&kubernetes, &checks);
        return answer(&checks, error);
    case KUBERNETES_REMOVE:
        return serve_remove(&kubernetes, request, error);
    default:
        return error_set(error, -EPROTO, "read the request");
    }
}

int main(void)
{
    return helper_main(serve);
}
