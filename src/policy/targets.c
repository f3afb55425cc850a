#include "policy/targets.h"

#include "base/text.h"

#define DESCRIBE_MAX_RULES 3

static bool share_hosts(const struct rule *a, const struct rule *b)
{
    if (rule_is_by_name(a) && rule_is_by_name(b))
        return (a->kind == b->kind && name_equal(&a->name, &b->name)) ||
               (a->kind == RULE_WILDCARD && rule_has_name(a, b->name.text)) ||
               (b->kind == RULE_WILDCARD && rule_has_name(b, a->name.text));
    if (a->kind == RULE_NETWORK && b->kind == RULE_NETWORK)
        return network_contains(&a->network, &b->network) || network_contains(&b->network, &a->network);
    return a->kind == RULE_HOST && b->kind == RULE_HOST;
}

static bool share_destinations(const struct rule *a, const struct rule *b)
{
    for (size_t i = 0; i < a->port_count; i++)
        for (size_t j = 0; j < b->port_count; j++)
            if (a->ports[i].first <= b->ports[j].last && b->ports[j].first <= a->ports[i].last)
                return share_hosts(a, b);
    return false;
}

/* Judged by what each rule's path has before its first "*". */
static bool may_share_paths(const struct rule *a, const struct rule *b)
{
    struct span left = span_until(buf_span(&a->path.strict), "*"), right = span_until(buf_span(&b->path.strict), "*");

    return span_equal(span_head(left, right.len), span_head(right, left.len));
}

bool targets_narrows(const struct rule *rule, const struct rule *target)
{
    return target->role == ROLE_SECRET && !target->methods && rule_is_http(rule) &&
           (rule->role == ROLE_ALLOW || rule->role == ROLE_ALLOW_PRIVATE) && share_destinations(rule, target) &&
           may_share_paths(rule, target);
}

static int check_passthrough(const struct policy *policy, const struct rule *passthrough, struct error *error)
{
    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count) {
        bool is_denial = rule->role == ROLE_DENY && rule_is_http(rule);

        if ((rule->role == ROLE_SECRET || is_denial) && share_destinations(rule, passthrough))
            return error_refuse(error,
                                "--passthrough '%s' covers %s '%s', whose requests must be read; narrow or drop one",
                                passthrough->text, is_denial ? "--deny" : "the secret's target", rule->text);
    }
    return 0;
}

int targets_settle(struct policy *policy, struct error *error)
{
    int r = 0;

    for (size_t index = 0; index < policy->rule_count && r == 0; index++) {
        struct rule *rule = &policy->rules[index];

        for (size_t i = 0; rule->role == ROLE_SECRET && i < policy->rule_count && !rule->is_narrowed; i++)
            rule->is_narrowed = targets_narrows(&policy->rules[i], rule);
        if (rule->role == ROLE_PASSTHROUGH)
            r = check_passthrough(policy, rule, error);
    }
    return r;
}

static bool is_within_narrowing(const struct policy *policy, const struct rule *target, const struct rule *rule)
{
    for (size_t i = 0; i < policy->rule_count; i++)
        if (targets_narrows(&policy->rules[i], target) && rule_covers(&policy->rules[i], rule))
            return true;
    return false;
}

static bool has_rule(const struct policy *policy, const struct rule *wanted)
{
    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count)
        if (rule->role == wanted->role && strcmp(rule->text, wanted->text) == 0)
            return true;
    return false;
}

bool targets_covers(const struct policy *granted, const struct rule *outer, const struct policy *asked,
                    const struct rule *inner)
{
    if (!rule_covers(outer, inner))
        return false;
    if (!outer->is_narrowed || is_within_narrowing(granted, outer, inner))
        return true;
    /* With another path, `inner` could be clear of the rules that narrow `outer`. */
    if (inner->role != ROLE_SECRET || inner->methods ||
        !span_equal(buf_span(&inner->path.strict), buf_span(&outer->path.strict)))
        return false;
    /* `asked` must have each granted rule that narrows `inner`, or the secret would go further than was granted. */
    for (size_t i = 0; i < granted->rule_count; i++)
        if (targets_narrows(&granted->rules[i], inner) && !has_rule(asked, &granted->rules[i]))
            return false;
    for (size_t i = 0; i < asked->rule_count; i++)
        if (targets_narrows(&asked->rules[i], inner) && !is_within_narrowing(granted, outer, &asked->rules[i]))
            return false;
    return true;
}

void targets_describe_narrowing(const struct policy *policy, struct buf *out)
{
    const struct rule *end = policy->rules + policy->rule_count, *first = NULL;
    size_t target_count = 0, rule_count = 0;

    for (const struct rule *rule = policy->rules; rule < end; rule++)
        if (rule->is_narrowed && target_count++ == 0)
            first = rule;
    if (!first)
        return;
    buf_add_string(out, "the secret's target '");
    text_add_plain(out, span_of(first->text));
    buf_add_string(out, "' keeps to what is allowed there:");
    for (const struct rule *rule = policy->rules; rule < end; rule++) {
        if (!targets_narrows(rule, first) || ++rule_count > DESCRIBE_MAX_RULES)
            continue;
        buf_add_string(out, rule_count > 1 ? ", '" : " '");
        text_add_plain(out, span_of(rule->text));
        buf_add_char(out, '\'');
    }
    if (rule_count > DESCRIBE_MAX_RULES)
        buf_printf(out, " and %zu more", rule_count - DESCRIBE_MAX_RULES);
    if (target_count > 1)
        buf_printf(out, " (likewise %zu more of the targets)", target_count - 1);
    buf_add_string(out, "; to send it further, name methods in the target");
}
