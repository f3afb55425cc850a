/* The API's routes, as openapi.json describes them. */
#include "serve/http.h"

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <string.h>

#define LINES "application/x-ndjson"

struct request *request_of(struct call *call)
{
    return (struct request *)((char *)call - offsetof(struct request, call));
}

const char *request_header(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

static const char *parameter(struct call *call, const char *name)
{
    return MHD_lookup_connection_value(request_of(call)->connection, MHD_GET_ARGUMENT_KIND, name);
}

void reply_error(struct request *request, unsigned status, const char *code, const char *message)
{
    json_decref(request->reply.json);
    request->reply.status = status;
    request->reply.json = json_pack("{ssso}", "code", code, "message", json_text(message, strlen(message), NULL));
}

/* Takes over `bytes` if it `frees`. */
static int reply_bytes(struct call *call, const char *type, const char *bytes, size_t len, bool frees)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(len, (void *)bytes, frees ? MHD_RESPMEM_MUST_FREE : MHD_RESPMEM_PERSISTENT);

    if (!response) {
        if (frees)
            free((void *)bytes);
        return fail(&call->error, -ENOMEM, "out of memory");
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    request_of(call)->reply.response = response;
    return 0;
}

static int get_health(struct call *call)
{
    call->result = json_pack("{ssss}", "status", "ok", "version", hushbox_version());
    return 0;
}

static int get_document(struct call *call)
{
    return reply_bytes(call, "application/json", openapi_json, strlen(openapi_json), false);
}

static int get_metrics(struct call *call)
{
    char *text = NULL;
    size_t len = 0;
    FILE *out = open_memstream(&text, &len);

    if (out)
        metrics_print(out);
    if (out && fclose(out) == 0)
        return reply_bytes(call, "text/plain; version=0.0.4", text, len, true);
    free(text);
    return fail(&call->error, -ENOMEM, "out of memory");
}

static void produce_output(struct call *call, void *process, int fd)
{
    if (fd < 0)
        hushbox_process_free(process);
    else
        output_stream(call, process, fd);
}

static int post_exec(struct call *call)
{
    struct request *request = request_of(call);
    const char *accept = request_header(request, MHD_HTTP_HEADER_ACCEPT);
    struct hushbox_process *process;
    int r;

    if (!json_is_true(json_object_get(call->arguments, "stream")) && !(accept && strcmp(accept, LINES) == 0))
        return operate_exec(call);
    if (request_header(request, "Idempotency-Key"))
        return fail(&call->error, -EINVAL, "a stream cannot be replayed; leave out 'stream' or the Idempotency-Key");
    return (r = operate_begin_exec(call, &process)) < 0 ? r : stream_reply(request, LINES, produce_output, process);
}

static int pass_on(void *fd, int stream, const void *bytes, size_t len)
{
    (void)stream;
    return len ? !send_all(*(int *)fd, bytes, len) : poll(&(struct pollfd){ *(int *)fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

static void produce_journal(struct call *call, void *sandbox, int fd)
{
    unsigned flags = json_object_get(call->arguments, "follow") ? HUSHBOX_FOLLOW : 0;

    if (fd >= 0 && json_object_get(call->arguments, "logs"))
        hushbox_sandbox_logs(sandbox, flags, pass_on, &fd, NULL);
    else if (fd >= 0)
        hushbox_sandbox_events(sandbox, flags | HUSHBOX_JSON, pass_on, &fd, NULL);
    hushbox_sandbox_free(sandbox);
}

/* From the query to the arguments. */
static void take_switch(struct call *call, const char *name)
{
    const char *value = parameter(call, name);

    if (value && (strcmp(value, "true") == 0 || strcmp(value, "1") == 0))
        json_object_set_new(call->arguments, name, json_true());
}

static int delete_sandbox(struct call *call)
{
    take_switch(call, "discard");
    return operate_remove(call);
}

static int get_journal(struct call *call, const char *content_type)
{
    struct hushbox_sandbox *sandbox;
    int r = operate_open(call, &sandbox);

    take_switch(call, "follow");
    return r < 0 ? r : stream_reply(request_of(call), content_type, produce_journal, sandbox);
}

static int get_events(struct call *call)
{
    return get_journal(call, LINES);
}

static int get_logs(struct call *call)
{
    json_object_set_new(call->arguments, "logs", json_true());
    return get_journal(call, "application/octet-stream");
}

static int find_path(struct call *call, const char **out)
{
    *out = parameter(call, "path");
    return *out && **out ? 0 : fail(&call->error, -EINVAL, "the parameter 'path' is required");
}

static int get_file(struct call *call)
{
    const char *path;
    char *bytes = NULL;
    size_t len = 0;
    bool is_cut = false;
    int r = find_path(call, &path);

    if (r == 0 && (r = operate_read_file(call, path, FILE_MAX_BYTES, &bytes, &len, &is_cut)) == 0 && !is_cut)
        return reply_bytes(call, "application/octet-stream", bytes, len, true);
    free(bytes);
    return r < 0 ? r : fail(&call->error, -EFBIG, "the file is larger than %zu MiB; split it", FILE_MAX_BYTES / MIB);
}

static int put_file(struct call *call)
{
    const char *path;
    int r = find_path(call, &path);

    return r < 0 ? r : operate_write_file(call, path, request_of(call)->body, request_of(call)->body_len);
}

static int get_folder(struct call *call)
{
    const char *path = parameter(call, "path");

    if (path && json_object_set_new(call->arguments, "path", json_string(path)) < 0)
        return fail(&call->error, -EINVAL, "the parameter 'path' is text, in UTF-8");
    return operate_list_files(call);
}

/* Streamable HTTP, in the form that has no sessions and answers each request with one document. */
static int post_mcp(struct call *call)
{
    struct request *request = request_of(call);
    const char *version = request_header(request, "MCP-Protocol-Version");

    if (version && !mcp_knows_version(version))
        return fail(&call->error, -EINVAL, "this MCP-Protocol-Version is unknown; use the one that 'initialize' gave");
    if (!(call->result = mcp_answer(call->tenant, call->arguments, call->cancel_fd)))
        request->reply.status = MHD_HTTP_ACCEPTED;
    else if (!json_object_get(call->result, "id"))
        return fail(&call->error, -EINVAL, "the body is one JSON-RPC request, notification or response");
    return 0;
}

/* clang-format off */
static const struct route routes[] = {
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

const struct route *routes_find(const char *method, const char *path, char name[NAME_MAX_BYTES + 2], char allowed[32])
{
    allowed[0] = '\0';
    for (const struct route *route = routes; route < routes + COUNT(routes); route++) {
        name[0] = '\0';
        /* A name that is too long is kept so, to be refused as such. */
        if (!path_matches(route->path, path, name, NAME_MAX_BYTES + 2))
            continue;
        if (strcmp(method, route->method) == 0)
            return route;
        snprintf(allowed + strlen(allowed), 32 - strlen(allowed), "%s%s", allowed[0] ? ", " : "", route->method);
    }
    return NULL;
}

static void reply_failure(struct request *request, int r)
{
    static const struct {
        int code;
        unsigned status;
        const char *name; /* or the library's */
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

void routes_run(struct request *request)
{
    struct call *call = &request->call;
    bool has_document = request->route->body == BODY_JSON && request->body_len;
    int r = -EINVAL;

    request->reply.status = request->route->status;
    call->arguments = has_document ? json_parse(request->body, request->body_len, &call->error) : json_object();
    if (json_is_object(call->arguments))
        r = call->tenant ? tenant_run(call, request->route->operate) : request->route->operate(call);
    else if (call->arguments)
        fail(&call->error, r, "the body is one JSON object");
    if (r < 0)
        reply_failure(request, r);
    else if (!request->reply.response && !(request->reply.json = json_incref(call->result)) &&
             request->reply.status == MHD_HTTP_OK)
        request->reply.status = MHD_HTTP_NO_CONTENT;
}
