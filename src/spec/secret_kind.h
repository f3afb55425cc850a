/*
 * The kinds of credential, as far as a spec must know them: which option declares each, and who holds its value.
 *
 * SECRET_KINDS is the one list, which every table of kinds expands. The rest of a kind NAME is in credential/NAME/: it
 * defines NAME_kind (credential/kind.h) and, if the gateway holds its value, NAME_hooks (credential/hook.h).
 */
#pragma once

#include "spec/options.h"

/*
 * A row is a name and the fields of its struct secret_traits. A spec's secrets, and so a request's hooks, are in this
 * order: a kind that signs requests comes after those that change them.
 */
#define SECRET_KINDS(HELD_BY_GATEWAY, HELD_BY_GUEST) \
    HELD_BY_GATEWAY(brokered, .option = OPTION_SECRET, .has_places = true) \
    HELD_BY_GUEST(mounted, .option = OPTION_MOUNT_SECRET)

#define SECRET_KIND_ID(name, ...) SECRET_KIND_##name,
enum secret_kind {
    SECRET_KINDS(SECRET_KIND_ID, SECRET_KIND_ID) SECRET_KIND_COUNT
};

struct secret_traits {
    bool stays_outside;    /* the gateway gets the value, for its targets, and the guest only a placeholder */
    enum option_id option; /* NAME@TARGET if the value stays outside, otherwise NAME */
    bool has_places;       /* --secret-in applies */
};

extern const struct secret_traits secret_traits[SECRET_KIND_COUNT];

/* The traits of the kind that an option declares, or NULL if the option declares no secret. */
const struct secret_traits *secret_kind_of_option(enum option_id id);
/* Whether an option declares a secret as NAME@TARGET. */
bool secret_kind_has_targets(enum option_id id);
/* The option that declares a kind, without its dashes. */
const char *secret_kind_option_name(enum secret_kind kind);
