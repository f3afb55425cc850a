#include "gateway/tls/tls.h"

#include "gateway/tls/ca.h"
#include "gateway/tls/guest_trust.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

/* In the order of browsers, whose first is the cheapest. */
#define CIPHER_SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

struct tls {
    struct ca *ca;
    struct buf roots;
    bool has_parsed_all_roots;
    SSL_CTX *toward_server, *toward_guest;
};

int tls_new(struct roots *roots, struct tls **out, struct buf *trust, struct error *error)
{
    AUTO_FREE struct tls *tls = calloc(1, sizeof(*tls));

    /*
     * The host's openssl.cnf could load modules, which confinement forbids. And OpenSSL 3.0 would go on to use a
     * library context that it had no memory to set up.
     */
    if (!tls || !OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL) ||
        !OSSL_LIB_CTX_get0_global_default() || !(tls->ca = ca_new()))
        return error_refuse(error, "cannot make the sandbox's CA; check this host's OpenSSL, and its free memory");
    if (guest_trust_write(roots, ca_certificate(tls->ca), trust) < 0) {
        ca_free(tls->ca);
        return error_memory(error);
    }
    /* Servers are verified against the host's roots alone, never against our own CA. */
    tls->roots = roots->all;
    roots->all = (struct buf){ 0 };
    *out = TAKE(tls);
    return 0;
}

/* Parses the roots whose bytes contain `wanted`, or all for an empty one. */
static void load_roots(const struct tls *tls, X509_STORE *store, struct span wanted)
{
    AUTO_BUF struct buf der = { 0 };

    for (struct span rest = buf_span(&tls->roots); roots_next(&rest, &der).len;) {
        const unsigned char *bytes = (const unsigned char *)buf_string(&der);
        X509 *root =
            !wanted.len || span_contains(buf_span(&der), wanted) ? d2i_X509(NULL, &bytes, (long)buf_len(&der)) : NULL;

        if (root)
            X509_STORE_add_cert(store, root);
        X509_free(root);
    }
}

/* A trial, which leaves `context` untouched for the verification that counts. */
static bool reaches_root(X509_STORE_CTX *context)
{
    X509_STORE_CTX *trial = X509_STORE_CTX_new();
    bool reaches = trial &&
                   X509_STORE_CTX_init(trial, X509_STORE_CTX_get0_store(context), X509_STORE_CTX_get0_cert(context),
                                       X509_STORE_CTX_get0_untrusted(context)) &&
                   X509_verify_cert(trial) > 0;

    X509_STORE_CTX_free(trial);
    return reaches;
}

/*
 * Parsing every root takes longer than a whole request, so first only those are parsed that the chain names. This
 * decides nothing: it only fills the store from the host's roots before OpenSSL verifies as usual.
 */
static int verify(X509_STORE_CTX *context, void *argument)
{
    struct tls *tls = argument;
    X509_STORE *store = X509_STORE_CTX_get0_store(context);
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(context);

    ERR_set_mark();
    if (!tls->has_parsed_all_roots && !reaches_root(context)) {
        for (int i = 0; i < MIN(sk_X509_num(chain), 8); i++) {
            const unsigned char *name;
            size_t len;

            if (X509_NAME_get0_der(X509_get_issuer_name(sk_X509_value(chain, i)), &name, &len))
                load_roots(tls, store, span_make(name, len));
        }
        if (!reaches_root(context)) {
            load_roots(tls, store, SPAN(""));
            tls->has_parsed_all_roots = true;
        }
    }
    ERR_pop_to_mark();
    return X509_verify_cert(context);
}

/* A server that chooses nothing speaks HTTP/1, if it speaks HTTP. */
static int choose_protocol(SSL *ssl, const unsigned char **out, unsigned char *out_len, const unsigned char *offered,
                           unsigned offered_len, void *argument)
{
    struct span chosen = tls_chosen_protocol(SSL_get_app_data(ssl));
    struct reader reader = reader_of(span_make(offered, offered_len));

    (void)argument;
    while (reader.rest.len && !reader.failed) {
        struct span protocol = wire_get_bytes(&reader, wire_get_u8(&reader));

        if (span_equal(protocol, chosen.len ? chosen : SPAN("http/1.1"))) {
            *out = (const unsigned char *)protocol.data;
            *out_len = (unsigned char)protocol.len;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_NOACK;
}

/* The handshake goes on without one, which many servers accept. */
static int note_certificate_request(SSL *server, X509 **certificate, EVP_PKEY **key)
{
    (void)certificate, (void)key;
    SSL_set_app_data(server, server);
    return 0;
}

bool tls_server_wants_certificate(const SSL *server)
{
    return SSL_get_app_data(server);
}

static int refuse_guests_certificate(X509_STORE_CTX *context, void *argument)
{
    (void)argument;
    X509_STORE_CTX_set_error(context, X509_V_ERR_APPLICATION_VERIFICATION);
    return 0;
}

bool tls_guest_has_certificate(const SSL *guest)
{
    return SSL_get_verify_result(guest) == X509_V_ERR_APPLICATION_VERIFICATION;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, CIPHER_SUITES)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

static bool expect_host(SSL *ssl, const char *host)
{
    struct address address;

    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (address_parse(span_of(host), &address))
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host);
    return SSL_set_tlsext_host_name(ssl, host) && X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), host, strlen(host));
}

SSL *tls_toward_server(struct tls *tls, int fd, const char *host, struct span protocols)
{
    if (!tls->toward_server && (tls->toward_server = new_context(TLS_client_method()))) {
        SSL_CTX_set_verify(tls->toward_server, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_cert_verify_callback(tls->toward_server, verify, tls);
        SSL_CTX_set_client_cert_cb(tls->toward_server, note_certificate_request);
        /* As for curl: a company's --upstream-ca may be an intermediate. */
        X509_STORE_set_flags(SSL_CTX_get_cert_store(tls->toward_server), X509_V_FLAG_PARTIAL_CHAIN);
    }
    SSL *ssl = tls->toward_server ? SSL_new(tls->toward_server) : NULL;
    if (!ssl || !SSL_set_fd(ssl, fd) || !expect_host(ssl, host) ||
        SSL_set_alpn_protos(ssl, (const unsigned char *)protocols.data, (unsigned)protocols.len) != 0) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_connect_state(ssl);
    return ssl;
}

SSL *tls_toward_guest(struct tls *tls, int fd, const char *host, SSL *server)
{
    X509 *certificate;
    EVP_PKEY *key;

    if (!tls->toward_guest && (tls->toward_guest = new_context(TLS_server_method()))) {
        SSL_CTX_set_options(tls->toward_guest, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
        SSL_CTX_set_alpn_select_cb(tls->toward_guest, choose_protocol, NULL);
        SSL_CTX_set_cert_verify_callback(tls->toward_guest, refuse_guests_certificate, NULL);
    }
    SSL *ssl = tls->toward_guest ? SSL_new(tls->toward_guest) : NULL;
    if (!ssl || !SSL_set_fd(ssl, fd) || !ca_issue(tls->ca, host, time(NULL), &certificate, &key) ||
        !SSL_use_cert_and_key(ssl, certificate, key, NULL, 1) || !SSL_set_app_data(ssl, server)) {
        SSL_free(ssl);
        return NULL;
    }
    /* Or a client that has one would go on without it, and learn only that the server refuses. */
    if (tls_server_wants_certificate(server)) {
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
        SSL_set_client_CA_list(ssl, SSL_dup_CA_list(SSL_get_client_CA_list(server)));
    }
    SSL_set_accept_state(ssl);
    return ssl;
}

struct span tls_chosen_protocol(const SSL *ssl)
{
    const unsigned char *chosen;
    unsigned len;

    SSL_get0_alpn_selected(ssl, &chosen, &len);
    return len ? span_make(chosen, len) : SPAN("");
}
