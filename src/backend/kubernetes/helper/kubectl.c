#include "backend/kubernetes/helper/kubectl.h"

#include "backend/kubernetes/helper/kubeconfig.h"
#include "base/clock.h"
#include "base/fd.h"
#include "store/host_program.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define CALL_MAX_SECONDS 30
#define OUTPUT_MAX_BYTES (64 * MIB)
#define QUOTE_MAX_BYTES 600

int kubectl_find(struct kubernetes *kubernetes, struct error *error)
{
    struct spec *spec = &kubernetes->spec;

    /* A named sandbox keeps the PATH that it was made with. */
    if (strv_set(&spec->source_environment, SPAN("PATH"), span_of(spec_caller(spec, "PATH"))) < 0)
        return error_memory(error);

    int r = host_program_prepare(spec, "kubectl", &spec->source_environment, kubernetes->kubectl, error);
    if (r == -ENOENT)
        return error_refuse(error, "--backend kubernetes needs kubectl on your PATH; install it");
    if (r < 0)
        return r;
    /* kubectl's preferences could add flags, such as one that asks before a removal. */
    if (strv_set(&spec->source_environment, SPAN("KUBERC"), SPAN("off")) < 0)
        return error_memory(error);
    return kubeconfig_check(spec, error);
}

void call_free(struct kubectl_call *call)
{
    /* Kill the group, to end any plug-in that kubectl runs for the login. */
    if (call->process.pid > 0)
        kill(-call->process.pid, SIGKILL);
    process_kill(&call->process);
    fd_close(&call->fd);
    fd_close(&call->error_fd);
    buf_free(&call->out);
    buf_free(&call->complaint);
}

int call_start(const struct kubernetes *kubernetes, struct kubectl_call *call, const char *const *words,
               struct error *error)
{
    AUTO_STRV struct strv argv = { 0 };
    int pair[2], complaints[2];

    strv_add(&argv, SPAN("kubectl"));
    strv_add(&argv, span_of(*words++));
    if (kubernetes->context[0])
        strv_printf(&argv, "--context=%s", kubernetes->context);
    if (kubernetes->namespace[0])
        strv_printf(&argv, "--namespace=%s", kubernetes->namespace);
    while (*words)
        strv_add(&argv, span_of(*words++));
    if (argv.failed || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_set(error, argv.failed ? -ENOMEM : -errno, "start kubectl");

    AUTO_CLOSE int theirs = pair[1];
    call->fd = pair[0];
    if (pipe2(complaints, O_CLOEXEC) < 0)
        return error_set(error, -errno, "start kubectl");

    AUTO_CLOSE int error_fd = complaints[1];
    call->error_fd = complaints[0];

    struct process_plan plan = {
        kubernetes->kubectl, argv.items, kubernetes->spec.source_environment.items, { theirs, theirs, error_fd, -1 }
    };
    int r = process_start_bound(&call->process, &plan);
    if (r < 0 || (r = fd_set_nonblocking(call->fd)) < 0 || (r = fd_set_nonblocking(call->error_fd)) < 0)
        return error_set(error, r, "start %s", kubernetes->kubectl);
    return 0;
}

static void take_output(int *fd, struct buf *out)
{
    ssize_t n = *fd < 0 ? -EAGAIN : fd_read_some(*fd, out, CHANNEL_CHUNK_BYTES);

    if (n == 0 || (n < 0 && !errno_is_transient((int)-n)))
        fd_close(fd);
}

static bool has_ended(const struct kubectl_call *call)
{
    return call->fd < 0 && call->error_fd < 0;
}

int call_read(struct kubectl_call *call, struct error *error)
{
    take_output(&call->fd, &call->out);
    take_output(&call->error_fd, &call->complaint);
    if (buf_len(&call->out) + buf_len(&call->complaint) > OUTPUT_MAX_BYTES)
        return error_report(error, -EFBIG, "the cluster's answer is longer than %zu MiB; check the cluster",
                            OUTPUT_MAX_BYTES / MIB);
    return has_ended(call);
}

void kubectl_quote(struct span complaint, struct error *out)
{
    AUTO_BUF struct buf text = { 0 };

    while (complaint.len) {
        struct span line = span_trim(span_next(&complaint, '\n'));
        bool is_log =
            line.len > 5 && ascii_in(line.data[0], "IWEF") && ascii_is_digit(line.data[1]) && line.data[5] == ' ';

        if (line.len && !is_log && !span_starts(line, "Warning:"))
            buf_printf(&text, "%s%.*s", buf_len(&text) ? " " : "", SPAN_ARG(line));
    }
    error_format(out, 0, "%.*s",
                 SPAN_ARG(buf_len(&text) ? span_head(buf_span(&text), QUOTE_MAX_BYTES) : SPAN("it gave no reason")));
}

int kubectl_explain(struct span complaint, struct error *error)
{
    struct error quote;

    kubectl_quote(complaint, &quote);

    struct span text = span_of(quote.message);
    /* The last two are a webhook's words and a ValidatingAdmissionPolicy's, under any status. */
    if (span_contains_nocase(text, "forbidden") || span_contains(text, SPAN("denied the request")) ||
        span_contains(text, SPAN("denied request")))
        return error_report(error, -EPERM, "the cluster refused (%s); %s", quote.message,
                            span_contains(text, SPAN("RuntimeClass"))
                                ? "'kubectl get runtimeclasses' lists them"
                                : "ask its operator for that, or use another --kube-namespace");
    return error_report(error,
                        span_contains(text, SPAN("(NotFound)"))        ? -ENOENT
                        : span_contains(text, SPAN("(AlreadyExists)")) ? -EEXIST
                                                                       : -EIO,
                        "kubectl failed (%s); check --kube-context and --kube-namespace with 'kubectl get pods'",
                        quote.message);
}

int call_finish(struct kubectl_call *call, const json_t *input, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + CALL_MAX_SECONDS * 1000ULL;
    AUTO(poller_free) struct poller poller = { 0 };
    AUTO_BUF struct buf unsent = { 0 };
    int r = has_ended(call);

    if (input && json_write(json_incref((json_t *)input), &unsent) < 0)
        return error_memory(error);
    while (r == 0) {
        ssize_t n = send(call->fd, buf_string(&unsent), buf_len(&unsent), MSG_NOSIGNAL);

        buf_consume(&unsent, n >= 0 ? (size_t)n : errno_is_transient(errno) ? 0 : SIZE_MAX);
        if (buf_len(&unsent) == 0)
            shutdown(call->fd, SHUT_WR);
        poller_begin(&poller);
        poller_add(&poller, call->fd, buf_len(&unsent) ? POLLIN | POLLOUT : POLLIN);
        poller_add(&poller, call->error_fd, POLLIN);
        if (clock_is_due(deadline_ms) || poller_wait(&poller, deadline_ms) < 0)
            return error_report(error, -ETIMEDOUT,
                                "the cluster did not answer in %d s; check it with 'kubectl get pods'",
                                CALL_MAX_SECONDS);
        r = call_read(call, error);
    }
    return r < 0 ? r : process_wait(&call->process) == 0 ? 0 : kubectl_explain(buf_span(&call->complaint), error);
}

int kubectl(const struct kubernetes *kubernetes, const char *const *words, const json_t *input, json_t **out,
            struct error *error)
{
    AUTO_CALL struct kubectl_call call = CALL_INIT;
    int r;

    if ((r = call_start(kubernetes, &call, words, error)) < 0 || (r = call_finish(&call, input, error)) < 0)
        return r;
    if (out && !(*out = json_parse(buf_span(&call.out))))
        return error_report(error, -EPROTO, "kubectl's answer is not JSON; check that %s is kubectl",
                            kubernetes->kubectl);
    return 0;
}

int kubectl_create(const struct kubernetes *kubernetes, json_t *objects, struct error *error)
{
    AUTO_JSON json_t *owned = objects;

    return owned ? kubectl(kubernetes, WORDS("create", "--validate=false", "-f-"), owned, NULL, error)
                 : error_memory(error);
}
