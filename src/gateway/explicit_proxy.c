#include "gateway/explicit_proxy.h"

#include "base/fd.h"
#include "gateway/dns/lookup.h"
#include "gateway/flow.h"
#include "gateway/http/http1.h"
#include "gateway/report.h"

#include <poll.h>
#include <unistd.h>

struct request {
    struct connection *connection;
    struct event *readable;
    struct lookup lookup;
    struct authority target;
    size_t connect_len; /* of a CONNECT, which is ours to take; any other request is left for the session */
};

static void discard(int fd, size_t len)
{
    static char unwanted[LIMIT_HEAD_BYTES];

    recv(fd, unwanted, MIN(len, sizeof(unwanted)), 0);
}

static struct connection *request_end(struct request *request)
{
    struct connection *connection = request->connection;

    event_drop(&request->readable);
    free(request);
    return connection;
}

static void turn_away(struct request *request, unsigned status, const char *text)
{
    AUTO_BUF struct buf reply = { 0 };
    struct connection *connection = request_end(request);

    http1_write_refusal(&reply, status, span_of(text), false);
    /* What is left unread would turn the close into a reset. */
    discard(connection->guest_fd, LIMIT_HEAD_BYTES);
    send(connection->guest_fd, buf_string(&reply), buf_len(&reply), 0);
    connection_close(connection, false);
}

static void on_address(void *context, enum dns_code code, const struct address *addresses, size_t count)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    struct request *request = context;
    struct connection *connection = request->connection;

    (void)code;
    if (count == 0) {
        bool was_refused = request->lookup.was_refused;

        turn_away(request, was_refused ? 403 : 502,
                  was_refused ? "the name is not allowed" : "the name does not resolve");
        return;
    }
    destination_resolve(connection->gateway, &(struct endpoint){ addresses[0], request->target.port }, false,
                        &connection->destination);
    if (request->target.name.text[0])
        destination_claim(connection->gateway, &connection->destination, &request->target.name);

    struct query query = destination_query(&connection->destination);
    struct record record = { .event = "connect",
                             .query = &query,
                             .decision = gateway_decide(connection->gateway, &query) };
    if (!decision_allows(record.decision)) {
        AUTO_BUF struct buf why = { 0 };

        report_decision(connection->gateway, &record);
        report_explain(&record, &why);
        turn_away(request, 403, buf_string(&why));
        return;
    }
    if (request->connect_len) {
        discard(connection->guest_fd, request->connect_len);
        send(connection->guest_fd, established, strlen(established), 0);
    }
    connection->is_for_one_request = request->connect_len == 0;
    flow_start(request_end(request));
}

static bool read_target(struct request *request, const struct http_head *head, size_t len)
{
    bool is_connect = span_is(head->method, "CONNECT");

    request->connect_len = is_connect ? len : 0;
    if (!(is_connect || head->is_absolute) || !authority_parse(head->authority, &request->target))
        return false;
    if (request->target.port == 0)
        request->target.port = is_connect ? 443 : 80;
    return true;
}

/* Its sender expects us to add the TLS, whereas the session would send it on in the clear. */
static bool asks_for_https(struct span request)
{
    span_next(&request, ' ');
    return span_eat(&request, "https://");
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    static char bytes[LIMIT_HELLO_BYTES];
    struct request *request = context;
    bool gave_up = (what & EV_TIMEOUT) || fd_poll(fd, POLLRDHUP, 0) > 0;
    ssize_t n = recv(fd, bytes, sizeof(bytes), MSG_PEEK);
    AUTO_HEAD struct http_head head;

    http_head_init(&head);
    ssize_t len = http1_parse_request(span_make(bytes, (size_t)MAX(n, 0)), &head);
    if (len == 0 && !gave_up && n < (ssize_t)sizeof(bytes))
        return;
    if (len <= 0 || !read_target(request, &head, (size_t)len)) {
        turn_away(request, 400, "this is the sandbox's proxy; send CONNECT, or a request for an http:// URL");
        return;
    }
    if (asks_for_https(span_make(bytes, (size_t)len))) {
        report_limit(request->connection->gateway, "refused a request for an https:// URL in plain HTTP; have the "
                                                   "client reach its proxy with CONNECT");
        turn_away(request, 400, "this is the sandbox's proxy; send CONNECT for an https:// URL");
        return;
    }
    event_drop(&request->readable);
    if (!request->target.name.text[0]) {
        on_address(request, DNS_OK, &request->target.address, 1);
        return;
    }
    request->lookup = (struct lookup){
        .gateway = request->connection->gateway,
        .name = request->target.name,
        .port = request->target.port,
        .done = on_address,
        .context = request,
    };
    lookup_start(&request->lookup);
}

void explicit_proxy_start(struct connection *connection)
{
    struct request *request = calloc(1, sizeof(*request));

    if (!request || !(request->readable = event_new(connection->gateway->base, connection->guest_fd,
                                                    EV_READ | EV_PERSIST | EV_ET, on_readable, request))) {
        free(request);
        connection_abandon(connection);
        return;
    }
    request->connection = connection;
    event_add_ms(request->readable, LIMIT_FIRST_BYTES_MS);
}
