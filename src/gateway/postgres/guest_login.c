#include "gateway/postgres/guest_login.h"

#include "credential/foreign/known.h"
#include "credential/foreign/setting.h"
#include "credential/postgres/facts.h"
#include "gateway/postgres/guest_tls.h"
#include "gateway/postgres/messages.h"
#include "gateway/postgres/targets.h"
#include "spec/secret_value.h"

/* A placeholder needs no stretching, but some clients refuse fewer. */
#define ITERATIONS 4096

#define REASON_FOREIGN \
    "its Postgres login has a password that hushbox did not give the guest; use the placeholder, or add " \
    "--on-foreign pass"

/* One salt for all logins, so that each placeholder's key is made once. */
static struct span get_salt(void)
{
    static struct buf salt;

    if (buf_len(&salt) == 0)
        postgres_add_nonce(&salt);
    return buf_span(&salt);
}

static void add_own_binding(const struct link *guest, struct buf *out)
{
    postgres_add_binding(out, guest->ssl ? SSL_get_certificate(guest->ssl) : NULL);
}

static bool is_bound(const struct postgres_login *login, const struct spec_secret *secret, struct destination *as)
{
    struct name name = postgres_server_name(login->session->guest.ssl);

    return secret->value && postgres_binds(login->session->connection, &name, secret, as);
}

static void settle_destination(struct connection *connection, const struct destination *destination)
{
    connection->destination = *destination;
    connection->decision = destination_decide(connection->gateway, destination);
}

/* The guest has shown that it holds the placeholder of `secret`. */
static enum postgres_progress use_secret(struct postgres_login *login, const struct spec_secret *secret,
                                         const struct destination *as)
{
    const struct secret_part *part = secret_find_part(secret, POSTGRES_PART_PASSWORD);
    struct connection *connection = login->session->connection;
    AUTO_BUF struct buf why = { 0 };

    settle_destination(connection, as);
    buf_printf(&why, "the secret %s ", secret->name);
    if (!startup_fits(&login->startup, &secret->facts, &why))
        return postgres_refuse(login, secret->name, buf_string(&why));
    buf_add(&login->password, secret_expose(part ? part->value : secret->value));
    login->needs_binding = strv_get(&secret->facts, POSTGRES_FACT_NEEDS_BINDING);
    login->needs_tls = login->needs_binding || strv_get(&secret->facts, POSTGRES_FACT_NEEDS_TLS);
    login->password.failed |= !(connection->secret_name = strdup(secret->name));
    return POSTGRES_DONE;
}

/* Whether any password of the guest's own may go to this server. */
static bool passes_foreign(const struct postgres_login *login)
{
    const struct connection *connection = login->session->connection;
    struct name name = postgres_server_name(login->session->guest.ssl);

    return !foreign_is_blocked(&connection->gateway->spec) || !postgres_binds_any(connection, &name, NULL);
}

/* SCRAM cannot be passed on through two TLS sessions, so the gateway needs the password itself. */
static enum postgres_progress ask_for_password(struct postgres_login *login, enum guest_login_stage *stage)
{
    postgres_add_request(&login->session->guest.out, POSTGRES_AUTH_CLEARTEXT, NULL);
    *stage = GUEST_LOGIN_AWAITS_PASSWORD;
    return POSTGRES_MOVED;
}

static bool fits_a_secret(const struct postgres_login *login)
{
    const struct spec *spec = &login->session->connection->gateway->spec;
    AUTO_BUF struct buf unused = { 0 };

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (is_bound(login, secret, NULL) && startup_fits(&login->startup, &secret->facts, &unused))
            return true;
    return false;
}

static enum postgres_progress offer(struct postgres_login *login, enum guest_login_stage *stage)
{
    struct link *guest = &login->session->guest;
    AUTO_BUF struct buf mechanisms = { 0 };

    if (!fits_a_secret(login) && passes_foreign(login))
        return ask_for_password(login, stage);
    buf_add(&mechanisms, guest->ssl ? SPAN(SCRAM_BOUND "\0" SCRAM_PLAIN "\0\0") : SPAN(SCRAM_PLAIN "\0\0"));
    postgres_add_request(&guest->out, POSTGRES_AUTH_SASL, &mechanisms);
    *stage = GUEST_LOGIN_AWAITS_HELLO;
    return POSTGRES_MOVED;
}

static enum postgres_progress take_hello(struct postgres_login *login, struct span body, enum guest_login_stage *stage)
{
    struct link *guest = &login->session->guest;
    struct span mechanism = span_next(&body, '\0');
    struct reader reader = reader_of(body);
    struct span hello = wire_get_blob(&reader);
    AUTO_BUF struct buf binding = { 0 };
    AUTO_BUF struct buf nonce = { 0 };
    AUTO_BUF struct buf challenge = { 0 };

    add_own_binding(guest, &binding);

    const char *fault = scram_read_hello(&login->scram, mechanism, hello, buf_span(&binding));
    if (fault)
        return postgres_refuse(login, NULL, fault);
    postgres_add_nonce(&nonce);
    scram_write_challenge(&login->scram, buf_span(&nonce), get_salt(), ITERATIONS, &challenge);
    challenge.failed |= nonce.failed || binding.failed;
    postgres_add_request(&guest->out, POSTGRES_AUTH_SASL_CONTINUE, &challenge);
    *stage = GUEST_LOGIN_AWAITS_PROOF;
    return POSTGRES_MOVED;
}

static bool proves(const struct scram *scram, const char *placeholder, struct buf *signature)
{
    AUTO_SALTING struct salting salting = { 0 };
    int r = salting_begin(&salting, span_of(placeholder), get_salt(), ITERATIONS);

    while (r == 0)
        r = salting_advance(&salting);
    signature->failed |= r < 0;
    return r > 0 && scram_is_proved(scram, salting.key, signature);
}

static enum postgres_progress take_proof(struct postgres_login *login, struct span body, enum guest_login_stage *stage)
{
    const struct spec *spec = &login->session->connection->gateway->spec;
    const char *fault = scram_read_proof(&login->scram, body);
    AUTO_BUF struct buf signature = { 0 };
    struct destination as;

    if (fault)
        return postgres_refuse(login, NULL, fault);
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (is_bound(login, secret, &as) && proves(&login->scram, secret->placeholder, &signature)) {
            postgres_add_request(&login->session->guest.out, POSTGRES_AUTH_SASL_FINAL, &signature);
            return use_secret(login, secret, &as);
        }
    }
    if (signature.failed) {
        session_fail(login->session);
        return POSTGRES_ENDED;
    }
    /* It may be one that the user gave the guest. */
    return ask_for_password(login, stage);
}

static enum postgres_progress take_password(struct postgres_login *login, struct span body)
{
    struct connection *connection = login->session->connection;
    const struct spec *spec = &connection->gateway->spec;
    struct span password = span_next(&body, '\0');
    struct name name = postgres_server_name(login->session->guest.ssl);
    struct destination as;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (span_is(password, secret->placeholder) && is_bound(login, secret, &as))
            return use_secret(login, secret, &as);
    if (!passes_foreign(login) && !foreign_was_given(password))
        return postgres_refuse(login, NULL, REASON_FOREIGN);
    if (postgres_find_named(connection, &name, &as))
        settle_destination(connection, &as);
    buf_add(&login->password, password);
    return POSTGRES_DONE;
}

enum postgres_progress guest_login_step(struct postgres_login *login, enum guest_login_stage *stage)
{
    struct postgres_message message;

    if (*stage == GUEST_LOGIN_FRESH)
        return offer(login, stage);

    int r = postgres_take_message(&login->session->guest.in, &message);
    if (r == 0 && !login->session->guest.input_end)
        return POSTGRES_WAITS;
    /* A client hangs up if it has no password, or will not send it in the clear. */
    if (r == 0 || (r > 0 && message.type == 'X')) {
        if (*stage == GUEST_LOGIN_AWAITS_PASSWORD && !passes_foreign(login))
            return postgres_refuse(login, NULL, REASON_FOREIGN);
        session_end(login->session, LINK_CLOSED);
        return POSTGRES_ENDED;
    }
    if (r < 0 || message.type != 'p')
        return postgres_refuse(login, NULL, "its Postgres login has a message that is too long, or out of turn");
    if (*stage == GUEST_LOGIN_AWAITS_HELLO)
        return take_hello(login, message.body, stage);
    if (*stage == GUEST_LOGIN_AWAITS_PROOF)
        return take_proof(login, message.body, stage);
    return take_password(login, message.body);
}
