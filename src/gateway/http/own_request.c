#include "gateway/http/own_request.h"

#include "base/fd.h"
#include "gateway/dial.h"
#include "gateway/http/http1.h"
#include "gateway/report.h"
#include "gateway/scrub/decoder.h"
#include "gateway/tls/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define READ_BYTES (16 * KIB)

struct own_request {
    struct connection connection; /* for the dial. It has no guest, and is not among the gateway's connections */
    struct dial *dial;
    SSL *ssl;
    struct event *ready, *deadline;
    struct buf out, in;
    own_request_done *done;
    void *context;
};

static void own_request_free(struct own_request *request)
{
    dial_cancel(request->dial);
    event_drop(&request->ready);
    event_drop(&request->deadline);
    SSL_free(request->ssl);
    ERR_clear_error();
    fd_close(&request->connection.server_fd);
    buf_free(&request->out);
    buf_free(&request->in);
    free(request);
}

static void conclude(struct own_request *request, unsigned status, struct span body)
{
    request->done(request->context, status, body);
    own_request_free(request);
}

static void fail(struct own_request *request, const char *why)
{
    report_connection_failure(&request->connection, "%s", why);
    conclude(request, 0, SPAN(""));
}

/* The next two return 1 once the body is whole, 0 if more is to come, or a negative errno. */

static int take_body(const struct http_head *head, struct span bytes, bool has_ended, struct buf *out)
{
    struct http1_body body;

    if (!http1_find_body(head, &body))
        return -EBADMSG;
    for (;;) {
        enum body_next next = http1_body_next(&body, &bytes);
        struct span data = span_head(bytes, (size_t)MIN(body.left, bytes.len));

        if (next == BODY_NEEDS_MORE)
            return has_ended && body.kind == BODY_UNTIL_CLOSE;
        if (next != BODY_DATA)
            return next == BODY_BROKEN ? -EBADMSG : 1;
        buf_add(out, data);
        bytes = span_skip(bytes, data.len);
        body.left -= data.len;
    }
}

/* A server may compress though it was asked not to. */
static int decode(struct span encoding, struct buf *body)
{
    if (!encoding.len || span_is_nocase(encoding, "identity"))
        return 1;

    AUTO_BUF struct buf encoded = *body;
    struct decoder *decoder = decoder_new(encoding);
    struct span rest = buf_span(&encoded);
    int r = decoder ? 1 : -EBADMSG;

    *body = (struct buf){ .failed = encoded.failed };
    while (r > 0 || (r == 0 && rest.len && !decoder_is_complete(decoder)))
        r = buf_len(body) > LIMIT_OWN_REPLY_BYTES ? -EMSGSIZE : decoder_run(decoder, &rest, body);
    decoder_free(decoder);
    return r < 0 ? r : 1;
}

/* Returns whether the request is over. */
static bool take_response(struct own_request *request, bool has_ended)
{
    AUTO_HEAD struct http_head head;
    AUTO_BUF struct buf body = { 0 };
    ssize_t len;

    while ((len = http1_parse_response(buf_span(&request->in), &head)) > 0 && head.status < 200)
        buf_consume(&request->in, (size_t)len);

    int r = len <= 0 ? (int)len : take_body(&head, span_skip(buf_span(&request->in), (size_t)len), has_ended, &body);
    if (r > 0)
        r = decode(http_head_get(&head, "content-encoding"), &body);
    if (r > 0 && !body.failed)
        conclude(request, head.status, buf_span(&body));
    else if (r != 0 || buf_len(&request->in) > LIMIT_OWN_REPLY_BYTES)
        fail(request, "its response is malformed, or past the limit of 256 KiB");
    else if (has_ended)
        fail(request, "it closed the connection before it had answered");
    else
        return false;
    return true;
}

/* Returns the status of the TLS call that could not go on. */
static int transfer(struct own_request *request)
{
    SSL *ssl = request->ssl;
    int n;

    ERR_clear_error();
    if ((n = SSL_do_handshake(ssl)) <= 0)
        return SSL_get_error(ssl, n);
    if (!SSL_get0_peer_certificate(ssl) || SSL_get_verify_result(ssl) != X509_V_OK)
        return SSL_ERROR_SSL;
    for (; buf_len(&request->out); buf_consume(&request->out, (size_t)n))
        if ((n = SSL_write(ssl, buf_string(&request->out), (int)buf_len(&request->out))) <= 0)
            return SSL_get_error(ssl, n);
    while (buf_len(&request->in) <= LIMIT_OWN_REPLY_BYTES) {
        char *room = buf_reserve(&request->in, READ_BYTES);

        if (!room || (n = SSL_read(ssl, room, READ_BYTES)) <= 0)
            return room ? SSL_get_error(ssl, n) : SSL_ERROR_SYSCALL;
        buf_commit(&request->in, (size_t)n);
    }
    return SSL_ERROR_WANT_READ;
}

static void advance(evutil_socket_t fd, short what, void *context)
{
    struct own_request *request = context;
    int status = transfer(request);
    bool has_ended = status != SSL_ERROR_WANT_READ && status != SSL_ERROR_WANT_WRITE;

    (void)what;
    if (has_ended && buf_len(&request->out)) {
        fail(request, SSL_get_verify_result(request->ssl) == X509_V_OK
                          ? "TLS with it failed"
                          : "its certificate is not trusted, so nothing was sent");
        return;
    }
    if (take_response(request, has_ended))
        return;
    event_drop(&request->ready);
    request->ready = event_new(request->connection.gateway->base, fd,
                               status == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE, advance, request);
    if (!request->ready || event_add(request->ready, NULL) < 0)
        fail(request, "the gateway is short of memory");
}

static void on_dialled(void *context, bool connected)
{
    struct own_request *request = context;
    struct connection *connection = &request->connection;

    request->dial = NULL;
    if (!connected) {
        conclude(request, 0, SPAN(""));
        return;
    }
    request->ssl = tls_toward_server(connection->gateway->tls, connection->server_fd,
                                     tls_host_of(&connection->destination).text, SPAN("\x08http/1.1"));
    if (!request->ssl) {
        fail(request, "the gateway is short of memory");
        return;
    }
    SSL_set_options(request->ssl, SSL_OP_CLEANSE_PLAINTEXT);
    advance(connection->server_fd, 0, request);
}

static void on_deadline(evutil_socket_t fd, short what, void *request)
{
    (void)fd, (void)what;
    fail(request, "it did not answer in time");
}

bool own_request_send(struct gateway *gateway, const struct destination *destination, struct span text,
                      uint64_t timeout_ms, own_request_done *done, void *context)
{
    struct own_request *request = malloc(sizeof(*request));

    if (!request)
        return false;
    *request = (struct own_request){
        .connection = { .gateway = gateway,
                        .destination = *destination,
                        .decision = destination_decide(gateway, destination),
                        .guest_fd = -1,
                        .server_fd = -1 },
        .deadline = evtimer_new(gateway->base, on_deadline, request),
        .done = done,
        .context = context,
    };
    buf_add(&request->out, text);
    if (request->out.failed || !request->deadline ||
        !(request->dial = dial_start(&request->connection, DIAL_TUNNEL, on_dialled, request))) {
        own_request_free(request);
        return false;
    }
    event_add_ms(request->deadline, timeout_ms);
    return true;
}
