#include "credential/github/graphql_reply.h"

#include "base/json_scan.h"

/* NULL also where fragments for different types give one key to different fields: the reply does not say which it is.
 */
static const struct github_node *field_of_key(const struct github_node *parent, struct span key)
{
    const struct github_node *found = NULL;

    FOR_EACH_CHILD (field, parent) {
        if (!span_equal(field->name, key))
            continue;
        if (found)
            return NULL;
        found = field;
    }
    return found;
}

static struct span *find_member(struct graphql_object *object, struct span name)
{
    return span_is(name, "id")            ? &object->id
           : span_is(name, "baseRefName") ? &object->base_ref_name
           : span_is(name, "headRefName") ? &object->head_ref_name
           : span_is(name, "prefix")      ? &object->prefix
           : span_is(name, "name")        ? &object->name
                                          : NULL;
}

void graphql_reply_visit(struct span json, const struct github_node *selection,
                         void (*visit)(const struct graphql_object *object))
{
    /* By depth. An array stands for its field too, and its elements have no keys. */
    struct graphql_object open[JSON_SCAN_MAX_DEPTH] = { 0 };
    struct json_scanner scanner = { .rest = json };
    struct json_token token;

    while (json_scan_next(&scanner, &token) > 0) {
        if (token.type == JSON_TOKEN_END && open[token.depth].id.len)
            visit(&open[token.depth]);
        if (token.type == JSON_TOKEN_END || token.type == JSON_TOKEN_OTHER || token.depth == 0)
            continue;

        struct graphql_object *parent = &open[token.depth - 1];
        const struct github_node *field = token.key.len ? field_of_key(parent->field, token.key) : parent->field;
        if (token.depth == 1 && span_equal(token.key, selection->name))
            field = selection;

        struct span *member = field && token.key.len ? find_member(parent, field->text) : NULL;
        if (token.type != JSON_TOKEN_STRING)
            open[token.depth] = (struct graphql_object){ .field = field };
        else if (member)
            *member = token.text;
    }
}
