#include "policy/blocks.h"

void blocks_free(struct blocks *blocks)
{
    while (blocks->count)
        networks_free(&blocks->items[--blocks->count].except);
    free(TAKE(blocks->items));
}

static int list_closed(const struct policy *policy, struct networks *out, struct error *error)
{
    int r = 0;

    if (policy->limits_pushes)
        return error_refuse(error, "--git-push cannot be enforced on what goes straight out; leave out --kube-direct");
    for (size_t i = 0; i < policy->rule_count && r == 0; i++) {
        const struct rule *rule = &policy->rules[i];

        if (rule->role == ROLE_DENY && rule->kind != RULE_NETWORK && rule->kind != RULE_HOST)
            return error_refuse(error,
                                "--deny '%s' cannot be enforced on what goes straight out; deny its addresses, or "
                                "leave out --kube-direct",
                                rule->text);
        if (rule->kind == RULE_NETWORK && (rule->role == ROLE_DENY || rule->role == ROLE_SECRET))
            r = networks_add(out, &rule->network);
    }
    for (size_t i = 0; i < policy->ranges.protected.count && r == 0; i++)
        r = networks_add(out, &policy->ranges.protected.items[i]);
    return r < 0 ? error_memory(error) : 0;
}

static int add_block(const struct rule *rule, const struct networks *closed, struct blocks *out)
{
    for (size_t i = 0; i < closed->count; i++)
        if (network_contains(&closed->items[i], &rule->network))
            return 0;

    struct block *block = APPEND(out->items, out->count);
    if (!block)
        return -ENOMEM;
    block->rule = rule;
    FOR_EACH (const struct network, inner, closed->items, closed->count)
        if (network_contains(&rule->network, inner) && !PUSH(block->except.items, block->except.count, *inner))
            return -ENOMEM;
    return 0;
}

int blocks_of_policy(const struct policy *policy, struct blocks *out, struct error *error)
{
    AUTO(networks_free) struct networks closed = { 0 };
    int r = list_closed(policy, &closed, error);

    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count && r == 0; rule++)
        if (rule->kind == RULE_NETWORK && rule->role != ROLE_DENY && rule->tcp && !rule_is_http(rule) &&
            add_block(rule, &closed, out) < 0)
            r = error_memory(error);
    return r;
}
