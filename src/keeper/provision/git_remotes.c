#include "keeper/provision/git_remotes.h"
#include "spec/ssh_server.h"

#define HTTPS_PORT 443
#define REMOTES_MAX 256

/* The user has asked for SSH to the host: with their agent, or by opening its port for a key that the guest has. */
static bool is_meant_for_ssh(const struct spec *spec, const struct name *host)
{
    const struct strv *servers = &spec->options[OPTION_SSH_AGENT];
    struct ssh_server server;

    for (size_t i = 0; i < servers->count; i++)
        if (ssh_server_parse(span_of(servers->items[i]), &server) &&
            (strcmp(server.host, host->text) == 0 || span_is_nocase(span_of(server.alias), host->text)))
            return true;

    struct decision decision =
        policy_decide(&spec->policy, &(struct query){ .name = host->text, .port = SSH_DEFAULT_PORT });
    return decision_allows(decision) && rule_is_by_name(decision.rule) && decision.rule->role != ROLE_SECRET &&
           !spec->policy.limits_pushes;
}

/* The port on which a token is bound to the host, or 0. */
static uint16_t find_token_port(const struct spec *spec, const struct name *host)
{
    uint16_t port = 0;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        for (size_t i = 0; i < secret->target_count && secret_is_swapped(secret); i++) {
            const struct rule *target = &spec->policy.rules[secret->targets[i]];

            if (!rule_is_by_name(target) || !rule_has_name(target, host->text))
                continue;
            if (rule_has_port(target, HTTPS_PORT))
                return HTTPS_PORT;
            port = port ? port : target->ports[0].first;
        }
    }
    return port;
}

/* Returns false, and adds nothing, if the host's remotes stay as they are. */
static bool begin_section(const struct spec *spec, const struct name *host, struct buf *config)
{
    uint16_t port = find_token_port(spec, host);

    if (!port || is_meant_for_ssh(spec, host))
        return false;
    buf_printf(config, "[url \"https://%s", host->text);
    if (port != HTTPS_PORT)
        buf_printf(config, ":%u", port);
    buf_add_string(config, "/\"]\n");
    return true;
}

static void add_usual_forms(const struct spec *spec, const struct name *host, struct buf *config)
{
    static const struct {
        const char *before, *after;
    } forms[] = {
        { "git@", ":" },          { "git@", ":/" },  { "ssh://git@", "/" },
        { "ssh://git@", ":22/" }, { "ssh://", "/" }, { "git+ssh://git@", "/" },
    };

    if (!begin_section(spec, host, config))
        return;
    for (size_t i = 0; i < COUNT(forms); i++)
        buf_printf(config, "\tinsteadOf = %s%s%s\n", forms[i].before, host->text, forms[i].after);
}

/* git matches only prefixes, so another user, port or letter case, or a host below a wildcard, needs its own line. */
static bool add_form_of(const struct spec *spec, struct span url, struct buf *config)
{
    struct span rest = url;
    bool has_scheme = span_eat(&rest, "ssh://") || span_eat(&rest, "git+ssh://") || span_eat(&rest, "ssh+git://");
    struct span login = span_word(rest, has_scheme ? "@._-:" : "@._-");
    struct name host;

    rest = span_skip(rest, login.len);
    if (span_starts(rest, "://") ||
        !(has_scheme ? span_eat(&rest, "/") : span_eat(&rest, ":/") || span_eat(&rest, ":")))
        return false;

    struct span site = span_take_last(&login, '@');
    if (span_has(login, ':') || !name_parse(span_until(site, ":"), &host) || !begin_section(spec, &host, config))
        return false;
    buf_printf(config, "\tinsteadOf = %.*s\n", SPAN_ARG(span_head(url, url.len - rest.len)));
    return true;
}

void git_remotes_add_rewrites(const struct spec *spec, const struct strv *entries, struct buf *config)
{
    AUTO_STRV struct strv hosts = { 0 };

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        for (size_t i = 0; i < secret->target_count && secret_is_swapped(secret); i++) {
            const struct rule *target = &spec->policy.rules[secret->targets[i]];

            if (target->kind != RULE_NAME || strv_has(&hosts, target->name.text))
                continue;
            strv_add(&hosts, span_of(target->name.text));
            add_usual_forms(spec, &target->name, config);
        }
    }
    for (size_t i = 0, count = 0; i < entries->count && count < REMOTES_MAX; i++) {
        struct span url = span_of(entries->items[i]), key = span_next(&url, '=');

        if (span_ends(key, ".url") || span_ends(key, ".pushurl"))
            count += add_form_of(spec, url, config);
    }
    config->failed |= hosts.failed;
}
