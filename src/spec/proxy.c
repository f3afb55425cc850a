#include "spec/proxy.h"

#include "base/encoding.h"

int proxy_parse(struct span url, struct proxy *out, struct error *error)
{
    AUTO_BUF struct buf login = { 0 };

    url = span_trim(url);
    if (!span_eat(&url, "http://") && span_contains(url, SPAN("://")))
        return error_refuse(error, "only an http:// proxy can be used; give its http://HOST:PORT address");

    struct span host = span_take_last(&url, '@'), written = url;
    percent_decode(&login, written);
    if (written.len && !span_has(written, ':'))
        buf_add_char(&login, ':');
    if (!authority_parse(span_until(host, "/"), &out->at))
        return error_refuse(error, "this is not a proxy's address; write http://[USER:PASSWORD@]HOST:PORT");
    if (out->at.port == 0)
        out->at.port = 80;
    if (login.failed || (buf_len(&login) && secret_new(buf_span(&login), &out->login) < 0))
        return error_memory(error);
    out->is_set = true;
    return 0;
}

static bool entry_matches(struct span entry, const char *name, const struct address *address, uint16_t port)
{
    struct span host, port_text;
    struct network network;
    struct name parent;
    uint64_t number;

    if (span_is(entry, "*"))
        return true;
    if (authority_split(entry, &host, &port_text) && port &&
        !(span_to_number(port_text, port, &number) && number == port))
        return false;
    if (network_parse(host, &network))
        return address && network_has(&network, address);
    span_eat(&host, "*");
    span_eat(&host, ".");
    return name && name_parse(host, &parent) && (strcmp(name, parent.text) == 0 || name_is_below(name, parent.text));
}

bool proxy_is_bypassed(struct span no_proxy, const char *name, const struct address *address, uint16_t port)
{
    while (no_proxy.len)
        if (entry_matches(span_next_of(&no_proxy, ", "), name, address, port))
            return true;
    return false;
}
