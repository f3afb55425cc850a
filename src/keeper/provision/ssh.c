#include "keeper/provision/ssh.h"

#include "credential/ssh/facts.h"
#include "credential/ssh/known_hosts.h"
#include "proto/agent_frames.h"
#include "proto/ssh_files.h"
#include "spec/ssh_server.h"

#include <stdio.h>

#define OURS(name) GUEST_FILES_PATH "/" name
#define KNOWN_HOSTS "ssh_known_hosts"
#define SIGNERS "git-signers"

static void add_setting(struct buf *out, const char *keyword, const char *value)
{
    if (value && value[0] && !strpbrk(value, "\"\n"))
        buf_printf(out, strpbrk(value, " \t'#") ? "\t%s \"%s\"\n" : "\t%s %s\n", keyword, value);
}

static void add_known_hosts(const struct strv *facts, size_t index, const struct ssh_server *server, struct buf *out)
{
    static const char *const kinds[][2] = {
        { SSH_FACT_HOST_KEY, "" },
        { SSH_FACT_AUTHORITY, "@cert-authority " },
        { SSH_FACT_REVOKED, "@revoked " },
    };
    const char *alias = ssh_fact_get(facts, index, SSH_FACT_KEY_ALIAS), *key;

    for (size_t i = 0; i < COUNT(kinds); i++) {
        for (size_t at = 0; (key = ssh_fact_next(facts, index, kinds[i][0], &at));) {
            buf_printf(out, "%s%s%s", kinds[i][1], alias ? alias : "", alias ? "," : "");
            known_hosts_add_name(out, server->host, server->port);
            buf_printf(out, " %s\n", key);
        }
    }
}

/* Given a public key as an identity, ssh has the agent sign with it. */
static void give_identities(const struct provision *provision, const struct strv *facts, size_t index,
                            struct buf *config)
{
    const char *key;
    char name[64];

    for (size_t at = 0, count = 0; (key = ssh_fact_next(facts, index, SSH_FACT_IDENTITY, &at)); count++) {
        snprintf(name, sizeof(name), "ssh-identity-%zu-%zu.pub", index, count);
        give_file(provision->channel, name, span_of(key), FILE_PUBLIC);
        buf_printf(config, "\tIdentityFile " GUEST_FILES_PATH "/%s\n", name);
    }
    if (ssh_fact_get(facts, index, SSH_FACT_IDENTITIES_ONLY))
        add_setting(config, "IdentitiesOnly", "yes");
}

static void give_servers(const struct provision *provision, const struct strv *facts, struct buf *config)
{
    const struct strv *items = &provision->spec->options[OPTION_SSH_AGENT];
    AUTO_BUF struct buf known = { 0 };
    struct ssh_server server;

    for (size_t i = 0; i < items->count && ssh_server_parse(span_of(items->items[i]), &server); i++) {
        buf_printf(config, "Host %s\n\tHostName %s\n\tPort %u\n", server.alias, server.host, server.port);
        add_setting(config, "User", ssh_fact_get(facts, i, SSH_FACT_DEFAULT_USER));
        add_setting(config, "HostKeyAlias", ssh_fact_get(facts, i, SSH_FACT_KEY_ALIAS));
        add_setting(config, "ProxyJump", ssh_fact_get(facts, i, SSH_FACT_JUMP));
        give_identities(provision, facts, i, config);
        add_known_hosts(facts, i, &server, &known);
    }
    give_text(provision, KNOWN_HOSTS, &known);
    buf_add_string(config, "Host *\n\tCheckHostIP no\n");
    buf_printf(config, "\tGlobalKnownHostsFile %s /etc/ssh/ssh_known_hosts\n", OURS(KNOWN_HOSTS));
    if (provision->guest->capture.redirect_errno == 0)
        return;
    give_file(provision->channel, GUEST_FILE_SSH_PROXY, SPAN(""), FILE_AGENT);
    buf_add_string(config, "Match !host localhost,127.0.0.1,::1\n\tProxyUseFdpass yes\n");
    buf_printf(config, "\tProxyCommand %s %%h %%p\n", OURS(GUEST_FILE_SSH_PROXY));
}

/* Puts `text` in front of what the variable has. */
static void prepend(const struct provision *provision, const char *variable, const char *text, const char *separator)
{
    const char *before = strv_get(provision->environment, variable);
    AUTO_BUF struct buf both = { 0 };

    buf_printf(&both, "%s%s%s", text, span_of(before).len ? separator : "", before ? before : "");
    provision->environment->failed |= both.failed;
    strv_set(provision->environment, span_of(variable), buf_span(&both));
}

/* No variable names a config for ssh, so wrappers on PATH do. agent/ssh_account.h is for what goes round them. */
static void give_client_settings(const struct provision *provision, const struct strv *facts)
{
    AUTO_BUF struct buf servers = { 0 };
    AUTO_BUF struct buf whole = { 0 };
    char name[16];

    give_servers(provision, facts, &servers);
    give_text(provision, GUEST_FILE_SSH_SERVERS, &servers);
    buf_printf(&whole, "Include ~/.ssh/config\n%s", buf_string(&servers));
    give_text(provision, GUEST_FILE_SSH_CONFIG, &whole);
    give_shared_paths(provision, GUEST_FILE_SSH_SHARED_PATHS);
    for (struct span rest = SPAN(GUEST_SSH_WRAPPERS); rest.len && span_copy(span_next(&rest, ' '), name, sizeof(name));)
        give_file(provision->channel, name, SPAN(""), FILE_AGENT);
    prepend(provision, "PATH", GUEST_FILES_PATH, ":");
}

/* The repository's config may name the key by a path or a program of the host's, and only `git -c` wins over that. */
static void give_signing_parameters(const struct provision *provision, const char *key)
{
    AUTO_BUF struct buf parameters = { 0 };

    buf_printf(&parameters, "'gpg.format=ssh' 'gpg.ssh.program=ssh-keygen' 'user.signingkey=key::%s'", key);
    provision->environment->failed |= parameters.failed;
    prepend(provision, "GIT_CONFIG_PARAMETERS", buf_string(&parameters), " ");
}

void give_ssh_settings(const struct provision *provision)
{
    const struct spec_secret *login = ssh_find_secret(provision->spec, SECRET_KIND_ssh_login);
    const struct spec_secret *signing = ssh_find_secret(provision->spec, SECRET_KIND_commit_signing);

    if (login || signing)
        give_path(provision, SPAN("SSH_AUTH_SOCK"), GUEST_FILE_SSH_SOCKET);
    if (login)
        give_client_settings(provision, &login->facts);
    if (signing)
        give_signing_parameters(provision, strv_get(&signing->facts, SSH_FACT_SIGNING_KEY));
}

/* tag.gpgSign is left to the caller, as with it `git tag NAME` asks for a message and makes no lightweight tag. */
void give_git_signing(const struct provision *provision, const struct git_config *callers, const char *email,
                      struct buf *config)
{
    const struct spec_secret *signing = ssh_find_secret(provision->spec, SECRET_KIND_commit_signing);
    AUTO_BUF struct buf signers = { 0 };

    if (!signing)
        return;

    const char *key = strv_get(&signing->facts, SSH_FACT_SIGNING_KEY);
    buf_printf(&signers, "%s namespaces=\"git\" %s\n", span_is_word(span_of(email), "@._+-") ? email : "*", key);
    give_text(provision, SIGNERS, &signers);
    buf_printf(config,
               "[user]\n\tsigningKey = key::%s\n[commit]\n\tgpgSign = true\n[tag]\n\tforceSignAnnotated = true\n"
               "[gpg]\n\tformat = ssh\n[gpg.ssh]\n\tallowedSignersFile = " OURS(SIGNERS) "\n",
               key);

    const char *signs_tags = git_config_get(callers, "tag.gpgsign");
    if (signs_tags && !span_among_nocase(span_of(signs_tags), "false no off 0"))
        buf_add_string(config, "[tag]\n\tgpgSign = true\n");
}
