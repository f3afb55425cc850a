#include "spec/proxy.h"

#include "base/encoding.h"

int proxy_parse(struct span url, struct proxy *out, struct error *error)
{
    AUTO_BUF struct buf login = { 0 };

    url = span_trim(url);
    if (!span_eat(&url, "http://") && span_contains(url, SPAN("://")))
        return error_refuse(error, "only an http:// proxy can be used; give its http://HOST:PORT address");

    const char *at = url.len ? memrchr(url.data, '@', url.len) : NULL;
    if (at) {
        struct span written = span_head(url, (size_t)(at - url.data));

        percent_decode(&login, written);
        if (written.len && !span_has(written, ':'))
            buf_add_char(&login, ':');
        url = span_skip(url, written.len + 1);
    }
    if (!authority_parse(span_until(url, "/"), &out->at))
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
    while (no_proxy.len) {
        struct span entry = span_until(no_proxy, ", ");

        if (entry_matches(entry, name, address, port))
            return true;
        no_proxy = span_skip(no_proxy, entry.len + 1);
    }
    return false;
}
