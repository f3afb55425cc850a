/*
 * A request under an operator's grant. The two are merged as options and compiled like any spec, and it is the result
 * that is held against the grant. A stored sandbox goes through the same again at each start, so it follows the grant
 * as that is then.
 */
#include "lib/fork.h"
#include "lib/internal.h"
#include "policy/targets.h"

int hushbox_spec_set_grant(struct hushbox_spec *spec, const struct hushbox_spec *grant, unsigned flags,
                           struct hushbox_error *error)
{
    int r = lib_check_open(spec, inner(error));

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
    int r = lib_check_open(spec, inner(error));

    /* It is not echoed, since a value may stand in its place. */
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
            if (span_equal(option_item_name(spec->options[id].items[i]), name))
                return true;
    return false;
}

static bool is_taken(const struct hushbox_spec *handle, struct span name)
{
    for (size_t i = 0; i < handle->taken.count; i++)
        if (span_is(name, handle->taken.items[i]))
            return true;
    return handle->grant_flags & HUSHBOX_ALL_SECRETS;
}

static bool passes_on(const struct hushbox_spec *handle, enum option_id id, const char *item)
{
    const struct option_traits *traits = &option_traits[id];

    if (traits->field == FIELD_CREDENTIAL)
        return is_taken(handle, option_item_name(item));
    if (traits->field == FIELD_CREDENTIAL_DETAIL)
        return is_taken(handle, option_item_name(item)) || names_secret(&handle->spec, option_item_name(item));
    if (traits->tenant == TENANT_CAP_RULES)
        return handle->grant_flags & HUSHBOX_ALL_RULES;
    if (id == OPTION_IMAGE)
        return !spec_get(&handle->spec, OPTION_FROM);
    /* The workspace and the proxy are passed on as the grant resolved them, and not as text. */
    return traits->is_stored && id != OPTION_WORKSPACE && id != OPTION_NO_WORKSPACE && id != OPTION_UPSTREAM_PROXY;
}

/* A secret comes with the operator's rules that narrow its targets, or it would go further than the operator meant. */
static int add_narrowing_rules(const struct spec *grant, const struct spec_secret *secret, struct spec *spec)
{
    const struct policy *policy = &grant->policy;
    int r = 0;

    for (size_t t = 0; t < secret->target_count; t++) {
        for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count && r == 0; rule++) {
            struct strv *list = &spec->options[rule->role == ROLE_ALLOW ? OPTION_ALLOW : OPTION_ALLOW_PRIVATE];

            if (targets_narrows(rule, &policy->rules[secret->targets[t]]) && !strv_has(list, rule->text))
                r = strv_add(list, span_of(rule->text));
        }
    }
    return r;
}

/* The grant's items come first, so that of two variables the request's counts. */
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
    for (const struct spec_secret *secret = grant->secrets; secret < grant->secrets + grant->secret_count; secret++)
        if (names_secret(spec, span_of(secret->name)) && add_narrowing_rules(grant, secret, spec) < 0)
            return error_memory(error);
    if (!grant->workspace[0])
        return spec_set(spec, OPTION_NO_WORKSPACE, SPAN("true"), "/", error);
    return spec_set(spec, OPTION_WORKSPACE,
                    span_of(spec_get(grant, OPTION_WORKSPACE) ? spec_get(grant, OPTION_WORKSPACE) : grant->workspace),
                    "/", error);
}

/* A secret that is not lent must still not be read where it came from. */
static int lend(struct hushbox_spec *handle, struct error *error)
{
    const struct spec *grant = &handle->grant->spec;
    const struct strv *variables = &grant->options[OPTION_ENV];
    struct spec *spec = &handle->spec;
    int r = 0;

    for (const struct spec_secret *secret = grant->secrets; secret < grant->secrets + grant->secret_count; secret++) {
        if (spec_find_secret(spec, span_of(secret->name)) && !secret->refresh_ms)
            strv_set(&handle->given, span_of(secret->name), secret_expose(secret->value));
        hiding_retire(handle, span_of(secret->name));
    }
    for (size_t i = 0; i < grant->options[OPTION_SECRET_FROM].count; i++)
        hiding_retire_source(handle, grant->options[OPTION_SECRET_FROM].items[i]);
    for (size_t i = 0; i < handle->grant->retired.count; i++)
        hiding_retire(handle, span_of(handle->grant->retired.items[i]));
    for (size_t i = 0; i < variables->count; i++) {
        const char *name = variables->items[i], *value = strchr(name, '=') ? NULL : strv_get(&grant->variables, name);

        /* Under a secret's name it would be taken for that secret's value. */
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

/* What came from the grant of its day is dropped, and comes from today's. */
static void keep_request(struct spec *spec)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (option_traits[id].tenant == TENANT_FORBIDDEN)
            strv_free(&spec->options[id]);
}

int grant_compile(struct hushbox_spec *handle, const struct item *stored, struct error *error)
{
    struct spec *spec = &handle->spec;
    int r = stored ? 0 : grant_check_keys(handle, error);

    handle->is_sealed = true;
    if (stored)
        keep_request(spec);
    if (r < 0 || (r = fork_inherit(spec, true, error)) < 0 || (r = merge(handle, error)) < 0 ||
        (r = spec_compile(spec, error)) < 0 || (r = grant_check(handle, error)) < 0)
        return r;

    /* Its changes are to the folder that it had. */
    struct span before = span_of(stored ? strv_get(&stored->fields, "option.workspace") : NULL);
    if (stored && spec->workspace_mode == WORKSPACE_COW && !span_is(before, spec_get(spec, OPTION_WORKSPACE)))
        return forbid(error, "the operator's workspace has changed; make a new sandbox");
    return lend(handle, error);
}

int grant_limit_exec(struct hushbox_spec *handle, struct error *error)
{
    const struct spec *grant = &handle->grant->spec;
    struct spec *spec = &handle->spec;
    int r;

    if ((r = lib_check_open(handle, error)) < 0 || (r = grant_check_keys(handle, error)) < 0)
        return r;
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (option_traits[id].field == FIELD_LIMIT && (option_table[id].flags & HUSHBOX_OPTION_EXEC) &&
            !spec_get(spec, id) && strv_add_all(&spec->options[id], &grant->options[id]) < 0)
            return error_memory(error);
    if ((r = spec_compile(spec, error)) == 0)
        r = grant_check_exec(handle, error);
    handle->stage = r < 0 ? SPEC_BROKEN : SPEC_COMPILED;
    return r;
}
