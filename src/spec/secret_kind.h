/*
 * The kinds of credential, as far as a spec must know them: which option declares each, and who holds its value.
 *
 * SECRET_KINDS is the one list, which every table of kinds expands. The rest of a kind NAME is in credential/, which
 * defines NAME_kind (credential/kind.h) and any hooks for the gateway (credential/hook.h).
 */
#pragma once

#include "spec/options.h"

/*
 * A row is a name and the fields of its struct secret_traits. Of the rows that share an option, the first is what the
 * option declares, and a later one takes the secret over if it recognises the value.
 */
#define SECRET_KINDS(ROW) \
    ROW(brokered, .option = OPTION_SECRET, .holder = HELD_BY_GATEWAY, .has_places = true) \
    ROW(aws, .option = OPTION_SECRET, .holder = HELD_IN_PARTS) \
    ROW(postgres, .option = OPTION_SECRET, .holder = HELD_IN_PARTS) \
    ROW(login, .option = OPTION_LOGIN, .holder = HELD_IN_PARTS) \
    ROW(github, .option = OPTION_GITHUB, .holder = HELD_BY_GATEWAY) \
    ROW(ssh_login, .option = OPTION_SSH_AGENT, .holder = HELD_IN_PARTS) \
    ROW(commit_signing, .option = OPTION_SIGN_COMMITS, .holder = HELD_IN_PARTS) \
    ROW(mounted, .option = OPTION_MOUNT_SECRET, .holder = HELD_BY_GUEST)

#define SECRET_KIND_ID(name, ...) SECRET_KIND_##name,
enum secret_kind {
    SECRET_KINDS(SECRET_KIND_ID) SECRET_KIND_COUNT
};

enum secret_holder {
    HELD_BY_GUEST,
    HELD_BY_GATEWAY, /* which swaps the value in for its placeholder, and searches for it */
    HELD_IN_PARTS,   /* by the gateway too, but only the value's parts are secret: see secret_value.h */
};

struct secret_traits {
    enum option_id option;
    enum secret_holder holder;
    bool has_places; /* --secret-in applies */
};

extern const struct secret_traits secret_traits[SECRET_KIND_COUNT];

/* The traits of the kind that an option declares, or NULL if the option declares no secret. */
const struct secret_traits *secret_kind_of_option(enum option_id id);
/* The option that declares a kind, without its dashes. */
const char *secret_kind_option_name(enum secret_kind kind);

#define ENV_NAME_MAX_BYTES 255

struct secret_name {
    char text[ENV_NAME_MAX_BYTES + 1];
};

struct spec;
struct spec_secret;

/* credential/kind.c defines these two, so that spec/ knows no kind's syntax. */

/* The name of the secret that an item of a CREDENTIAL or CREDENTIAL_DETAIL option is about. */
struct secret_name secret_name_of_item(enum option_id id, const char *item);
/* Gives a secret what one item of its option says: its targets, and perhaps its source. */
int secret_declare(struct spec *spec, struct spec_secret *secret, struct span item, struct error *error);
