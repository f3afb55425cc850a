/*
 * Picks out of a GraphQL reply what seen.h keeps. The guest chooses the reply's keys and can have its own text echoed
 * under any of them, so a member counts only by the field that the request shows it to be.
 */
#pragma once

#include "credential/github/tree.h"

/* Fields of one object, as they are written. Those that were not asked for are empty. */
struct graphql_object {
    const struct github_node *field; /* whose value it is */
    struct span id, base_ref_name, head_ref_name, prefix, name;
};

/* Visits each object that has an id. `selection` is the request's. */
void graphql_reply_visit(struct span json, const struct github_node *selection,
                         void (*visit)(const struct graphql_object *object));
