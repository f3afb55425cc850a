/* One rule of the grammar in docs/rules.md: [METHODS ][udp:]HOST[:PORTS][/PATH]. */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "policy/name.h"
#include "policy/url_path.h"

#define RULE_MAX_BYTES 2048

enum rule_kind {
    RULE_NAME,
    RULE_WILDCARD, /* the names below `name` */
    RULE_NETWORK,
    RULE_PUBLIC,
    RULE_HOST, /* the host's loopback */
};

/* What a rule is for, which decides its default ports. */
enum rule_role {
    ROLE_ALLOW,
    ROLE_ALLOW_PRIVATE,
    ROLE_PASSTHROUGH, /* allows, and its traffic is not read */
    ROLE_DENY,
    ROLE_SECRET,
    ROLE_QUESTION, /* not a rule, but a single destination that is asked about */
};

struct port_range {
    uint16_t first, last;
};

struct rule {
    char *text; /* as it was typed */
    enum rule_role role;
    enum rule_kind kind;
    struct name name;
    struct network network;
    bool tcp, udp;
    struct port_range ports[2];
    size_t port_count;
    char *methods; /* upper case and space-separated; NULL for all */
    bool has_path;
    struct url_path path;
    bool is_narrowed; /* a secret's target: see policy.h */
};

/* Fills a zeroed `out`. The caller must call rule_free() even after a failure. */
int rule_parse(struct span text, enum rule_role role, struct rule *out, struct error *error);
void rule_free(struct rule *rule);

/* Splits at commas, except those inside a method list. */
int rule_split(struct span list, struct strv *out);

bool rule_has_port(const struct rule *rule, uint16_t port);
bool rule_has_every_port(const struct rule *rule);
bool rule_has_name(const struct rule *rule, const char *name);

/* Whether `outer` surely allows all that `inner` does. False in case of doubt. */
bool rule_covers(const struct rule *outer, const struct rule *inner);

static inline bool rule_is_by_name(const struct rule *rule)
{
    return rule->kind == RULE_NAME || rule->kind == RULE_WILDCARD;
}

/* Whether the gateway must read HTTP requests to apply the rule. */
static inline bool rule_is_http(const struct rule *rule)
{
    return rule->methods || rule->has_path;
}
