/* The ids and the tables that are made from the rows of option_list.h. */
#pragma once

#include "base/error.h"
#include "base/span.h"
#include "hushbox.h"
#include "policy/policy.h"

enum option_id {
#define OPTION(id, ...) OPTION_##id,
#include "spec/option_list.h"
#undef OPTION
    OPTION_COUNT
};

enum option_field {
    FIELD_TEXT,
    FIELD_LIMIT,
    FIELD_RULES,
    FIELD_RANGES,
    FIELD_CREDENTIAL,
    FIELD_CREDENTIAL_DETAIL,
    FIELD_MEMBER,
};

enum option_config {
    OPTION_IN_ANY_CONFIG,
    OPTION_IN_TRUSTED_CONFIG,
    OPTION_IN_FLAG_ONLY,
};

/* What a request under a grant may do with an option. The caps are checked in this order. */
enum option_tenant {
    TENANT_FORBIDDEN,      /* only the operator sets it */
    TENANT_FREE,           /* any value */
    TENANT_CAP_SECRETS,    /* an operator's secret goes only to the operator's targets and places */
    TENANT_CAP_LIMIT,      /* at most the grant's limit, or else the default */
    TENANT_CAP_STRICTNESS, /* no laxer than the grant */
    TENANT_CAP_SAME,       /* the grant's value, if the grant has one */
    TENANT_CAP_IMAGES,     /* the grant's image, or one that matches --allow-image */
    TENANT_CAP_PUSHES,     /* in place of the grant's patterns, and each within one of those */
    TENANT_CAP_RULES,      /* each rule lies within one of the grant's */
    TENANT_COUNT
};

/* The columns of a row that the public struct hushbox_option does not have. */
struct option_traits {
    enum option_field field;
    size_t offset;          /* FIELD_LIMIT: in struct spec_limits; FIELD_MEMBER: in struct spec */
    uint64_t default_limit; /* FIELD_LIMIT */
    enum rule_role role;    /* FIELD_RULES */

    enum option_config config;
    bool is_stored, is_forwarded, is_inherited;
    enum option_tenant tenant;
    const char *backend; /* NULL for any */
};

extern const struct hushbox_option option_table[OPTION_COUNT];
extern const struct option_traits option_traits[OPTION_COUNT];

/* Returns the option's id. The error for an unknown name shows the name after `dashes`, and suggests the nearest. */
int option_find(struct span name, const char *dashes, struct error *error);

/* Checks for --backend and parse_by_backend. backend/backend.c defines them, so that spec/ knows no backend. */
int backend_check_name(struct span name, struct error *error);
int backend_check_option(enum option_id id, struct span value, struct error *error);

/* Whether the config file that --learn writes has the option. */
static inline bool option_is_learned(enum option_id id)
{
    return option_traits[id].field == FIELD_RULES || option_traits[id].field == FIELD_RANGES;
}

/* Whether each item of the option starts with a secret's name, and describes that secret. */
static inline bool option_describes_secret(enum option_id id)
{
    return option_traits[id].field == FIELD_CREDENTIAL || option_traits[id].field == FIELD_CREDENTIAL_DETAIL;
}

/* The NAME of an item that is NAME, NAME@TARGET or NAME=TEXT. */
static inline struct span option_item_name(const char *item)
{
    return span_until(span_of(item), "@=");
}
