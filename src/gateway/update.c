#include "gateway/update.h"

#include "base/encoding.h"
#include "credential/minted/table.h"
#include "credential/placeholder.h"
#include "credential/postgres/salted_key.h"
#include "gateway/connection.h"
#include "gateway/postgres/targets.h"
#include "gateway/scrub/replacer.h"
#include "gateway/ssh_filter.h"
#include "gateway/udp.h"
#include "proto/login_messages.h"
#include "spec/key_shapes.h"
#include "spec/own_addresses.h"
#include "spec/secret_value.h"

/* A value that has been replaced or revoked may still be valid, and a server may still send it. */
static struct retired {
    struct secret *value;
    char *placeholder;
    bool only_whole;
} * retired;
static size_t retired_count;
/* The scrubber that has the minted values, or is being made to have them. */
static struct replacer *borrower;

static int teach(struct replacer **scrubber, struct span value, const char *placeholder, bool only_whole)
{
    if (!*scrubber && !(*scrubber = replacer_new()))
        return -ENOMEM;
    return (only_whole ? replacer_add_whole_forms : replacer_add_all_forms)(*scrubber, value, span_of(placeholder));
}

/* A piece of such a part may be a user's name, or may have so little of the value that the guest could guess it. */
static bool is_in_context(const struct secret_part *part)
{
    return span_is(span_of(part->name), SECRET_PART_IN_CONTEXT);
}

/* Scrubs a proxy's login, as its error page may quote the request. A short login is sought only as "Basic ...". */
static int teach_login(struct replacer **scrubber, const struct secret *login)
{
    AUTO_FREE char *stand_in = NULL;
    AUTO_BUF struct buf sent = { 0 };
    AUTO_BUF struct buf shown = { 0 };
    int r = placeholder_make(login, &stand_in);

    if (r < 0 || secret_len(login) >= KEY_SHAPES_MIN_BYTES)
        return r < 0 ? r : teach(scrubber, secret_expose(login), stand_in, false);
    buf_add_string(&sent, "Basic ");
    base64_encode(&sent, secret_expose(login));
    buf_add_string(&shown, "Basic ");
    base64_encode(&shown, span_of(stand_in));
    return sent.failed || shown.failed ? -ENOMEM : teach(scrubber, buf_span(&sent), buf_string(&shown), false);
}

/* Responses under way point to the replacer at `*place`, so that replacer is kept and gets the new contents. */
static void install(struct replacer **place, struct replacer *fresh, int r)
{
    if (r == 0 && fresh && *place)
        replacer_swap(*place, fresh);
    else if (r == 0 && fresh)
        *place = TAKE(fresh);
    replacer_free(fresh);
}

/* Adds every value that is in use or retired to the replacer; or, with `finds_placeholders`, their placeholders. */
static int teach_secrets(struct replacer **replacer, const struct spec *spec, bool finds_placeholders)
{
    int r = 0;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        FOR_EACH_SOUGHT (part, secret)
            if (r == 0)
                r = teach(replacer, finds_placeholders ? span_of(part.placeholder) : secret_expose(part.value),
                          part.placeholder, is_in_context(&part));
    FOR_EACH (const struct retired, old, retired, retired_count)
        if (r == 0)
            r = teach(replacer, finds_placeholders ? span_of(old->placeholder) : secret_expose(old->value),
                      old->placeholder, old->only_whole);
    return r;
}

int update_find_placeholders(struct gateway *gateway)
{
    struct replacer *fresh = NULL;
    int r = teach_secrets(&fresh, &gateway->spec, true);

    if (r == 0)
        r = teach(&fresh, SPAN(MINTED_MARK), MINTED_MARK, false);
    install(&gateway->placeholders, fresh, r);
    return r;
}

static int lend(struct span from, struct span spelling)
{
    return replacer_lend(borrower, from, spelling);
}

static void take_back(struct span from)
{
    replacer_take_back(borrower, from);
}

int update_scrubber(struct gateway *gateway)
{
    static const struct minted_scrubber for_minted = { replacer_spell, lend, take_back };
    const struct spec *spec = &gateway->spec;
    struct replacer *fresh = NULL;
    int r = teach_secrets(&fresh, spec, false);

    /* A key may be too short to be sought, while what is made from it is not. */
    if (r == 0 && !fresh && spec->policy.has_had_secret && !(fresh = replacer_new()))
        r = -ENOMEM;
    for (size_t i = 0; i < PROXY_COUNT && r == 0; i++)
        if (spec->proxies[i].login)
            r = teach_login(&fresh, spec->proxies[i].login);
    if (r == 0 && (borrower = fresh))
        r = minted_lend_to(&for_minted);
    install(&gateway->scrubber, fresh, r);
    borrower = gateway->scrubber;
    return r == 0 && gateway->placeholders ? update_find_placeholders(gateway) : r;
}

static void forget(size_t index)
{
    secret_free(retired[index].value);
    free(retired[index].placeholder);
    memmove(&retired[index], &retired[index + 1], (--retired_count - index) * sizeof(*retired));
}

static int retire(const struct secret_part *part, size_t max_per_secret)
{
    struct retired old = { NULL, strdup(part->placeholder), is_in_context(part) };
    int r = old.placeholder ? secret_new(secret_expose(part->value), &old.value) : -ENOMEM;
    size_t seen = 0;

    if (r < 0 || !PUSH(retired, retired_count, old)) {
        secret_free(old.value);
        free(old.placeholder);
        return r < 0 ? r : -ENOMEM;
    }
    for (size_t i = retired_count; i--;)
        if (strcmp(retired[i].placeholder, part->placeholder) == 0 && ++seen > max_per_secret)
            forget(i);
    if (retired_count > LIMIT_RETIRED_VALUES)
        forget(0);
    return 0;
}

/* Whether an update forbids what is already flowing. Later requests are judged one by one. */
static bool must_cut(const struct connection *connection, struct decision now, bool is_narrower)
{
    const struct decision *before = &connection->decision;

    if (!decision_allows(now))
        return true;
    if (connection->secret_name) {
        const struct spec_secret *secret =
            spec_find_secret(&connection->gateway->spec, span_of(connection->secret_name));

        return !secret || !postgres_binds(connection, &connection->destination.name, secret, NULL);
    }
    if (connection->is_read)
        return (is_narrower && connection->outlasts_request) ||
               (connection->unscrubbed_count && connection->gateway->spec.policy.has_had_secret &&
                !now.is_passed_through);
    return (now.per_request && !before->per_request) || (now.has_secret && !before->has_secret) ||
           (now.is_read && !before->is_read && !connection->is_not_http);
}

static bool has_target(const struct spec *spec, const struct spec_secret *secret, const struct rule *target)
{
    for (size_t i = 0; i < secret->target_count; i++) {
        const struct rule *rule = &spec->policy.rules[secret->targets[i]];

        if (strcmp(rule->text, target->text) == 0 && rule->is_narrowed == target->is_narrowed)
            return true;
    }
    return false;
}

/* Whether a secret is gone or has lost a target or a place. One update can revoke it and give it again, narrower. */
static bool has_lost_reach(const struct spec *before, const struct spec_secret *was, const struct spec *now,
                           const struct spec_secret *is)
{
    for (size_t i = 0; is && i < was->target_count; i++)
        if (!has_target(now, is, &before->policy.rules[was->targets[i]]))
            return true;
    return !is || (was->places & ~is->places);
}

static bool has_lost_patterns(const struct strv *before, const struct strv *now)
{
    for (size_t i = 0; i < before->count; i++)
        if (!strv_has(now, before->items[i]))
            return true;
    return false;
}

int update_apply(struct gateway *gateway, struct span message, struct error *error)
{
    struct reader reader = reader_of(message);
    AUTO_SPEC struct spec other = { 0 };
    int r = spec_get_compiled(&reader, &other, error);

    if (r < 0)
        return r;

    struct spec old = gateway->spec;
    gateway->spec = other;
    other = old;
    gateway->spec.policy.has_had_secret |= other.policy.has_had_secret;
    if ((r = own_addresses_refresh(&gateway->spec.policy.ranges)) < 0)
        return error_set(error, r, "list this host's addresses");

    /* Any connection may be in the middle of a push that nothing has read. */
    bool begins_to_limit_pushes = gateway->spec.policy.limits_pushes && !other.policy.limits_pushes;
    bool is_narrower = gateway->spec.options[OPTION_DENY].count > other.options[OPTION_DENY].count ||
                       has_lost_patterns(&other.options[OPTION_GIT_PUSH], &gateway->spec.options[OPTION_GIT_PUSH]);
    for (size_t i = 0; i < other.secret_count && r == 0; i++) {
        const struct spec_secret *was = &other.secrets[i];
        const struct spec_secret *is = spec_find_secret(&gateway->spec, span_of(was->name));

        if (has_lost_reach(&other, was, &gateway->spec, is)) {
            is_narrower = true;
            minted_revoke(was->name);
        }
        FOR_EACH_SOUGHT (part, was)
            if (r == 0 && !secret_has_sought(is, secret_expose(part.value)))
                r = retire(&part, was->kind == SECRET_KIND_login ? LOGIN_FORMER_TOKENS : LIMIT_RETIRED_PER_SECRET);
    }
    if (r < 0 || (r = update_scrubber(gateway)) < 0)
        return error_set(error, r, "lock the secrets in memory; raise the limit that 'ulimit -l' shows");

    for (struct connection *each = LIST_FIRST(&gateway->connections); each; each = LIST_NEXT(each, entry)) {
        struct decision now = destination_decide(gateway, &each->destination);

        if (each->destination.at.port && (begins_to_limit_pushes || must_cut(each, now, is_narrower)))
            connection_cut(each);
        each->decision = now;
    }
    ssh_filter_review(gateway, &other);
    udp_review(gateway);
    salted_keys_forget();
    return 0;
}
