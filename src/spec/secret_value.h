/*
 * What a secret has once its source is read. The value is always all that the source gave. A kind that is
 * HELD_IN_PARTS splits it into parts, which are secret, and facts, which are not: a login file into its tokens, or a
 * URL into its password and its user. The three are replaced together.
 */
#pragma once

#include "spec/spec.h"

#define SECRET_MAX_PARTS 128
/* The fact that stands for a secret in a variable, if that is not just the placeholder. */
#define SECRET_FACT_SHOWN "shown"
/* Before the name of a further variable that a secret sets in the guest, in the fact that has its text. */
#define SECRET_FACT_VARIABLE "$"

/* The name of a part that is a short value with the public text around it. Only a whole copy of one counts. */
#define SECRET_PART_IN_CONTEXT "in-context"

/* Copies all three. Returns as secret_new() does, or -E2BIG past SECRET_MAX_PARTS. */
int secret_add_part(struct spec_secret *secret, const char *name, struct span value, struct span placeholder);
/* NULL if there is none of that name. */
const struct secret_part *secret_find_part(const struct spec_secret *secret, const char *name);
/* What {{NAME}} and an env file's entry become. NULL while the secret has no placeholder. */
const char *secret_shown(const struct spec_secret *secret);

/*
 * A target that names no port has 443, unless the value shows the secret to be for another protocol. Its kind then
 * leaves the port as a fact, and each process that gets the facts settles its policy by them.
 */
#define SECRET_FACT_DEFAULT_PORT "default-port"
bool secret_target_lacks_port(const struct rule *target);
/* Sets the fact, if a target needs it. */
void secret_set_default_port(const struct spec *spec, struct spec_secret *secret, uint16_t port);
/* A secret that has no value yet takes the port of its namesake in `known`, which may be NULL. */
int spec_settle_ports(struct spec *spec, const struct spec *known, struct error *error);
/* Adds a fact of SECRET_FACT_VARIABLE. An env file's entry of that name then has the same text. */
int secret_set_variable(struct spec_secret *secret, struct span name, struct span text);
/* The text that some secret has set so, or NULL. */
const char *secret_find_variable(const struct spec *spec, struct span name);

/* Wipes the value and the parts. The facts stay. */
void secret_forget_value(struct spec_secret *secret);
/* Frees what `to` has, and moves the kind, the value, the parts and the facts there. */
void secret_move_value(struct spec_secret *to, struct spec_secret *from);
/* Frees a secret's value, parts and facts, and nothing else of it. */
void secret_free_value(struct spec_secret *secret);

/*
 * Steps through what must be searched for in replies, files and variables: the value, or else the parts that are long
 * enough to be told from other text. `*index` starts at 0. `out` borrows from the secret, and a value has no `name`.
 */
bool secret_next_sought(const struct spec_secret *secret, size_t *index, struct secret_part *out);
#define FOR_EACH_SOUGHT(part, secret) \
    for (size_t part##_index = 0, part##_once = 1; part##_once; part##_once = 0) \
        for (struct secret_part part; secret_next_sought(secret, &part##_index, &(part));)
/* Whether `value` is one of those. `secret` may be NULL. */
bool secret_has_sought(const struct spec_secret *secret, struct span value);

/* For messages on private descriptors. Without `with_value`, only the kind and the facts cross. */
void secret_value_put(struct buf *out, const struct spec_secret *secret, bool with_value);
void secret_value_get(struct reader *reader, struct spec_secret *secret);
