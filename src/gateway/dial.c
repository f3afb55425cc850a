#include "gateway/dial.h"

#include "base/encoding.h"
#include "base/fd.h"
#include "gateway/dns/pins.h"
#include "gateway/dns/resolver.h"
#include "gateway/http/http1.h"
#include "gateway/report.h"

/*
 * The guest's own connect() has already succeeded, so the guest will not try a name's other addresses. The gateway
 * tries each in turn, after a failure or after this delay. The first attempt and the latest ones stay open.
 */
#define NEXT_ATTEMPT_MS 250
#define MAX_ATTEMPTS RESOLVER_MAX_ADDRESSES
#define MAX_OPEN_ATTEMPTS 4
#define PROXY_REPLY_MAX_BYTES (16 * KIB)

struct attempt {
    struct endpoint to;
    int fd;
    struct event *event;
};

struct dial {
    struct connection *connection;
    const struct proxy *proxy;
    bool tunnels;
    struct resolver_wait wait;
    struct attempt attempts[MAX_ATTEMPTS];
    size_t count, started;
    int failure; /* the most informative errno of the failed attempts */
    struct event *next, *deadline, *reply_event;
    struct buf reply;
    void (*done)(void *context, bool connected);
    void *context;
};

static void attempt_close(struct attempt *attempt)
{
    event_drop(&attempt->event);
    fd_close(&attempt->fd);
}

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    resolver_cancel(&dial->wait);
    for (size_t i = 0; i < dial->count; i++)
        attempt_close(&dial->attempts[i]);
    event_drop(&dial->next);
    event_drop(&dial->deadline);
    event_drop(&dial->reply_event);
    buf_free(&dial->reply);
    free(dial);
}

static void conclude(struct dial *dial, bool connected)
{
    void (*done)(void *, bool) = dial->done;
    void *context = dial->context;

    dial_cancel(dial);
    done(context, connected);
}

static void fail(struct dial *dial, const char *why)
{
    report_connection_failure(dial->connection, "%s be reached: %s",
                              dial->proxy ? "the company proxy cannot" : "cannot", why);
    conclude(dial, false);
}

void dial_add_proxy_login(const struct proxy *proxy, struct buf *out)
{
    if (!proxy->login)
        return;
    buf_add_string(out, "Proxy-Authorization: Basic ");
    base64_encode(out, secret_expose(proxy->login));
    buf_add_string(out, "\r\n");
}

void dial_report_refusal(const struct connection *connection, const struct proxy *proxy, unsigned status)
{
    const char *cure = proxy->login ? "; check the login in the proxy's URL" : "; put its login in the proxy's URL";

    /* Some proxies answer a wrong login with 401. */
    report_connection_failure(connection, "the company proxy refuses it with status %u%s", status,
                              status == 407 || status == 401 ? cure : "");
}

/* Reads byte by byte, since the bytes after the proxy's reply belong to the server's stream. */
static void on_proxy_reply(evutil_socket_t fd, short what, void *context)
{
    struct dial *dial = context;
    ssize_t n;

    (void)what;
    while ((n = fd_read_some(fd, &dial->reply, 1)) > 0 && buf_len(&dial->reply) < PROXY_REPLY_MAX_BYTES &&
           !span_ends(buf_span(&dial->reply), "\n\r\n") && !span_ends(buf_span(&dial->reply), "\n\n"))
        continue;
    if (n == -EAGAIN)
        return;

    AUTO_HEAD struct http_head head;
    if (http1_parse_response(buf_span(&dial->reply), &head) <= 0) {
        fail(dial, "it does not answer in HTTP");
        return;
    }
    if (head.status / 100 != 2)
        dial_report_refusal(dial->connection, dial->proxy, head.status);
    conclude(dial, head.status / 100 == 2);
}

static void request_tunnel(struct dial *dial)
{
    struct connection *connection = dial->connection;
    AUTO_BUF struct buf target = { 0 };
    AUTO_BUF struct buf request = { 0 };

    destination_add_host(&connection->destination, &target);
    buf_printf(&target, ":%u", connection->destination.at.port);
    buf_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", buf_string(&target), buf_string(&target));
    dial_add_proxy_login(dial->proxy, &request);
    buf_add_string(&request, "\r\n");
    dial->reply_event =
        event_new(connection->gateway->base, connection->server_fd, EV_READ | EV_PERSIST, on_proxy_reply, dial);
    if (!dial->reply_event || event_add(dial->reply_event, NULL) < 0 || request.failed || target.failed ||
        write(connection->server_fd, buf_string(&request), buf_len(&request)) != (ssize_t)buf_len(&request))
        fail(dial, "the request could not be sent");
}

/* Keeps ECONNREFUSED over later errors: a refusal tells the user more than an unreachable address does. */
static void attempt_fail(struct dial *dial, struct attempt *attempt, int failure)
{
    if (dial->failure != ECONNREFUSED)
        dial->failure = failure;
    attempt_close(attempt);
}

static void start_next(struct dial *dial);

static void on_attempt(evutil_socket_t fd, short what, void *context)
{
    struct dial *dial = context;
    struct attempt *attempt = dial->attempts;
    int failure = EIO;
    socklen_t len = sizeof(failure);

    (void)what;
    while (attempt->fd != fd)
        attempt++;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &len) < 0 || failure) {
        attempt_fail(dial, attempt, failure);
        start_next(dial);
        return;
    }
    dial->connection->server_fd = fd_take(&attempt->fd);
    dial->connection->forwarder = dial->tunnels ? NULL : dial->proxy;
    event_del(dial->next);
    for (size_t i = 0; i < dial->count; i++)
        attempt_close(&dial->attempts[i]);
    if (dial->tunnels)
        request_tunnel(dial);
    else
        conclude(dial, true);
}

static bool start_attempt(struct dial *dial, struct attempt *attempt)
{
    union socket_address to;
    socklen_t len = endpoint_to_socket(&attempt->to, &to);

    attempt->fd = socket(to.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (attempt->fd >= 0 && (connect(attempt->fd, &to.any, len) == 0 || errno == EINPROGRESS) &&
        (attempt->event = event_new(dial->connection->gateway->base, attempt->fd, EV_WRITE, on_attempt, dial)) &&
        event_add(attempt->event, NULL) == 0) {
        connection_tune_socket(attempt->fd);
        return true;
    }
    attempt_fail(dial, attempt, errno);
    return false;
}

static void start_next(struct dial *dial)
{
    while (dial->started < dial->count) {
        if (dial->started >= MAX_OPEN_ATTEMPTS)
            attempt_close(&dial->attempts[dial->started - MAX_OPEN_ATTEMPTS + 1]);
        if (start_attempt(dial, &dial->attempts[dial->started++])) {
            event_add_ms(dial->next, NEXT_ATTEMPT_MS);
            return;
        }
    }
    for (size_t i = 0; i < dial->count; i++)
        if (dial->attempts[i].fd >= 0)
            return;
    fail(dial, dial->count ? strerror(dial->failure) : "its name does not resolve");
}

static void on_next(evutil_socket_t fd, short what, void *dial)
{
    (void)fd, (void)what;
    start_next(dial);
}

static void on_deadline(evutil_socket_t fd, short what, void *dial)
{
    (void)fd, (void)what;
    fail(dial, strerror(ETIMEDOUT));
}

static void add_attempt(struct dial *dial, const struct address *address, uint16_t port)
{
    for (size_t i = 0; i < dial->count; i++)
        if (address_equal(&dial->attempts[i].to.address, address))
            return;
    if (dial->count < MAX_ATTEMPTS)
        dial->attempts[dial->count++] = (struct attempt){ { *address, port }, -1, NULL };
}

static void add_direct_attempts(struct dial *dial)
{
    struct gateway *gateway = dial->connection->gateway;
    const struct destination *destination = &dial->connection->destination;
    struct query query = destination_query(destination);
    const struct pin *pin = query.name && !query.name_is_claimed ? pins_find(gateway->pins, &destination->name) : NULL;
    struct address v6_loopback = { .bytes[15] = 1 };

    if (!destination->is_synthetic)
        add_attempt(dial, &destination->at.address, query.port);
    if (destination->to_host)
        add_attempt(dial, &v6_loopback, query.port);
    /* An address of the other family comes first: when one address is out of reach, its whole family often is. */
    for (int any_family = 0; pin && any_family <= 1; any_family++) {
        for (size_t i = pin->count, room = any_family ? MAX_ATTEMPTS : dial->count + 1; i-- && dial->count < room;) {
            query.address = &pin->addresses[i];
            if (!any_family && address_is_v4(query.address) == address_is_v4(&destination->at.address))
                continue;
            struct decision decision = gateway_decide(gateway, &query);
            if (decision_allows(decision) && !decision.per_request == !dial->connection->decision.per_request)
                add_attempt(dial, query.address, query.port);
        }
    }
}

static void on_proxy_resolved(void *context, const struct resolution *resolution)
{
    struct dial *dial = context;

    for (size_t i = 0; i < resolution->count; i++)
        add_attempt(dial, &resolution->addresses[i], dial->proxy->at.port);
    event_active(dial->next, EV_TIMEOUT, 0);
}

static const struct proxy *choose_proxy(const struct connection *connection, enum dial_purpose purpose)
{
    const struct spec *spec = &connection->gateway->spec;
    const struct proxy *fitting = &spec->proxies[purpose == DIAL_HTTP ? PROXY_FOR_HTTP : PROXY_FOR_TLS];
    const struct proxy *other = &spec->proxies[purpose == DIAL_HTTP ? PROXY_FOR_TLS : PROXY_FOR_HTTP];
    struct query query = destination_query(&connection->destination);

    if (query.to_host ||
        proxy_is_bypassed(spec_no_proxy(spec), query.name_is_claimed ? NULL : query.name, query.address, query.port))
        return NULL;
    if (connection->destination.is_synthetic)
        return fitting->is_set ? fitting : other;
    return fitting->is_set && purpose != DIAL_OTHER ? fitting : NULL;
}

struct dial *dial_start(struct connection *connection, enum dial_purpose purpose,
                        void (*done)(void *context, bool connected), void *context)
{
    struct gateway *gateway = connection->gateway;
    struct dial *dial = malloc(sizeof(*dial));

    if (!dial)
        return NULL;
    *dial = (struct dial){
        .connection = connection, .proxy = choose_proxy(connection, purpose), .done = done, .context = context
    };
    dial->tunnels = dial->proxy && purpose != DIAL_HTTP;
    dial->next = evtimer_new(gateway->base, on_next, dial);
    dial->deadline = evtimer_new(gateway->base, on_deadline, dial);
    if (!dial->next || !dial->deadline) {
        dial_cancel(dial);
        return NULL;
    }
    event_add_ms(dial->deadline, LIMIT_DIAL_MS);
    /* The caller chose the proxy, so no rule vets its address: it may even be on loopback. */
    if (dial->proxy && dial->proxy->at.name.text[0]) {
        dial->wait = (struct resolver_wait){ .done = on_proxy_resolved, .context = dial };
        resolver_ask(gateway->resolver, &dial->proxy->at.name, 0, &dial->wait);
        return dial;
    }
    if (dial->proxy)
        add_attempt(dial, &dial->proxy->at.address, dial->proxy->at.port);
    else
        add_direct_attempts(dial);
    event_active(dial->next, EV_TIMEOUT, 0);
    return dial;
}
