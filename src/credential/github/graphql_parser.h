/* Parses a GraphQL document of operations and fragments. Types and directives are checked for their syntax, and
 * dropped. */
#pragma once

#include "credential/github/tree.h"

#define GRAPHQL_DOCUMENT_MAX_BYTES MIB

/* Each is an object with the definitions under their names. */
struct graphql_document {
    struct github_node *operations, *fragments;
};

/* `text` must be UTF-8. `plain` gets the copy of graphql_lexer.h. False after a fault of the tree's. */
bool graphql_parse(struct github_tree *tree, struct span text, struct graphql_document *out, struct buf *plain);
