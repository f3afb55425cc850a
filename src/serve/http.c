/*
 * `hushbox serve`, the HTTP server: who a request is from, its limits, its body and its reply. Each connection has a
 * thread. docs/api.md says what happens past each limit.
 */
#include "base/clock.h"
#include "cli/arguments.h"
#include "cli/print.h"
#include "cli/services.h"
#include "serve/metrics.h"
#include "serve/routes.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sha2.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/stat.h>

#define KEY_MAX_BYTES 255
#define REPLAY_MAX_KEYS 1000
#define REPLAY_MAX_BYTES (32 * MIB)
#define REPLAY_MAX_MS (24 * 3600 * 1000)

#define HTTP_MAX_CONNECTIONS 1024
#define HTTP_HEAD_MAX_BYTES (32 * KIB)
#define HTTP_IDLE_MS 10000 /* for a whole head, and between requests */
#define HTTP_BODY_MS 10000 /* and a second more for each HTTP_BODY_BYTES_PER_SECOND */
#define HTTP_BODY_BYTES_PER_SECOND (256 * KIB)
#define HTTP_UNREAD_MS 60000
#define HTTP_OUTPUT_MAX_BYTES (4 * MIB)   /* of each stream of a command that is not streamed */
#define HTTP_SMALL_REPLY_BYTES (64 * KIB) /* a reply this small is sent even without room */
#define KEEPALIVE_IDLE_SECONDS 60
#define DEFAULT_RATE 100
#define WATCHDOG_INTERVAL_MS 250

/* The deadline of one connection. */
struct watched {
    LIST_ENTRY(watched) entry;
    int fd;               /* borrowed */
    uint64_t deadline_ms; /* 0 for none */
};

static pthread_mutex_t watched_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watched) all_watched;

/* Idempotency-Key. Each key is kept in memory, with a digest of its request and, once there is one, its reply. */

static json_t *digest_of(const struct api_request *request)
{
    const char *parts[] = { request->route->method, request->route->path, request->name,
                            request_parameter(request, "path") };
    char text[SHA256_DIGEST_STRING_LENGTH];
    SHA2_CTX context;

    SHA256Init(&context);
    for (size_t i = 0; i < COUNT(parts) && parts[i]; i++)
        SHA256Update(&context, (const uint8_t *)parts[i], strlen(parts[i]) + 1);
    SHA256Update(&context, (const uint8_t *)request->body, request->body_len);
    return json_string(SHA256End(&context, text));
}

static json_int_t number_in(const json_t *entry, const char *key)
{
    return json_integer_value(json_object_get(entry, key));
}

/* Drops the oldest keys, which Jansson lists first. The key of a request that is under way stays. */
static void drop_old_keys(struct api_account *account)
{
    const char *key;
    json_t *entry;
    void *next;

    json_object_foreach_safe (account->replays, next, key, entry) {
        if (json_object_size(account->replays) < REPLAY_MAX_KEYS && account->replay_bytes < REPLAY_MAX_BYTES &&
            clock_now_ms() - (uint64_t)number_in(entry, "time") < REPLAY_MAX_MS)
            return;
        if (!number_in(entry, "status"))
            continue;
        account->replay_bytes -= (size_t)number_in(entry, "bytes");
        json_object_del(account->replays, key);
    }
}

/* Returns whether the request is to be run. */
static bool claim_key(struct api_request *request, const char *key, json_t *digest)
{
    struct api_account *account = request->account;

    drop_old_keys(account);

    const json_t *entry = json_object_get(account->replays, key);
    if (!entry && json_object_set_new(account->replays, key,
                                      json_pack("{sOsI}", "digest", digest, "time", (json_int_t)clock_now_ms())) == 0)
        return true;
    if (!entry)
        reply_error(request, MHD_HTTP_BAD_REQUEST, "invalid", "an Idempotency-Key is text, in UTF-8");
    else if (!json_equal(digest, json_object_get(entry, "digest")))
        reply_error(request, 422, "key_reused", "this Idempotency-Key came with another request; choose a new one");
    else if (!number_in(entry, "status"))
        reply_error(request, MHD_HTTP_CONFLICT, "in_progress",
                    "the request with this Idempotency-Key is still under way; try again");
    else
        request->reply =
            (struct api_reply){ (unsigned)number_in(entry, "status"), json_deep_copy(json_object_get(entry, "body")) };
    return false;
}

/* A refusal changed nothing, so the key may be used again. */
static void remember_reply(struct api_request *request, const char *key)
{
    struct api_account *account = request->account;
    const struct api_reply *reply = &request->reply;
    json_t *entry = json_object_get(account->replays, key);
    size_t bytes = reply->json ? json_dumpb(reply->json, NULL, 0, JSON_COMPACT) : 0;

    if (reply->status >= MHD_HTTP_BAD_REQUEST ||
        json_object_update_new(entry, json_pack("{sisIso*}", "status", (int)reply->status, "bytes", (json_int_t)bytes,
                                                "body", json_deep_copy(reply->json))) < 0)
        json_object_del(account->replays, key);
    else
        account->replay_bytes += bytes;
}

/* As routes_run(), but a key that has been seen gets the reply that it got before. */
static void replay_run(struct api_request *request, const char *key)
{
    json_auto_t *digest = digest_of(request);

    if (!key[0] || strlen(key) > KEY_MAX_BYTES) {
        reply_error(request, MHD_HTTP_BAD_REQUEST, "invalid", "an Idempotency-Key has 1 to 255 bytes");
        return;
    }
    pthread_mutex_lock(&request->account->lock);

    bool is_new = claim_key(request, key, digest);
    pthread_mutex_unlock(&request->account->lock);
    if (!is_new)
        return;
    /* A client that hangs up may come back for the answer, so a hang-up does not cancel the request. */
    request->call.cancel_fd = -1;
    routes_run(request);
    pthread_mutex_lock(&request->account->lock);
    remember_reply(request, key);
    drop_old_keys(request->account);
    pthread_mutex_unlock(&request->account->lock);
}

/* Connections and their requests. */

static void watchdog_set(struct MHD_Connection *connection, uint64_t deadline_ms)
{
    struct watched *watched = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

    pthread_mutex_lock(&watched_lock);
    if (watched)
        watched->deadline_ms = deadline_ms;
    pthread_mutex_unlock(&watched_lock);
}

/* Cuts the connections that are slow to send. libmicrohttpd's own timeout would start again at every byte. */
static void http_cut_overdue(void)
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

/* A client may be slow to read, so only the reply's text is kept meanwhile, and the text counts against the tenant. */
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
    /* A request that ran out of room has taken all there was, and the client's next one can come before this ends. */
    if (request->account && request->reply.status == MHD_HTTP_TOO_MANY_REQUESTS) {
        account_return_bytes(request->account, request->reply_room);
        request->reply_room = 0;
    }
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

/* Judges all that can be judged before any of the body is read. */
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
    watchdog_set(request->connection, request->began_ms + HTTP_BODY_MS);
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
    watchdog_set(request->connection,
                 request->began_ms + HTTP_BODY_MS + request->body_len * 1000 / HTTP_BODY_BYTES_PER_SECOND);
    return MHD_YES;
}

static enum MHD_Result take_whole(struct api_request *request)
{
    const char *key = request_header(request, "Idempotency-Key");

    watchdog_set(request->connection, 0);
    request->call = (struct tenant_call){
        .tenant = request->account ? &request->account->tenant : NULL,
        .name = request->name,
        .output_max_bytes = HTTP_OUTPUT_MAX_BYTES,
        .cancel_fd = socket_of(request->connection),
        .take_room = take_room,
    };
    if (key && request->account && strcmp(request->route->method, MHD_HTTP_METHOD_GET) != 0)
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
    watchdog_set(connection, clock_now_ms() + HTTP_IDLE_MS);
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
    struct watched *watched = *context;

    (void)unused;
    metrics_count_connection(what == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1);
    if (what != MHD_CONNECTION_NOTIFY_STARTED) {
        pthread_mutex_lock(&watched_lock);
        if (watched)
            LIST_REMOVE(watched, entry);
        pthread_mutex_unlock(&watched_lock);
        free(TAKE(*context));
        return;
    }
    /* With these options, the kernel ends a connection whose client has vanished, or reads nothing. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &unread_ms, sizeof(unread_ms));
    if (!(*context = watched = malloc(sizeof(*watched)))) {
        shutdown(fd, SHUT_RDWR);
        return;
    }
    *watched = (struct watched){ .fd = fd, .deadline_ms = clock_now_ms() + HTTP_IDLE_MS };
    pthread_mutex_lock(&watched_lock);
    LIST_INSERT_HEAD(&all_watched, watched, entry);
    pthread_mutex_unlock(&watched_lock);
}

/* Serves until the program ends. Without a key, it is plain HTTP. */
static bool http_start(struct api_server *server, int listener_fd, const char *certificates, const char *key)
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

/* What the server checks before it listens, and how it ends. */

static void tell(enum hushbox_event_kind kind, const char *message)
{
    say(&(struct hushbox_event){ kind, message });
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static struct addrinfo *parse_address(const char *text)
{
    const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    const char *colon = text ? strrchr(text, ':') : NULL;
    struct addrinfo *found = NULL;
    char host[64];

    if (!colon || !colon[1] || strtoul(colon + 1, NULL, 10) > UINT16_MAX)
        return NULL;

    int brackets = text[0] == '[' && colon - text > 1 && colon[-1] == ']';
    snprintf(host, sizeof(host), "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
    return getaddrinfo(strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, colon + 1, &hints, &found) == 0 ? found
                                                                                                            : NULL;
}

static int listen_at(struct invocation *invocation, bool is_private)
{
    struct addrinfo *at = parse_address(argument_of(invocation, "listen"));
    int on = 1, fd = -1, r = 0;

    if (!at)
        return service_fail(&invocation->error, -EINVAL,
                            "--listen takes ADDRESS:PORT, as in 127.0.0.1:8080 or [::1]:8080");
    if (!is_private && !is_loopback(at->ai_addr))
        r = service_fail(&invocation->error, -EINVAL,
                         "off loopback, tokens and secrets would travel in the clear; add --tls-cert and "
                         "--tls-key, or --behind-tls-proxy if a proxy provides TLS");
    else if ((fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0 ||
             setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
             bind(fd, at->ai_addr, at->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        r = service_fail(&invocation->error, -errno, "cannot listen there: %s; give --listen another address or port",
                         strerror(errno));
    freeaddrinfo(at);
    return r < 0 ? r : fd;
}

static void announce(int fd, bool has_tls)
{
    struct sockaddr_storage at = { 0 };
    socklen_t len = sizeof(at);
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "", line[NI_MAXHOST + 64];

    if (getsockname(fd, (struct sockaddr *)&at, &len) == 0)
        getnameinfo((struct sockaddr *)&at, len, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(line, sizeof(line), "listening on http%s://%s%s%s:%s", has_tls ? "s" : "",
             at.ss_family == AF_INET6 ? "[" : "", host, at.ss_family == AF_INET6 ? "]" : "", port);
    tell(HUSHBOX_EVENT_NOTICE, line);
}

static int read_pem(struct invocation *invocation, const char *flag, char **out)
{
    const char *path = argument_of(invocation, flag);
    FILE *file = path ? fopen(path, "re") : NULL;
    size_t size = 0;
    bool is_read = file && getdelim(out, &size, '\0', file) > 0;

    if (file)
        fclose(file);
    return !path || is_read
               ? 0
               : service_fail(&invocation->error, -EINVAL, "cannot read --%s; name a PEM file that you can read", flag);
}

/* Hides a flag's file, as a guest without an image sees the system's folders, where tokens and keys are often kept. */
static int hide(struct invocation *invocation, const char *flag)
{
    const char *path = argument_of(invocation, flag);
    AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
    struct stat status;

    if (!real || stat(real, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    return hushbox_spec_set(invocation->spec, "hide", real, &invocation->error);
}

static int start_grant(struct invocation *invocation, struct api_server *server)
{
    const struct hushbox_spec *grant = invocation->spec;
    int r;

    if ((r = hide(invocation, "tokens")) < 0 || (r = hide(invocation, "tls-key")) < 0 ||
        (r = service_start(invocation, HUSHBOX_NO_DEFAULT_WORKSPACE, &server->service)) < 0)
        return r;
    if (!hushbox_spec_get(grant, "memory"))
        tell(HUSHBOX_EVENT_WARNING, "memory is uncapped, so one sandbox can take all of the host's; add --memory SIZE");
    if (!hushbox_spec_get(grant, "ttl"))
        tell(HUSHBOX_EVENT_WARNING, "time is uncapped, so a sandbox can run for ever; add --ttl TIME");
    return 0;
}

static int start(struct invocation *invocation, struct api_server *server)
{
    static char *certificates, *key;
    const char *tokens = argument_of(invocation, "tokens");
    int r, fd;

    server->rate = DEFAULT_RATE;
    if (!tokens)
        return service_fail(&invocation->error, -EINVAL,
                            "it does not serve without tokens; add --tokens FILE, with lines of TENANT=TOKEN");
    if (!argument_of(invocation, "tls-cert") != !argument_of(invocation, "tls-key"))
        return service_fail(&invocation->error, -EINVAL, "--tls-cert and --tls-key go together; give both");
    if ((r = service_number(invocation, "rate", &server->rate)) < 0 ||
        (r = read_pem(invocation, "tls-cert", &certificates)) < 0 || (r = read_pem(invocation, "tls-key", &key)) < 0 ||
        (r = accounts_load(server, tokens, &invocation->error)) < 0 ||
        (r = fd = listen_at(invocation, key || argument_of(invocation, "behind-tls-proxy"))) < 0 ||
        (r = start_grant(invocation, server)) < 0)
        return r;
    if (!http_start(server, fd, certificates, key))
        return service_fail(&invocation->error, -EINVAL, "%s",
                            key ? "cannot use --tls-cert with --tls-key; give PEM files that belong together, "
                                  "with no passphrase"
                                : "cannot start the server; the host may be short of memory");
    announce(fd, key);
    return 0;
}

int service_http(struct invocation *invocation)
{
    static struct api_server server;
    const struct timespec interval = { .tv_nsec = WATCHDOG_INTERVAL_MS * 1000000L };
    sigset_t ending;

    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &ending, NULL);

    int r = start(invocation, &server);
    if (r < 0)
        return finish(invocation, r);
    while (sigtimedwait(&ending, NULL, &interval) < 0)
        http_cut_overdue();
    /* Sandboxes go on without us, and the store survives an exit at any moment. */
    _exit(EXIT_SUCCESS);
}
