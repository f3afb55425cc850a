#include "credential/github/tree.h"

#include "base/json_scan.h"
#include "base/text.h"

void github_tree_free(struct github_tree *tree)
{
    while (tree->latest) {
        struct github_node *node = tree->latest;

        tree->latest = node->made_before;
        free(node);
    }
    *tree = (struct github_tree){ 0 };
}

struct github_node *github_tree_fail(struct github_tree *tree, const char *fault)
{
    if (!tree->fault)
        tree->fault = fault;
    return NULL;
}

static struct span copy_to(char *room, struct span text)
{
    return span_make(text.len ? memcpy(room, text.data, text.len) : room, text.len);
}

struct github_node *github_tree_add(struct github_tree *tree, struct github_node *parent, enum github_node_type type,
                                    struct span name, struct span text)
{
    if (tree->fault || tree->node_count == GITHUB_TREE_MAX_NODES)
        return github_tree_fail(tree, "it has more than 100,000 parts");

    struct github_node *node = calloc(1, sizeof(*node) + name.len + text.len);
    if (!node)
        return github_tree_fail(tree, GITHUB_FAULT_NO_MEMORY);
    node->type = type;
    node->name = copy_to(node->bytes, name);
    node->text = copy_to(node->bytes + name.len, text);
    node->made_before = tree->latest;
    tree->latest = node;
    tree->node_count++;
    if (parent) {
        *(parent->last ? &parent->last->next : &parent->first) = node;
        parent->last = node;
    }
    return node;
}

bool github_tree_has_room(struct github_tree *tree, const struct github_node *parent, struct span name)
{
    size_t count = 0;

    FOR_EACH_CHILD (child, parent) {
        if (span_equal(child->name, name))
            github_tree_fail(tree, "it gives the same name twice");
        if (++count == GITHUB_TREE_MAX_MEMBERS)
            github_tree_fail(tree, GITHUB_FAULT_TOO_WIDE);
    }
    return !tree->fault;
}

/* A server that mended broken bytes could lose a quote with them. */
static bool is_utf8(struct span text)
{
    for (size_t at = 0, len; at < text.len; at += len)
        if ((len = (uint8_t)text.data[at] < 0x80 ? 1 : utf8_decode(span_skip(text, at), &(uint32_t){ 0 })) == 0)
            return false;
    return true;
}

static struct github_node *add_token(struct github_tree *tree, struct github_node *parent,
                                     const struct json_token *token)
{
    static const enum github_node_type types[] = { [JSON_TOKEN_OBJECT] = GITHUB_OBJECT,
                                                   [JSON_TOKEN_ARRAY] = GITHUB_LIST,
                                                   [JSON_TOKEN_STRING] = GITHUB_STRING,
                                                   [JSON_TOKEN_OTHER] = GITHUB_WORD };
    AUTO_BUF struct buf name = { 0 };
    AUTO_BUF struct buf text = { 0 };

    json_unescape(&name, token->key);
    if (token->type == JSON_TOKEN_STRING || token->type == JSON_TOKEN_OTHER)
        json_unescape(&text, token->text);
    if (name.failed || text.failed)
        return github_tree_fail(tree, GITHUB_FAULT_NO_MEMORY);
    if (parent && parent->type == GITHUB_OBJECT && !github_tree_has_room(tree, parent, buf_span(&name)))
        return NULL;
    return github_tree_add(tree, parent, types[token->type], buf_span(&name), buf_span(&text));
}

struct github_node *github_tree_read_json(struct github_tree *tree, struct span json)
{
    struct github_node *open[GITHUB_TREE_MAX_DEPTH] = { 0 };
    struct json_scanner scanner = { .rest = json };
    struct json_token token;
    int r;

    while ((r = json_scan_next(&scanner, &token)) > 0) {
        if (token.depth == GITHUB_TREE_MAX_DEPTH)
            return github_tree_fail(tree, GITHUB_FAULT_TOO_DEEP);
        if (token.type != JSON_TOKEN_END &&
            !(open[token.depth] = add_token(tree, token.depth ? open[token.depth - 1] : NULL, &token)))
            return NULL;
    }
    if (r < 0 || !open[0] || open[0]->type != GITHUB_OBJECT || !is_utf8(json))
        return github_tree_fail(tree, "its body is not one JSON object in UTF-8");
    return open[0];
}

struct github_node *github_node_get(const struct github_node *parent, struct span name)
{
    FOR_EACH_CHILD (child, parent)
        if (span_equal(child->name, name))
            return child;
    return NULL;
}

struct span github_node_string(const struct github_node *node)
{
    return node && node->type == GITHUB_STRING ? node->text : SPAN("");
}

bool github_node_is_given(const struct github_node *node)
{
    return node && !(node->type == GITHUB_WORD && span_is(node->text, "null"));
}
