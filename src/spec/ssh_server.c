#include "spec/ssh_server.h"

/* These words go into ssh's config and onto its command line. */
static bool copy_word(struct span word, const char *signs, char *out, size_t size)
{
    return span_is_word(word, signs) && word.data[0] != '-' && span_copy(word, out, size);
}

static bool parse_authority(struct span text, struct ssh_server *out)
{
    struct authority authority;

    if (!authority_parse(text, &authority) || strcmp(authority.name.text, "public") == 0)
        return false;

    struct address_text address = address_text(&authority.address);
    struct span name = span_of(authority.name.text);
    out->has_port = authority.port;
    out->port = authority.port ? authority.port : SSH_DEFAULT_PORT;
    out->is_local = name.len ? span_among(name, "host localhost " NAME_OF_HOST)
                             : span_among(span_of(address.text), "127.0.0.1 ::1");
    return span_copy(!name.len       ? span_of(address.text)
                     : out->is_local ? SPAN("localhost")
                                     : name,
                     out->host, sizeof(out->host));
}

bool ssh_server_parse(struct span item, struct ssh_server *out)
{
    struct span alias = SPAN(""), typed, port;

    *out = (struct ssh_server){ .has_alias = span_has(item, '=') };
    if (out->has_alias)
        alias = span_next(&item, '=');

    bool has_user = span_has(item, '@');
    struct span authority = has_user ? span_take_last(&item, '@') : item;
    if ((has_user && !copy_word(item, "._-@+$", out->user, sizeof(out->user))) || !parse_authority(authority, out))
        return false;
    authority_split(authority, &typed, &port);
    if (!out->has_alias)
        alias = span_is_nocase(typed, out->host) ? typed : span_of(out->host);
    return copy_word(alias, "._-:", out->alias, sizeof(out->alias));
}

void ssh_server_add_rule(struct buf *out, const struct ssh_server *server)
{
    buf_printf(out, !server->is_local && strchr(server->host, ':') ? "[%s]:%u" : "%s:%u",
               server->is_local ? "host" : server->host, server->port);
}
