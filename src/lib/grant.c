#include "lib/grant.h"

#include "credential/foreign/setting.h"
#include "credential/kind.h"
#include "lib/sandbox.h"
#include "lib/stored_spec.h"
#include "lib/values.h"
#include "policy/git_ref.h"
#include "spec/config.h"
#include "spec/public_suffix.h"
#include "spec/reference.h"
#include "spec/secret_value.h"

#include <inttypes.h>
#include <stdio.h>

#define forbid(error, ...) error_report(error, -EPERM, __VA_ARGS__)

int hushbox_spec_set_grant(struct hushbox_spec *spec, const struct hushbox_spec *grant, unsigned flags,
                           struct hushbox_error *error)
{
    int r = handle_check_open(spec, inner(error));

    if (r == 0 && (grant->stage != SPEC_RESOLVED || grant->grant || grant->spec.command.count))
        return error_refuse(inner(error), "a grant must be resolved, and has no command and no grant of its own");
    if (r < 0 || (r = spec_check_use(&grant->spec, HUSHBOX_OPTION_GRANT, inner(error))) < 0)
        return r;
    spec->grant = grant;
    spec->grant_flags = flags;
    spec->is_sealed = true;
    return 0;
}

int hushbox_sandbox_set_grant(struct hushbox_sandbox *sandbox, const struct hushbox_spec *grant,
                              struct hushbox_error *error)
{
    return hushbox_spec_set_grant(sandbox->caller, grant, 0, error);
}

int hushbox_spec_take_secret(struct hushbox_spec *spec, const char *name, struct hushbox_error *error)
{
    int r = handle_check_open(spec, inner(error));

    /* The name is not echoed, since the caller may have put a value there. */
    if (r == 0 && !(spec->grant && spec_find_secret(&spec->grant->spec, span_of(name))))
        return forbid(
            inner(error),
            "the operator has no secret of that name; name one that there is, or give its targets and its value");
    return r == 0 && strv_add(&spec->taken, span_of(name)) < 0 ? error_memory(inner(error)) : r;
}

static bool names_secret(const struct spec *spec, struct span name)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        for (size_t i = 0; i < spec->options[id].count && option_traits[id].field == FIELD_CREDENTIAL; i++)
            if (span_is(name, secret_name_of_item(id, spec->options[id].items[i]).text))
                return true;
    return false;
}

static bool is_taken(const struct hushbox_spec *handle, struct span name)
{
    return (handle->grant_flags & HUSHBOX_ALL_SECRETS) || strv_has_span(&handle->taken, name);
}

/* Whether an item of the grant's is merged into the request. */
static bool passes_on(const struct hushbox_spec *handle, enum option_id id, const char *item)
{
    const struct option_traits *traits = &option_traits[id];
    struct secret_name name = secret_name_of_item(id, item);

    if (traits->field == FIELD_CREDENTIAL)
        return is_taken(handle, span_of(name.text));
    if (traits->field == FIELD_CREDENTIAL_DETAIL)
        return is_taken(handle, span_of(name.text)) || names_secret(&handle->spec, span_of(name.text));
    if (traits->tenant == TENANT_CAP_RULES)
        return handle->grant_flags & HUSHBOX_ALL_RULES;
    if (traits->tenant == TENANT_CAP_PUSHES)
        return !spec_get(&handle->spec, id);
    if (id == OPTION_IMAGE)
        return !spec_get(&handle->spec, OPTION_FROM);
    /* The workspace and the proxy are passed on as the grant resolved them, and not as text. */
    return traits->is_stored && id != OPTION_WORKSPACE && id != OPTION_NO_WORKSPACE && id != OPTION_UPSTREAM_PROXY;
}

/* Adds the operator's rules that narrow a secret's targets. Without them the secret would reach more than was meant. */
static int add_narrowing_rules(const struct spec *grant, const struct spec_secret *secret, struct spec *spec)
{
    const struct policy *policy = &grant->policy;
    int r = 0;

    for (size_t t = 0; t < secret->target_count; t++) {
        for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count && r == 0; rule++) {
            struct strv *list = &spec->options[rule->role == ROLE_ALLOW ? OPTION_ALLOW : OPTION_ALLOW_PRIVATE];

            if (policy_narrows_target(rule, &policy->rules[secret->targets[t]]))
                r = strv_add_once(list, rule->text);
        }
    }
    return r;
}

/* The grant's items come first, so that a request's variable overrides the grant's of the same name. */
static int merge(struct hushbox_spec *handle, struct error *error)
{
    const struct spec *grant = &handle->grant->spec;
    struct spec *spec = &handle->spec;

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        struct strv merged = { 0 };

        if (spec->options[id].count && !(option_table[id].flags & HUSHBOX_OPTION_LIST))
            continue;
        for (size_t i = 0; i < grant->options[id].count; i++)
            if (passes_on(handle, id, grant->options[id].items[i]) &&
                !strv_has(&spec->options[id], grant->options[id].items[i]))
                strv_add(&merged, span_of(grant->options[id].items[i]));
        strv_add_all(&merged, &spec->options[id]);
        strv_free(&spec->options[id]);
        spec->options[id] = merged;
        if (merged.failed)
            return error_memory(error);
    }
    FOR_EACH (const struct spec_secret, secret, grant->secrets, grant->secret_count)
        if (names_secret(spec, span_of(secret->name)) && add_narrowing_rules(grant, secret, spec) < 0)
            return error_memory(error);
    if (!grant->workspace[0])
        return spec_set(spec, OPTION_NO_WORKSPACE, SPAN("true"), "/", error);
    return spec_set(spec, OPTION_WORKSPACE,
                    span_of(spec_get(grant, OPTION_WORKSPACE) ? spec_get(grant, OPTION_WORKSPACE) : grant->workspace),
                    "/", error);
}

/* Gives the request the values that it may use. The sources of all secrets are hidden, lent or not. */
static int lend(struct hushbox_spec *handle, struct error *error)
{
    const struct spec *grant = &handle->grant->spec;
    const struct strv *variables = &grant->options[OPTION_ENV];
    struct spec *spec = &handle->spec;
    int r = 0;

    FOR_EACH (const struct spec_secret, secret, grant->secrets, grant->secret_count) {
        bool is_lent = spec_find_secret(spec, span_of(secret->name));
        /* A login's tokens rotate, so each sandbox reads its file anew. */
        bool is_login = secret_traits[secret->kind].option == OPTION_LOGIN;

        if (is_lent && !secret->refresh_ms && !is_login)
            strv_set(&handle->given, span_of(secret->name), secret_expose(secret->value));
        if (is_login && !is_lent)
            values_retire(handle, span_of(secret->source_detail));
        if (credential_kind_of(secret)->alias)
            values_retire(handle, span_of(credential_kind_of(secret)->alias));
        values_retire(handle, span_of(secret->name));
    }
    for (size_t i = 0; i < grant->options[OPTION_SECRET_FROM].count; i++)
        values_retire_source(handle, grant->options[OPTION_SECRET_FROM].items[i]);
    for (size_t i = 0; i < handle->grant->retired.count; i++)
        values_retire(handle, span_of(handle->grant->retired.items[i]));
    for (size_t i = 0; i < variables->count; i++) {
        const char *name = variables->items[i], *value = strchr(name, '=') ? NULL : strv_get(&grant->variables, name);

        /* A variable that is given under a secret's name would be taken for the secret's value. */
        if (value && !strv_get(&handle->given, name) && !spec_find_secret(spec, span_of(name)))
            strv_set(&handle->given, span_of(name), span_of(value));
    }
    for (size_t i = 0; i < PROXY_COUNT && r == 0; i++) {
        spec->proxies[i] = (struct proxy){ grant->proxies[i].is_set, grant->proxies[i].at, NULL };
        if (grant->proxies[i].login)
            r = secret_new(secret_expose(grant->proxies[i].login), &spec->proxies[i].login);
    }
    return r < 0 || handle->given.failed || handle->retired.failed ? error_memory(error) : 0;
}

static int check_permitted(const struct hushbox_spec *handle, struct error *error)
{
    const struct strv *options = handle->spec.options;

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        bool has_targets = id == OPTION_SECRET;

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

static unsigned strictness_of(const struct spec *spec, enum option_id id)
{
    if (id == OPTION_ON_MISUSE)
        return spec->on_misuse;
    return id == OPTION_ON_FOREIGN ? foreign_is_blocked(spec) : spec_is_on(spec, id);
}

static int check_strictness(const struct spec *grant, const struct spec *spec, enum option_id id, struct error *error)
{
    if (strictness_of(spec, id) < strictness_of(grant, id))
        return forbid(error, "'%s' cannot be laxer than the operator's; leave it out", option_table[id].name);
    return 0;
}

static int check_same(const struct spec *grant, const struct spec *spec, enum option_id id, struct error *error)
{
    const char *granted = spec_get(grant, id), *asked = spec_get(spec, id);

    if (granted && asked && strcmp(granted, asked) != 0)
        return forbid(error, "'%s' is the operator's to set; leave it out", option_table[id].name);
    return 0;
}

static int check_pushes(const struct strv *granted, const struct strv *asked, struct error *error)
{
    struct span wider = granted->count ? git_ref_find_wider(granted, asked) : SPAN("");

    if (wider.len)
        return forbid(error, "the git-push '%.*s' is not within one of the operator's; narrow it, or leave it out",
                      SPAN_ARG(wider));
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

/* A rule that names a host outside the public DNS makes the proxy resolve that host, which `public` does not allow. */
static bool may_be_intranet(const struct spec *grant, const struct rule *rule)
{
    char name[sizeof("a.") + sizeof(rule->name.text)];

    snprintf(name, sizeof(name), "%s%s", rule->kind == RULE_WILDCARD ? "a." : "", rule->name.text);
    return has_proxy(grant) && rule_is_by_name(rule) && !public_suffix_is_in_public_dns(name);
}

/*
 * The gateway reads each request to a secret's target, and so holds the request to that host; a plain rule is relayed
 * unread. So a target of the grant's covers a tenant's plain rule only if the tenant has a target there too.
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
            policy_rule_covers(granted, &granted->rules[i], asked, rule))
            return true;
    return false;
}

/* A bare name has ports 80 and 443, and a secret's target only 443. Tells whether adding ":443" cures a refusal. */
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
    FOR_EACH (const struct rule, rule, asked->rules, asked->rule_count)
        if (rule->role != ROLE_DENY && !is_granted(grant, asked, rule))
            return forbid(error, "the rule '%s' is not within one of the operator's; %s", rule->text,
                          is_granted_for_https(grant, asked, rule) ? "put ':443' after its host"
                                                                   : "narrow it, or ask the operator");
    return 0;
}

static int check_secret(const struct hushbox_spec *handle, const struct spec_secret *asked, struct error *error)
{
    const struct spec *grant = &handle->grant->spec;
    const struct spec_secret *granted = spec_find_secret(grant, span_of(asked->name));

    if (!granted)
        return 0;

    bool is_within =
        secret_traits[granted->kind].option == secret_traits[asked->kind].option && granted->places == asked->places;
    for (size_t i = 0; i < asked->headers.count; i++)
        is_within &= strv_has(&granted->headers, asked->headers.items[i]);
    for (size_t a = 0; a < asked->target_count && is_within; a++) {
        is_within = false;
        for (size_t g = 0; g < granted->target_count && !is_within; g++)
            is_within = policy_rule_covers(&grant->policy, &grant->policy.rules[granted->targets[g]],
                                           &handle->spec.policy, &handle->spec.policy.rules[asked->targets[a]]);
    }
    if (!is_within)
        return forbid(error, "%s is the operator's, and goes only to the operator's targets and places; name it alone",
                      asked->name);
    return strv_get(&handle->given, asked->name)
               ? forbid(error, "%s is the operator's; give your value another name", asked->name)
               : 0;
}

/*
 * Only --secret and --mount-secret can have a value of the request's own, and check_secret() has judged those. Any
 * other option would draw on the host, and its items say more than their targets do, as which repository or user.
 */
static int check_lent_only(const struct spec *grant, const struct spec *spec, enum option_id id, struct error *error)
{
    if (option_traits[id].field != FIELD_CREDENTIAL || id == OPTION_SECRET || id == OPTION_MOUNT_SECRET ||
        (!option_table[id].argument && !spec_is_on(spec, id)))
        return 0;
    for (size_t i = 0; i < spec->options[id].count; i++)
        if (!strv_has(&grant->options[id], spec->options[id].items[i]))
            return forbid(error, "'%s' is not among the operator's; give it as the operator does, or leave it out",
                          option_table[id].name);
    return 0;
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
    case TENANT_CAP_PUSHES:
        return check_pushes(&grant->options[id], &spec->options[id], error);
    case TENANT_CAP_SECRETS:
        return check_lent_only(grant, spec, id, error);
    case TENANT_CAP_RULES: /* several options make up the rules, which are checked whole */
    case TENANT_FORBIDDEN: /* refused before the merge, so the value is the grant's */
    case TENANT_FREE:
    case TENANT_COUNT:
        break;
    }
    return 0;
}

static int check_caps(const struct hushbox_spec *handle, struct error *error)
{
    const struct spec *grant = &handle->grant->spec, *spec = &handle->spec;
    int r = 0;

    for (size_t i = 0; i < spec->secret_count && r == 0; i++)
        r = check_secret(handle, &spec->secrets[i], error);
    for (enum option_tenant cap = 0; cap < TENANT_COUNT; cap++)
        for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++)
            if (option_traits[id].tenant == cap)
                r = check_option(grant, spec, id, error);
    return r < 0 ? r : check_rules(grant, &spec->policy, error);
}

int grant_compile(struct hushbox_spec *handle, const struct item *stored, struct error *error)
{
    struct spec *spec = &handle->spec;
    int r = stored ? 0 : check_permitted(handle, error);

    handle->is_sealed = true;
    /* A forbidden option in a record came from an earlier grant, and is replaced by the present grant's. */
    for (enum option_id id = 0; id < OPTION_COUNT && stored; id++)
        if (option_traits[id].tenant == TENANT_FORBIDDEN)
            strv_free(&spec->options[id]);
    if (r < 0 || (r = stored_inherit(spec, true, error)) < 0 || (r = merge(handle, error)) < 0 ||
        (r = spec_compile(spec, error)) < 0 || (r = spec_settle_ports(spec, &handle->grant->spec, error)) < 0 ||
        (r = check_caps(handle, error)) < 0)
        return r;

    /* The changes in a :cow layer fit only the folder that they were made to. */
    struct span before = span_of(stored ? strv_get(&stored->fields, "option.workspace") : NULL);
    if (stored && spec->workspace_mode == WORKSPACE_COW && !span_is(before, spec_get(spec, OPTION_WORKSPACE)))
        return forbid(error, "the operator's workspace has changed; make a new sandbox");
    return lend(handle, error);
}

int grant_compile_exec(struct hushbox_spec *handle, struct error *error)
{
    const struct spec *grant = &handle->grant->spec;
    struct spec *spec = &handle->spec;
    int r;

    if ((r = handle_check_open(handle, error)) < 0 || (r = check_permitted(handle, error)) < 0)
        return r;
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (option_traits[id].field == FIELD_LIMIT && (option_table[id].flags & HUSHBOX_OPTION_EXEC) &&
            !spec_get(spec, id) && strv_add_all(&spec->options[id], &grant->options[id]) < 0)
            return error_memory(error);
    r = spec_compile(spec, error);
    for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++)
        if (option_table[id].flags & HUSHBOX_OPTION_EXEC)
            r = check_option(grant, spec, id, error);
    handle->stage = r < 0 ? SPEC_BROKEN : SPEC_COMPILED;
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
