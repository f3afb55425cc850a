/* Changes a named sandbox's rules and secrets: first in its keeper, if it runs, and then in its record. */
#include "base/clock.h"
#include "credential/ssh/aliases.h"
#include "credential/storable.h"
#include "credential/variables.h"
#include "lib/sandbox.h"
#include "lib/stored_spec.h"
#include "lib/values.h"
#include "policy/git_ref.h"
#include "spec/option_parse.h"

#include <poll.h>

#define KEEPER_END_MAX_MS 120000
#define KEEPER_RETRY_MS 20

/* Drops the items about the secret `name`, and returns whether there were any. */
static bool drop_items(struct strv *items, enum option_id id, struct span name)
{
    AUTO_STRV struct strv before = *items;

    *items = (struct strv){ .failed = before.failed };
    for (size_t i = 0; i < before.count; i++)
        if (!span_is(name, secret_name_of_item(id, before.items[i]).text))
            strv_add(items, span_of(before.items[i]));
    return before.count != items->count;
}

/* A source that is dropped is retired and so stays hidden, or the next start would hand the guest the value. */
static bool drop_options(struct hushbox_spec *handle, enum option_id id, struct span name)
{
    struct strv *items = &handle->spec.options[id];

    if (id == OPTION_SECRET_FROM) {
        for (size_t i = 0; i < items->count; i++)
            if (span_equal(option_item_name(items->items[i]), name))
                values_retire_source(handle, items->items[i]);
        drop_items(&handle->passing, id, name);
    }
    for (size_t i = 0; i < items->count && id == OPTION_LOGIN; i++)
        if (span_is(name, secret_name_of_item(id, items->items[i]).text))
            values_retire(handle, syntax_take_login_file(&(struct span){ items->items[i], strlen(items->items[i]) }));
    return drop_items(items, id, name);
}

static int revoke_secret(struct hushbox_spec *handle, const char *name, struct error *error)
{
    bool had = false;

    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        had |= option_describes_secret(id) && drop_options(handle, id, span_of(name));
    values_retire(handle, span_of(name));
    return had ? 0
               : error_refuse(error, "the sandbox has no secret %s; 'hushbox inspect' lists those that it has", name);
}

/* Patterns add up, so to add one would lift the limit. New ones take the place of the old, and only to narrow it. */
static int drop_push_patterns(struct spec *spec, const struct spec *changes, struct error *error)
{
    struct strv *present = &spec->options[OPTION_GIT_PUSH];
    const struct strv *asked = &changes->options[OPTION_GIT_PUSH];
    struct span wider = present->count ? git_ref_find_wider(present, asked) : SPAN("");

    if (wider.len)
        return error_refuse(error,
                            "an update can only narrow --git-push, and '%.*s' is not within one of the sandbox's "
                            "patterns; to allow more, fork the sandbox with the options that you want",
                            SPAN_ARG(wider));
    if (asked->count)
        strv_free(present);
    return 0;
}

/* Applies `changes` to the handle's options. `named` gets the names of the secrets whose values are to be read. */
static int merge(struct hushbox_spec *handle, const struct spec *changes, struct strv *named, struct error *error)
{
    struct spec *spec = &handle->spec;
    size_t change_count = 0;
    int r = spec_check_use(changes, HUSHBOX_OPTION_UPDATE, error);

    if (r == 0)
        r = drop_push_patterns(spec, changes, error);
    for (size_t i = 0; i < changes->options[OPTION_REVOKE].count && r == 0; i++)
        r = revoke_secret(handle, changes->options[OPTION_REVOKE].items[i], error);
    for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++) {
        for (size_t i = 0; i < changes->options[id].count && r == 0 && id != OPTION_QUIET; i++, change_count++) {
            const char *value = changes->options[id].items[i];
            struct secret_name name = secret_name_of_item(id, value);

            if (option_describes_secret(id) && id != OPTION_SECRET_IN)
                strv_add(named, span_of(name.text));
            if (id == OPTION_SECRET_FROM || id == OPTION_SECRET_REFRESH)
                drop_options(handle, id, span_of(name.text));
            if (id != OPTION_REVOKE && !strv_has(&spec->options[id], value))
                r = spec_set(spec, id, span_of(value), "/", error);
        }
    }
    if (r == 0 && changes->options[OPTION_SSH_AGENT].count)
        r = ssh_expand_aliases(spec, error);
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        named->failed |= option_describes_secret(id) && spec->options[id].failed;
    if (r == 0 && (named->failed || handle->retired.failed || handle->passing.failed))
        return error_memory(error);
    return r == 0 && change_count == 0
               ? error_refuse(error, "nothing is to change; give --allow, --deny, --secret or --revoke")
               : r;
}

static int check_variables(const struct spec *spec, struct error *error)
{
    for (size_t i = 0; i < spec->options[OPTION_ENV].count; i++) {
        const struct spec_secret *secret =
            variables_find_named(spec, option_item_name(spec->options[OPTION_ENV].items[i]));

        if (secret && secret_stays_outside(secret))
            return error_refuse(error, "the guest already has %s as a plain variable; give the secret another name",
                                secret->name);
    }
    return 0;
}

/* Refuses an allowing rule if the start ignored an invalid proxy: the gateway would connect around the proxy. */
static int check_proxy(const struct hushbox_spec *handle, struct error *error)
{
    const struct policy *policy = &handle->spec.policy;

    for (size_t i = 0; i < policy->rule_count && handle->has_unusable_proxy; i++)
        if (policy->rules[i].role != ROLE_DENY)
            return error_refuse(error, "the sandbox was started with an HTTPS_PROXY or HTTP_PROXY that is no "
                                       "http://HOST:PORT, so its traffic would bypass the proxy; correct or unset that "
                                       "variable, stop and start the sandbox, and update it then");
    return 0;
}

/* An update only adds, so a deny rule is there for good. */
static void warn_of_denied(const struct hushbox_sandbox *sandbox, const struct spec *spec, const struct spec *changes)
{
    FOR_EACH (const struct rule, rule, spec->policy.rules, spec->policy.rule_count) {
        struct query query = { .name = rule->name.text, .udp = rule->udp, .port = rule->ports[0].first };

        if (rule->kind == RULE_NAME && rule->role == ROLE_ALLOW &&
            strv_has(&changes->options[OPTION_ALLOW], rule->text) &&
            policy_decide(&spec->policy, &query).cause == CAUSE_DENY_RULE)
            handle_notify(sandbox->caller, HUSHBOX_EVENT_WARNING,
                          "a deny rule still wins over '%s'; to be rid of that, fork a "
                          "snapshot of the sandbox",
                          rule->text);
    }
}

/* -ESRCH only if the sandbox is not running: a keeper that hangs up or is ending may still have a guest. */
static int ask_keeper(const struct hushbox_sandbox *sandbox, const struct hushbox_spec *handle, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + KEEPER_END_MAX_MS;

    while (!clock_is_due(deadline_ms)) {
        AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
        AUTO_MESSAGE struct message request = { .type = CONTROL_UPDATE };
        AUTO_MESSAGE struct message answer = { 0 };
        int r = sandbox_connect(sandbox, &keeper, error);

        if (r < 0)
            return r;
        spec_put(&request.body, &handle->spec, FOR_KEEPER);
        if ((r = launch_ask(&keeper, sandbox->caller, &request, &answer, error)) != -ESRCH && r != -EPIPE)
            return r;
        poll(NULL, 0, KEEPER_RETRY_MS);
    }
    return error_report(error, -ETIMEDOUT, "'%s' still runs but takes no update; stop it, and try again",
                        sandbox->name);
}

static int tell_keeper(const struct hushbox_sandbox *sandbox, struct hushbox_spec *handle, const struct spec *changes,
                       const struct strv *named, unsigned flags, struct error *error)
{
    int r = values_resolve(handle, flags, named, error);

    if (r < 0 || handle->retired.failed)
        return r < 0 ? r : error_memory(error);
    if ((r = storable_check_options(&handle->spec, changes, NULL, error)) < 0)
        return r;
    return (r = ask_keeper(sandbox, handle, error)) == -ESRCH ? 0 : r;
}

static int store_changes(struct store *store, struct item *item, const struct hushbox_spec *handle, struct error *error)
{
    AUTO_STRV struct strv before = item->fields;
    uint32_t launch_flags = stored_launch_flags(item);

    item->fields = (struct strv){ 0 };

    int r = stored_put(handle, launch_flags, &item->fields, error);
    /* A secret that comes back gets the placeholder that the guest may still have. */
    for (size_t i = 0; i < before.count; i++)
        if (span_starts(span_of(before.items[i]), "placeholder.") && !strv_has(&item->fields, before.items[i]))
            strv_add(&item->fields, span_of(before.items[i]));
    return r < 0 ? r : item_put_fields(store, item, error);
}

static int update(const struct hushbox_sandbox *sandbox, const struct hushbox_spec *changes, unsigned flags,
                  struct error *error)
{
    AUTO_CLOSE int lock_fd = sandbox_lock(sandbox, error);
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    AUTO_STRV struct strv named = { 0 };
    /* The lock keeps a stopped sandbox stopped. Such a sandbox needs no values now, as its next start reads them. */
    bool is_running = sandbox_is_running(sandbox);
    int r = lock_fd;

    if (r < 0 || (r = sandbox_read(sandbox, &store, &item, NULL, error)) < 0 || (r = handle_new(&handle, error)) < 0 ||
        (r = stored_get(&item, handle, error)) < 0 ||
        (is_running && (r = stored_get_passing(&item, handle, error)) < 0) ||
        (r = merge(handle, &changes->spec, &named, error)) < 0 || (r = sandbox_compile(&item, handle, error)) < 0 ||
        (r = check_variables(&handle->spec, error)) < 0 || (r = check_proxy(handle, error)) < 0 ||
        (r = handle_review_targets(sandbox->caller, &handle->spec.policy, error)) < 0)
        return r;
    /* Only the changes are checked, so that a record that an earlier release wrote can still be updated. */
    if ((r = storable_check_options(&handle->spec, &changes->spec, NULL, error)) < 0)
        return r;
    if (strv_add_all(&handle->given, &changes->given) < 0)
        return error_memory(error);
    if (is_running && (r = tell_keeper(sandbox, handle, &changes->spec, &named, flags, error)) < 0)
        return r;
    warn_of_denied(sandbox, &handle->spec, &changes->spec);
    r = store_changes(&store, &item, handle, error);
    return r < 0 && is_running ? error_wrap(error, r, "the change lasts only until the sandbox stops") : r;
}

int hushbox_sandbox_update(struct hushbox_sandbox *sandbox, struct hushbox_spec *spec, unsigned flags,
                           struct hushbox_error *error)
{
    if (spec->grant || sandbox->caller->grant)
        return error_report(inner(error), -EPERM, "a request under a grant cannot update a sandbox; make a new one");
    return update(sandbox, spec, flags & HUSHBOX_WIPE_ENVIRONMENT, inner(error));
}
