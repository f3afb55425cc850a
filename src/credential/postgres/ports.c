#include "credential/postgres/ports.h"

/* Of PostgreSQL and a second cluster, PgBouncer, Supavisor, Supabase's local stack, Redshift and CockroachDB. */
static bool has_usual_port(const struct rule *rule)
{
    static const uint16_t ports[] = { 5432, 5433, 6432, 6543, 54322, 5439, 26257 };

    for (size_t i = 0; i < COUNT(ports); i++)
        if (rule->tcp && rule_has_port(rule, ports[i]))
            return true;
    return false;
}

bool postgres_is_usual_target(const struct rule *rule)
{
    return rule->ports[0].first == rule->ports[0].last && has_usual_port(rule);
}

static bool is_within_target(const struct policy *policy, const struct rule *rule)
{
    FOR_EACH (const struct rule, target, policy->rules, policy->rule_count)
        if (target->role == ROLE_SECRET && rule_covers(target, rule))
            return true;
    return false;
}

bool postgres_is_all_brokered(const struct spec *spec)
{
    bool has_login = false;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        for (size_t i = 0; i < secret->target_count; i++)
            has_login |= secret->kind == SECRET_KIND_postgres ||
                         postgres_is_usual_target(&spec->policy.rules[secret->targets[i]]);
    FOR_EACH (const struct rule, rule, spec->policy.rules, spec->policy.rule_count)
        if (has_login && rule->role != ROLE_DENY && has_usual_port(rule) && !is_within_target(&spec->policy, rule))
            return false;
    return has_login;
}
