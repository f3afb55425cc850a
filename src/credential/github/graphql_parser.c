#include "credential/github/graphql_parser.h"

#include "credential/github/graphql_lexer.h"

#define NOTHING SPAN("")

/* After a fault no token matches and no node is made, so every loop and every descent ends. */
struct graphql_parser {
    struct graphql_lexer lexer;
    struct github_tree *tree;
    size_t depth;
};

static void fail(struct graphql_parser *parser)
{
    github_tree_fail(parser->tree, "its query is not well-formed GraphQL");
}

static bool is_at(const struct graphql_parser *parser, enum graphql_token token, const char *text)
{
    return !parser->tree->fault && parser->lexer.token == token && (!text || span_is(parser->lexer.text, text));
}

static bool eat(struct graphql_parser *parser, enum graphql_token token, const char *text)
{
    if (!is_at(parser, token, text))
        return false;
    graphql_lexer_next(&parser->lexer);
    return true;
}

static bool eat_sign(struct graphql_parser *parser, const char *sign)
{
    return eat(parser, GRAPHQL_TOKEN_SIGN, sign);
}

static void expect_sign(struct graphql_parser *parser, const char *sign)
{
    if (!eat_sign(parser, sign))
        fail(parser);
}

/* For the condition of a loop over what is in brackets. */
static bool goes_on(struct graphql_parser *parser, const char *closer)
{
    return !eat_sign(parser, closer) && !parser->tree->fault;
}

static struct span expect_name(struct graphql_parser *parser)
{
    struct span name = parser->lexer.text;

    if (eat(parser, GRAPHQL_TOKEN_NAME, NULL))
        return name;
    fail(parser);
    return NOTHING;
}

/* The caller takes the depth back, whatever the result. */
static bool descend(struct graphql_parser *parser)
{
    if (++parser->depth > GITHUB_TREE_MAX_DEPTH)
        github_tree_fail(parser->tree, GITHUB_FAULT_TOO_DEEP);
    return !parser->tree->fault;
}

static struct github_node *add_named(struct graphql_parser *parser, struct github_node *parent,
                                     enum github_node_type type, struct span name, struct span text)
{
    return github_tree_has_room(parser->tree, parent, name) ? github_tree_add(parser->tree, parent, type, name, text)
                                                            : NULL;
}

static void parse_member(struct graphql_parser *parser, struct github_node *object, bool is_constant);

static void parse_value(struct graphql_parser *parser, struct github_node *parent, struct span name, bool is_constant)
{
    struct github_tree *tree = parser->tree;
    struct github_node *node;

    if (!is_constant && eat_sign(parser, "$")) {
        github_tree_add(tree, parent, GRAPHQL_VARIABLE, name, expect_name(parser));
    } else if (eat_sign(parser, "[")) {
        node = github_tree_add(tree, parent, GITHUB_LIST, name, NOTHING);
        for (descend(parser); goes_on(parser, "]");)
            parse_value(parser, node, NOTHING, is_constant);
        parser->depth--;
    } else if (eat_sign(parser, "{")) {
        node = github_tree_add(tree, parent, GITHUB_OBJECT, name, NOTHING);
        for (descend(parser); goes_on(parser, "}");)
            parse_member(parser, node, is_constant);
        parser->depth--;
    } else if (is_at(parser, GRAPHQL_TOKEN_STRING, NULL) || is_at(parser, GRAPHQL_TOKEN_NUMBER, NULL) ||
               is_at(parser, GRAPHQL_TOKEN_NAME, NULL)) {
        github_tree_add(tree, parent, parser->lexer.token == GRAPHQL_TOKEN_STRING ? GITHUB_STRING : GITHUB_WORD, name,
                        parser->lexer.text);
        graphql_lexer_next(&parser->lexer);
    } else {
        fail(parser);
    }
}

static void parse_member(struct graphql_parser *parser, struct github_node *object, bool is_constant)
{
    struct span name = expect_name(parser);

    expect_sign(parser, ":");
    if (github_tree_has_room(parser->tree, object, name))
        parse_value(parser, object, name, is_constant);
}

static struct github_node *parse_arguments(struct graphql_parser *parser, bool is_constant)
{
    if (!eat_sign(parser, "("))
        return NULL;

    struct github_node *arguments = github_tree_add(parser->tree, NULL, GITHUB_OBJECT, NOTHING, NOTHING);
    do
        parse_member(parser, arguments, is_constant);
    while (goes_on(parser, ")"));
    return arguments;
}

/* What @skip or @include may leave out is judged all the same. */
static void skip_directives(struct graphql_parser *parser, bool is_constant)
{
    while (eat_sign(parser, "@")) {
        expect_name(parser);
        parse_arguments(parser, is_constant);
    }
}

static void skip_type(struct graphql_parser *parser)
{
    size_t lists = 0;

    while (eat_sign(parser, "["))
        lists++;
    expect_name(parser);
    for (eat_sign(parser, "!"); lists; lists--) {
        expect_sign(parser, "]");
        eat_sign(parser, "!");
    }
}

static void parse_selections(struct graphql_parser *parser, struct github_node *parent);

static void parse_field(struct graphql_parser *parser, struct github_node *parent)
{
    struct span key = expect_name(parser), name = eat_sign(parser, ":") ? expect_name(parser) : key;
    struct github_node *field = github_tree_add(parser->tree, parent, GRAPHQL_FIELD, key, name);

    if (!field)
        return;
    field->arguments = parse_arguments(parser, false);
    skip_directives(parser, false);
    if (is_at(parser, GRAPHQL_TOKEN_SIGN, "{"))
        parse_selections(parser, field);
}

/* After the three dots. */
static void parse_spread(struct graphql_parser *parser, struct github_node *parent)
{
    if (eat(parser, GRAPHQL_TOKEN_NAME, "on")) {
        expect_name(parser);
    } else if (is_at(parser, GRAPHQL_TOKEN_NAME, NULL)) {
        github_tree_add(parser->tree, parent, GRAPHQL_SPREAD, NOTHING, expect_name(parser));
        skip_directives(parser, false);
        return;
    }
    skip_directives(parser, false);
    parse_selections(parser, github_tree_add(parser->tree, parent, GRAPHQL_FRAGMENT, NOTHING, NOTHING));
}

static void parse_selections(struct graphql_parser *parser, struct github_node *parent)
{
    expect_sign(parser, "{");
    for (bool more = descend(parser); more; more = goes_on(parser, "}")) {
        if (eat_sign(parser, "..."))
            parse_spread(parser, parent);
        else
            parse_field(parser, parent);
    }
    parser->depth--;
}

/* A variable without a default has null for one. */
static void parse_variable(struct graphql_parser *parser, struct github_node *defaults)
{
    expect_sign(parser, "$");

    struct span name = expect_name(parser);
    expect_sign(parser, ":");
    skip_type(parser);
    if (!eat_sign(parser, "="))
        add_named(parser, defaults, GITHUB_WORD, name, SPAN("null"));
    else if (github_tree_has_room(parser->tree, defaults, name))
        parse_value(parser, defaults, name, true);
    skip_directives(parser, true);
}

static void parse_operation(struct graphql_parser *parser, struct github_node *operations)
{
    struct span kind = is_at(parser, GRAPHQL_TOKEN_SIGN, "{") ? SPAN("query") : expect_name(parser);
    struct span name = is_at(parser, GRAPHQL_TOKEN_NAME, NULL) ? expect_name(parser) : NOTHING;

    if (!span_among(kind, "query mutation subscription"))
        fail(parser);

    struct github_node *operation = add_named(parser, operations, GRAPHQL_OPERATION, name, kind);
    if (operation && eat_sign(parser, "(")) {
        operation->arguments = github_tree_add(parser->tree, NULL, GITHUB_OBJECT, NOTHING, NOTHING);
        do
            parse_variable(parser, operation->arguments);
        while (goes_on(parser, ")"));
    }
    skip_directives(parser, false);
    parse_selections(parser, operation);
}

static void parse_fragment(struct graphql_parser *parser, struct github_node *fragments)
{
    struct span name = expect_name(parser);

    if (span_is(name, "on") || !eat(parser, GRAPHQL_TOKEN_NAME, "on"))
        fail(parser);
    expect_name(parser);
    skip_directives(parser, false);
    parse_selections(parser, add_named(parser, fragments, GRAPHQL_FRAGMENT, name, NOTHING));
}

bool graphql_parse(struct github_tree *tree, struct span text, struct graphql_document *out, struct buf *plain)
{
    struct graphql_parser parser = { .lexer = { .rest = text, .plain = plain }, .tree = tree };

    if (text.len > GRAPHQL_DOCUMENT_MAX_BYTES) {
        github_tree_fail(tree, "its query is longer than 1 MiB; put long texts in variables");
        return false;
    }
    out->operations = github_tree_add(tree, NULL, GITHUB_OBJECT, NOTHING, NOTHING);
    out->fragments = github_tree_add(tree, NULL, GITHUB_OBJECT, NOTHING, NOTHING);
    graphql_lexer_next(&parser.lexer);
    do {
        if (eat(&parser, GRAPHQL_TOKEN_NAME, "fragment"))
            parse_fragment(&parser, out->fragments);
        else
            parse_operation(&parser, out->operations);
    } while (!tree->fault && parser.lexer.token != GRAPHQL_TOKEN_END);
    if (plain->failed)
        github_tree_fail(tree, GITHUB_FAULT_NO_MEMORY);
    buf_free(&parser.lexer.decoded);
    return !tree->fault;
}
