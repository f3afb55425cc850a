#include "gateway/postgres/guest_tls.h"

#include "gateway/postgres/targets.h"
#include "gateway/tls/tls.h"

struct name postgres_server_name(const SSL *guest)
{
    struct name name;

    if (guest && name_parse(span_of(SSL_get_servername(guest, TLSEXT_NAMETYPE_host_name)), &name))
        return name;
    return (struct name){ "" };
}

/* Runs once the hello is read. libpq names no server if it was given an address. */
static int choose_certificate(SSL *ssl, void *context)
{
    const struct connection *connection = context;
    struct destination destination = connection->destination;
    struct name name = postgres_server_name(ssl);

    if (!postgres_find_named(connection, &name, &destination))
        postgres_binds_any(connection, NULL, &destination);
    return tls_use_certificate(connection->gateway->tls, ssl, tls_host_of(&destination).text);
}

bool postgres_is_offered(struct span protocols)
{
    for (struct reader reader = reader_of(protocols); reader.rest.len && !reader.failed;)
        if (span_is(wire_get_bytes(&reader, wire_get_u8(&reader)), &POSTGRES_ALPN[1]))
            return true;
    return false;
}

static int choose_postgres(SSL *ssl, const unsigned char **out, unsigned char *out_len, const unsigned char *offered,
                           unsigned offered_len, void *argument)
{
    (void)ssl, (void)argument;
    if (!postgres_is_offered(span_make(offered, offered_len)))
        return SSL_TLSEXT_ERR_NOACK;
    *out = (const unsigned char *)&POSTGRES_ALPN[1];
    *out_len = (unsigned char)POSTGRES_ALPN[0];
    return SSL_TLSEXT_ERR_OK;
}

SSL *postgres_tls_toward_guest(struct connection *connection)
{
    static SSL_CTX *context;

    if (!context && (context = tls_new_context(TLS_server_method()))) {
        SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
        SSL_CTX_set_alpn_select_cb(context, choose_postgres, NULL);
    }
    SSL *ssl = context ? SSL_new(context) : NULL;
    if (!ssl || !SSL_set_fd(ssl, connection->guest_fd)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_cert_cb(ssl, choose_certificate, connection);
    SSL_set_accept_state(ssl);
    return ssl;
}

void postgres_add_binding(struct buf *out, X509 *certificate)
{
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned len;
    int id;

    if (!certificate || !X509_get_signature_info(certificate, &id, NULL, NULL, NULL))
        return;

    const EVP_MD *digest = id == NID_md5 || id == NID_sha1 ? EVP_sha256() : EVP_get_digestbynid(id);
    if (digest && X509_digest(certificate, digest, hash, &len))
        buf_add(out, span_make(hash, len));
    else
        out->failed |= digest != NULL;
}
