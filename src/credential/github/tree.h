/* What a request to GitHub says, as a tree: the values of its JSON, and the parts of its GraphQL. */
#pragma once

#include "base/buf.h"

#define GITHUB_TREE_MAX_NODES 100000
#define GITHUB_TREE_MAX_DEPTH 64
#define GITHUB_TREE_MAX_MEMBERS 500 /* of an object, or of any other list whose items have names */

enum github_node_type {
    GITHUB_STRING, /* `text` is decoded */
    GITHUB_WORD,   /* `text` is a number, true, false, null or the name of an enum's value */
    GITHUB_LIST,
    GITHUB_OBJECT,

    GRAPHQL_VARIABLE,  /* `text` is its name */
    GRAPHQL_FIELD,     /* `name` is its key in the reply, and `text` the field that is meant */
    GRAPHQL_SPREAD,    /* `text` is the fragment's name */
    GRAPHQL_FRAGMENT,  /* an inline one has no name */
    GRAPHQL_OPERATION, /* `text` is query, mutation or subscription. `arguments` has the variables' defaults */
};

struct github_node {
    enum github_node_type type;
    struct span name; /* under which its parent has it */
    struct span text;
    struct github_node *arguments; /* an object, or NULL */
    struct github_node *first, *last, *next;
    bool is_inside; /* a field that graphql_scope.h has found to be of a named repository */

    struct github_node *made_before;
    char bytes[];
};

/* Owns its nodes. A zeroed one is empty. */
struct github_tree {
    struct github_node *latest;
    size_t node_count;
    const char *fault; /* the first, as a constant that completes "it cannot be judged, as ..." */
};

#define GITHUB_FAULT_TOO_DEEP "it is nested more than 64 deep"
#define GITHUB_FAULT_TOO_WIDE "it has more than 500 names in one place"
#define GITHUB_FAULT_NO_MEMORY "the gateway has no memory for it"

#define AUTO_GITHUB_TREE AUTO(github_tree_free)
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_EACH_CHILD(child, node) \
    for (struct github_node *child = (node) ? (node)->first : NULL; child; (child) = (child)->next)
/* NOLINTEND(bugprone-macro-parentheses) */

void github_tree_free(struct github_tree *tree);
/* Returns NULL, for the caller to return. */
struct github_node *github_tree_fail(struct github_tree *tree, const char *fault);
/* Copies `name` and `text`. The node becomes the last child of `parent`, unless that is NULL. NULL after any fault. */
struct github_node *github_tree_add(struct github_tree *tree, struct github_node *parent, enum github_node_type type,
                                    struct span name, struct span text);
/* Whether `parent` may get a child of that name. Parsers differ on which of two counts, so a second is a fault. */
bool github_tree_has_room(struct github_tree *tree, const struct github_node *parent, struct span name);
/* Reads a JSON object. NULL after a fault. */
struct github_node *github_tree_read_json(struct github_tree *tree, struct span json);

/* These three take NULL for a node that is not there. */
struct github_node *github_node_get(const struct github_node *parent, struct span name);
/* Empty unless the node is a string. */
struct span github_node_string(const struct github_node *node);
/* False for null too. */
bool github_node_is_given(const struct github_node *node);
