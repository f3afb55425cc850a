#include "credential/ssh/servers.h"

#include "credential/ssh/callers_agent.h"
#include "credential/ssh/callers_file.h"
#include "credential/ssh/client_config.h"
#include "credential/ssh/facts.h"
#include "credential/ssh/known_hosts.h"
#include "spec/ssh_server.h"

#define USER_FILES "~/.ssh/known_hosts ~/.ssh/known_hosts2"
#define GLOBAL_FILES "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"
#define IDENTITY_FILES "~/.ssh/id_ed25519 ~/.ssh/id_ed25519_sk ~/.ssh/id_ecdsa ~/.ssh/id_ecdsa_sk ~/.ssh/id_rsa"

struct server_look_up {
    struct ssh_server server;
    size_t index;
    struct ssh_config config;
    struct strv *facts;
};

static void look_up_free(struct server_look_up *look_up)
{
    ssh_config_free(&look_up->config);
}

static bool has_unrevoked(const struct server_look_up *look_up, const char *fact)
{
    const char *key;

    for (size_t at = 0; (key = ssh_fact_next(look_up->facts, look_up->index, fact, &at));)
        if (!ssh_fact_has(look_up->facts, look_up->index, SSH_FACT_REVOKED, span_of(key)))
            return true;
    return false;
}

/* As in ssh, a list that cannot be read lets no key pass. */
static int find_revoked_keys(struct server_look_up *look_up, struct error *error)
{
    const char *given = strv_get(&look_up->config.settings, "revokedhostkeys");
    AUTO_STRV struct strv files = { 0 };
    AUTO_BUF struct buf text = { 0 };

    if (!given || span_is_nocase(span_of(given), "none"))
        return 0;
    ssh_config_list_files(&look_up->config, "revokedhostkeys", "", &files);
    if (files.failed)
        return error_memory(error);
    if (files.count != 1 || !S_ISREG(path_type(files.items[0])))
        return error_refuse(error, "ssh's config has RevokedHostKeys %s; make that the full path of one file", given);

    int r = ssh_read_callers_file(look_up->config.shares, files.items[0], &text, error);
    if (r < 0)
        return error_wrap(error, r, "RevokedHostKeys, which must be text and not a KRL");

    size_t line = known_hosts_revoke(buf_span(&text), look_up->facts, look_up->index);
    if (line && !look_up->facts->failed)
        return error_refuse(error, "%s: line %zu is no public key; give RevokedHostKeys one on each line, not a KRL",
                            files.items[0], line);
    return look_up->facts->failed ? error_memory(error) : 0;
}

static int find_host_keys(struct server_look_up *look_up, struct error *error)
{
    const struct ssh_server *server = &look_up->server;
    const char *given_alias = strv_get(&look_up->config.settings, "hostkeyalias");
    AUTO_STRV struct strv files = { 0 };
    AUTO_BUF struct buf alias = { 0 };

    for (const char *c = given_alias; c && *c; c++)
        buf_add_char(&alias, ascii_lower(*c));
    if (given_alias)
        ssh_fact_add(look_up->facts, look_up->index, SSH_FACT_KEY_ALIAS, buf_span(&alias));
    ssh_config_list_files(&look_up->config, "userknownhostsfile", USER_FILES, &files);
    ssh_config_list_files(&look_up->config, "globalknownhostsfile", GLOBAL_FILES, &files);
    for (size_t i = 0; i < files.count; i++) {
        AUTO_BUF struct buf text = { 0 };
        int r = ssh_read_callers_file(look_up->config.shares, files.items[i], &text, error);

        if (r < 0)
            return r;

        size_t line = known_hosts_find(buf_span(&text), given_alias ? buf_string(&alias) : server->host,
                                       given_alias ? SSH_DEFAULT_PORT : server->port, look_up->facts, look_up->index);
        if (line && !look_up->facts->failed)
            return error_refuse(error, "%s: line %zu revokes a key that cannot be read; correct it", files.items[i],
                                line);
    }
    if (files.failed || alias.failed || look_up->facts->failed)
        return error_memory(error);
    if (has_unrevoked(look_up, SSH_FACT_HOST_KEY) || has_unrevoked(look_up, SSH_FACT_AUTHORITY))
        return 0;
    if (ssh_fact_get(look_up->facts, look_up->index, SSH_FACT_HOST_KEY))
        return error_refuse(error,
                            "your known_hosts or RevokedHostKeys revokes that server's host key; add its new one");
    return error_refuse(error,
                        "your known_hosts has no Ed25519, ECDSA or RSA key for that server; connect once with 'ssh -p "
                        "%u %s' to check and accept its key, or add what 'ssh-keyscan -p %u %s' prints",
                        server->port, server->alias, server->port, server->host);
}

/* Two aliases of one server often differ only in their keys, one for each account there. */
static int find_identities(struct server_look_up *look_up, struct error *error)
{
    bool is_only = span_among_nocase(span_of(strv_get(&look_up->config.settings, "identitiesonly")), "yes true");
    AUTO_STRV struct strv files = { 0 };
    const char *key;

    ssh_config_list_files(&look_up->config, "identityfile", is_only ? IDENTITY_FILES : "", &files);
    for (size_t i = 0; i < files.count; i++) {
        AUTO_BUF struct buf blob = { 0 };
        int r = ssh_read_callers_key(look_up->config.shares, files.items[i], &blob, error);

        if (r < 0)
            return r;
        for (size_t at = 0; (key = callers_agent_next_like(look_up->facts, buf_span(&blob), &at));)
            ssh_fact_add(look_up->facts, look_up->index, SSH_FACT_IDENTITY, span_of(key));
    }
    if (files.failed || look_up->facts->failed)
        return error_memory(error);
    if (!is_only)
        return 0;
    if (files.count == 0)
        return error_refuse(error,
                            "ssh's config has IdentitiesOnly for that server; give its IdentityFile a full path");
    if (!ssh_fact_get(look_up->facts, look_up->index, SSH_FACT_IDENTITY))
        return error_refuse(error,
                            "your SSH agent lacks the key that ssh's config has for that server; run: ssh-add %s",
                            files.items[0]);
    ssh_fact_add(look_up->facts, look_up->index, SSH_FACT_IDENTITIES_ONLY, SPAN(""));
    return 0;
}

static int look_up_server(struct guest_writable *shares, size_t index, struct strv *facts, struct error *error)
{
    AUTO(look_up_free) struct server_look_up look_up = { .index = index, .facts = facts };
    int r;

    ssh_server_parse(span_of(shares->spec->options[OPTION_SSH_AGENT].items[index]), &look_up.server);
    if ((r = ssh_config_read(shares, look_up.server.alias, &look_up.config, error)) < 0 ||
        (r = find_revoked_keys(&look_up, error)) < 0 || (r = find_host_keys(&look_up, error)) < 0 ||
        (r = find_identities(&look_up, error)) < 0)
        return r;

    const char *user = look_up.server.user[0] ? look_up.server.user : strv_get(&look_up.config.settings, "user");
    const char *jump = strv_get(&look_up.config.settings, "proxyjump");
    ssh_fact_add(facts, index, SSH_FACT_DEFAULT_USER, span_of(user ? user : spec_caller(shares->spec, "USER")));
    if (jump)
        ssh_fact_add(facts, index, SSH_FACT_JUMP, span_of(jump));
    return facts->failed ? error_memory(error) : 0;
}

int ssh_servers_look_up(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    const struct strv *items = &spec->options[OPTION_SSH_AGENT];
    int r = guest_writable_open(spec, &shares, error);

    for (size_t i = 0; i < items->count && r == 0; i++)
        if ((r = look_up_server(&shares, i, &secret->facts, error)) < 0)
            return error_wrap(error, r, "--ssh-agent %s", items->items[i]);
    return r;
}
