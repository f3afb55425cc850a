/* Postgres's rows in the table of protocols. They match only where a secret is bound; elsewhere it is relayed. */
#include "credential/postgres/startup.h"
#include "gateway/postgres/engine.h"
#include "gateway/postgres/guest_tls.h"
#include "gateway/postgres/targets.h"
#include "gateway/protocol.h"

static bool has_password(const struct first_bytes *first)
{
    return first->connection && postgres_binds_any(first->connection, NULL, NULL);
}

/* Matches all that a server could take for a login, well-formed or not, so that none is relayed unread. */
static enum protocol_match match_postgres(const struct first_bytes *first)
{
    if (first->bytes.len == 0 || !startup_may_begin(first->bytes) || !has_password(first))
        return MATCH_NO;
    return first->bytes.len < STARTUP_TELLING_BYTES ? MATCH_MAYBE : MATCH_YES;
}

/* A server takes direct TLS only with its name in ALPN. The row of TLS waits for an unfinished hello. */
static enum protocol_match match_direct_tls(const struct first_bytes *first)
{
    struct hello hello = { 0 };

    if (!has_password(first) || tls_protocol.match(&(struct first_bytes){ first->bytes, .hello = &hello }) != MATCH_YES)
        return MATCH_NO;
    return postgres_is_offered(span_make(hello.protocols, hello.protocols_len)) ? MATCH_YES : MATCH_NO;
}

static const char *judge(struct connection *connection, const struct hello *hello)
{
    struct destination bound;

    (void)hello;
    if (postgres_binds_any(connection, NULL, &bound)) {
        connection->destination = bound;
        connection->decision = destination_decide(connection->gateway, &bound);
    }
    return NULL;
}

static void start_plain(struct connection *connection, const struct hello *hello)
{
    (void)hello;
    session_start(connection, NULL, NULL, &postgres_engine);
}

static void start_direct_tls(struct connection *connection, const struct hello *hello)
{
    SSL *guest = postgres_tls_toward_guest(connection);

    (void)hello;
    if (guest)
        session_start(connection, guest, NULL, &postgres_engine);
    else
        connection_abandon(connection);
}

const struct protocol postgres_protocol = {
    .match = match_postgres,
    .is_not_web = true,
    .dial_purpose = DIAL_OTHER,
    .judge = judge,
    .start = start_plain,
};

const struct protocol postgres_tls_protocol = {
    .match = match_direct_tls,
    .is_not_web = true,
    .dial_purpose = DIAL_OTHER,
    .judge = judge,
    .start = start_direct_tls,
};
