#include "policy/policy.h"

#include "base/encoding.h"
#include "base/text.h"

#define EXPLAIN_MAX_PATH_BYTES 200
#define DESCRIBE_MAX_RULES 3
#define GIT_FIRST_REQUEST "/info/refs"

static int check_open(const struct rule *rule, const struct ranges *ranges, struct error *error)
{
    const struct network *range = rule->kind == RULE_NETWORK ? ranges_covering(ranges, &rule->network) : NULL;

    if (range) {
        struct address_text name = network_text(range);
        bool loopback = span_among(span_of(name.text), "127.0.0.0/8 ::1/128 ::/104");

        return error_refuse(error, "rule '%s' lies wholly in the protected range %s, which no rule opens; %s",
                            rule->text, name.text, loopback ? "write host:PORT for a port of the host" : "remove it");
    }
    return 0;
}

int policy_check_ranges(const struct policy *policy, const struct ranges *ranges, struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < policy->rule_count && r == 0; i++)
        r = policy->rules[i].role == ROLE_DENY ? 0 : check_open(&policy->rules[i], ranges, error);
    return r;
}

static int check_last_rule(const struct policy *policy, struct error *error)
{
    const struct rule *last = &policy->rules[policy->rule_count - 1];
    size_t host_ports = 0;

    for (const struct rule *rule = policy->rules; last->kind == RULE_HOST && rule <= last; rule++)
        if (rule->kind == RULE_HOST && rule->role != ROLE_DENY)
            host_ports += 1U + rule->ports[0].last - rule->ports[0].first;
    if (host_ports > POLICY_MAX_HOST_PORTS)
        return error_refuse(error, "rule '%s' makes more than %d ports of the host; name fewer", last->text,
                            POLICY_MAX_HOST_PORTS);
    return check_open(last, &policy->ranges, error);
}

int policy_add(struct policy *policy, struct span text, enum rule_role role, struct error *error)
{
    if (policy->rule_count == POLICY_MAX_RULES)
        return error_refuse(error, "there are more than %d rules; merge some into wildcards or networks",
                            POLICY_MAX_RULES);
    struct rule *rule = APPEND(policy->rules, policy->rule_count);
    if (!rule)
        return error_memory(error);
    int r = rule_parse(text, role, rule, error);
    if (r == 0 && role != ROLE_DENY)
        r = check_last_rule(policy, error);
    if (r < 0) {
        rule_free(&policy->rules[--policy->rule_count]);
        return r;
    }
    policy->has_had_secret |= role == ROLE_SECRET;
    policy->denies_names |= role == ROLE_DENY && rule_is_by_name(rule);
    return 0;
}

void policy_free(struct policy *policy)
{
    for (size_t i = 0; i < policy->rule_count; i++)
        rule_free(&policy->rules[i]);
    free(policy->rules);
    ranges_free(&policy->ranges);
    *policy = (struct policy){ 0 };
}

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

/* Whether two rules may match the same path, judged by what each has before its first "*". */
static bool may_share_paths(const struct rule *a, const struct rule *b)
{
    struct span left = span_until(buf_span(&a->path.strict), "*"), right = span_until(buf_span(&b->path.strict), "*");

    return span_equal(span_head(left, right.len), span_head(right, left.len));
}

bool policy_narrows_target(const struct rule *rule, const struct rule *target)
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

int policy_settle_targets(struct policy *policy, struct error *error)
{
    int r = 0;

    for (size_t index = 0; index < policy->rule_count && r == 0; index++) {
        struct rule *rule = &policy->rules[index];

        for (size_t i = 0; rule->role == ROLE_SECRET && i < policy->rule_count && !rule->is_narrowed; i++)
            rule->is_narrowed = policy_narrows_target(&policy->rules[i], rule);
        if (rule->role == ROLE_PASSTHROUGH)
            r = check_passthrough(policy, rule, error);
    }
    return r;
}

static bool is_within_narrowing(const struct policy *policy, const struct rule *target, const struct rule *rule)
{
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy_narrows_target(&policy->rules[i], target) && rule_covers(&policy->rules[i], rule))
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

bool policy_rule_covers(const struct policy *granted, const struct rule *outer, const struct policy *asked,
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
        if (policy_narrows_target(&granted->rules[i], inner) && !has_rule(asked, &granted->rules[i]))
            return false;
    for (size_t i = 0; i < asked->rule_count; i++)
        if (policy_narrows_target(&asked->rules[i], inner) && !is_within_narrowing(granted, outer, &asked->rules[i]))
            return false;
    return true;
}

static bool has_transport(const struct rule *rule, const struct query *query)
{
    if (query->port == 0)
        return rule->role != ROLE_DENY || (rule->tcp && rule->udp && rule_has_every_port(rule));
    return (query->udp ? rule->udp : rule->tcp) && rule_has_port(rule, query->port);
}

static bool denies_address(const struct rule *rule, const struct address *address)
{
    struct network forms[NETWORK_MAX_FORMS];
    size_t count = network_forms(&rule->network, forms);

    for (size_t i = 0; i < count; i++)
        if (network_has(&forms[i], address))
            return true;
    return false;
}

static bool has_destination(const struct rule *rule, const struct query *query, enum address_class class)
{
    if (query->to_host != (rule->kind == RULE_HOST) || !has_transport(rule, query))
        return false;
    switch (rule->kind) {
    case RULE_HOST:
        return true;
    case RULE_PUBLIC:
        return class == CLASS_PUBLIC && (rule->role == ROLE_DENY || !query->may_be_intranet);
    case RULE_NETWORK:
        return query->address && (rule->role == ROLE_DENY ? denies_address(rule, query->address)
                                                          : network_has(&rule->network, query->address));
    default:
        return query->name && (rule->role == ROLE_DENY || !query->name_is_claimed) && rule_has_name(rule, query->name);
    }
}

static bool has_request(const struct rule *rule, const struct query *query)
{
    struct span method = span_of(query->method);

    if (rule->role == ROLE_DENY)
        return (!rule->methods || span_among_nocase(method, rule->methods)) &&
               (!rule->has_path || url_path_may_match(&rule->path, query->path));
    return (!rule->methods || span_among(method, rule->methods)) &&
           (!rule->has_path || url_path_surely_matches(&rule->path, query->path));
}

/* Whether allow rules narrow a secret's target at this destination, and none of them covers the query's request. */
static bool is_narrowed_away(const struct policy *policy, const struct rule *target, const struct query *query)
{
    bool is_narrowed = false;

    for (size_t i = 0; target->is_narrowed && i < policy->rule_count; i++) {
        const struct rule *rule = &policy->rules[i];

        if (!policy_narrows_target(rule, target) || !has_destination(rule, query, CLASS_PUBLIC))
            continue;
        if (query->method && has_request(rule, query))
            return false;
        is_narrowed = true;
    }
    return is_narrowed;
}

bool policy_target_matches(const struct rule *target, const struct query *query)
{
    /* An address as a target stands for the certificate of that address, not for every site behind it. */
    if (target->kind == RULE_NETWORK && query->name)
        return false;
    return has_destination(target, query, CLASS_PUBLIC) && (!query->method || has_request(target, query));
}

bool policy_target_binds(const struct policy *policy, const struct rule *target, const struct query *query)
{
    return policy_target_matches(target, query) && !is_narrowed_away(policy, target, query);
}

/* Records an allow rule that almost matched. Of several near misses, the most informative is kept. */
static void note_near_miss(struct decision *decision, enum cause cause, const struct rule *rule)
{
    if (decision->cause == CAUSE_NO_RULE || (decision->cause == CAUSE_PRIVATE && cause == CAUSE_OUT_OF_SCOPE)) {
        decision->cause = cause;
        decision->rule = rule;
    }
}

/* Which allowing rule to quote: a named host before `public`; for a connection, a rule with no methods or path. */
static bool explains_better(const struct rule *rule, const struct rule *so_far, const struct query *query)
{
    return !rule_is_http(rule) && (so_far->kind == RULE_PUBLIC || (!query->method && rule_is_http(so_far)));
}

static struct decision decide(const struct policy *policy, const struct query *query)
{
    struct decision decision = { .cause = CAUSE_NO_RULE };
    struct query connection = *query;
    enum address_class class = CLASS_PUBLIC;
    bool allowed_whole = false, denied_in_part = false, has_name_rule = false, has_passthrough = false;

    connection.method = NULL;
    if (query->address && !query->to_host)
        class = ranges_classify(&policy->ranges, query->address, &decision.range);
    if (class == CLASS_PROTECTED)
        return (struct decision){ .cause = CAUSE_PROTECTED, .range = decision.range };

    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count) {
        bool by_name = rule_is_by_name(rule);

        if (!has_destination(rule, query, class)) {
            if (rule->kind == RULE_PUBLIC && rule->role != ROLE_DENY && has_destination(rule, query, CLASS_PUBLIC))
                note_near_miss(&decision, CAUSE_PRIVATE, rule);
            else if (rule->kind == RULE_PUBLIC && rule->role != ROLE_DENY && query->may_be_intranet &&
                     has_transport(rule, query))
                note_near_miss(&decision, CAUSE_INTRANET, rule);
            continue;
        }
        if (rule->role == ROLE_DENY) {
            if (!rule_is_http(rule) || (query->method && has_request(rule, query)))
                return (struct decision){ .cause = CAUSE_DENY_RULE, .rule = rule };
            denied_in_part = true;
            continue;
        }
        decision.has_secret |= rule->role == ROLE_SECRET;
        has_passthrough |= rule->role == ROLE_PASSTHROUGH;
        has_name_rule |= by_name;
        /* A narrowed target allows nothing itself: the rules that narrow it decide. */
        if (rule->is_narrowed && is_narrowed_away(policy, rule, &connection))
            continue;
        if (by_name && class == CLASS_PRIVATE && rule->role != ROLE_ALLOW_PRIVATE) {
            note_near_miss(&decision, CAUSE_PRIVATE, rule);
        } else if (query->method && !has_request(rule, query)) {
            note_near_miss(&decision, CAUSE_OUT_OF_SCOPE, rule);
        } else {
            if (decision.cause != CAUSE_ALLOWED || explains_better(rule, decision.rule, query))
                decision.rule = rule;
            decision.cause = CAUSE_ALLOWED;
            allowed_whole |= !rule_is_http(rule);
        }
    }
    decision.per_request = denied_in_part || !allowed_whole;
    decision.is_passed_through = has_passthrough && !decision.per_request && !decision.has_secret;
    decision.is_read =
        !decision.is_passed_through && (decision.per_request || has_name_rule || policy->has_had_secret ||
                                        policy->limits_pushes || (policy->denies_names && !query->to_host));
    return decision;
}

static const struct rule *find_denial_in_part(const struct policy *policy, const struct query *query)
{
    enum address_class class =
        query->address && !query->to_host ? ranges_classify(&policy->ranges, query->address, NULL) : CLASS_PUBLIC;

    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count)
        if (rule->role == ROLE_DENY && rule_is_http(rule) && has_destination(rule, query, class))
            return rule;
    return NULL;
}

struct decision policy_decide(const struct policy *policy, const struct query *query)
{
    struct decision decision = decide(policy, query);

    if (query->udp && query->port && decision.cause != CAUSE_DENY_RULE) {
        struct query over_tcp = *query;

        over_tcp.udp = false;
        struct decision tcp = decide(policy, &over_tcp);
        if (decision_allows(tcp) && (tcp.has_secret || tcp.per_request))
            return (struct decision){ .cause = CAUSE_INSPECTED, .rule = tcp.rule };

        /* Leaving out the rule for TCP must not be a way around a deny rule. */
        const struct rule *denial = decision_allows(decision) ? find_denial_in_part(policy, &over_tcp) : NULL;
        if (denial)
            return (struct decision){ .cause = CAUSE_INSPECTED, .rule = denial };
    }
    return decision;
}

bool policy_terminates(const struct policy *policy)
{
    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count)
        if (rule->role == ROLE_SECRET || rule_is_http(rule) ||
            (rule->role != ROLE_DENY && rule->tcp &&
             (rule_is_by_name(rule) || policy->denies_names || policy->limits_pushes)))
            return true;
    return false;
}

void policy_describe_target(const struct query *query, bool shortest, struct buf *out)
{
    bool by_name = !query->to_host && query->name && (!query->name_is_claimed || !query->address);

    if (query->udp)
        buf_add_string(out, "udp:");
    if (query->to_host)
        buf_add_string(out, "host");
    else if (by_name) /* a trailing dot keeps a name from reading as one of the grammar's words */
        buf_printf(out, "%s%s", query->name, span_among(span_of(query->name), "public host udp") ? "." : "");
    else if (query->address)
        buf_add_string(out, address_host_text(query->address).text);
    if (query->port && !(shortest && by_name && !query->udp && (query->port == 80 || query->port == 443)))
        buf_printf(out, ":%u", query->port);
}

/* The guest chose `text`, and someone may paste the advice that quotes it into a shell. */
static void add_quotable(struct buf *out, struct span text)
{
    percent_encode_except(out, text, "/%@:=+");
}

/* A shell would take the brackets of an IPv6 address for a pattern. */
static void add_target_for_shell(const struct query *query, struct buf *out)
{
    AUTO_BUF struct buf target = { 0 };

    policy_describe_target(query, true, &target);
    buf_printf(out, span_has(buf_span(&target), '[') ? "'%s'" : "%s", buf_string(&target));
}

static void add_flag(const struct query *query, const char *flag, struct buf *out)
{
    buf_printf(out, "; to allow it, add %s ", flag);
    if (!query->method) {
        add_target_for_shell(query, out);
        return;
    }
    buf_add_char(out, '\'');
    add_quotable(out, span_of(query->method));
    buf_add_char(out, ' ');
    policy_describe_target(query, true, out);
    add_quotable(out, span_head(buf_span(&query->path->strict), EXPLAIN_MAX_PATH_BYTES));
    buf_add_string(out, buf_len(&query->path->strict) > EXPLAIN_MAX_PATH_BYTES ? "*'" : "'");
}

void policy_describe_passthrough(const struct query *query, struct buf *out)
{
    buf_add_string(out, "--passthrough ");
    add_target_for_shell(query, out);
}

static void add_rule(struct buf *out, const char *before, const struct rule *rule, const char *after)
{
    buf_printf(out, "%s'", before);
    text_add_plain(out, span_of(rule->text));
    buf_printf(out, "'%s", after);
}

/* Allowing only /info/refs would get git no further, and would bind no secret to the repository. */
static void add_repository_flag(const struct query *query, const struct rule *rule, struct buf *out)
{
    struct span path = buf_span(&query->path->strict);

    buf_printf(out, "; git needs all that is below a repository, so add %s",
               rule->role == ROLE_SECRET ? "--secret 'NAME@" : "--allow '");
    policy_describe_target(query, true, out);
    add_quotable(out, span_head(path, MIN(path.len - strlen(GIT_FIRST_REQUEST), EXPLAIN_MAX_PATH_BYTES)));
    buf_add_string(out, "/*'");
}

bool policy_explain(const struct query *query, struct decision decision, struct buf *out)
{
    struct query connection = *query;

    connection.method = NULL;
    switch (decision.cause) {
    case CAUSE_ALLOWED:
        add_rule(out, decision.rule->role == ROLE_SECRET ? "the secret's target " : "the rule ", decision.rule,
                 decision.per_request && !query->method ? " allows it, request by request" : " allows it");
        break;
    case CAUSE_NO_RULE:
        buf_add_string(out, "no rule allows it");
        add_flag(&connection, "--allow", out);
        return true;
    case CAUSE_DENY_RULE:
        add_rule(out, "--deny ", decision.rule, " forbids it");
        break;
    case CAUSE_PROTECTED:
        buf_printf(out, "%s is in the protected range %s, which no rule opens", address_text(query->address).text,
                   network_text(decision.range).text);
        break;
    case CAUSE_PRIVATE:
        buf_printf(out, "%s is a private address", address_text(query->address).text);
        /* Rules add up, so advising a rule for the whole host would undo the limits on methods and paths. */
        if (decision.rule && rule_is_http(decision.rule))
            add_rule(out, "; to allow it, add --allow-private ", decision.rule, "");
        else
            add_flag(&connection, query->name && !query->name_is_claimed ? "--allow-private" : "--allow", out);
        return true;
    case CAUSE_OUT_OF_SCOPE:
        add_rule(out, "the rule ", decision.rule, " does not cover this method and path");
        if (query->path->ambiguous) {
            buf_add_string(out, ", and no path rule can: it hides '..', a slash or a control byte");
        } else if (span_ends(buf_span(&query->path->strict), GIT_FIRST_REQUEST)) {
            add_repository_flag(query, decision.rule, out);
        } else {
            add_flag(query, "--allow", out);
            return true;
        }
        break;
    case CAUSE_INTRANET:
        buf_add_string(out, "only the company proxy knows this name, and it has no public suffix");
        add_flag(&connection, "--allow", out);
        return true;
    case CAUSE_INSPECTED:
        buf_add_string(out, "requests to this host are read by the gateway, so clients must use TCP and not QUIC");
        break;
    }
    return false;
}

void policy_describe_narrowing(const struct policy *policy, struct buf *out)
{
    const struct rule *end = policy->rules + policy->rule_count, *first = NULL;
    size_t target_count = 0, rule_count = 0;

    for (const struct rule *rule = policy->rules; rule < end; rule++)
        if (rule->is_narrowed && target_count++ == 0)
            first = rule;
    if (!first)
        return;
    add_rule(out, "the secret's target ", first, " keeps to what is allowed there:");
    for (const struct rule *rule = policy->rules; rule < end; rule++)
        if (policy_narrows_target(rule, first) && ++rule_count <= DESCRIBE_MAX_RULES)
            add_rule(out, rule_count > 1 ? ", " : " ", rule, "");
    if (rule_count > DESCRIBE_MAX_RULES)
        buf_printf(out, " and %zu more", rule_count - DESCRIBE_MAX_RULES);
    if (target_count > 1)
        buf_printf(out, " (likewise %zu more of the targets)", target_count - 1);
    buf_add_string(out, "; to send it further, name methods in the target");
}
