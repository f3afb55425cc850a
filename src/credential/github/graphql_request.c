#include "credential/github/graphql_request.h"

#include "credential/github/graphql_parser.h"

/* A step is about as much work as passing one node in a list. */
#define STEPS_PER_NODE 10
#define BYTES_PER_STEP 64

static bool spend(struct graphql_request *request, size_t steps)
{
    if ((request->steps += steps) > GRAPHQL_MAX_STEPS)
        github_tree_fail(request->tree, "its fragments or variables are used too many times");
    return !request->tree->fault;
}

static bool spend_on(struct graphql_request *request, const struct github_node *node)
{
    return spend(request, STEPS_PER_NODE + node->text.len / BYTES_PER_STEP);
}

static const struct github_node *look_up(struct graphql_request *request, const struct github_node *object,
                                         struct span name)
{
    FOR_EACH_CHILD (child, object)
        if (!spend(request, 1) || span_equal(child->name, name))
            return request->tree->fault ? NULL : child;
    return NULL;
}

static bool is_same_value(struct graphql_request *request, const struct github_node *a, const struct github_node *b)
{
    if (a == b || !a || !b)
        return a == b;
    if (!spend_on(request, a) || a->type != b->type || !span_equal(a->name, b->name) || !span_equal(a->text, b->text))
        return false;
    for (a = a->first, b = b->first; a && b; a = a->next, b = b->next)
        if (!is_same_value(request, a, b))
            return false;
    return a == b;
}

static struct github_node *merge_field(struct graphql_request *request, struct github_node *into,
                                       const struct github_node *field)
{
    size_t count = 0;

    FOR_EACH_CHILD (merged, into) {
        if (span_equal(merged->name, field->name) && span_equal(merged->text, field->text) &&
            is_same_value(request, merged->arguments, field->arguments))
            return merged;
        if (!spend(request, 1) || ++count == GITHUB_TREE_MAX_MEMBERS)
            return github_tree_fail(request->tree, GITHUB_FAULT_TOO_WIDE);
    }

    struct github_node *merged = github_tree_add(request->tree, into, GRAPHQL_FIELD, field->name, field->text);
    if (merged)
        merged->arguments = field->arguments;
    return merged;
}

/* A fragment that spreads itself ends at the limit of depth. */
static void expand(struct graphql_request *request, struct github_node *into, const struct github_node *from,
                   size_t depth)
{
    if (!from)
        github_tree_fail(request->tree, "it spreads a fragment that it does not define");
    else if (depth > GITHUB_TREE_MAX_DEPTH)
        github_tree_fail(request->tree, GITHUB_FAULT_TOO_DEEP);
    FOR_EACH_CHILD (child, from) {
        if (!spend_on(request, child))
            return;
        if (child->type == GRAPHQL_FIELD)
            expand(request, merge_field(request, into, child), child, depth + 1);
        else if (child->type == GRAPHQL_SPREAD)
            expand(request, into, look_up(request, request->fragments, child->text), depth + 1);
        else
            expand(request, into, child, depth + 1);
    }
}

/* Another member could make the server run a stored query in place of the one that was judged. */
static bool is_envelope(const struct github_node *body)
{
    FOR_EACH_CHILD (member, body) {
        enum github_node_type type = span_is(member->name, "variables") ? GITHUB_OBJECT : GITHUB_STRING;

        if (github_node_is_given(member) &&
            (member->type != type || !span_among(member->name, "query variables operationName")))
            return false;
    }
    return true;
}

static const struct github_node *choose_operation(const struct github_node *operations, struct span name)
{
    if (name.len)
        return github_node_get(operations, name);
    return operations->first == operations->last ? operations->first : NULL;
}

bool graphql_request_read(struct graphql_request *out, struct github_tree *tree, const struct github_node *body,
                          struct buf *plain)
{
    struct graphql_document document;

    if (!is_envelope(body))
        github_tree_fail(tree, "its body has more than a query, an object of variables and an operationName");
    if (tree->fault || !graphql_parse(tree, github_node_string(github_node_get(body, SPAN("query"))), &document, plain))
        return false;

    const struct github_node *operation =
        choose_operation(document.operations, github_node_string(github_node_get(body, SPAN("operationName"))));
    if (!operation || span_is(operation->text, "subscription")) {
        github_tree_fail(tree, "it does not say which query or mutation to run");
        return false;
    }
    *out = (struct graphql_request){ .tree = tree,
                                     .is_mutation = span_is(operation->text, "mutation"),
                                     .selection = github_tree_add(tree, NULL, GRAPHQL_FIELD, SPAN("data"), SPAN("")),
                                     .variables = github_node_get(body, SPAN("variables")),
                                     .defaults = operation->arguments,
                                     .fragments = document.fragments };
    expand(out, out->selection, operation, 0);
    return !tree->fault;
}

const struct github_node *graphql_resolve(struct graphql_request *request, const struct github_node *value)
{
    if (value && value->type == GRAPHQL_VARIABLE) {
        const struct github_node *given = look_up(request, request->variables, value->text);

        /* Servers have differed on whether a null that is given overrides the default. A null reaches nothing. */
        value = github_node_is_given(given) ? given : look_up(request, request->defaults, value->text);
    }
    return value && github_node_is_given(value) && spend_on(request, value) ? value : NULL;
}

const struct github_node *graphql_get(struct graphql_request *request, const struct github_node *object,
                                      const char *name)
{
    return graphql_resolve(request, look_up(request, object, span_of(name)));
}
