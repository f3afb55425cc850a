/* What holds for any input to the parsers of credential/github/. The unit tests and the fuzzers share these. */
#pragma once

#include "credential/github/graphql_parser.h"
#include "credential/github/graphql_reply.h"
#include "credential/github/graphql_scope.h"
#include "credential/github/reply_tokens.h"
#include "credential/github/repositories.h"
#include "credential/github/rest_reply.h"
#include "credential/github/routes.h"
#include "credential/github/search.h"
#include "spec/github_name.h"

static inline const struct spec *spec_naming_app(void)
{
    static struct spec spec;

    if (spec.options[OPTION_GITHUB].count == 0)
        strv_add(&spec.options[OPTION_GITHUB], SPAN("acme/app"));
    return &spec;
}

static inline bool are_same_nodes(const struct github_node *a, const struct github_node *b)
{
    for (; a && b; a = a->next, b = b->next)
        if (a->type != b->type || !span_equal(a->name, b->name) || !span_equal(a->text, b->text) ||
            !are_same_nodes(a->arguments, b->arguments) || !are_same_nodes(a->first, b->first))
            return false;
    return a == b;
}

static inline void require_id_to_be_asked(const struct graphql_object *object)
{
    FOR_EACH_CHILD (field, object->field)
        if (span_is(field->text, "id"))
            return;
    abort();
}

/* The server's copy of a query reads as the query does, and is its own copy. A reply may follow the body's line. */
static inline bool graphql_holds(struct span input)
{
    AUTO_GITHUB_TREE struct github_tree tree = { 0 };
    AUTO_GITHUB_TREE struct github_tree second_tree = { 0 };
    AUTO_BUF struct buf plain = { 0 };
    AUTO_BUF struct buf again = { 0 };
    AUTO_BUF struct buf reason = { 0 };
    struct graphql_document first, second;
    struct graphql_request request;
    const struct github_node *body = github_tree_read_json(&tree, span_next(&input, '\n'));

    if (!body || !graphql_request_read(&request, &tree, body, &plain))
        return tree.fault;
    if (!graphql_is_within_scope(spec_naming_app(), &request, &reason) && !span_fits_in_header(buf_span(&reason)))
        return false;
    graphql_reply_visit(input, request.selection, require_id_to_be_asked);
    if (buf_len(&plain) > GRAPHQL_DOCUMENT_MAX_BYTES || tree.node_count > GITHUB_TREE_MAX_NODES / 2)
        return true;
    if (!graphql_parse(&second_tree, github_node_string(github_node_get(body, SPAN("query"))), &first, &again))
        return false;
    buf_clear(&again);
    return graphql_parse(&second_tree, buf_span(&plain), &second, &again) &&
           span_equal(buf_span(&plain), buf_span(&again)) && are_same_nodes(first.operations, second.operations) &&
           are_same_nodes(first.fragments, second.fragments);
}

static inline void count_item(void *count, const struct github_rest_item *item)
{
    *(size_t *)count += 1 + item->node_id.len;
}

/* What is left of JSON is JSON, with nothing more to take. */
static inline bool withholding_holds(struct span input)
{
    AUTO_BUF struct buf once = { 0 };
    AUTO_BUF struct buf twice = { 0 };

    return !github_withhold_in_json(input, "p", &once) ||
           (github_withhold_in_json(buf_span(&once), "p", &twice) && span_equal(buf_span(&once), buf_span(&twice)));
}

/* The input is read as a path, a search, the argument of --github and a reply. */
static inline bool rest_holds(struct span input)
{
    AUTO_URL_PATH struct url_path path = { 0 };
    AUTO_BUF struct buf name = { 0 };
    size_t count = 0;

    if (url_path_parse(input, &path) < 0)
        return true;
    FOR_EACH_PART (method, SPAN("GET POST PUT PATCH DELETE"), ' ') {
        struct github_route route = github_route_find(method, &path);

        if (route.is_listed && (path.ambiguous || !span_equal(span_head(buf_span(&path.strict), route.repository.len),
                                                              span_head(buf_span(&path.loose), route.repository.len))))
            return false;
    }
    if (github_search_is_confined(spec_naming_app(), input) &&
        (!span_contains_nocase(input, "repo:acme/app") || span_contains_nocase(input, "org:")))
        return false;
    if (github_search_url_is_confined(spec_naming_app(), input) && !span_contains(input, SPAN("q=")))
        return false;
    github_rest_reply_visit(input, count_item, &count);
    return count <= input.len && withholding_holds(input) &&
           (!github_name_parse(input, &name) || span_is_word(buf_span(&name), "-_./"));
}
