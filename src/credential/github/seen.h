/*
 * What GitHub's replies have said, for the requests that name a thing only by its id. There is one table in a gateway.
 * Each fact allows something, so one that is dropped for want of room can only lead to a refusal.
 */
#pragma once

#include "spec/spec.h"

#define GITHUB_SEEN_MAX_FACTS 32768
#define GITHUB_SEEN_MAX_BYTES 1024 /* of a subject and its value together */
/* GitHub gives a pull request another base when the old one is merged and deleted. */
#define GITHUB_SEEN_BASE_MS 120000

enum github_fact {
    GITHUB_NODE_IS_INSIDE,   /* a node's id, of something in a named repository; no value */
    GITHUB_NUMBER_IS_INSIDE, /* the number in /repositories/NUMBER; no value */
    GITHUB_BASE_OF_PULL,     /* by its node's id or its path */
    GITHUB_HEAD_OF_PULL,
    GITHUB_NAME_OF_REF,   /* by its node's id; the full name */
    GITHUB_TAG_OF_RELEASE /* by its path */
};

void github_seen_add(enum github_fact fact, struct span subject, struct span value);
/* NULL if it is not known. Valid until the table next changes. */
const char *github_seen_get(enum github_fact fact, struct span subject);
/*
 * Empties the table if a repository is no longer named, and returns a number that changes then. What a reply says is
 * inside counts only if the number is still what it was for the request.
 */
unsigned github_seen_follow(const struct spec *spec);
