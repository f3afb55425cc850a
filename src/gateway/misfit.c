#include "gateway/misfit.h"

#include "credential/foreign/known.h"
#include "credential/foreign/unbrokerable.h"
#include "gateway/protocol.h"
#include "gateway/report.h"

#define SSH_PORT 22
#define HTTPS_PORT 443

bool misfit_report(const struct connection *connection, bool is_other)
{
    const struct spec *spec = &connection->gateway->spec;
    struct query query = destination_query(&connection->destination), usual = query;
    AUTO_BUF struct buf where = { 0 };

    /* A target that names no port is on 443, whatever the user meant. But a forge has both a token and SSH. */
    if (query.port != SSH_PORT && unbrokerable_protocol_of_port(query.port))
        usual.port = HTTPS_PORT;
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (secret->kind != SECRET_KIND_brokered ||
            !(foreign_is_at_target(spec, secret, &query)
                  ? is_other
                  : usual.port != query.port && foreign_is_at_target(spec, secret, &usual)))
            continue;
        policy_describe_target(&query, false, &where);
        report_notice(connection->gateway,
                      "a connection to %s is neither HTTPS nor Postgres, so %s is not swapped in it; if it needs the "
                      "value, hand that to the guest with --mount-secret %s in place of --secret",
                      buf_string(&where), secret->name, secret->name);
        return true;
    }
    return false;
}

bool misfit_check_first_bytes(const struct connection *connection, struct span guests, struct span servers)
{
    struct hello hello;

    if (sniff(guests, true, &hello) == SNIFFED_OTHER)
        misfit_report(connection, true);
    return servers.len >= SNIFF_ANSWER_BYTES && !sniff_answer_is_web(servers) && !protocol_by_greeting(servers) &&
           misfit_report(connection, true);
}
