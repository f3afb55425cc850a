/*
 * Env files as a guest gets them, both as variables and as text.
 *
 * The entry of a secret has that secret's placeholder. Any other credential is "withheld": it has a placeholder that
 * is bound to nothing. References are expanded from these masked values, so none brings a real value back.
 */
#pragma once

#include "spec/spec.h"

#define ENV_MAX_WITHHELD 1024

struct env_mask {
    /* The caller sets this group of fields. */
    const struct spec *spec;    /* the sandbox's, with its placeholders, and its values if those are known */
    const struct spec *grant;   /* or NULL; its secrets are kept out whether or not they are lent */
    const struct strv *retired; /* names that secrets once came from */
    const struct strv *flags;   /* NAME=VALUE that -e sets, which win over the entries */
    const struct strv *passed;  /* names that get their real value */
    bool is_request;            /* whoever chose the secrets must learn nothing of the files from a refusal */

    /* Set by env_mask_make(). */
    struct strv variables; /* NAME=VALUE, in which {{NAME}} is yet to be expanded */
    struct strv withheld;  /* the names of the variables that have a withheld credential */
    struct strv texts;     /* each file's masked text */
    bool hides_credentials;
};

/* `texts` have no errors of syntax. Refuses an entry that holds a brokered value. */
int env_mask_make(struct env_mask *mask, const struct strv *texts, struct error *error);
void env_mask_free(struct env_mask *mask);
