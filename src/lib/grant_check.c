/* Whether a request stays within its grant. */
#include "backend/backend.h"
#include "lib/internal.h"
#include "policy/targets.h"
#include "spec/config.h"
#include "spec/public_suffix.h"
#include "spec/reference.h"

#include <inttypes.h>
#include <stdio.h>

int grant_check_keys(const struct hushbox_spec *handle, struct error *error)
{
    const struct strv *options = handle->spec.options;

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        bool has_targets = secret_kind_has_targets(id);

        if (options[id].count && option_traits[id].tenant == TENANT_FORBIDDEN)
            return forbid(error, "'%s' is the operator's to set; leave it out", option_table[id].name);
        for (size_t i = 0; i < options[id].count; i++) {
            const char *item = options[id].items[i];

            if (id == OPTION_ENV && !strchr(item, '=') && !strv_get(&handle->given, item))
                return forbid(error, "a variable of the host cannot be named; give %s a value", item);
            if ((option_traits[id].tenant == TENANT_CAP_RULES || has_targets) &&
                config_opens_host_port(has_targets ? strchr(item, '@') + 1 : item))
                return forbid(error, "a port of the host cannot be named; leave it out");
        }
    }
    return 0;
}

static int check_limit(const struct spec *grant, const struct spec *spec, enum option_id id, struct error *error)
{
    uint64_t most = spec_get(grant, id) ? spec_limit(&grant->limits, id) : option_traits[id].default_limit;
    char default_text[24];

    if (!most || spec_limit(&spec->limits, id) <= most)
        return 0;
    snprintf(default_text, sizeof(default_text), "%" PRIu64, most);
    return forbid(error, "'%s' is above the operator's limit of %s; ask for less", option_table[id].name,
                  spec_get(grant, id) ? spec_get(grant, id) : default_text);
}

static int check_strictness(const struct spec *grant, const struct spec *spec, enum option_id id, struct error *error)
{
    bool is_laxer =
        id == OPTION_ON_MISUSE ? spec->on_misuse < grant->on_misuse : spec_is_on(grant, id) && !spec_is_on(spec, id);

    return is_laxer ? forbid(error, "'on-misuse' and 'rm' cannot be laxer than the operator's; leave them out") : 0;
}

static int check_same(const struct spec *grant, const struct spec *spec, enum option_id id, struct error *error)
{
    const char *granted = spec_get(grant, id), *asked = spec_get(spec, id);

    if (granted && asked && strcmp(granted, asked) != 0)
        return forbid(error, "'%s' is the operator's to set; leave it out", option_table[id].name);
    return 0;
}

static int check_image(const struct spec *grant, const char *image, struct error *error)
{
    const struct strv *patterns = &grant->options[OPTION_ALLOW_IMAGE];

    for (size_t i = 0; image && i < patterns->count; i++)
        if (reference_matches(patterns->items[i], image))
            return 0;
    if (!image || strv_has(&grant->options[OPTION_IMAGE], image))
        return 0;
    return forbid(error, "the image %s is not one that the operator allows; ask for --allow-image", image);
}

static bool has_proxy(const struct spec *grant)
{
    return grant->proxies[PROXY_FOR_TLS].is_set || grant->proxies[PROXY_FOR_HTTP].is_set;
}

/* A rule for such a name has the proxy resolve it, which `public` does not. */
static bool may_be_intranet(const struct spec *grant, const struct rule *rule)
{
    char name[sizeof("a.") + sizeof(rule->name.text)];

    snprintf(name, sizeof(name), "%s%s", rule->kind == RULE_WILDCARD ? "a." : "", rule->name.text);
    return has_proxy(grant) && rule_is_by_name(rule) && !public_suffix_is_in_public_dns(name);
}

/*
 * A secret's target is allowed only with its requests read, which holds them to that host. So it covers a plain rule
 * only where the request has such a target as well.
 */
static bool is_granted(const struct spec *grant, const struct policy *asked, const struct rule *rule)
{
    const struct policy *granted = &grant->policy;
    bool is_read = rule->role == ROLE_SECRET || rule_is_http(rule);

    for (size_t i = 0; i < asked->rule_count && !is_read; i++)
        is_read = asked->rules[i].role == ROLE_SECRET && rule_covers(&asked->rules[i], rule);
    for (size_t i = 0; i < granted->rule_count; i++)
        if ((is_read || granted->rules[i].role != ROLE_SECRET) &&
            (granted->rules[i].kind != RULE_PUBLIC || !may_be_intranet(grant, rule)) &&
            targets_covers(granted, &granted->rules[i], asked, rule))
            return true;
    return false;
}

/* A bare name has ports 80 and 443, and a secret's target only the second. */
static bool is_granted_for_https(const struct spec *grant, const struct policy *asked, const struct rule *rule)
{
    struct rule narrowed = *rule;

    narrowed.ports[0] = rule->ports[1];
    narrowed.port_count = 1;
    return rule->port_count == 2 && is_granted(grant, asked, &narrowed);
}

static int check_rules(const struct spec *grant, const struct policy *asked, struct error *error)
{
    int r = has_proxy(grant) ? public_suffix_load(error) : 0;

    if (r < 0)
        return r;
    for (const struct rule *rule = asked->rules; rule < asked->rules + asked->rule_count; rule++)
        if (rule->role != ROLE_DENY && !is_granted(grant, asked, rule))
            return forbid(error, "the rule '%s' is not within one of the operator's; %s", rule->text,
                          is_granted_for_https(grant, asked, rule) ? "put ':443' after its host"
                                                                   : "narrow it, or ask the operator");
    return 0;
}

static int check_secret(const struct hushbox_spec *handle, const struct spec_secret *granted,
                        const struct spec_secret *asked, struct error *error)
{
    const struct spec *grant = &handle->grant->spec;
    bool is_within = granted->kind == asked->kind && granted->places == asked->places;

    for (size_t i = 0; i < asked->headers.count; i++)
        is_within &= strv_has(&granted->headers, asked->headers.items[i]);
    for (size_t a = 0; a < asked->target_count && is_within; a++) {
        is_within = false;
        for (size_t g = 0; g < granted->target_count && !is_within; g++)
            is_within = targets_covers(&grant->policy, &grant->policy.rules[granted->targets[g]], &handle->spec.policy,
                                       &handle->spec.policy.rules[asked->targets[a]]);
    }
    if (!is_within)
        return forbid(error, "%s is the operator's, and goes only to the operator's targets and places; name it alone",
                      asked->name);
    return strv_get(&handle->given, asked->name)
               ? forbid(error, "%s is the operator's; give your value another name", asked->name)
               : 0;
}

static int check_secrets(const struct hushbox_spec *handle, struct error *error)
{
    const struct spec *spec = &handle->spec;
    int r = 0;

    for (size_t i = 0; i < spec->secret_count && r == 0; i++) {
        const struct spec_secret *granted = spec_find_secret(&handle->grant->spec, span_of(spec->secrets[i].name));

        r = granted ? check_secret(handle, granted, &spec->secrets[i], error) : 0;
    }
    return r;
}

/* The switch has no default, so that a new kind of cap cannot go unchecked. */
static int check_option(const struct spec *grant, const struct spec *spec, enum option_id id, struct error *error)
{
    switch (option_traits[id].tenant) {
    case TENANT_CAP_LIMIT:
        return check_limit(grant, spec, id, error);
    case TENANT_CAP_STRICTNESS:
        return check_strictness(grant, spec, id, error);
    case TENANT_CAP_SAME:
        return check_same(grant, spec, id, error);
    case TENANT_CAP_IMAGES:
        return check_image(grant, spec_get(spec, id), error);
    case TENANT_CAP_SECRETS: /* several options make up the secrets and the rules, which are checked whole */
    case TENANT_CAP_RULES:
    case TENANT_FORBIDDEN: /* refused before the merge, so the value is the grant's */
    case TENANT_FREE:
    case TENANT_COUNT:
        break;
    }
    return 0;
}

int grant_check(const struct hushbox_spec *handle, struct error *error)
{
    const struct spec *grant = &handle->grant->spec, *spec = &handle->spec;
    int r = check_secrets(handle, error);

    for (enum option_tenant cap = 0; cap < TENANT_COUNT; cap++)
        for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++)
            if (option_traits[id].tenant == cap)
                r = check_option(grant, spec, id, error);
    return r < 0 ? r : check_rules(grant, &spec->policy, error);
}

int grant_check_exec(const struct hushbox_spec *handle, struct error *error)
{
    int r = 0;

    for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++)
        if (option_table[id].flags & HUSHBOX_OPTION_EXEC)
            r = check_option(&handle->grant->spec, &handle->spec, id, error);
    return r;
}

int grant_check_root(const struct hushbox_spec *handle, struct error *error)
{
    const struct spec_storage *storage = &handle->spec.storage;

    if (handle->grant && spec_get(&handle->grant->spec, OPTION_IMAGE) &&
        !(storage->has_root &&
          (storage->layers.count || backend_has(backend_of_spec(&handle->spec), BACKEND_PULLS_IMAGES))))
        return forbid(error, "this was made without an image, and the operator now requires one; make a new sandbox");
    return 0;
}
