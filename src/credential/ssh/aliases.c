#include "credential/ssh/aliases.h"

#include "credential/ssh/client_config.h"
#include "spec/ssh_server.h"

static int expand(struct guest_writable *shares, const char *item, struct strv *out, struct error *error)
{
    AUTO(ssh_config_free) struct ssh_config config = { 0 };
    AUTO_BUF struct buf name = { 0 };
    AUTO_BUF struct buf full = { 0 };
    struct ssh_server typed, meant;

    if (!ssh_server_parse(span_of(item), &typed) || typed.has_alias)
        return strv_add_once(out, item) < 0 ? error_memory(error) : 0;

    int r = ssh_config_read(shares, typed.alias, &config, error);
    if (r < 0)
        return r;

    const char *port = strv_get(&config.settings, "port");
    ssh_config_add_host_name(&config, &name);
    buf_printf(&full, "%s=%s%s", typed.alias, typed.user, typed.user[0] ? "@" : "");
    buf_printf(&full, span_has(buf_span(&name), ':') ? "[%s]:" : "%s:", buf_string(&name));
    if (port && !typed.has_port)
        buf_add_string(&full, port);
    else
        buf_printf(&full, "%u", typed.port);
    if (name.failed || full.failed)
        return error_memory(error);
    if (!ssh_server_parse(buf_span(&full), &meant))
        return error_refuse(error,
                            "ssh's config makes that '%s', which is no host and port; correct its HostName or Port",
                            buf_string(&full));
    if (meant.port != typed.port || strcmp(meant.host, typed.host) != 0)
        item = buf_string(&full);
    return strv_add_once(out, item) < 0 ? error_memory(error) : 0;
}

int ssh_expand_aliases(struct spec *spec, struct error *error)
{
    struct strv *items = &spec->options[OPTION_SSH_AGENT];

    if (items->count == 0)
        return 0;
    spec_choose_workspace(spec);

    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    AUTO_STRV struct strv typed = *items;
    int r = guest_writable_open(spec, &shares, error);

    *items = (struct strv){ 0 };
    for (size_t i = 0; i < typed.count && r == 0; i++)
        if ((r = expand(&shares, typed.items[i], items, error)) < 0)
            return error_wrap(error, r, "--ssh-agent %s", typed.items[i]);
    return r;
}
