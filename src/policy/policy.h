/*
 * What a guest may reach. Pure: it decides from what it is told, and does no I/O.
 *
 * Rules add up, with one exception: a secret's target that names no method is narrowed by the allow rules that name
 * methods or paths on its host. Whoever limits a host's requests means the limit for the secret too.
 */
#pragma once

#include "policy/ranges.h"
#include "policy/rule.h"

#define POLICY_MAX_RULES 10000
/* Each host port takes a listening socket in the guest. */
#define POLICY_MAX_HOST_PORTS 64

struct policy {
    struct ranges ranges;
    struct rule *rules;
    size_t rule_count;
    /*
     * If any flag is set, every HTTP request is read. has_had_secret outlasts a revocation, as a server may still
     * send the value. limits_pushes is for --git-push.
     */
    bool has_had_secret, denies_names, limits_pushes;
};

/* Where the guest wants to go. A field that is not yet known is left zero, and gets the benefit of the doubt. */
struct query {
    const char *name;              /* canonical */
    bool name_is_claimed;          /* only the guest gives the name: deny rules apply, allow rules do not */
    const struct address *address; /* without one, a name is taken to lead to a public address */
    bool may_be_intranet;          /* only a proxy knows the name, and it has no ICANN suffix */
    bool to_host;                  /* the host's loopback */
    bool udp;
    uint16_t port;      /* without one, the question is whether the name may be looked up at all */
    const char *method; /* with `path`, for one request */
    const struct url_path *path;
};

enum cause {
    CAUSE_ALLOWED,
    CAUSE_NO_RULE,
    CAUSE_DENY_RULE,
    CAUSE_PROTECTED,
    CAUSE_PRIVATE,      /* a rule has the name, but only at public addresses */
    CAUSE_OUT_OF_SCOPE, /* a rule has the destination, but not this method and path */
    CAUSE_INTRANET,     /* only `public` has the name, which may be an intranet's */
    CAUSE_INSPECTED,    /* UDP to a host whose requests are read over TCP, which QUIC would bypass */
};

struct decision {
    enum cause cause;
    const struct rule *rule;     /* the rule that decided, or came closest; may be NULL */
    const struct network *range; /* for CAUSE_PROTECTED and CAUSE_PRIVATE */
    bool per_request;            /* allowed only if each request is put to the policy too */
    bool has_secret;             /* some secret is bound to this destination */
    bool is_read;                /* TLS is terminated; per_request and has_secret imply this */
    bool is_passed_through;      /* --passthrough keeps the traffic from being read */
};

static inline bool decision_allows(struct decision decision)
{
    return decision.cause == CAUSE_ALLOWED;
}

/* Whether nothing but HTTP may pass. */
static inline bool decision_needs_http(struct decision decision)
{
    return decision.per_request || decision.has_secret;
}

/* `policy->ranges` must be complete, as a rule wholly in a protected range is refused. A refusal changes nothing. */
int policy_add(struct policy *policy, struct span text, enum rule_role role, struct error *error);
void policy_free(struct policy *policy);
/* Refuses a policy with a rule that lies wholly in one of `ranges`, which became known after policy_add(). */
int policy_check_ranges(const struct policy *policy, const struct ranges *ranges, struct error *error);

/* Once all the rules are added: marks the narrowed targets, and refuses a --passthrough that could not be honoured. */
int policy_settle_targets(struct policy *policy, struct error *error);
/* Whether `rule` is an allow rule for methods or paths that narrows the secret's `target`. */
bool policy_narrows_target(const struct rule *rule, const struct rule *target);
/* rule_covers(), where either rule may be a narrowed target. */
bool policy_rule_covers(const struct policy *granted, const struct rule *outer, const struct policy *asked,
                        const struct rule *inner);
/* Adds one line about the narrowed targets, or nothing if no target is narrowed. */
void policy_describe_narrowing(const struct policy *policy, struct buf *out);

struct decision policy_decide(const struct policy *policy, const struct query *query);
/* Whether a secret's target covers the query, including the query's method and path if it has them. */
bool policy_target_matches(const struct rule *target, const struct query *query);
/* As policy_target_matches(), but the request must also keep to the rules that narrow the target. */
bool policy_target_binds(const struct policy *policy, const struct rule *target, const struct query *query);
/* Whether TLS may have to be terminated, so that the guest needs a CA. */
bool policy_terminates(const struct policy *policy);

/* HOST[:PORT] as a rule would name it, without the usual web ports if `shortest`. */
void policy_describe_target(const struct query *query, bool shortest, struct buf *out);
/* The flag that would keep a destination's traffic from being read, as in "--passthrough example.com". */
void policy_describe_passthrough(const struct query *query, struct buf *out);
/*
 * The reason for a decision and, for a refusal, the flag that would allow it. Plain text.
 * Returns whether the text ends in "to allow it, add" and a rule.
 */
bool policy_explain(const struct query *query, struct decision decision, struct buf *out);
