/*
 * The gateway's memory of credentials that are no placeholders and yet not foreign. It holds keyed digests, in tables
 * of a fixed size where the least lately used makes room. What is forgotten is refused, never passed.
 */
#pragma once

#include "credential/hook.h"

#define LIMIT_GIVEN_WORDS 131072
#define LIMIT_REPLIED_VALUES 8192

/* Takes the keeper's message, of credential/foreign/given.h. */
void foreign_take_given(struct span message);
/* Whether `text` is a value, or a word of one, from -e, an env file or --mount-secret. */
bool foreign_was_given(struct span text);

/* Whether the query is for the host and port of one of the secret's targets, whatever its method and path. */
bool foreign_is_at_target(const struct spec *spec, const struct spec_secret *secret, const struct query *query);

enum foreign_memory {
    MEMORY_OF_VALUE,  /* in a target's reply */
    MEMORY_OF_HEADER, /* the name of one that has carried a secret */
    MEMORY_OF_COOKIE, /* likewise */
};

/* What is remembered holds for all targets of each secret that has one where the query goes. */
void foreign_remember(const struct spec *spec, const struct query *query, enum foreign_memory what, struct span text);
bool foreign_recalls(const struct spec *spec, const struct query *query, enum foreign_memory what, struct span text);

/* Whether `text` was given, or was in a reply of the target that the request is for. */
bool foreign_is_known(const struct hook_call *call, struct span text);
