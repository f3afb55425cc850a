#include "backend/kubernetes/helper/kubectl.h"

#include "base/clock.h"
#include "base/fd.h"
#include "store/host_program.h"

#include <sys/socket.h>
#include <yaml.h>

#define KUBECONFIG_MAX_BYTES (16 * MIB)
#define KUBECONFIG_MAX_DEPTH 64
#define KUBECONFIG_CURE "keep it outside the workspace and other shared folders"

#define CALL_MAX_SECONDS 30
#define OUTPUT_MAX_BYTES (64 * MIB)
#define QUOTE_MAX_BYTES 600

struct kubeconfig {
    struct guest_writable *shares;
    const char *path, *search_path;
    bool is_writable; /* by a guest, which could have put anything into the file */
    int depth;
    int plugin_depth; /* of the "exec" key that is being read, or 0 */
    bool is_at_program;
};

static bool is_guests_program(const struct kubeconfig *config, struct span text)
{
    char name[PATH_MAX], folder[PATH_MAX];

    /* kubectl takes a relative path from the file's folder. */
    path_parent(folder, config->path);
    return (span_has(text, '/') ? path_join(name, folder, text) : span_copy(text, name, sizeof(name))) &&
           host_program_is_guests(config->shares, config->search_path, name);
}

static int check_scalar(struct kubeconfig *config, const yaml_event_t *event, struct error *error)
{
    struct span text = span_make(event->data.scalar.value, event->data.scalar.length);

    /* Check keys and values alike, since an alias can make a key of a value, and a tag can spell one in base64. */
    if (config->is_writable && (event->data.scalar.tag || span_among_nocase(text, "exec cmd-path tokenFile")))
        return guest_writable_refuse(config->shares, error, KUBECONFIG_CURE,
                                     "the kubeconfig %.300s names a program or a token file, and is", config->path);
    if ((config->is_at_program && is_guests_program(config, text)) ||
        (config->plugin_depth && guest_writable_in_text(config->shares, text)))
        return guest_writable_refuse(config->shares, error, KUBECONFIG_CURE,
                                     "the kubeconfig %.300s has a login plug-in that uses a file", config->path);
    config->is_at_program = span_is(text, "cmd-path") || (config->plugin_depth && span_is(text, "command"));
    if (config->depth == config->plugin_depth || !config->plugin_depth)
        config->plugin_depth = span_is(text, "exec") ? config->depth : 0;
    return 0;
}

static int check_yaml(struct kubeconfig *config, struct span text, struct error *error)
{
    yaml_event_t event = { 0 };
    yaml_parser_t parser;
    bool has_ended = false;
    int r = 0;

    if (!yaml_parser_initialize(&parser))
        return error_memory(error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, text.len);
    while (r == 0 && !has_ended && config->depth < KUBECONFIG_MAX_DEPTH && yaml_parser_parse(&parser, &event)) {
        config->depth += (event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT) -
                         (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT);
        if (config->depth < config->plugin_depth)
            config->plugin_depth = 0;
        if (event.type == YAML_SCALAR_EVENT)
            r = check_scalar(config, &event, error);
        has_ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    if (parser.error == YAML_MEMORY_ERROR)
        r = error_memory(error);
    yaml_parser_delete(&parser);
    /* A syntax error in a kubeconfig that no guest can write is left for kubectl to report. */
    if (r == 0 && !has_ended && config->is_writable)
        return error_refuse(error, "the kubeconfig %.300s is not valid YAML; mend it", config->path);
    return r;
}

static int check_kubeconfig(struct guest_writable *shares, const char *path, bool is_default, struct error *error)
{
    /* ~/.kube is hidden from every guest. */
    struct kubeconfig config = { shares, path, strv_get(&shares->spec->source_environment, "PATH"),
                                 !is_default && guest_writable_path(shares, path) };
    AUTO_BUF struct buf text = { 0 };
    int r = file_read(AT_FDCWD, path, &text, KUBECONFIG_MAX_BYTES);

    if (r == -ENOENT && config.is_writable)
        return error_refuse(error, "KUBECONFIG names %.300s, which the guest could make; leave that out", path);
    if (r < 0)
        return config.is_writable || errno_is_scarcity(-r) ? error_set(error, r, "read the kubeconfig %.300s", path)
                                                           : 0;
    return check_yaml(&config, buf_span(&text), error);
}

/* Checks the files that kubectl will read, and makes KUBECONFIG absolute in the spec's `source_environment`. */
static int check_kubeconfigs(struct spec *spec, struct error *error)
{
    struct span given = span_of(strv_get(&spec->source_environment, "KUBECONFIG"));
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    AUTO_BUF struct buf paths = { 0 };
    char path[PATH_MAX], usual[PATH_MAX] = "";
    int r = guest_writable_open(spec, &shares, error);

    path_join(usual, spec_caller(spec, "HOME"), SPAN(".kube/config"));
    if (r < 0 || given.len == 0)
        return r < 0 ? r : check_kubeconfig(&shares, usual, true, error);
    FOR_EACH_PART (entry, given, ':') {
        if (!entry.len || !path_join(path, spec_caller(spec, "PWD"), entry))
            continue;
        if ((r = check_kubeconfig(&shares, path, strcmp(path, usual) == 0, error)) < 0)
            return r;
        buf_printf(&paths, "%s%s", buf_len(&paths) ? ":" : "", path);
    }
    return paths.failed || strv_set(&spec->source_environment, SPAN("KUBECONFIG"), buf_span(&paths)) < 0
               ? error_memory(error)
               : 0;
}

int kubectl_find(struct kubernetes *kubernetes, struct error *error)
{
    struct spec *spec = &kubernetes->spec;

    /* Use the caller's present PATH, as a named sandbox's environment has the PATH that it was made with. */
    if (strv_set(&spec->source_environment, SPAN("PATH"), span_of(spec_caller(spec, "PATH"))) < 0)
        return error_memory(error);

    int r = host_program_prepare(spec, "kubectl", &spec->source_environment, kubernetes->kubectl, error);
    if (r == -ENOENT)
        return error_refuse(error, "--backend kubernetes needs kubectl on your PATH; install it");
    if (r < 0)
        return r;
    /* Turn off kubectl's preferences, which could add flags, such as one that asks before a removal. */
    if (strv_set(&spec->source_environment, SPAN("KUBERC"), SPAN("off")) < 0)
        return error_memory(error);
    return check_kubeconfigs(spec, error);
}

void kubectl_call_free(struct kubectl_call *call)
{
    process_kill_group(&call->process); /* with any plug-in that kubectl runs for the login */
    fd_close(&call->fd);
    fd_close(&call->error_fd);
    buf_free(&call->out);
    buf_free(&call->complaint);
}

int kubectl_call_start(const struct kubernetes *kubernetes, struct kubectl_call *call, const char *const *words,
                       struct error *error)
{
    AUTO_STRV struct strv argv = { 0 };
    AUTO_CLOSE int theirs = -1;
    AUTO_CLOSE int error_fd = -1;

    strv_add(&argv, SPAN("kubectl"));
    strv_add(&argv, span_of(*words++));
    if (kubernetes->context[0])
        strv_printf(&argv, "--context=%s", kubernetes->context);
    if (kubernetes->namespace[0])
        strv_printf(&argv, "--namespace=%s", kubernetes->namespace);
    while (*words)
        strv_add(&argv, span_of(*words++));

    int r = argv.failed ? -ENOMEM : fd_make_pair(&call->fd, &theirs, NULL);
    if (r < 0 || (r = fd_make_pipe(&call->error_fd, &error_fd)) < 0)
        return error_set(error, r, "start kubectl");

    struct process_plan plan = {
        kubernetes->kubectl, argv.items, kubernetes->spec.source_environment.items, { theirs, theirs, error_fd, -1 }
    };
    r = process_start_bound(&call->process, &plan);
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

int kubectl_call_read(struct kubectl_call *call, struct error *error)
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
    /* The two "denied" phrases come from a webhook and a ValidatingAdmissionPolicy, under any HTTP status. */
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

int kubectl_call_finish(struct kubectl_call *call, const json_t *input, struct error *error)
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
        r = kubectl_call_read(call, error);
    }
    return r < 0 ? r : process_wait(&call->process) == 0 ? 0 : kubectl_explain(buf_span(&call->complaint), error);
}

int kubectl(const struct kubernetes *kubernetes, const char *const *words, const json_t *input, json_t **out,
            struct error *error)
{
    AUTO(kubectl_call_free) struct kubectl_call call = KUBECTL_CALL_INIT;
    int r;

    if ((r = kubectl_call_start(kubernetes, &call, words, error)) < 0 ||
        (r = kubectl_call_finish(&call, input, error)) < 0)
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

int kubectl_ask_admission(const struct kubernetes *kubernetes, json_t **out, struct error *error)
{
    return kubectl(kubernetes, WORDS("create", "--validate=false", "--dry-run=server", "-ojson", "-f-"),
                   kubernetes->asked, out, error);
}
