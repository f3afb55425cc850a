#include "gateway/postgres/login.h"

#include "base/encoding.h"
#include "credential/hook.h"
#include "gateway/postgres/messages.h"
#include "gateway/report.h"

#include <stdarg.h>
#include <stdio.h>

#define CODE_NOT_AUTHORISED "28000"
#define CODE_CONNECTION_FAILURE "08006"
#define NONCE_BYTES 18

static enum postgres_progress end_with(struct postgres_login *login, const char *code, const struct buf *text)
{
    postgres_add_error(&login->session->guest.out, code, buf_string(text));
    session_end(login->session, LINK_CLOSED);
    return POSTGRES_ENDED;
}

static bool report_login(struct postgres_login *login, const char *secret, const char *reason)
{
    struct connection *connection = login->session->connection;
    struct query query = destination_query(&connection->destination);
    AUTO_STRV struct strv names = { 0 };
    AUTO_BUF struct buf text = { 0 };
    struct record record = { "login", &query, connection->decision, reason, &names };
    /* A password by itself goes with any of these, so the audit is where the user sees which were tried. */
    const struct hook_fact facts[] = { { "user", login->startup.user }, { "database", login->startup.database } };

    if (secret && strv_add(&names, span_of(secret)) < 0 && !reason)
        record.reason = "the gateway is short of memory";

    bool is_recorded = report_facts(connection->gateway, &record, facts, login->startup.user.len ? COUNT(facts) : 0);
    if (is_recorded && !record.reason)
        return true;
    if (!record.reason)
        record.reason = "the login cannot be audited";
    report_explain(&record, &text);
    report_notice(connection->gateway, "%s", buf_string(&text));
    end_with(login, CODE_NOT_AUTHORISED, &text);
    return false;
}

enum postgres_progress postgres_refuse(struct postgres_login *login, const char *secret, const char *reason)
{
    report_login(login, secret, reason);
    return POSTGRES_ENDED;
}

bool postgres_admit(struct postgres_login *login)
{
    return report_login(login, login->session->connection->secret_name, NULL);
}

enum postgres_progress postgres_fail(struct postgres_login *login, const char *format, ...)
{
    const struct connection *connection = login->session->connection;
    struct query query = destination_query(&connection->destination);
    AUTO_BUF struct buf text = { 0 };
    char cause[ERROR_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    if (!connection->is_cut)
        report_connection_failure(connection, "%s", cause);
    policy_describe_target(&query, false, &text);
    buf_printf(&text, " is allowed, but %s", cause);
    return end_with(login, CODE_CONNECTION_FAILURE, &text);
}

void postgres_add_nonce(struct buf *out)
{
    uint8_t bytes[NONCE_BYTES] = { 0 };

    out->failed |= random_fill(bytes, sizeof(bytes)) < 0;
    base64_encode(out, span_make(bytes, sizeof(bytes)));
}
