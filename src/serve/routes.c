#include "serve/routes.h"

#include "base/fd.h"
#include "serve/follow.h"
#include "serve/mcp.h"
#include "serve/metrics.h"
#include "serve/operations.h"

#include <poll.h>
#include <sys/socket.h>

#define BLOCK_BYTES (64 * KIB)

/* Writes a body to `fd` for as long as the client stays, and frees `subject`. With -1 for `fd`, it only frees. */
typedef void producer(struct tenant_call *call, void *subject, int fd);

/* The library pushes and libmicrohttpd pulls, so a thread and a socket pair stand between them. */
struct streamed_reply {
    struct tenant_call call;
    producer *produce;
    void *subject;
    pthread_t thread;
    int client_fd; /* borrowed */
    int fds[2];    /* the end that is read, and the end that is written */
};

#define LINES "application/x-ndjson"

struct api_request *request_of(struct tenant_call *call)
{
    return (struct api_request *)((char *)call - offsetof(struct api_request, call));
}

const char *request_header(const struct api_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_parameter(const struct api_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

void reply_error(struct api_request *request, unsigned status, const char *code, const char *message)
{
    json_decref(request->reply.json);
    request->reply.status = status;
    request->reply.json = json_pack("{ssso}", "code", code, "message", parse_text(span_of(message), NULL));
}

/* With `frees`, takes over `bytes`. */
static int reply_bytes(struct tenant_call *call, const char *type, const char *bytes, size_t len, bool frees)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(len, (void *)bytes, frees ? MHD_RESPMEM_MUST_FREE : MHD_RESPMEM_PERSISTENT);

    if (!response) {
        if (frees)
            free((void *)bytes);
        return call_no_memory(call);
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    request_of(call)->reply.response = response;
    return 0;
}

static void *run_producer(void *context)
{
    struct streamed_reply *stream = context;

    stream->produce(&stream->call, stream->subject, stream->fds[1]);
    shutdown(stream->fds[1], SHUT_WR);
    return NULL;
}

static ssize_t read_block(void *context, uint64_t position, char *out, size_t max)
{
    const struct streamed_reply *stream = context;
    struct pollfd waits[] = { { stream->fds[0], POLLIN, 0 }, { stream->client_fd, POLLRDHUP, 0 } };

    (void)position;
    if (poll(waits, COUNT(waits), -1) < 0)
        return 0;

    ssize_t n = waits[0].revents ? read(stream->fds[0], out, max) : -1;
    return n > 0 ? n : n == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void stream_free(void *context)
{
    struct streamed_reply *stream = context;

    shutdown(stream->fds[0], SHUT_RDWR);
    pthread_join(stream->thread, NULL);
    close(stream->fds[0]);
    close(stream->fds[1]);
    call_free(&stream->call);
    free(stream);
}

/* Runs `produce` in a thread, which takes over the request's call. `subject` is freed after a failure too. */
static int reply_stream(struct api_request *request, const char *content_type, producer *produce, void *subject)
{
    struct streamed_reply *stream = malloc(sizeof(*stream));
    struct tenant_call *call = &request->call;
    int fds[2] = { -1, -1 };

    if (stream && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0) {
        *stream =
            (struct streamed_reply){ *call, produce, subject, .client_fd = call->cancel_fd, .fds = { fds[0], fds[1] } };
        stream->call.cancel_fd = fds[1];
        stream->call.take_room = NULL; /* request_of() does not work on this copy */
        if (pthread_create(&stream->thread, NULL, run_producer, stream) == 0) {
            call->arguments = call->result = call->notices = NULL;
            request->reply.response =
                MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_block, stream, stream_free);
            if (request->reply.response)
                MHD_add_response_header(request->reply.response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
            else
                stream_free(stream);
            return request->reply.response ? 0 : call_no_memory(call);
        }
        close(fds[0]);
        close(fds[1]);
    }
    free(stream);
    produce(call, subject, -1);
    return call_fail(call, -EAGAIN, "the server is short of memory or descriptors; try again");
}

/* The routes. */

static int get_health(struct tenant_call *call)
{
    call->result = json_pack("{ssss}", "status", "ok", "version", hushbox_version());
    return 0;
}

static int get_document(struct tenant_call *call)
{
    return reply_bytes(call, "application/json", openapi_json, strlen(openapi_json), false);
}

static int get_metrics(struct tenant_call *call)
{
    AUTO_BUF struct buf counts = { 0 };

    metrics_print(&counts);

    char *text = buf_take_string(&counts);
    return text ? reply_bytes(call, "text/plain; version=0.0.4", text, strlen(text), true) : call_no_memory(call);
}

static void produce_output(struct tenant_call *call, void *process, int fd)
{
    if (fd < 0)
        hushbox_process_free(process);
    else
        follow_stream(call, process, fd);
}

static int post_exec(struct tenant_call *call)
{
    struct api_request *request = request_of(call);
    const char *accept = request_header(request, MHD_HTTP_HEADER_ACCEPT);
    struct hushbox_process *process;
    int r;

    if (!json_is_true(json_object_get(call->arguments, "stream")) && !(accept && strcmp(accept, LINES) == 0))
        return operate_exec(call);
    if (request_header(request, "Idempotency-Key"))
        return call_fail(call, -EINVAL, "a stream cannot be replayed; leave out 'stream' or the Idempotency-Key");
    return (r = operate_begin_exec(call, &process)) < 0 ? r : reply_stream(request, LINES, produce_output, process);
}

static int pass_on(void *fd, int stream, const void *bytes, size_t len)
{
    (void)stream;
    return len ? fd_write_all(*(int *)fd, span_make(bytes, len)) < 0 : fd_poll(*(int *)fd, POLLRDHUP, 0) > 0;
}

static void produce_journal(struct tenant_call *call, void *sandbox, int fd)
{
    unsigned flags = json_object_get(call->arguments, "follow") ? HUSHBOX_FOLLOW : 0;

    if (fd >= 0 && json_object_get(call->arguments, "logs"))
        hushbox_sandbox_logs(sandbox, flags, pass_on, &fd, NULL);
    else if (fd >= 0)
        hushbox_sandbox_events(sandbox, flags | HUSHBOX_JSON, pass_on, &fd, NULL);
    hushbox_sandbox_free(sandbox);
}

/* Copies a true switch from the URL's query to the call's arguments. */
static void take_switch(struct tenant_call *call, const char *name)
{
    const char *value = request_parameter(request_of(call), name);

    if (value && (strcmp(value, "true") == 0 || strcmp(value, "1") == 0))
        json_object_set_new(call->arguments, name, json_true());
}

static int delete_sandbox(struct tenant_call *call)
{
    take_switch(call, "discard");
    return operate_remove(call);
}

static int get_journal(struct tenant_call *call, const char *content_type)
{
    struct hushbox_sandbox *sandbox;
    int r = operate_open(call, &sandbox);

    take_switch(call, "follow");
    return r < 0 ? r : reply_stream(request_of(call), content_type, produce_journal, sandbox);
}

static int get_events(struct tenant_call *call)
{
    return get_journal(call, LINES);
}

static int get_logs(struct tenant_call *call)
{
    json_object_set_new(call->arguments, "logs", json_true());
    return get_journal(call, "application/octet-stream");
}

static int find_path(struct tenant_call *call, const char **out)
{
    *out = request_parameter(request_of(call), "path");
    return *out && **out ? 0 : call_fail(call, -EINVAL, "the parameter 'path' is required");
}

static int get_file(struct tenant_call *call)
{
    const char *path;
    char *bytes = NULL;
    size_t len = 0;
    bool is_cut = false;
    int r = find_path(call, &path);

    if (r == 0 && (r = operate_read_file(call, path, FILE_MAX_BYTES, &bytes, &len, &is_cut)) == 0 && !is_cut)
        return reply_bytes(call, "application/octet-stream", bytes, len, true);
    free(bytes);
    return r < 0 ? r : call_fail(call, -EFBIG, "the file is larger than %zu MiB; split it", FILE_MAX_BYTES / MIB);
}

static int put_file(struct tenant_call *call)
{
    const char *path;
    int r = find_path(call, &path);

    return r < 0 ? r : operate_write_file(call, path, request_of(call)->body, request_of(call)->body_len);
}

static int get_folder(struct tenant_call *call)
{
    const char *path = request_parameter(request_of(call), "path");

    if (path && json_object_set_new(call->arguments, "path", json_string(path)) < 0)
        return call_fail(call, -EINVAL, "the parameter 'path' is text, in UTF-8");
    return operate_list_files(call);
}

/* Streamable HTTP, in the form that has no sessions and answers each request with one document. */
static int post_mcp(struct tenant_call *call)
{
    struct api_request *request = request_of(call);
    const char *version = request_header(request, "MCP-Protocol-Version");

    if (version && !mcp_knows_version(version))
        return call_fail(call, -EINVAL, "this MCP-Protocol-Version is unknown; use the one that 'initialize' gave");
    if (!(call->result = mcp_answer(call->tenant, call->arguments, call->cancel_fd)))
        request->reply.status = MHD_HTTP_ACCEPTED;
    else if (!json_object_get(call->result, "id"))
        return call_fail(call, -EINVAL, "the body is one JSON-RPC request, notification or response");
    return 0;
}

/* clang-format off */
static const struct api_route routes[] = {
    { "GET",    "/healthz",                  200, BODY_NONE,  get_health, .is_open = true },
    { "GET",    "/metrics",                  200, BODY_NONE,  get_metrics, .is_open = true },
    { "GET",    "/openapi.json",             200, BODY_NONE,  get_document, .is_open = true },
    { "POST",   "/mcp",                      200, BODY_JSON,  post_mcp },
    { "POST",   "/v1/run",                   200, BODY_JSON,  operate_run },
    { "GET",    "/v1/sandboxes",             200, BODY_NONE,  operate_list },
    { "POST",   "/v1/sandboxes",             201, BODY_JSON,  operate_create },
    { "GET",    "/v1/sandboxes/*",           200, BODY_NONE,  operate_inspect },
    { "DELETE", "/v1/sandboxes/*",           204, BODY_NONE,  delete_sandbox },
    { "POST",   "/v1/sandboxes/*/exec",      200, BODY_JSON,  post_exec },
    { "POST",   "/v1/sandboxes/*/stop",      200, BODY_JSON,  operate_stop },
    { "POST",   "/v1/sandboxes/*/start",     200, BODY_JSON,  operate_start },
    { "POST",   "/v1/sandboxes/*/fork",      201, BODY_JSON,  operate_fork },
    { "POST",   "/v1/sandboxes/*/snapshots", 201, BODY_JSON,  operate_snapshot },
    { "GET",    "/v1/sandboxes/*/events",    200, BODY_NONE,  get_events },
    { "GET",    "/v1/sandboxes/*/logs",      200, BODY_NONE,  get_logs },
    { "GET",    "/v1/sandboxes/*/files",     200, BODY_NONE,  get_file },
    { "PUT",    "/v1/sandboxes/*/files",     204, BODY_BYTES, put_file },
    { "GET",    "/v1/sandboxes/*/folders",   200, BODY_NONE,  get_folder },
    { "GET",    "/v1/snapshots",             200, BODY_NONE,  operate_list_snapshots },
    { "DELETE", "/v1/snapshots/*",           204, BODY_NONE,  operate_remove_snapshot },
};
/* clang-format on */

const struct api_route *routes_find(const char *method, const char *path, char name[TENANT_NAME_MAX_BYTES + 2],
                                    char allowed[32])
{
    allowed[0] = '\0';
    FOR_EACH (const struct api_route, route, routes, COUNT(routes)) {
        name[0] = '\0';
        /* `name` has room for one byte too many, so that a long name is refused and not cut to a valid one. */
        if (!path_matches(route->path, path, name, TENANT_NAME_MAX_BYTES + 2))
            continue;
        if (strcmp(method, route->method) == 0)
            return route;
        snprintf(allowed + strlen(allowed), 32 - strlen(allowed), "%s%s", allowed[0] ? ", " : "", route->method);
    }
    return NULL;
}

static void reply_failure(struct api_request *request, int r)
{
    static const struct {
        int code;
        unsigned status;
        const char *name; /* NULL for the library's name of the code */
    } kinds[] = {
        { EINVAL, 400 },
        { EISDIR, 400, "invalid" },
        { ENOTDIR, 400, "invalid" },
        { ELOOP, 400, "invalid" },
        { ENAMETOOLONG, 400, "invalid" },
        { E2BIG, 413, "too_large" },
        { EFBIG, 413, "too_large" },
        { EPERM, 403 },
        { EACCES, 403, "forbidden" },
        { EROFS, 403, "forbidden" },
        { EDQUOT, 403, "quota" },
        { ENOENT, 404 },
        { EEXIST, 409 },
        { ESRCH, 409 },
        { EBUSY, 409 },
        { ENOBUFS, 429, "too_frequent" },
        { ENOSPC, 507 },
    };
    size_t i = 0;

    while (i < COUNT(kinds) && kinds[i].code != -r)
        i++;
    reply_error(request, i < COUNT(kinds) ? kinds[i].status : MHD_HTTP_INTERNAL_SERVER_ERROR,
                i < COUNT(kinds) && kinds[i].name ? kinds[i].name : hushbox_error_code(r), request->call.error.message);
}

void routes_run(struct api_request *request)
{
    struct tenant_call *call = &request->call;
    bool has_document = request->route->body == BODY_JSON && request->body_len;
    int r = -EINVAL;

    request->reply.status = request->route->status;
    call->arguments = has_document ? parse_json(request->body, request->body_len, &call->error) : json_object();
    if (json_is_object(call->arguments))
        r = call->tenant ? tenant_run(call, request->route->operate) : request->route->operate(call);
    else if (call->arguments)
        call_fail(call, r, "the body is one JSON object");
    if (r < 0)
        reply_failure(request, r);
    else if (!request->reply.response && !(request->reply.json = json_incref(call->result)) &&
             request->reply.status == MHD_HTTP_OK)
        request->reply.status = MHD_HTTP_NO_CONTENT;
}
