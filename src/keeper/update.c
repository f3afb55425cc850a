#include "keeper/update.h"

#include "backend/spec_rules.h"
#include "credential/source.h"
#include "credential/storable.h"
#include "credential/variables.h"
#include "keeper/provision/provision.h"
#include "proto/login_messages.h"
#include "spec/secret_value.h"

#define FORMER_MAX_PER_SECRET 4
#define FORMER_MAX_VALUES 256

#define SWAP(a, b) \
    do { \
        __typeof__(a) held_ = (a); \
        (a) = (b); \
        (b) = held_; \
    } while (0)

static void forget_former(struct spec *former, size_t index)
{
    free(former->secrets[index].name);
    secret_free(former->secrets[index].value);
    memmove(&former->secrets[index], &former->secrets[index + 1],
            (--former->secret_count - index) * sizeof(*former->secrets));
}

/* Each part has a name of its own there, so that one token's rotations do not push another out. */
static int keep_former_part(struct spec *former, const struct spec_secret *secret, const struct secret_part *part)
{
    AUTO_BUF struct buf name = { 0 };
    struct spec_secret kept = { .kind = SECRET_KIND_brokered };
    size_t seen = 0, max = secret->kind == SECRET_KIND_login ? LOGIN_FORMER_TOKENS : FORMER_MAX_PER_SECRET;

    buf_printf(&name, "%s%s%s", secret->name, part->name ? "." : "", part->name ? part->name : "");
    if (!(kept.name = buf_take_string(&name)) || secret_new(secret_expose(part->value), &kept.value) < 0 ||
        !PUSH(former->secrets, former->secret_count, kept)) {
        free(kept.name);
        secret_free(kept.value);
        return -ENOMEM;
    }
    for (size_t i = former->secret_count; i--;)
        if (strcmp(former->secrets[i].name, kept.name) == 0 && ++seen > max)
            forget_former(former, i);
    if (former->secret_count > FORMER_MAX_VALUES)
        forget_former(former, 0);
    return 0;
}

/* Keeps what a secret no longer has, as that may still be valid and so must be kept from the guest. `is` may be NULL.
 */
static void keep_former(struct sandbox *sandbox, const struct spec_secret *was, const struct spec_secret *is)
{
    static const struct error forgotten = { "the keeper is out of memory, so the sandbox was ended; start it again" };

    FOR_EACH_SOUGHT (part, was)
        if (secret_stays_outside(was) && !secret_has_sought(is, secret_expose(part.value)) &&
            keep_former_part(&sandbox->guest.former, was, &part) < 0)
            loop_abandon(sandbox, &forgotten);
}

/* Brings the file view, the gateway, the guest's files and the variables of later commands into line with the spec. */
static int carry_out(struct sandbox *sandbox, struct error *error)
{
    view_link_update(sandbox);

    int r = sandbox->life.was_aborted ? error_refuse(error, "%s", sandbox->life.outcome.why.message)
                                      : network_update(sandbox, error);
    if (r < 0)
        return r;
    ssh_relay_listen(sandbox);
    strv_free(&sandbox->commands.environment);
    if ((r = provision_guest(&sandbox->guest, &sandbox->channel, &sandbox->commands.environment)) == 0)
        return 0;
    r = error_set(error, r, "prepare the guest");
    loop_abandon(sandbox, error);
    return r;
}

static int check_source(const struct sandbox *sandbox, const char *path, struct error *error)
{
    if (sandbox->backend->shows(&sandbox->guest, path))
        return error_refuse(error,
                            "the running guest can read %s, which has a secret; keep that file outside the shared "
                            "folders, or stop the sandbox first",
                            path);
    return 0;
}

static int check_secret(const struct sandbox *sandbox, const struct spec_secret *secret, struct error *error)
{
    const struct spec_secret *before = spec_find_secret(sandbox->spec, span_of(secret->name));

    if (before && secret_traits[before->kind].option != secret_traits[secret->kind].option)
        return error_refuse(error, "%s cannot change between --%s and --%s; revoke it first", secret->name,
                            secret_kind_option_name(MIN(before->kind, secret->kind)),
                            secret_kind_option_name(MAX(before->kind, secret->kind)));
    if (!secret->value && !(before && before->value))
        return error_refuse(error, "the secret %s has no value; name it with --secret", secret->name);
    /* The guest may have read the file by now. An unread source is not checked, as it must not hold up a revocation. */
    return secret->value && secret->source == SOURCE_FILE ? check_source(sandbox, secret->source_detail, error) : 0;
}

static int check_rules(const struct sandbox *sandbox, const struct spec *fresh, struct error *error)
{
    const struct spec *spec = sandbox->spec;
    int r = guest_check_rules(&sandbox->guest, &fresh->policy, error);

    if (r == 0 && sandbox->backend->check_update)
        r = sandbox->backend->check_update(&sandbox->guest, fresh, error);
    return r < 0 ? r : policy_check_ranges(&fresh->policy, &spec->policy.ranges, error);
}

/* The caller of an update knows only the values that it has just read, so the keeper checks against the others. */
static int check_values(const struct sandbox *sandbox, const struct spec *fresh, struct error *error)
{
    const struct spec *spec = sandbox->spec, *former = &sandbox->guest.former;
    int r;

    for (size_t i = 0; i < spec->command.count; i++) {
        const struct spec_secret *held = variables_find_held(fresh, span_of(spec->command.items[i]), false);

        if (held)
            return error_refuse(error,
                                "the guest already has the value of %s, in its command; make a sandbox without that",
                                held->name);
    }
    for (size_t i = 0; i < fresh->secret_count; i++) {
        const struct spec_secret *kept = &fresh->secrets[i], *was = spec_find_secret(spec, span_of(kept->name));
        const struct spec one = { .secrets = (struct spec_secret *)was, .secret_count = was && !kept->value };

        if ((r = variables_check_mounted(fresh, &one, error)) < 0 ||
            (r = variables_check_mounted(&one, fresh, error)) < 0)
            return r;
    }
    if ((r = variables_check_mounted(fresh, fresh, error)) < 0 ||
        (r = storable_check_options(spec, fresh, spec, error)) < 0)
        return r;
    return storable_check_options(former, fresh, spec, error);
}

static int check_update(const struct sandbox *sandbox, const struct spec *fresh, struct error *error)
{
    const struct strv *variables = &sandbox->spec->variables;
    int r = check_rules(sandbox, fresh, error);

    for (size_t i = 0; i < fresh->secret_count && r == 0; i++)
        r = check_secret(sandbox, &fresh->secrets[i], error);
    /* The stand-ins are the files behind descriptors that the caller read secrets from. */
    for (size_t i = 0; i < fresh->stand_in_count && r == 0; i++)
        r = check_source(sandbox, fresh->stand_ins[i].path, error);
    for (size_t i = 0; i < variables->count && r == 0; i++) {
        struct span value = span_of(variables->items[i]), name = span_next(&value, '=');
        const struct spec_secret *held = variables_find_held(fresh, value, false);

        if (held)
            r = error_refuse(error,
                             "the guest already has the value of %s, in its variable %.*s; make a sandbox without that",
                             held->name, SPAN_ARG(name));
    }
    return r < 0 ? r : check_values(sandbox, fresh, error);
}

static bool is_new_host_port(const struct spec *before, const struct rule *rule)
{
    for (size_t i = 0; i < before->policy.rule_count; i++)
        if (strcmp(before->policy.rules[i].text, rule->text) == 0)
            return false;
    return rule->kind == RULE_HOST && rule->role != ROLE_DENY;
}

int update_take(struct sandbox *sandbox, struct reader *body, struct error *error)
{
    struct spec *spec = sandbox->spec;
    AUTO_SPEC struct spec other = { 0 };
    int r;

    if ((r = spec_get_compiled(body, &other, error)) < 0 || (r = spec_settle_ports(&other, spec, error)) < 0 ||
        (r = check_update(sandbox, &other, error)) < 0 || (r = ssh_relay_prepare(&other, error)) < 0 ||
        (r = spec_rules_add_sources(&sandbox->guest.rules, &other, error)) < 0)
        return r;
    refresh_cancel(sandbox);
    for (size_t i = 0; i < spec->secret_count; i++) {
        struct spec_secret *was = &spec->secrets[i], *is = spec_find_secret(&other, span_of(was->name));

        if (is && !is->value) {
            secret_move_value(is, was);
            is->refresh_due_ms = is->refresh_ms == was->refresh_ms ? was->refresh_due_ms : 0;
        } else if (is) {
            records_event(sandbox, "rotate", "%s", was->name);
        } else {
            records_event(sandbox, "revoke", "%s", was->name);
            provision_revoke(&sandbox->guest, &sandbox->channel, was);
        }
        keep_former(sandbox, was, is);
    }
    for (size_t i = 0; i < other.policy.rule_count; i++)
        if (is_new_host_port(spec, &other.policy.rules[i]))
            clients_tell(sandbox, HUSHBOX_EVENT_NOTICE,
                         "until the next start, %s is at " NAME_OF_HOST " and not at localhost",
                         other.policy.rules[i].text);
    for (size_t id = 0; id < OPTION_COUNT; id++)
        if (option_table[id].flags & HUSHBOX_OPTION_UPDATE)
            SWAP(spec->options[id], other.options[id]);
    SWAP(spec->policy, other.policy);
    /* Swap the ranges back: no update changes them, and the start may have added some. */
    SWAP(spec->policy.ranges, other.policy.ranges);
    SWAP(spec->secrets, other.secrets);
    SWAP(spec->secret_count, other.secret_count);
    spec->on_misuse = other.on_misuse;
    if (other.source_environment.count)
        SWAP(spec->source_environment, other.source_environment);
    records_event(sandbox, "update", "%s", "");
    /* A full disk must not hold up a revocation. */
    if (records_save_rules(sandbox, error) < 0)
        clients_warn(sandbox, "%s", error->message);
    return carry_out(sandbox, error);
}

int update_rotate(struct sandbox *sandbox, struct spec_secret *secret, struct span value, struct error *error)
{
    AUTO(secret_free_value) struct spec_secret was = { .name = secret->name, .placeholder = secret->placeholder };

    secret_move_value(&was, secret);

    int r = source_accept(sandbox->spec, secret, value, error);
    if (r < 0 || (r = spec_settle_ports(sandbox->spec, NULL, error)) < 0) {
        secret_move_value(secret, &was);
        spec_settle_ports(sandbox->spec, NULL, NULL);
    }
    if (r < 0 || (was.value && span_equal(secret_expose(was.value), secret_expose(secret->value))))
        return r;
    keep_former(sandbox, &was, secret);
    records_event(sandbox, "rotate", "%s", secret->name);
    return carry_out(sandbox, error);
}
