#include "spec/options.h"

#include "base/text.h"
#include "spec/spec.h"

/* A row's word is pasted to the name of its column, so a word that is missing or in the wrong column names nothing. */
#define SECTION_VALUES "Secrets and variables"
#define SECTION_NETWORK "Network"
#define SECTION_IMAGES "Images"
#define SECTION_FILES "Files"
#define SECTION_LIMITS "Limits"
#define SECTION_NAMED "Named sandboxes"
#define SECTION_WHERE "Where it runs"
#define SECTION_GENERAL "General"

#define INTO_TEXT FIELD_TEXT
#define INTO_LIMIT(member, fallback) \
    FIELD_LIMIT, .default_limit = (fallback), \
                 .offset = _Generic((struct spec_limits){ 0 }.member, uint64_t \
                                    : offsetof(struct spec_limits, member))
#define INTO_RULES(rule_role) FIELD_RULES, .role = (rule_role)
#define INTO_RANGES FIELD_RANGES
#define INTO_CREDENTIAL FIELD_CREDENTIAL
#define INTO_CREDENTIAL_DETAIL FIELD_CREDENTIAL_DETAIL
#define INTO_MEMBER(member) FIELD_MEMBER, .offset = offsetof(struct spec, member)

#define COUNT_SINGLE 0
#define COUNT_LIST HUSHBOX_OPTION_LIST
#define CONTENT_PLAIN 0
#define CONTENT_POLICY HUSHBOX_OPTION_POLICY
#define CONTENT_SENSITIVE HUSHBOX_OPTION_SENSITIVE
#define STORE_STORED true
#define STORE_NOT_STORED false
#define REMOTE_FORWARDED true
#define REMOTE_LOCAL false
#define FORK_INHERITED true
#define FORK_NOT_INHERITED false
#define BACKEND_ANY_BACKEND NULL
#define BACKEND_ONLY(name) (name)

#define RUN HUSHBOX_OPTION_RUN
#define EXEC HUSHBOX_OPTION_EXEC
#define START HUSHBOX_OPTION_START
#define UPDATE HUSHBOX_OPTION_UPDATE
#define PULL HUSHBOX_OPTION_PULL
#define TRANSFER HUSHBOX_OPTION_TRANSFER
#define GRANT HUSHBOX_OPTION_GRANT
#define VM_SETUP HUSHBOX_OPTION_VM_SETUP

const struct hushbox_option option_table[OPTION_COUNT] = {
#define OPTION(id, name, letter, argument, section, help, parser, into, count, content, commands, ...) \
    { "" name, (letter), (argument), SECTION_##section, "" help, COUNT_##count | CONTENT_##content | (commands) },
#include "spec/option_list.h"
#undef OPTION
};

const struct option_traits option_traits[OPTION_COUNT] = {
#define OPTION(id, name, letter, argument, section, help, parser, into, count, content, commands, in, store, remote, \
               fork, cap, owner) \
    { .field = INTO_##into, \
      .config = OPTION_IN_##in, \
      .is_stored = STORE_##store, \
      .is_forwarded = REMOTE_##remote, \
      .is_inherited = FORK_##fork, \
      .tenant = TENANT_##cap, \
      .backend = BACKEND_##owner },
#include "spec/option_list.h"
#undef OPTION
};

/* What the columns of one row must agree on. */
#define FIRST(first, ...) first
#define FIELD_IS(field, ...) (FIRST(__VA_ARGS__, ) == (field))
#define OPTION(id, name, letter, argument, section, help, parser, into, count, content, commands, in, store, remote, \
               fork, cap, owner) \
    _Static_assert(sizeof(#id) > 1 && sizeof(name) > 1 && sizeof(help) > 1 && (commands), \
                   #id " needs an id, a name, help and a command"); \
    _Static_assert(TENANT_##cap == TENANT_FORBIDDEN || \
                       FIELD_IS(FIELD_LIMIT, INTO_##into) == (TENANT_##cap == TENANT_CAP_LIMIT), \
                   #id ": a limit that a tenant may set has CAP_LIMIT, and nothing else has"); \
    _Static_assert(TENANT_##cap <= TENANT_FREE || (GRANT & (commands)), #id " is capped, so a grant must take it"); \
    _Static_assert(TENANT_##cap != TENANT_CAP_RULES || FIELD_IS(FIELD_RULES, INTO_##into), \
                   #id ": CAP_RULES is for RULES"); \
    _Static_assert(TENANT_##cap != TENANT_CAP_SECRETS || FIELD_IS(FIELD_CREDENTIAL, INTO_##into) || \
                       FIELD_IS(FIELD_CREDENTIAL_DETAIL, INTO_##into), \
                   #id ": CAP_SECRETS is for a CREDENTIAL or its details"); \
    _Static_assert(!COUNT_##count || TENANT_##cap <= TENANT_CAP_SECRETS || TENANT_##cap >= TENANT_CAP_PUSHES, \
                   #id ": that cap would check only the first item of a LIST"); \
    _Static_assert(!FIELD_IS(FIELD_LIMIT, INTO_##into) || (STORE_##store && !COUNT_##count), \
                   #id " is a limit, so it is SINGLE, and STORED to hold at the next start"); \
    _Static_assert(STORE_##store || !FORK_##fork, #id " is inherited from a record, so it must be STORED"); \
    _Static_assert(!REMOTE_##remote || CONTENT_##content != CONTENT_SENSITIVE, #id " is SENSITIVE, so it is LOCAL");
#include "spec/option_list.h"
#undef OPTION

#define SUGGEST_MAX_DISTANCE 2
#define ECHO_MAX_BYTES 24

int option_find(struct span name, const char *dashes, struct error *error)
{
    const char *nearest = NULL, *kind = *dashes ? "option" : "key";
    size_t best = SUGGEST_MAX_DISTANCE + 1;

    for (int id = 0; id < OPTION_COUNT; id++)
        if (span_is(name, option_table[id].name))
            return id;
    /* Something this long is no slip of the finger, and may be a value in the wrong place. */
    if (name.len > ECHO_MAX_BYTES)
        return error_refuse(error, "unknown %s; 'hushbox run --help' lists them", kind);
    for (int id = 0; id < OPTION_COUNT; id++) {
        size_t distance = text_distance(name, span_of(option_table[id].name));

        if (distance < best) {
            best = distance;
            nearest = option_table[id].name;
        }
    }
    if (nearest)
        return error_refuse(error, "unknown %s %s%.*s; did you mean %s%s?", kind, dashes, SPAN_ARG(name), dashes,
                            nearest);
    return error_refuse(error, "unknown %s %s%.*s; 'hushbox run --help' lists them", kind, dashes, SPAN_ARG(name));
}
