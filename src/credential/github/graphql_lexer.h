/* The tokens of a GraphQL document. */
#pragma once

#include "base/buf.h"

#define GRAPHQL_NAME_MAX_BYTES 128

enum graphql_token {
    GRAPHQL_TOKEN_END,
    GRAPHQL_TOKEN_FAULT, /* which sticks */
    GRAPHQL_TOKEN_SIGN,
    GRAPHQL_TOKEN_NAME,
    GRAPHQL_TOKEN_NUMBER,
    GRAPHQL_TOKEN_STRING,
};

/* Set `rest`, which must be UTF-8, and `plain`. Zero the others, and free `decoded` at the end. */
struct graphql_lexer {
    struct span rest;
    /*
     * Gets the document without comments and block strings. Lexers disagree on where those end, so only this copy is
     * sure to mean the same to a server. Every other token stays as it was written.
     */
    struct buf *plain;

    enum graphql_token token;
    struct span text; /* a string's is decoded, and lasts until the next token */
    struct buf decoded;
};

void graphql_lexer_next(struct graphql_lexer *lexer);
