/* A request to GraphQL as the server will run it: one operation, with its fragments spread and its variables known. */
#pragma once

#include "credential/github/tree.h"

/* Spreading fragments and reusing variables multiply the work that a small request asks for. */
#define GRAPHQL_MAX_STEPS 2000000

struct graphql_request {
    struct github_tree *tree;
    bool is_mutation;
    /* Has only fields below it. Fields with the same key, name and arguments are one, as they are in the reply. */
    struct github_node *selection;
    const struct github_node *variables, *defaults, *fragments;
    size_t steps;
};

/* `body` is the request's JSON. `plain` gets the copy of graphql_lexer.h. False after a fault of the tree's. */
bool graphql_request_read(struct graphql_request *out, struct github_tree *tree, const struct github_node *body,
                          struct buf *plain);

/*
 * What a value stands for, or NULL if that is null or nothing. Past GRAPHQL_MAX_STEPS the result is NULL and the tree
 * has a fault, so look for one after judging.
 */
const struct github_node *graphql_resolve(struct graphql_request *request, const struct github_node *value);
/* The same for a member of `object`, which may be NULL. */
const struct github_node *graphql_get(struct graphql_request *request, const struct github_node *object,
                                      const char *name);

/* Sets `item` to each element of a list, unresolved, or else once to `value`: GraphQL takes that for a list of one. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define GRAPHQL_FOR_EACH_ITEM(item, value) \
    for (const struct github_node *item = (value) && (value)->type == GITHUB_LIST ? (value)->first : (value); item; \
         (item) = (item) == (value) ? NULL : (item)->next)
/* NOLINTEND(bugprone-macro-parentheses) */
