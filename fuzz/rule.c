/* No rule opens a protected address, the same text as a deny rule wins over it, and a refused rule leaves nothing. */
#include "fuzz.h"
#include "policy/show.h"

static void check(struct policy *policy, struct span text)
{
    AUTO_BUF struct buf shown = { 0 };

    if (policy_add(policy, text, ROLE_ALLOW, NULL) < 0) {
        REQUIRE(policy->rule_count == 0);
        return;
    }
    struct rule rule = policy->rules[0];
    char name[sizeof(rule.name.text) + 2], method[16];
    snprintf(name, sizeof(name), "%s%s", rule.kind == RULE_WILDCARD ? "a." : "", rule.name.text);
    span_copy(span_until(span_of(rule.methods ? rule.methods : "GET"), " "), method, sizeof(method));
    struct query query = { .name = name, .udp = !rule.tcp, .port = rule.ports[0].first };

    for (size_t i = 0; i < policy->ranges.protected.count; i++) {
        query.address = &policy->ranges.protected.items[i].base;
        REQUIRE(!decision_allows(policy_decide(policy, &query)));
    }
    query.address = rule.kind == RULE_NETWORK ? &rule.network.base : NULL;
    query.to_host = rule.kind == RULE_HOST;
    query.method = method;
    query.path = &rule.path;
    enum cause cause = policy_decide(policy, &query).cause;
    REQUIRE(cause == CAUSE_ALLOWED || cause == CAUSE_PROTECTED);

    REQUIRE(policy_add(policy, text, ROLE_DENY, NULL) == 0);
    REQUIRE(!decision_allows(policy_decide(policy, &query)));
    policy_show_json(policy, &shown);
    for (size_t i = 0; i + 1 < buf_len(&shown); i++)
        REQUIRE(buf_string(&shown)[i] >= ' ' && buf_string(&shown)[i] <= '~');
}

static void fuzz(struct span input)
{
    static struct ranges ranges;
    AUTO_STRV struct strv texts = { 0 };

    REQUIRE(ranges.protected.count || ranges_init(&ranges, true) == 0);
    REQUIRE(rule_split(input, &texts) == 0);
    for (size_t i = 0; i < MIN(texts.count, 4); i++) {
        AUTO(policy_free) struct policy policy = { .ranges = ranges };

        check(&policy, span_of(texts.items[i]));
        policy.ranges = (struct ranges){ 0 };
    }
}
