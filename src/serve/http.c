#include "serve/http.h"

#include "base/clock.h"
#include "serve/metrics.h"
#include "serve/replay.h"
#include "serve/routes.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/queue.h>

#define HTTP_MAX_CONNECTIONS 1024
#define HTTP_HEAD_MAX_BYTES (32 * KIB)
#define HTTP_IDLE_MS 10000 /* for a whole head, and between requests */
#define HTTP_BODY_MS 10000 /* and a second more for each HTTP_BODY_BYTES_PER_SECOND */
#define HTTP_BODY_BYTES_PER_SECOND (256 * KIB)
#define HTTP_UNREAD_MS 60000
#define HTTP_OUTPUT_MAX_BYTES (4 * MIB)   /* of each stream of a command that is not streamed */
#define HTTP_SMALL_REPLY_BYTES (64 * KIB) /* is sent even if the tenant has no room left */
#define KEEPALIVE_IDLE_SECONDS 60

/* The deadline of one connection. */
struct watched {
    LIST_ENTRY(watched) entry;
    int fd;               /* borrowed */
    uint64_t deadline_ms; /* 0 for none */
};

static pthread_mutex_t watched_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watched) all_watched;

static struct watched *watchdog_add(int fd)
{
    struct watched *watched = calloc(1, sizeof(*watched));

    if (!watched) {
        shutdown(fd, SHUT_RDWR);
        return NULL;
    }
    *watched = (struct watched){ .fd = fd, .deadline_ms = clock_now_ms() + HTTP_IDLE_MS };
    pthread_mutex_lock(&watched_lock);
    LIST_INSERT_HEAD(&all_watched, watched, entry);
    pthread_mutex_unlock(&watched_lock);
    return watched;
}

static void watchdog_remove(struct watched *watched)
{
    pthread_mutex_lock(&watched_lock);
    if (watched)
        LIST_REMOVE(watched, entry);
    pthread_mutex_unlock(&watched_lock);
    free(watched);
}

static void watchdog_set(struct watched *watched, uint64_t deadline_ms)
{
    pthread_mutex_lock(&watched_lock);
    if (watched)
        watched->deadline_ms = deadline_ms;
    pthread_mutex_unlock(&watched_lock);
}

void http_cut_overdue(void)
{
    uint64_t at_ms = clock_now_ms();

    pthread_mutex_lock(&watched_lock);
    for (struct watched *watched = LIST_FIRST(&all_watched); watched; watched = LIST_NEXT(watched, entry)) {
        if (!watched->deadline_ms || at_ms < watched->deadline_ms)
            continue;
        watched->deadline_ms = 0;
        shutdown(watched->fd, SHUT_RDWR);
        metrics_count_cut();
    }
    pthread_mutex_unlock(&watched_lock);
}

static struct watched *watched_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static int socket_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static bool take_room(struct tenant_call *call, size_t bytes)
{
    struct api_request *request = request_of(call);
    bool has_room = !request->account || account_take_bytes(request->account, bytes);

    request->reply_room += has_room ? bytes : 0;
    return has_room;
}

/* A client may be slow to read the reply, so only its text is kept meanwhile, which counts against the tenant. */
static struct MHD_Response *response_of(struct api_request *request)
{
    struct api_reply *reply = &request->reply;
    size_t len = reply->json ? json_dumpb(reply->json, NULL, 0, JSON_COMPACT) : 0;

    if (len > HTTP_SMALL_REPLY_BYTES && len > request->reply_room &&
        !take_room(&request->call, len - request->reply_room))
        reply_error(request, MHD_HTTP_TOO_MANY_REQUESTS, "too_frequent",
                    "this was carried out, but your other replies leave no room for its result; read those first");

    char *text = reply->json ? json_dumps(reply->json, JSON_COMPACT) : NULL;
    struct MHD_Response *response = reply->response;

    if (!response && (text || !reply->json))
        response = MHD_create_response_from_buffer(text ? strlen(text) : 0, text, MHD_RESPMEM_MUST_COPY);
    if (response && text)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");
    wipe_and_free(text);
    json_decref(reply->json);
    json_decref(request->call.result);
    reply->json = request->call.result = NULL;
    reply->response = NULL;
    return response;
}

/* `header` may be NULL. */
static enum MHD_Result answer(struct api_request *request, const char *header, const char *value)
{
    struct MHD_Response *response = response_of(request);

    request->is_answered = true;
    metrics_count_request(request->reply.status, clock_now_ms() - request->began_ms);
    if (!response)
        return MHD_NO;
    if (header)
        MHD_add_response_header(response, header, value);
    /* A guest may have written the body, so no browser may guess its type. */
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");

    enum MHD_Result result = MHD_queue_response(request->connection, request->reply.status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result turn_away(struct api_request *request, unsigned status, const char *code, const char *message,
                                 const char *header, const char *value)
{
    reply_error(request, status, code, message);
    return answer(request, header, value);
}

static size_t body_max_bytes(const struct api_route *route)
{
    return route->body == BODY_BYTES ? FILE_MAX_BYTES : route->body == BODY_JSON ? REQUEST_MAX_BYTES : 0;
}

/* All that can be judged before any of the body is read. */
static enum MHD_Result take_head(const struct api_server *server, struct api_request *request, const char *method,
                                 const char *path)
{
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH), *why;
    struct api_account *account = accounts_find(server, request_header(request, MHD_HTTP_HEADER_AUTHORIZATION));
    char allowed[32];

    request->route = routes_find(method, path, request->name, allowed);
    if (strcmp(path, "/mcp") == 0 && request_header(request, "Origin"))
        return turn_away(request, MHD_HTTP_FORBIDDEN, "forbidden", "MCP is not served to web pages; send no Origin",
                         NULL, NULL);
    if (!account && !(request->route && request->route->is_open))
        return turn_away(request, MHD_HTTP_UNAUTHORIZED, "unauthorized",
                         "send your token as 'Authorization: Bearer TOKEN'", MHD_HTTP_HEADER_WWW_AUTHENTICATE,
                         "Bearer");
    if (!request->route && allowed[0])
        return turn_away(request, MHD_HTTP_METHOD_NOT_ALLOWED, "wrong_method",
                         "this path takes other methods; see the Allow header", MHD_HTTP_HEADER_ALLOW, allowed);
    if (!request->route)
        return turn_away(request, MHD_HTTP_NOT_FOUND, "not_found", "there is no such path; /openapi.json lists them",
                         NULL, NULL);
    if (length && strtoull(length, NULL, 10) > body_max_bytes(request->route))
        return turn_away(request, 413, "too_large",
                         "the body is too large; send up to 4 MiB of JSON, or a file of up to 64 MiB", NULL, NULL);
    if (!request->route->is_open && (why = account_admit(server, account)))
        return turn_away(request, MHD_HTTP_TOO_MANY_REQUESTS, "too_frequent", why, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    request->account = request->route->is_open ? NULL : account;
    watchdog_set(watched_of(request->connection), request->began_ms + HTTP_BODY_MS);
    return MHD_YES;
}

/* Once a body has begun, no reply can be sent before its end, so past a limit the connection is closed. */
static enum MHD_Result take_body(struct api_request *request, const char *bytes, size_t len)
{
    size_t most = body_max_bytes(request->route), room = request->body_room;

    if (len > most - request->body_len)
        return MHD_NO;
    if (len > room - request->body_len) {
        size_t needed = request->body_len + len;

        room = needed + MIN(needed, most - needed);

        char *larger = malloc(room);
        if (!larger || !account_take_bytes(request->account, room - request->body_room)) {
            free(larger);
            return MHD_NO;
        }
        if (request->body_len)
            memcpy(larger, request->body, request->body_len);
        wipe_and_free(request->body);
        request->body = larger;
        request->body_room = room;
    }
    memcpy(request->body + request->body_len, bytes, len);
    request->body_len += len;
    watchdog_set(watched_of(request->connection),
                 request->began_ms + HTTP_BODY_MS + request->body_len * 1000 / HTTP_BODY_BYTES_PER_SECOND);
    return MHD_YES;
}

static enum MHD_Result take_whole(struct api_request *request)
{
    const char *key = request_header(request, "Idempotency-Key");

    watchdog_set(watched_of(request->connection), 0);
    request->call = (struct tenant_call){
        .tenant = request->account ? &request->account->tenant : NULL,
        .name = request->name,
        .output_max_bytes = HTTP_OUTPUT_MAX_BYTES,
        .cancel_fd = socket_of(request->connection),
        .take_room = take_room,
    };
    if (key && strcmp(request->route->method, MHD_HTTP_METHOD_GET) != 0)
        replay_run(request, key);
    else
        routes_run(request);
    return answer(request, NULL, NULL);
}

static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path, const char *method,
                                  const char *version, const char *bytes, size_t *len, void **context)
{
    struct api_request *request = *context;
    size_t taken = *len;

    (void)version;
    *len = 0;
    if (request)
        return request->is_answered ? MHD_YES : taken ? take_body(request, bytes, taken) : take_whole(request);
    if (!(request = *context = calloc(1, sizeof(*request))))
        return MHD_NO;
    request->connection = connection;
    request->began_ms = clock_now_ms();
    return take_head(server, request, method, path);
}

static void on_completed(void *unused, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode how)
{
    struct api_request *request = *context;

    (void)unused, (void)how;
    watchdog_set(watched_of(connection), clock_now_ms() + HTTP_IDLE_MS);
    if (!request)
        return;
    if (request->account)
        account_dismiss(request->account, request->body_room + request->reply_room);
    call_free(&request->call);
    json_decref(request->reply.json);
    wipe_and_free(request->body);
    free(request);
    *context = NULL;
}

static void on_connection(void *unused, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode what)
{
    int fd = socket_of(connection), on = 1, idle = KEEPALIVE_IDLE_SECONDS, unread_ms = HTTP_UNREAD_MS;

    (void)unused;
    metrics_count_connection(what == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1);
    if (what != MHD_CONNECTION_NOTIFY_STARTED) {
        watchdog_remove(*context);
        *context = NULL;
        return;
    }
    /* The kernel then ends a connection whose client has vanished, or reads nothing. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &unread_ms, sizeof(unread_ms));
    *context = watchdog_add(fd);
}

bool http_start(struct api_server *server, int listener_fd, const char *certificates, const char *key)
{
    struct MHD_OptionItem options[] = {
        { MHD_OPTION_LISTEN_SOCKET, listener_fd, NULL },
        { MHD_OPTION_CONNECTION_LIMIT, HTTP_MAX_CONNECTIONS, NULL },
        { MHD_OPTION_CONNECTION_MEMORY_LIMIT, HTTP_HEAD_MAX_BYTES, NULL },
        { MHD_OPTION_STRICT_FOR_CLIENT, 1, NULL },
        { key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, (void *)key },
        { MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)certificates },
        { MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1" },
        { MHD_OPTION_END, 0, NULL },
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_INTERNAL_POLLING_THREAD | MHD_USE_POLL | MHD_USE_ITC |
                     (key ? MHD_USE_TLS : 0);

    return MHD_start_daemon(flags, 0, NULL, NULL, on_request, server, MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
                            MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL, MHD_OPTION_ARRAY, options,
                            MHD_OPTION_END);
}
