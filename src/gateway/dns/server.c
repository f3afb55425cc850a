#include "gateway/dns/server.h"

#include "base/fd.h"
#include "gateway/dns/lookup.h"
#include "gateway/report.h"
#include "net/capture.h"

#define QUERY_MAX_BYTES 4096
/* A and AAAA for each look-up, and room for retries. */
#define MAX_PENDING (4 * LIMIT_LOOKUPS)

/* A datagram's sender, or a connection. A connection is served one query at a time. */
struct dns_client {
    struct gateway *gateway;
    int fd;
    struct event *readable; /* NULL for a datagram */
    struct buf input;
    struct tunnel_packet origin; /* of a datagram */
    struct dns_query query;
    struct lookup lookup;
};

static size_t pending_count, connection_count;

static void client_free(struct dns_client *client)
{
    if (client->readable) {
        event_free(client->readable);
        fd_close(&client->fd);
        connection_count--;
    }
    buf_free(&client->input);
    free(client);
}

static void reply(void *context, enum dns_code code, const struct address *addresses, size_t count)
{
    struct dns_client *client = context;
    AUTO_BUF struct buf answer = { 0 };
    AUTO_BUF struct buf framed = { 0 };

    pending_count--;
    if (client->readable)
        client->query.reply_max_bytes = UINT16_MAX;
    if (client->lookup.records.len)
        dns_write_records(&client->query, code, client->lookup.records, &answer);
    else
        dns_write_reply(&client->query, code, addresses, count, &answer);
    client->lookup.records = SPAN("");
    if (!client->readable) {
        client->origin.payload = buf_span(&answer);
        if (!answer.failed)
            capture_answer(&client->gateway->capture, &client->origin);
        client_free(client);
        return;
    }
    wire_put_u16(&framed, (uint16_t)buf_len(&answer));
    buf_add(&framed, buf_span(&answer));
    /* A client that does not read its answers loses its connection. */
    if (answer.failed || framed.failed ||
        write(client->fd, buf_string(&framed), buf_len(&framed)) != (ssize_t)buf_len(&framed))
        client_free(client);
    else
        event_add_ms(client->readable, LIMIT_DNS_IDLE_MS);
}

/* Answers one query. Every path ends in reply() or client_free(). */
static void serve(struct dns_client *client, struct span bytes)
{
    const struct dns_query *query = &client->query;
    int code = dns_parse_query(bytes, &client->query);
    bool wants_addresses = query->type == DNS_TYPE_A || query->type == DNS_TYPE_AAAA;

    if (code < 0) {
        client_free(client);
        return;
    }
    if (++pending_count > MAX_PENDING) {
        report_limit(client->gateway, "refused a look-up: too many are under way");
        reply(client, DNS_FAILED, NULL, 0);
    } else if (code != DNS_OK) {
        reply(client, (enum dns_code)code, NULL, 0);
    } else if (!query->name.text[0]) {
        report_limit(client->gateway, "blocked a look-up of something that is not a host name");
        reply(client, DNS_NO_SUCH_NAME, NULL, 0);
    } else if (!wants_addresses && !records_are_resolved(query->type)) {
        reply(client, DNS_OK, NULL, 0);
    } else {
        client->lookup = (struct lookup){
            .gateway = client->gateway,
            .name = query->name,
            .type = wants_addresses ? 0 : query->type,
            .done = reply,
            .context = client,
        };
        lookup_start(&client->lookup);
    }
}

void dns_server_take_datagram(struct gateway *gateway, const struct tunnel_packet *tunnel_packet)
{
    struct dns_client *client = malloc(sizeof(*client));

    if (!client)
        return;
    *client = (struct dns_client){ .gateway = gateway, .fd = -1, .origin = *tunnel_packet };
    serve(client, span_head(tunnel_packet->payload, QUERY_MAX_BYTES));
}

/* How many bytes of the two-byte length and of the query are still to be read. */
static size_t missing_bytes(const struct buf *input)
{
    struct reader reader = reader_of(buf_span(input));

    return 2U + wire_get_u16(&reader) - buf_len(input);
}

static void on_stream(evutil_socket_t fd, short what, void *context)
{
    struct dns_client *client = context;
    ssize_t n = what & EV_READ ? fd_read_some(fd, &client->input, missing_bytes(&client->input)) : 0;

    if ((n <= 0 && n != -EAGAIN) || missing_bytes(&client->input) > QUERY_MAX_BYTES) {
        client_free(client);
    } else if (missing_bytes(&client->input)) {
        event_add_ms(client->readable, LIMIT_DNS_IDLE_MS);
    } else {
        struct span query = span_skip(buf_span(&client->input), 2);

        buf_consume(&client->input, SIZE_MAX);
        serve(client, query);
    }
}

void dns_server_take_connection(struct gateway *gateway, int guest_fd)
{
    AUTO_CLOSE int fd = guest_fd;
    AUTO_FREE struct dns_client *client = NULL;

    if (connection_count == LIMIT_DNS_CONNECTIONS) {
        report_limit(gateway, "refused a look-up: %d connections for DNS are open, which is the limit",
                     LIMIT_DNS_CONNECTIONS);
        return;
    }
    if (!(client = calloc(1, sizeof(*client))) ||
        !(client->readable = event_new(gateway->base, fd, EV_READ, on_stream, client))) {
        report_no_memory(gateway);
        return;
    }
    client->gateway = gateway;
    client->fd = fd_take(&fd);
    connection_count++;
    event_add_ms(TAKE(client)->readable, LIMIT_DNS_IDLE_MS);
}
