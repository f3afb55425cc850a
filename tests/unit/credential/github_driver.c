/* For github_graphql.js: reads a request's body from each line, and writes a line of JSON on what became of it. */
#include "base/text.h"
#include "credential/github/seen.h"
#include "github_properties.h"

#include <stdio.h>

/* A node is [type, name, text, arguments, children]. */
static void add_node(struct buf *out, const struct github_node *node)
{
    static const char *const types[] = { "string", "word",   "list",     "object",   "variable",
                                         "field",  "spread", "fragment", "operation" };

    if (!node) {
        buf_add_string(out, "null");
        return;
    }
    buf_printf(out, "[\"%s\",\"%.*s\",", types[node->type], SPAN_ARG(node->name));
    text_add_quoted(out, node->text);
    buf_add_char(out, ',');
    add_node(out, node->arguments);
    buf_add_string(out, ",[");
    FOR_EACH_CHILD (child, node) {
        add_node(out, child);
        buf_add_string(out, child->next ? "," : "");
    }
    buf_add_string(out, "]]");
}

static void add_parsed(struct buf *out, struct span query)
{
    AUTO_GITHUB_TREE struct github_tree tree = { 0 };
    AUTO_BUF struct buf plain = { 0 };
    struct graphql_document document;

    if (!graphql_parse(&tree, query, &document, &plain)) {
        buf_printf(out, "\"fault\":\"%s\"", tree.fault);
        return;
    }
    buf_add_string(out, "\"plain\":");
    text_add_quoted(out, buf_span(&plain));
    buf_add_string(out, ",\"operations\":");
    add_node(out, document.operations);
    buf_add_string(out, ",\"fragments\":");
    add_node(out, document.fragments);
}

/* `inside` is said of the last field that has a selection, along the last child of each. */
static void add_judged(struct buf *out, struct github_tree *tree, const struct github_node *body)
{
    AUTO_BUF struct buf unused = { 0 };
    struct graphql_request request;

    if (!graphql_request_read(&request, tree, body, &unused) ||
        !graphql_is_within_scope(spec_naming_app(), &request, &unused))
        return;

    const struct github_node *field = request.selection;
    while (field->last->first)
        field = field->last;
    buf_printf(out, ",\"allowed\":true,\"inside\":%s", field->is_inside ? "true" : "false");
}

int main(void)
{
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    github_seen_add(GITHUB_NODE_IS_INSIDE, SPAN("seen"), SPAN(""));
    while (getline(&line, &size, stdin) > 0) {
        AUTO_GITHUB_TREE struct github_tree tree = { 0 };
        AUTO_BUF struct buf out = { 0 };
        const struct github_node *body = github_tree_read_json(&tree, span_of(line));

        if (!body || !graphql_holds(span_of(line)))
            return 1;
        add_parsed(&out, github_node_string(github_node_get(body, SPAN("query"))));
        add_judged(&out, &tree, body);
        printf("{%s}\n", buf_string(&out));
    }
    return 0;
}
