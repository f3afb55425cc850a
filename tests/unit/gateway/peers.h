/* A gateway in this process, with the test as its keeper, its guest and the server api.test. Values have "made" in
 * them. */
#pragma once

#include "base/fd.h"
#include "base/process.h"
#include "gateway/dns/pins.h"
#include "gateway/http/session.h"
#include "proto/message.h"
#include "unit.h"

#include <openssl/err.h>
#include <poll.h>
#include <signal.h>

struct peer {
    int fd;
    SSL *ssl;
    struct buf bytes;
    enum link_end end;
};

static struct gateway gateway;
static SSL_CTX *tls;
static int keeper_fd;

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned max_len)
{
    memset(key, 1, 16);
    return 16;
}

static unsigned choose_key(SSL *ssl, const char *hint, char *identity, unsigned max_identity_len, unsigned char *key,
                           unsigned max_len)
{
    identity[0] = '\0';
    return give_key(ssl, identity, key, max_len);
}

static void set_up_gateway(void)
{
    int ends[2];

    signal(SIGPIPE, SIG_IGN);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    keeper_fd = ends[1];
    assert_int_equal(dup2(ends[0], PROCESS_CONTROL_FD), PROCESS_CONTROL_FD);
    gateway = (struct gateway){ .base = event_base_new(), .pins = pins_new(), .max_connections = 1 };

    /* A shared key, as thousands of handshakes with certificates would take long. */
    tls = SSL_CTX_new(TLS_method());
    SSL_CTX_set_max_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_cipher_list(tls, "PSK-AES128-GCM-SHA256");
    SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_psk_client_callback(tls, choose_key);
    SSL_CTX_set_psk_server_callback(tls, give_key);
}

/* Connects the test's end to the gateway's. */
static void shake_hands(struct peer *ours, struct peer *theirs)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    *ours = (struct peer){ ends[0], SSL_new(tls) };
    *theirs = (struct peer){ ends[1], SSL_new(tls) };
    assert_true(SSL_set_fd(ours->ssl, ours->fd) && SSL_set_fd(theirs->ssl, theirs->fd));
    for (int round = 0; round < 3; round++) {
        SSL_connect(ours->ssl);
        SSL_accept(theirs->ssl);
    }
    assert_true(SSL_is_init_finished(ours->ssl) && SSL_is_init_finished(theirs->ssl));
}

/* Makes all that session_start() takes. */
static struct connection *connect_peers(struct peer *guest, struct peer *server, SSL **guest_ssl, SSL **server_ssl)
{
    struct peer to_guest, to_server;

    shake_hands(guest, &to_guest);
    shake_hands(server, &to_server);

    struct connection *connection = connection_new(&gateway, to_guest.fd, 0);
    connection->server_fd = to_server.fd;
    connection->destination = (struct destination){ .at.port = 443, .name = { "api.test" } };
    address_parse(SPAN("203.0.113.10"), &connection->destination.at.address);
    *guest_ssl = to_guest.ssl;
    *server_ssl = to_server.ssl;
    return connection;
}

static void receive(struct peer *peer)
{
    char bytes[4096];
    size_t len;

    while (!peer->end && SSL_read_ex(peer->ssl, bytes, sizeof(bytes), &len))
        buf_add(&peer->bytes, span_make(bytes, len));

    int status = SSL_get_error(peer->ssl, 0);
    if (!peer->end && status != SSL_ERROR_WANT_READ)
        peer->end = status == SSL_ERROR_ZERO_RETURN ? LINK_CLOSED : LINK_RESET;
    ERR_clear_error();
}

static void hang_up(struct peer *peer)
{
    SSL_free(peer->ssl);
    fd_close(&peer->fd);
    buf_free(&peer->bytes);
}

static bool was_keeper_told(void)
{
    bool was_told = false;

    while (poll(&(struct pollfd){ keeper_fd, POLLIN, 0 }, 1, 0) > 0) {
        AUTO_MESSAGE struct message message = { 0 };

        assert_int_equal(message_receive(keeper_fd, &message), 0);
        assert_false(span_contains(buf_span(&message.body), SPAN("made")));
        was_told = true;
    }
    return was_told;
}
